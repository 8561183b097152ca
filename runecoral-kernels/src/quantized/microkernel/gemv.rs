//! A matrix times one vector. Such layers are so short that each call on the way counts, so all
//! blocks share one.

use crate::quantized::microkernel::block::Block;
use crate::quantized::microkernel::igemm::{IgemmArgs, tile};
use crate::quantized::microkernel::output_stage::{BlockOutput, Pixel};
use crate::simd::dot::Dot;
use crate::simd::int::Clamp;
use crate::simd::proof::{MAX_LANES, Simd};

/// A layer's work on one pixel that reads only itself.
pub struct GemvArgs<'a> {
    pub packed: &'a [u8],
    /// Where each block starts in `packed`.
    pub blocks: &'a [usize],
    pub input: &'a [u8],
    /// Where the input is staged, or none if it is read as it is.
    pub staged: Option<*mut u8>,
    pub flip: u8,
    pub output: *mut u8,
    pub clamp: &'a Clamp,
}

/// Stages the input and computes every block.
///
/// # Safety
/// The CPU must have the instructions of `D`. Each of `blocks` must start a block, on a cache line
/// and in the format of `D`, whose steps read no more than `input`, rounded up to a whole step if
/// it is staged. `staged` must be writable for the staged input and [`SLACK`](super::stage::SLACK)
/// more bytes, and `output` for every block's channels.
pub unsafe fn gemv<D: Dot>(args: &GemvArgs) {
    let GemvArgs {
        packed,
        blocks,
        input,
        staged,
        flip,
        output,
        clamp,
    } = *args;
    // SAFETY: the CPU has `D`, and the blocks are packed for it and stay within the input and the
    // output. Staging overshoots by less than the slack. Whole chunks are read from the input only
    // where it has them.
    unsafe {
        D::enter(
            #[inline(always)]
            || {
                if let Some(mut to) = staged {
                    let mut chunks = input.chunks_exact(4 * D::Simd::LANES);
                    for chunk in &mut chunks {
                        D::stage([chunk.as_ptr(); 4], flip, to);
                        to = to.add(chunk.len() * D::FORMAT.staged_size());
                    }
                    if let rest @ [_, ..] = chunks.remainder() {
                        let mut tail = [0; 4 * MAX_LANES];
                        tail[..rest.len()].copy_from_slice(rest);
                        D::stage([tail.as_ptr(); 4], flip, to);
                    }
                }
                let input = staged.map_or(input.as_ptr(), |to| to);
                let pixels = &[Pixel {
                    input: 0,
                    output: 0,
                }];
                for &start in blocks {
                    let block = packed.as_ptr().add(start).cast::<Block>();
                    let target = BlockOutput {
                        block,
                        output,
                        clamp,
                    };
                    let args = IgemmArgs {
                        target,
                        pixels,
                        input,
                        next: 0,
                        slides: false,
                    };
                    match (*block).vectors {
                        1 => tile::<D, 1, 1>(&args, pixels, 0),
                        2 => tile::<D, 1, 2>(&args, pixels, 0),
                        3 => tile::<D, 1, 3>(&args, pixels, 0),
                        _ => tile::<D, 1, 4>(&args, pixels, 0),
                    }
                }
            },
        );
    }
}
