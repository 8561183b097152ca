//! The loop of [`igemm`] for whole blocks with a quick requantization, which are nearly all.
//!
//! Narrow vectors make small tiles, so what happens between two of them counts. Here every choice
//! is made once for the block, and steps are taken several at a time.

use std::{hint::assert_unchecked, mem::MaybeUninit, slice};

use crate::quantized::microkernel::block::{HEADER_LEN, Requantization};
use crate::quantized::microkernel::igemm::{IgemmArgs, igemm};
use crate::quantized::microkernel::output_stage::{Pixel, QuickStage};
use crate::quantized::microkernel::rescale::{Fused, General, Quick, Shifted};
use crate::simd::dot::{Dot, Sums};
use crate::simd::int::{IntSimd, load};
use crate::simd::macros::unroll;
use crate::simd::proof::Simd;

/// The taps in a row of a kernel that [slides](IgemmArgs::slides).
const TAPS: usize = 3;

/// Like [`igemm`], `GROUP` steps at a time.
///
/// # Safety
/// As for [`igemm`].
pub unsafe fn grouped<D: Dot, const ROWS: usize, const VECTORS: usize, const GROUP: usize>(
    args: &IgemmArgs,
) {
    // SAFETY: `args` has the bounds that `igemm` states, and the block is checked to have a group.
    unsafe {
        let has_group = (*args.target.block).steps as usize >= GROUP;
        compute::<D, Grouped<ROWS, GROUP>, ROWS, VECTORS>(args, has_group);
    }
}

/// Like [`igemm`], for a depthwise format in which three by three taps are `STEPS` steps.
///
/// # Safety
/// As for [`igemm`], and [`slides`](IgemmArgs::slides) must be right.
pub unsafe fn sliding<D: Dot, const ROWS: usize, const VECTORS: usize, const STEPS: usize>(
    args: &IgemmArgs,
) {
    const { assert!(STEPS == TAPS * TAPS.div_ceil(D::FORMAT.depth)) };
    // SAFETY: `args` has the bounds that `igemm` states. With so many steps, none is repeated.
    unsafe {
        if args.slides && (*args.target.block).steps as usize == STEPS {
            compute::<D, Sliding<STEPS>, ROWS, VECTORS>(args, true);
        } else {
            grouped::<D, ROWS, VECTORS, TAPS>(args);
        }
    }
}

/// Gives `L` the block if it `suits` and is whole and quick, and [`igemm`] the rest.
///
/// # Safety
/// As for [`igemm`]. If the block `suits`, it must have what else `L` needs.
#[inline(always)]
unsafe fn compute<D: Dot, L: TileLoop, const ROWS: usize, const VECTORS: usize>(
    args: &IgemmArgs,
    suits: bool,
) {
    // SAFETY: `args` has the bounds that `igemm` states, and so have some of its pixels. The block
    // is checked to be whole, and each arm names its requantization.
    unsafe {
        let block = &*args.target.block;
        let is_whole = block.channels as usize == VECTORS * D::Simd::LANES;
        let pixels = match block.requantization {
            _ if !suits || !is_whole => args.pixels,
            Requantization::FusedOnce => L::run::<D, Fused<1, true>, VECTORS>(args),
            Requantization::FusedOnceUnsigned => L::run::<D, Fused<1, false>, VECTORS>(args),
            Requantization::FusedTwice => L::run::<D, Fused<2, true>, VECTORS>(args),
            Requantization::Rectified => L::run::<D, Shifted<true>, VECTORS>(args),
            Requantization::Signed => L::run::<D, Shifted<false>, VECTORS>(args),
            // A few channels with large factors are common in depthwise layers.
            Requantization::General
                if const { D::FORMAT.depthwise } && block.general == (1 << VECTORS) - 1 =>
            {
                L::run::<D, General, VECTORS>(args)
            }
            _ => args.pixels,
        };
        if !pixels.is_empty() {
            igemm::<D, ROWS, VECTORS>(&IgemmArgs { pixels, ..*args });
        }
    }
}

/// A loop over the tiles of a block.
trait TileLoop {
    /// Computes whole tiles, and returns the pixels that are left.
    ///
    /// # Safety
    /// As for [`igemm`]. The block must fill its vectors, and have the requantization `Q`.
    unsafe fn run<'a, D: Dot, Q: Quick, const VECTORS: usize>(args: &IgemmArgs<'a>) -> &'a [Pixel];
}

/// Tiles of `ROWS` pixels. The block must have at least `GROUP` steps.
struct Grouped<const ROWS: usize, const GROUP: usize>;

impl<const ROWS: usize, const GROUP: usize> TileLoop for Grouped<ROWS, GROUP> {
    #[inline(always)]
    unsafe fn run<'a, D: Dot, Q: Quick, const VECTORS: usize>(args: &IgemmArgs<'a>) -> &'a [Pixel] {
        // SAFETY: the CPU has `D`. The block has its bias and, where its header says, `steps`
        // offsets and steps of weights. The input is readable at each offset from each pixel, and
        // the target is valid for them.
        unsafe {
            D::enter(
                #[inline(always)]
                move || {
                    let step_len = D::FORMAT.step_len(VECTORS * D::Simd::LANES);
                    let parts = Parts::of(args);
                    let stage = QuickStage::<D::Simd, Q, VECTORS>::new(&args.target);
                    let (groups, singles) = parts.offsets.as_chunks::<GROUP>();
                    assert_unchecked(!groups.is_empty());
                    let (tiles, rest) = args.pixels.as_chunks::<ROWS>();
                    let mut sums = parts.start_tile::<D, ROWS, VECTORS>();
                    for pixels in tiles {
                        let mut inputs = [parts.input; ROWS];
                        unroll!(ROWS, |row| inputs[row] =
                            parts.input.add(pixels[row].input as usize));
                        let mut weights = parts.weights;
                        D::rearrange(&mut sums);
                        for &group in groups {
                            D::steps(&mut sums, inputs, group, weights);
                            weights = weights.add(GROUP * step_len);
                        }
                        for &offset in singles {
                            D::steps(&mut sums, inputs, [offset], weights);
                            weights = weights.add(step_len);
                        }
                        D::rearrange(&mut sums);
                        stage.write(pixels, sums);
                        // The output stage has time for these loads, and the steps have none.
                        sums = parts.start_tile::<D, ROWS, VECTORS>();
                    }
                    rest
                },
            )
        }
    }
}

/// Pairs of pixels that share their inputs, with the weights in registers. The layer must
/// [slide](IgemmArgs::slides), and the block have `STEPS` steps and repeat none.
struct Sliding<const STEPS: usize>;

impl<const STEPS: usize> TileLoop for Sliding<STEPS> {
    #[inline(always)]
    unsafe fn run<'a, D: Dot, Q: Quick, const VECTORS: usize>(args: &IgemmArgs<'a>) -> &'a [Pixel] {
        // A step may read a little past its operands, but with an even number of vectors it does
        // not.
        const { assert!(VECTORS.is_multiple_of(2)) };
        const { assert!(D::FORMAT.step_len(1) <= 4 && D::FORMAT.staged_size() <= 4) };
        // SAFETY: the CPU has `D`, and the block has its bias and its steps. Each row of taps is
        // `TAPS` steps, `pitch` apart, so a pair reads one column more. The copies, which become
        // registers, have room for a step's weights and for a column in each of their tiles.
        unsafe {
            D::enter(
                #[inline(always)]
                move || {
                    let step_len = D::FORMAT.step_len(VECTORS * D::Simd::LANES);
                    let column_len = D::FORMAT.staged_size() * VECTORS * D::Simd::LANES;
                    let parts = Parts::of(args);
                    let stage = QuickStage::<D::Simd, Q, VECTORS>::new(&args.target);
                    let offsets: [u32; STEPS] = load(parts.offsets.as_ptr(), 0);
                    let pitch = (offsets[1] - offsets[0]) as usize;
                    let mut weights = MaybeUninit::<[[Sums<D>; VECTORS]; STEPS]>::uninit();
                    let weights = weights.as_mut_ptr().cast::<u8>();
                    weights.copy_from_nonoverlapping(parts.weights, STEPS * step_len);
                    let (pairs, rest) = args.pixels.as_chunks::<2>();
                    for pair in pairs {
                        let mut sums = parts.start_tile::<D, 2, VECTORS>();
                        let mut window =
                            MaybeUninit::<[[[Sums<D>; VECTORS]; TAPS + 1]; TAPS]>::uninit();
                        let window = window.as_mut_ptr().cast::<u8>();
                        let mut within = [0; STEPS];
                        let input = parts.input.add(pair[0].input as usize);
                        unroll!(STEPS, |step| {
                            let at = (step + step / TAPS) * column_len;
                            let from = input.add(offsets[step] as usize);
                            within[step] = at as u32;
                            window.add(at).copy_from_nonoverlapping(from, column_len);
                            if step % TAPS == TAPS - 1 {
                                let last = window.add(at + column_len);
                                last.copy_from_nonoverlapping(from.add(pitch), column_len);
                            }
                        });
                        let inputs = [window.cast_const(), window.add(column_len)];
                        D::steps(&mut sums, inputs, within, weights);
                        stage.write(pair, sums);
                    }
                    rest
                },
            )
        }
    }
}

/// Copies of a block's pointers, which the compiler knows that no store changes.
struct Parts<'a> {
    input: *const u8,
    bias: *const u8,
    weights: *const u8,
    offsets: &'a [u32],
}

impl<'a> Parts<'a> {
    /// # Safety
    /// The target must point to a whole block.
    #[inline(always)]
    unsafe fn of(args: &IgemmArgs<'a>) -> Parts<'a> {
        let start = args.target.block.cast::<u8>();
        // SAFETY: the parts are where the header says.
        unsafe {
            let block = &*args.target.block;
            let offsets = start.add(block.offsets as usize).cast();
            Parts {
                input: args.input,
                bias: start.add(HEADER_LEN),
                weights: start.add(block.weights as usize),
                offsets: slice::from_raw_parts(offsets, block.steps as usize),
            }
        }
    }

    /// Reads the bias for each row, since copies would take the multipliers' slots.
    ///
    /// # Safety
    /// The CPU must have `D`, and the block be on a cache line, with `VECTORS` vectors for it.
    #[inline(always)]
    unsafe fn start_tile<D: Dot, const ROWS: usize, const VECTORS: usize>(
        &self,
    ) -> [[Sums<D>; VECTORS]; ROWS] {
        // SAFETY: the CPU has `D`, and the bias is aligned and has these vectors.
        unsafe {
            let mut sums = [[D::Simd::splat(0); VECTORS]; ROWS];
            unroll!(ROWS, |row| for vector in 0..VECTORS {
                sums[row][vector] = self.bias.cast::<Sums<D>>().add(vector).read_volatile();
            });
            sums
        }
    }
}
