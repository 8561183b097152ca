//! The inner loop of every layer with weights: an indirect matrix product, on a tile of pixels by
//! channels that is summed in registers.
//!
//! A layer is a list of steps. Each step multiplies the staged input at a fixed offset from a pixel
//! by the next packed weights, so the kernel's size, stride, dilation and groups are all in the
//! offsets and none is in this file.

use std::slice;

use crate::quantized::microkernel::block::HEADER_LEN;
use crate::quantized::microkernel::output_stage::{BlockOutput, Pixel};
use crate::simd::dot::{Dot, Sums};
use crate::simd::int::{IntSimd, load};
use crate::simd::macros::unroll;
use crate::simd::proof::Simd;

/// The most bytes of the next block that are fetched in one go.
const LONGEST_HEAD: usize = 4096;

/// One block's work on a band of pixels.
pub struct IgemmArgs<'a> {
    pub target: BlockOutput<'a>,
    pub pixels: &'a [Pixel],
    pub input: *const u8,
    /// Bytes to the block that comes next, to be fetched meanwhile, or zero.
    pub next: usize,
    /// Whether the layer is depthwise with three by three taps, and each second pixel reads what
    /// the one before does, a tap further on.
    #[allow(dead_code, reason = "only some architectures gain from it")]
    pub slides: bool,
}

/// Computes a block of `VECTORS` vectors for every pixel, `ROWS` at a time.
///
/// # Safety
/// The CPU must have the instructions of `D`. `target` must be [valid](BlockOutput) for `pixels`,
/// with a block of `VECTORS` vectors in the format of `D`. `input` must be readable for a
/// [step](Dot::step) at every sum of a pixel's and a step's offset.
pub unsafe fn igemm<D: Dot, const ROWS: usize, const VECTORS: usize>(args: &IgemmArgs) {
    // SAFETY: the CPU has `D`, the block has `VECTORS` vectors in its format, and each tile's
    // pixels are among `args.pixels`, for which the input and the target are valid.
    unsafe {
        D::enter(
            #[inline(always)]
            || {
                prefetch_head::<D>(args);
                let mut rest = args.pixels;
                let mut tiles = 0;
                while let Some((pixels, after)) = rest.split_first_chunk() {
                    // Weights come from far away. After the first tile, each fetches one vector of
                    // every next step.
                    let is_fetching = (1..=VECTORS).contains(&tiles);
                    let ahead = if is_fetching {
                        args.next + (tiles - 1) * size_of::<Sums<D>>()
                    } else {
                        0
                    };
                    tile::<D, ROWS, VECTORS>(args, pixels, ahead);
                    rest = after;
                    tiles += 1;
                    // A nearly full last tile is quickest if it computes some pixels again.
                    if rest.len() < ROWS && 3 * rest.len() > 2 * ROWS {
                        rest = &args.pixels[args.pixels.len() - ROWS..];
                    }
                }
                for &pixel in rest {
                    tile::<D, 1, VECTORS>(args, &[pixel], 0);
                }
            },
        );
    }
}

/// Asks for what comes before the next dense block's weights, or all of a depthwise one.
///
/// # Safety
/// The CPU must have the instructions of `D`, and the target's block must point to a header.
#[inline(always)]
unsafe fn prefetch_head<D: Dot>(args: &IgemmArgs) {
    let block = args.target.block;
    // SAFETY: the CPU has `D`, and only the header is read.
    unsafe {
        let head = if D::FORMAT.depthwise {
            args.next
        } else {
            args.next.min((*block).weights as usize)
        };
        for line in 0..head.min(LONGEST_HEAD) / 64 {
            D::Simd::prefetch(block.cast::<u8>().wrapping_add(args.next + 64 * line));
        }
    }
}

/// Computes one tile, and fetches what lies `ahead` of each step's weights.
///
/// # Safety
/// The CPU must have the instructions of `D`. `args.target` must be [valid](BlockOutput) for
/// `pixels`, with a block of `VECTORS` vectors in the format of `D`. `args.input` must be readable
/// for a [step](Dot::step) at every sum of a pixel's and a step's offset.
#[inline(always)]
pub unsafe fn tile<D: Dot, const ROWS: usize, const VECTORS: usize>(
    args: &IgemmArgs,
    pixels: &[Pixel; ROWS],
    ahead: usize,
) {
    let step_len = D::FORMAT.step_len(VECTORS * D::Simd::LANES);
    // SAFETY: the block has a bias of `VECTORS` vectors and, where its header says, `steps` offsets
    // and steps of weights. The offsets come last, so a step that reads past its weights stays in
    // the block. The input is readable at each offset from each pixel.
    unsafe {
        let block = &*args.target.block;
        let start = args.target.block.cast::<u8>();
        let mut sums = [load::<[Sums<D>; VECTORS], _>(start.add(HEADER_LEN), 0); ROWS];
        let mut inputs = [args.input; ROWS];
        unroll!(ROWS, |row| {
            inputs[row] = args.input.add(pixels[row].input as usize);
        });
        let mut weights = start.add(block.weights as usize);
        let offsets = start.add(block.offsets as usize).cast::<u32>();
        D::rearrange(&mut sums);
        for &offset in slice::from_raw_parts(offsets, block.steps as usize) {
            let mut shifted = inputs;
            unroll!(ROWS, |row| shifted[row] = inputs[row].add(offset as usize));
            D::step(&mut sums, shifted, weights);
            if ROWS > 1 && !D::FORMAT.depthwise {
                D::Simd::prefetch(weights.wrapping_add(ahead));
            }
            weights = weights.add(step_len);
        }
        D::rearrange(&mut sums);
        args.target.write::<D::Simd, ROWS, VECTORS>(pixels, sums);
    }
}
