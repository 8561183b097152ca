//! A matrix times one vector. Such layers are so short that each call on the way counts, so all
//! blocks share one.

use super::{
    rescale::Clamp,
    simd::{Dot, MAX_LANES, Simd},
    tile::{Block, Pixel, Sweep, tile},
};

/// A layer's work on one pixel that reads only itself.
pub struct Row<'a> {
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
///
/// As for [`sweep`](super::tile::sweep), with `staged` valid for the input and
/// [`SLACK`](super::stage::SLACK).
pub unsafe fn row<D: Dot>(row: &Row) {
    let Row {
        packed,
        blocks,
        input,
        staged,
        flip,
        output,
        clamp,
    } = *row;
    // SAFETY: the caller's contract. Whole chunks are read from the input only where it has them.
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
                let (input, pixels) = (
                    staged.map_or(input.as_ptr(), |to| to),
                    &[Pixel {
                        input: 0,
                        output: 0,
                    }],
                );
                for &start in blocks {
                    let block = packed.as_ptr().add(start).cast::<Block>();
                    let sweep = Sweep {
                        block,
                        pixels,
                        input,
                        output,
                        clamp,
                        next: 0,
                    };
                    match (*block).vectors {
                        1 => tile::<D, 1, 1>(&sweep, pixels, 0),
                        2 => tile::<D, 1, 2>(&sweep, pixels, 0),
                        3 => tile::<D, 1, 3>(&sweep, pixels, 0),
                        _ => tile::<D, 1, 4>(&sweep, pixels, 0),
                    }
                }
            },
        );
    }
}
