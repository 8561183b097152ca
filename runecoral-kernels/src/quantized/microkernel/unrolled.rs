//! The loop of [`igemm`] for whole blocks with a quick requantization, which are nearly all.
//!
//! Narrow vectors make small tiles, so what happens between two of them counts. Here every choice
//! is made once for the block, and steps are taken several at a time.

use std::{hint::assert_unchecked, mem::MaybeUninit, slice};

use crate::quantized::microkernel::block::{HEADER_LEN, Requantization};
use crate::quantized::microkernel::igemm::{IgemmArgs, igemm};
use crate::quantized::microkernel::output_stage::{Pixel, QuickStage};
use crate::quantized::microkernel::rescale::{Fused, Quick, Shifted};
use crate::simd::dot::{Dot, Sums};
use crate::simd::int::IntSimd;
use crate::simd::macros::unroll;
use crate::simd::proof::Simd;

/// The rows of a tile that leaves registers for all of a block's weights.
const RESIDENT_ROWS: usize = 2;

/// Like [`igemm`], `GROUP` steps at a time.
///
/// # Safety
/// As for [`igemm`].
pub unsafe fn grouped<D: Dot, const ROWS: usize, const VECTORS: usize, const GROUP: usize>(
    args: &IgemmArgs,
) {
    // SAFETY: `args` has the bounds that `igemm` states, and so have some of its pixels.
    unsafe {
        let pixels = quick_tiles::<D, ROWS, VECTORS, GROUP, false>(args);
        if !pixels.is_empty() {
            igemm::<D, ROWS, VECTORS>(&IgemmArgs { pixels, ..*args });
        }
    }
}

/// Like [`igemm`], with the weights in registers if the block has exactly `STEPS` steps.
///
/// # Safety
/// As for [`igemm`].
pub unsafe fn resident<D: Dot, const ROWS: usize, const VECTORS: usize, const STEPS: usize>(
    args: &IgemmArgs,
) {
    // SAFETY: `args` has the bounds that `igemm` states, and so have some of its pixels. The steps
    // are counted first.
    unsafe {
        if (*args.target.block).steps as usize != STEPS {
            return grouped::<D, ROWS, VECTORS, 2>(args);
        }
        let pixels = quick_tiles::<D, RESIDENT_ROWS, VECTORS, STEPS, true>(args);
        if !pixels.is_empty() {
            igemm::<D, ROWS, VECTORS>(&IgemmArgs { pixels, ..*args });
        }
    }
}

/// Computes whole tiles if the block suits, and returns the pixels that are left.
///
/// # Safety
/// As for [`igemm`]. If `RESIDENT`, the block must have exactly `GROUP` steps.
#[inline(always)]
unsafe fn quick_tiles<
    'a,
    D: Dot,
    const ROWS: usize,
    const VECTORS: usize,
    const GROUP: usize,
    const RESIDENT: bool,
>(
    args: &IgemmArgs<'a>,
) -> &'a [Pixel] {
    // SAFETY: `args` has the bounds that `igemm` states. The block is checked to be whole and to
    // have a group, and each arm names its requantization.
    unsafe {
        let block = &*args.target.block;
        let is_whole = block.channels as usize == VECTORS * D::Simd::LANES;
        if !is_whole || (block.steps as usize) < GROUP {
            return args.pixels;
        }
        match block.requantization {
            Requantization::FusedOnce => {
                tiles::<D, Fused<1, true>, ROWS, VECTORS, GROUP, RESIDENT>(args)
            }
            Requantization::FusedOnceUnsigned => {
                tiles::<D, Fused<1, false>, ROWS, VECTORS, GROUP, RESIDENT>(args)
            }
            Requantization::FusedTwice => {
                tiles::<D, Fused<2, true>, ROWS, VECTORS, GROUP, RESIDENT>(args)
            }
            Requantization::Rectified => {
                tiles::<D, Shifted<true>, ROWS, VECTORS, GROUP, RESIDENT>(args)
            }
            Requantization::Signed => {
                tiles::<D, Shifted<false>, ROWS, VECTORS, GROUP, RESIDENT>(args)
            }
            _ => args.pixels,
        }
    }
}

/// # Safety
/// As for [`quick_tiles`]. The block must fill its vectors, have at least `GROUP` steps, and have
/// the requantization `Q`.
#[inline(always)]
unsafe fn tiles<
    'a,
    D: Dot,
    Q: Quick,
    const ROWS: usize,
    const VECTORS: usize,
    const GROUP: usize,
    const RESIDENT: bool,
>(
    args: &IgemmArgs<'a>,
) -> &'a [Pixel] {
    // A step may read a little past its weights, but with an even number of vectors it does not.
    const { assert!(!RESIDENT || VECTORS.is_multiple_of(2) && D::FORMAT.step_len(1) <= 4) };
    let step_len = D::FORMAT.step_len(VECTORS * D::Simd::LANES);
    // SAFETY: the CPU has `D`. The block has an aligned bias of `VECTORS` vectors and, where its
    // header says, `steps` offsets and steps of weights. `copy` has room for a resident group's.
    // The input is readable at each offset from each pixel, and the target is valid for them.
    unsafe {
        D::enter(
            #[inline(always)]
            move || {
                // Copies, which the compiler knows that no store changes.
                let block = *args.target.block;
                let input = args.input;
                let stage = QuickStage::<D::Simd, Q, VECTORS>::new(&args.target);
                let start = args.target.block.cast::<u8>();
                let bias = start.add(HEADER_LEN).cast::<Sums<D>>();
                let mut weights = start.add(block.weights as usize);
                let offsets = start.add(block.offsets as usize).cast::<u32>();
                let (mut groups, mut singles) =
                    slice::from_raw_parts(offsets, block.steps as usize).as_chunks::<GROUP>();
                assert_unchecked(!groups.is_empty());
                let only_group = [groups[0]];
                let mut copy = MaybeUninit::<[[Sums<D>; VECTORS]; GROUP]>::uninit();
                if RESIDENT {
                    let to = copy.as_mut_ptr().cast::<u8>();
                    to.copy_from_nonoverlapping(weights, GROUP * step_len);
                    weights = to;
                    groups = &only_group;
                    singles = &[];
                }

                let (tiles, rest) = args.pixels.as_chunks::<ROWS>();
                let mut sums = start_tile::<D, ROWS, VECTORS>(bias);
                for pixels in tiles {
                    let mut inputs = [input; ROWS];
                    unroll!(ROWS, |row| inputs[row] =
                        input.add(pixels[row].input as usize));
                    let mut weights = weights;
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
                    // The output stage has time for these loads, and the first steps have none.
                    sums = start_tile::<D, ROWS, VECTORS>(bias);
                }
                rest
            },
        )
    }
}

/// Reads the `bias` for each row, since copies would take the multipliers' slots.
///
/// # Safety
/// The CPU must have `D`, and `bias` be aligned and readable for `VECTORS` vectors.
#[inline(always)]
unsafe fn start_tile<D: Dot, const ROWS: usize, const VECTORS: usize>(
    bias: *const Sums<D>,
) -> [[Sums<D>; VECTORS]; ROWS] {
    // SAFETY: the CPU has `D`, and `bias` has these vectors.
    unsafe {
        let mut sums = [[D::Simd::splat(0); VECTORS]; ROWS];
        unroll!(ROWS, |row| for vector in 0..VECTORS {
            sums[row][vector] = bias.add(vector).read_volatile();
        });
        sums
    }
}
