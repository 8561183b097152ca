//! Matrix products: every channel reads all of a pixel's inputs.

use crate::indirect::packed::{BlockKind, Packed, requantize};
use crate::indirect::weights::Weights;
use crate::isa::{Cpu, Isa};
use crate::simd::dot::{Dot, Format, Staged, Sums};
use crate::simd::int::{Clamp, IntSimd, load};
use crate::simd::macros::unroll;
use crate::simd::proof::{MAX_LANES, Simd};

/// Inputs are staged in groups of at most so many.
const GROUP: usize = 4 * MAX_LANES;
/// The rows of the tile that takes the last few pixels.
const FEW: usize = 2;

/// The loops for one [`Dot`]. Holding one proves that the CPU has its instructions.
#[derive(Clone, Copy)]
pub(super) struct Loops {
    format: Format,
    fuses: bool,
    columns: usize,
    multiply: unsafe fn(&Operands, &mut [u8], &mut [u8]),
}

impl Loops {
    /// `ROWS` is even, and `VECTORS` is 2 or 4.
    ///
    /// # Safety
    /// The CPU must have the instructions of `D`.
    pub(super) unsafe fn new<D: Dot, const ROWS: usize, const VECTORS: usize>() -> Loops {
        Loops {
            format: D::FORMAT,
            fuses: D::Simd::FUSES,
            columns: VECTORS * D::Simd::LANES,
            multiply: multiply::<D, ROWS, VECTORS>,
        }
    }

    #[allow(unused_variables, reason = "only Arm chooses by the weights")]
    fn of(cpu: Cpu, weights: &Weights) -> Option<Loops> {
        #[cfg(target_arch = "aarch64")]
        use crate::simd::neon;
        #[cfg(target_arch = "x86_64")]
        use crate::simd::{avx2, avx512};
        // SAFETY: `cpu` proves that the CPU has its instruction set, and each arm names a product
        // of that set.
        unsafe {
            match cpu.isa() {
                #[cfg(any(test, not(target_arch = "aarch64")))]
                Isa::Portable => Some(Loops::new::<
                    crate::simd::arrays::Products<false, false>,
                    2,
                    4,
                >()),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx2 => Some(Loops::new::<avx2::Vpmaddwd<false, 2>, 6, 2>()),
                #[cfg(target_arch = "x86_64")]
                Isa::AvxVnni => Some(Loops::new::<avx2::Vpdpbusd<false, false>, 6, 2>()),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512 => Some(Loops::new::<avx512::Vpmaddwd<false, 2>, 8, 2>()),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512Vnni => Some(Loops::new::<avx512::Vpdpbusd<false>, 8, 2>()),
                #[cfg(target_arch = "aarch64")]
                Isa::Neon if !weights.span_at_most(254) => {
                    Some(Loops::new::<neon::smlal::Smlal, 4, 4>())
                }
                #[cfg(target_arch = "aarch64")]
                Isa::Neon => Some(Loops::new::<neon::smull::Smull, 4, 4>()),
                #[cfg(target_arch = "aarch64")]
                Isa::Dotprod | Isa::I8mm => Some(Loops::new::<neon::sdot::Sdot<false>, 4, 4>()),
                _ => None,
            }
        }
    }
}

enum Form {
    Plain(Weights),
    Fast(Loops, Packed),
}

/// A convolution or fully connected layer, on inputs that have been gathered.
pub struct Product {
    depth: usize,
    channels: usize,
    form: Form,
}

impl Product {
    /// None if a sum could overflow, or the weights are too wide for this CPU's products.
    pub fn new(cpu: Cpu, weights: Weights) -> Option<Product> {
        Product::with_loops(Loops::of(cpu, &weights), weights)
    }

    pub(super) fn with_loops(loops: Option<Loops>, weights: Weights) -> Option<Product> {
        if !weights.is_sound() {
            return None;
        }
        Some(Product {
            depth: weights.depth,
            channels: weights.channels(),
            form: match loops {
                Some(loops) => Form::Fast(
                    loops,
                    Packed::new(&weights, loops.format, loops.fuses, loops.columns)?,
                ),
                None => Form::Plain(weights),
            },
        })
    }

    /// The inputs of a pixel.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The outputs of a pixel.
    pub fn channels(&self) -> usize {
        self.channels
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        match &self.form {
            Form::Plain(weights) => weights.size(),
            Form::Fast(_, packed) => packed.size(),
        }
    }

    /// How many pixels to [`run`](Self::run) at once, so that their inputs stay in the cache.
    pub fn block_pixels(&self) -> usize {
        /// Fills whole tiles of any height.
        const TILES: usize = 24;
        (6144 / self.depth / TILES).clamp(2, 8) * TILES
    }

    /// The scratch memory for so many pixels.
    pub fn scratch_len(&self, pixels: usize) -> usize {
        2 * (pixels * self.depth + 2 * GROUP) + 4 * pixels
    }

    /// Turns `[pixel][depth]` inputs into `[pixel][channel]` outputs. Panics if the sizes disagree.
    pub fn run(&self, inputs: &[u8], scratch: &mut [u8], output: &mut [u8]) {
        let pixels = inputs.len() / self.depth;
        assert_eq!(inputs.len(), pixels * self.depth);
        assert_eq!(Some(output.len()), pixels.checked_mul(self.channels));
        match &self.form {
            Form::Plain(weights) => {
                let rows = output
                    .chunks_mut(self.channels)
                    .zip(inputs.chunks(self.depth));
                for (output, inputs) in rows {
                    for (channel, output) in output.iter_mut().enumerate() {
                        *output = weights.apply(channel, inputs.iter().copied());
                    }
                }
            }
            Form::Fast(loops, packed) => {
                let operands = Operands {
                    packed,
                    clamp: packed.clamp,
                    inputs,
                    pixels,
                    depth: self.depth,
                    channels: self.channels,
                };
                let scratch = &mut scratch[..self.scratch_len(pixels)];
                // SAFETY: `loops` proves the CPU and gave `packed` its layout. The sizes were
                // checked above.
                unsafe { (loops.multiply)(&operands, scratch, output) }
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Operands<'a> {
    packed: &'a Packed,
    clamp: Clamp,
    inputs: &'a [u8],
    pixels: usize,
    depth: usize,
    channels: usize,
}

/// Where one tile reads and writes.
#[derive(Clone, Copy)]
struct Tile<'a> {
    staged: *const u8,
    /// For each pixel, the sum of its inputs, if the weights were shifted.
    totals: &'a [[u8; 4]],
    output: *mut u8,
    pixel: usize,
    channel: usize,
    kind: BlockKind,
}

impl Tile<'_> {
    /// The pixel of a `row`. Only a tile of `FEW` rows can pass the last of the `pixels`.
    #[inline(always)]
    fn pixel_of<const ROWS: usize>(&self, row: usize, pixels: usize) -> usize {
        match ROWS {
            FEW => (self.pixel + row).min(pixels - 1),
            _ => self.pixel + row,
        }
    }
}

/// # Safety
/// The CPU must have the instructions of `D`, and the weights must be packed for it and `VECTORS`.
/// `scratch` and `output` must have the sizes for these pixels.
unsafe fn multiply<D: Dot, const ROWS: usize, const VECTORS: usize>(
    operands: &Operands,
    scratch: &mut [u8],
    output: &mut [u8],
) {
    let (totals, staged) = scratch.split_at_mut(4 * operands.pixels);
    let totals = totals.as_chunks_mut().0;
    // SAFETY: the CPU has the instructions. `staged` holds every input and two groups more, and
    // each tile starts within the pixels and the channels.
    unsafe {
        D::enter(
            #[inline(always)]
            || {
                // A copy, which the compiler knows that no store changes.
                let operands = &{ *operands };
                stage::<D>(operands.inputs, staged.as_mut_ptr());
                if D::FORMAT.weight_size == 1 && !operands.packed.shifts.is_empty() {
                    for (total, row) in totals
                        .iter_mut()
                        .zip(operands.inputs.chunks(operands.depth))
                    {
                        let add = |sum: u32, &input: &u8| sum.wrapping_add(input.into());
                        *total = row.iter().fold(0, add).to_ne_bytes();
                    }
                }
                let mut tile = Tile {
                    staged: staged.as_ptr(),
                    totals,
                    output: output.as_mut_ptr(),
                    pixel: 0,
                    channel: 0,
                    kind: BlockKind::default(),
                };
                for &kind in &operands.packed.blocks {
                    tile.kind = kind;
                    tile.pixel = 0;
                    while tile.pixel + ROWS <= operands.pixels {
                        compute::<D, ROWS, VECTORS>(operands, tile);
                        tile.pixel += ROWS;
                    }
                    while tile.pixel < operands.pixels {
                        compute::<D, FEW, VECTORS>(operands, tile);
                        tile.pixel += FEW;
                    }
                    tile.channel += VECTORS * D::Simd::LANES;
                }
            },
        );
    }
}

/// Converts `inputs` to the form that `D` reads.
///
/// # Safety
/// The CPU must have the instructions of `D`, and `to` room for the inputs and one group more.
#[inline(always)]
unsafe fn stage<D: Dot>(inputs: &[u8], mut to: *mut u8) {
    let flip = if D::FORMAT.input == Staged::I8 {
        0x80
    } else {
        0
    };
    let groups = inputs.chunks_exact(4 * D::Simd::LANES);
    let mut last = [0; GROUP];
    last[..groups.remainder().len()].copy_from_slice(groups.remainder());
    // SAFETY: the CPU has the instructions, each group is whole, and `to` has room for them all.
    unsafe {
        for group in groups {
            D::stage([group.as_ptr(); 4], flip, to);
            to = to.add(group.len() * D::FORMAT.input_size());
        }
        D::stage([last.as_ptr(); 4], flip, to);
    }
}

/// Computes one tile. Rows past the last pixel repeat it. A pixel's last step may read the next
/// one's inputs, whose weights are zero.
///
/// # Safety
/// As for [`multiply`], with the inputs staged. The tile must start within the pixels and channels,
/// and unless it has `FEW` rows, end within the pixels.
#[inline(always)]
unsafe fn compute<D: Dot, const ROWS: usize, const VECTORS: usize>(
    operands: &Operands,
    tile: Tile,
) {
    let packed = operands.packed;
    let lanes = D::Simd::LANES;
    let columns = VECTORS * lanes;
    let step_bytes = D::FORMAT.depth * D::FORMAT.input_size();
    let weight_bytes = D::FORMAT.depth * D::FORMAT.weight_size;
    let pixel = |row: usize| tile.pixel_of::<ROWS>(row, operands.pixels);
    let kind = tile.kind;
    let length = columns.min(operands.channels - tile.channel);
    // SAFETY: the CPU has the instructions. The packed constants are padded to whole blocks, the
    // staged inputs to whole steps, and only real pixels and channels are stored.
    unsafe {
        let biases = packed.biases.as_ptr().add(tile.channel);
        let mut sums: [[Sums<D>; VECTORS]; ROWS] = [load(biases, 0); ROWS];
        if D::FORMAT.weight_size == 1 && kind.is_shifted {
            let shifts = packed.shifts.as_ptr().add(tile.channel);
            unroll!(ROWS, |row| unroll!(VECTORS, |vector| {
                let total = D::Simd::splat(i32::from_ne_bytes(tile.totals[pixel(row)]));
                let shifted = D::Simd::mul(total, load(shifts, vector));
                sums[row][vector] = D::Simd::add(sums[row][vector], shifted);
            }));
        }
        let mut rows = [tile.staged; ROWS];
        let row_bytes = operands.depth * D::FORMAT.input_size();
        unroll!(ROWS, |row| rows[row] =
            rows[row].add(pixel(row) * row_bytes));
        let weights = (packed.weights.as_ptr()).add(tile.channel * packed.steps * weight_bytes);
        for step in 0..packed.steps {
            let mut inputs = rows;
            unroll!(ROWS, |row| inputs[row] = rows[row].add(step * step_bytes));
            D::step(
                &mut sums,
                inputs,
                weights.add(step * columns * weight_bytes),
            );
        }
        if const { D::Simd::FUSES } && kind.is_small {
            // Apart, so that whole tiles are stored with no further branch.
            if length == columns {
                return write::<D, ROWS, VECTORS, true>(operands, tile, sums, columns);
            }
            return write::<D, ROWS, VECTORS, true>(operands, tile, sums, length);
        }
        write::<D, ROWS, VECTORS, false>(operands, tile, sums, length);
    }
}

/// Requantizes a tile, and stores `length` channels of each row.
///
/// # Safety
/// As for [`compute`] and [`requantize`]. The layer must have `length` channels in the tile.
#[inline(always)]
unsafe fn write<D: Dot, const ROWS: usize, const VECTORS: usize, const SMALL: bool>(
    operands: &Operands,
    tile: Tile,
    sums: [[Sums<D>; VECTORS]; ROWS],
    length: usize,
) {
    let columns = VECTORS * D::Simd::LANES;
    // Four vectors are narrowed at once: one row or two.
    let together = 4 / VECTORS;
    // SAFETY: the CPU has the instructions, the scales are padded to whole blocks, and only real
    // pixels and channels are stored.
    unsafe {
        let scales = operands.packed.scales.as_ptr().add(tile.channel);
        let mut bytes = [sums[0][0]; ROWS];
        unroll!(ROWS, |first| if first % together == 0 {
            let mut four = [sums[0][0]; 4];
            unroll!(4, |at| four[at] = sums[first + at / VECTORS][at % VECTORS]);
            bytes[first / together] =
                requantize::<D, VECTORS, SMALL>(four, scales, &operands.clamp);
        });
        let to = |row: usize| {
            let pixel = tile.pixel_of::<ROWS>(row, operands.pixels);
            tile.output.add(pixel * operands.channels + tile.channel)
        };
        if length == columns {
            unroll!(ROWS, |row| {
                let first = row % together * VECTORS;
                D::Simd::store(bytes[row / together], first, VECTORS, columns, to(row));
            });
        } else {
            let copy = bytes;
            for row in 0..ROWS {
                copy_few(
                    copy.as_ptr().cast::<u8>().add(row * columns),
                    length,
                    to(row),
                );
            }
        }
    }
}

/// Copies fewer than 32 bytes, without a call that would spill the tile.
///
/// # Safety
/// `from` must be readable and `to` writable for `length` bytes, and they must not overlap.
#[inline(always)]
unsafe fn copy_few(from: *const u8, length: usize, to: *mut u8) {
    let mut done = 0;
    unroll!(5, |bit| {
        let size = 16 >> bit;
        if length & size != 0 {
            // SAFETY: the sizes that are copied add up to `length`.
            unsafe { to.add(done).copy_from_nonoverlapping(from.add(done), size) };
            done += size;
        }
    });
}
