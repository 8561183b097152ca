//! Depthwise layers: each channel reads its own byte of every tap.

use crate::indirect::packed::{Packed, requantize};
use crate::indirect::sources::Sources;
use crate::indirect::weights::Weights;
use crate::isa::Cpu;
use crate::simd::dispatch::Backend;
use crate::simd::dot::{Dot, Format, Sums};
use crate::simd::int::{IntSimd, load};
use crate::simd::macros::unroll;
use crate::simd::proof::{MAX_LANES, Simd};

/// Enough for a window of 11 by 11.
const MAX_TAPS: usize = 128;

/// The loop for one [`Dot`]. Holding one proves that the CPU has its instructions.
#[derive(Clone, Copy)]
pub(super) struct Loop {
    format: Format,
    fuses: bool,
    columns: usize,
    convolve: unsafe fn(&Packed, Shape, Sources, &[u32], &mut [u8]),
}

impl Loop {
    /// `D` takes 16-bit weights, which need no correction for their zero point. The loop is
    /// unrolled for layers of so many `TAPS`, or else takes any if that is zero.
    ///
    /// # Safety
    /// The CPU must have the instructions of `D`.
    pub(super) unsafe fn new<D: Dot, const TAPS: usize>() -> Loop {
        const { assert!(D::FORMAT.weight_size == 2 && D::FORMAT.staged_size() <= 4) };
        Loop {
            format: D::FORMAT,
            fuses: D::Simd::FUSES,
            columns: 4 * D::Simd::LANES,
            convolve: convolve::<D, TAPS>,
        }
    }

    fn of(cpu: Cpu, weights: &Weights) -> Option<Loop> {
        #[cfg(target_arch = "aarch64")]
        use crate::simd::neon::smlal::SmlalLanewise;
        let cpu = if weights.channels() <= 32 {
            cpu.narrowed()
        } else {
            cpu
        };
        // SAFETY: a backend proves that the CPU has its instruction set.
        unsafe {
            match Backend::of(cpu) {
                Backend::Reference(_) => None,
                #[cfg(any(test, not(target_arch = "aarch64")))]
                Backend::Portable(_) => {
                    Some(Loop::new::<crate::simd::arrays::Products<true, true>, 0>())
                }
                #[cfg(target_arch = "x86_64")]
                Backend::Avx2(_) => Some(Loop::new::<crate::simd::avx2::Vpmaddwd<true, 2>, 0>()),
                #[cfg(target_arch = "x86_64")]
                Backend::Avx512(_) => {
                    Some(Loop::new::<crate::simd::avx512::Vpmaddwd<true, 2>, 0>())
                }
                #[cfg(target_arch = "aarch64")]
                Backend::Neon(_) if weights.depth == 9 => Some(Loop::new::<SmlalLanewise, 9>()),
                #[cfg(target_arch = "aarch64")]
                Backend::Neon(_) => Some(Loop::new::<SmlalLanewise, 0>()),
            }
        }
    }
}

enum Form {
    Plain(Weights),
    Fast(Loop, Packed),
}

#[derive(Clone, Copy)]
struct Shape {
    taps: usize,
    channels: usize,
}

/// A depthwise convolution whose taps may lie anywhere.
pub struct Depthwise {
    shape: Shape,
    form: Form,
}

impl Depthwise {
    /// The depth of `weights` is the number of taps. None if there are too many, or a sum could
    /// overflow.
    pub fn new(cpu: Cpu, weights: Weights) -> Option<Depthwise> {
        Depthwise::with_loop(Loop::of(cpu, &weights), weights)
    }

    pub(super) fn with_loop(fast: Option<Loop>, weights: Weights) -> Option<Depthwise> {
        if !weights.is_sound() || weights.depth > MAX_TAPS {
            return None;
        }
        Some(Depthwise {
            shape: Shape {
                taps: weights.depth,
                channels: weights.channels(),
            },
            form: match fast {
                Some(fast) => Form::Fast(
                    fast,
                    Packed::new(&weights, fast.format, fast.fuses, fast.columns)?,
                ),
                None => Form::Plain(weights),
            },
        })
    }

    /// The addresses that a pixel reads.
    pub fn taps(&self) -> usize {
        self.shape.taps
    }

    /// The bytes at each of them, and the outputs of a pixel.
    pub fn channels(&self) -> usize {
        self.shape.channels
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        match &self.form {
            Form::Plain(weights) => weights.size(),
            Form::Fast(_, packed) => packed.size(),
        }
    }

    /// Turns `[pixel][tap]` addresses into `[pixel][channel]` outputs. Panics if the sizes
    /// disagree, or a tap with its [`OVERREAD`](super::OVERREAD) is not all in `sources`.
    pub fn run(&self, sources: Sources, addresses: &[u32], output: &mut [u8]) {
        let Shape { taps, channels } = self.shape;
        let pixels = addresses.len() / taps;
        assert_eq!(addresses.len(), pixels * taps);
        assert_eq!(Some(output.len()), pixels.checked_mul(channels));
        match &self.form {
            Form::Plain(weights) => {
                for (output, addresses) in output.chunks_mut(channels).zip(addresses.chunks(taps)) {
                    for (channel, output) in output.iter_mut().enumerate() {
                        let input = |&at: &u32| sources.get(at as usize + channel, 1)[0];
                        *output = weights.apply(channel, addresses.iter().map(input));
                    }
                }
            }
            // SAFETY: `fast` proves the CPU and gave `packed` its layout, for at most `MAX_TAPS`.
            // The sizes were checked above.
            Form::Fast(fast, packed) => unsafe {
                (fast.convolve)(packed, self.shape, sources, addresses, output);
            },
        }
    }
}

/// # Safety
/// The CPU must have the instructions of `D`, and the weights must be packed for it and `shape`.
/// `output` must have the channels of as many pixels as `addresses` has the taps of.
unsafe fn convolve<D: Dot, const TAPS: usize>(
    packed: &Packed,
    Shape { taps, channels }: Shape,
    sources: Sources,
    addresses: &[u32],
    output: &mut [u8],
) {
    assert!(TAPS == 0 || TAPS == taps);
    // SAFETY: the CPU has the instructions. Every pointer is to `padded` bytes, and a whole vector
    // is stored only where the output has room for it.
    unsafe {
        D::enter(
            #[inline(always)]
            move || {
                let columns = 4 * D::Simd::LANES;
                let padded = channels.next_multiple_of(columns);
                let taps = if TAPS == 0 { taps } else { TAPS };
                let constants = Constants {
                    weights: packed.weights.as_ptr(),
                    biases: packed.biases.as_ptr(),
                    steps: taps.div_ceil(D::FORMAT.depth),
                };
                let scales = packed.scales.as_ptr();
                let clamp = packed.clamp;
                let blocks = &packed.blocks[..];
                let mut pointers = [std::ptr::null(); MAX_TAPS + 4];
                for (pixel, addresses) in addresses.chunks_exact(taps).enumerate() {
                    for (pointer, &address) in pointers.iter_mut().zip(addresses) {
                        *pointer = sources.get(address as usize, padded).as_ptr();
                    }
                    // The last step's spare taps have no weight.
                    let first = pointers[0];
                    pointers[taps..taps + 3].fill(first);
                    let mut channel = 0;
                    for kind in blocks {
                        let sums = constants.sums::<D, TAPS>(&pointers, channel);
                        let scales = scales.add(channel);
                        let bytes = if const { D::Simd::FUSES } && kind.is_small {
                            requantize::<D, 4, true>(sums, scales, &clamp)
                        } else {
                            requantize::<D, 4, false>(sums, scales, &clamp)
                        };
                        // What passes a pixel's end is overwritten by the next.
                        let start = pixel * channels + channel;
                        let to = output.as_mut_ptr().add(start);
                        let room = output.len() - start;
                        if room >= columns {
                            to.cast::<Sums<D>>().write_unaligned(bytes);
                        } else {
                            let copy = bytes;
                            to.copy_from_nonoverlapping((&raw const copy).cast(), room);
                        }
                        channel += columns;
                    }
                }
            },
        );
    }
}

/// Copies from a [`Packed`], which the compiler knows that no store changes.
struct Constants {
    weights: *const u8,
    biases: *const i32,
    steps: usize,
}

impl Constants {
    /// The sums of four vectors of channels, from `channel` on.
    ///
    /// # Safety
    /// The CPU must have the instructions of `D`. `channel` must start a block of the weights, and
    /// `pointers` must have whole steps of taps that reach to its end. `TAPS` must be zero or the
    /// layer's.
    #[inline(always)]
    unsafe fn sums<D: Dot, const TAPS: usize>(
        &self,
        pointers: &[*const u8],
        channel: usize,
    ) -> [Sums<D>; 4] {
        // SAFETY: the CPU has the instructions, and the constants are padded to whole blocks.
        unsafe {
            let mut sums: [[Sums<D>; 4]; 1] = load(self.biases.add(channel), 0);
            let weights = self.weights.add(self.steps * D::FORMAT.step_len(channel));
            if TAPS == 0 {
                for step in 0..self.steps {
                    take_step::<D>(&mut sums, pointers, channel, weights, step);
                }
            } else {
                unroll!(TAPS, |step| if step < self.steps {
                    take_step::<D>(&mut sums, pointers, channel, weights, step);
                });
            }
            sums[0]
        }
    }
}

/// # Safety
/// As for [`Constants::sums`], with the `weights` of the block and one of its steps.
#[inline(always)]
unsafe fn take_step<D: Dot>(
    sums: &mut [[Sums<D>; 4]; 1],
    pointers: &[*const u8],
    channel: usize,
    weights: *const u8,
    step: usize,
) {
    let depth = D::FORMAT.depth;
    // SAFETY: the CPU has the instructions, the step has its taps and its weights, and `staged`
    // holds one step in any format.
    unsafe {
        let mut rows = [std::ptr::null(); 4];
        unroll!(4, |row| {
            let tap = *pointers.get_unchecked(step * depth + row % depth);
            rows[row] = tap.add(channel);
        });
        let mut staged = [0u32; 4 * MAX_LANES];
        D::stage(rows, 0, staged.as_mut_ptr().cast());
        let weights = weights.add(step * D::FORMAT.step_len(4 * D::Simd::LANES));
        D::step(sums, [staged.as_ptr().cast()], weights);
    }
}
