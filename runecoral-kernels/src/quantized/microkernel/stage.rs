//! Copying a band of the input into the form that a [`Dot`] reads: padded, converted and, if
//! depthwise, interleaved.

use crate::simd::dot::{Dot, Staged};
use crate::simd::int::{IntSimd, load};
use crate::simd::proof::{MAX_LANES, Simd};

/// Bytes that staging may write, and a tile may read, past the last staged row.
pub const SLACK: usize = 8 * 4 * MAX_LANES;

/// The rows to stage. Lengths count elements of the image.
pub struct Staging<'a> {
    /// Starts with the image. Bytes after it may be read, to no effect.
    pub image: &'a [u8],
    pub height: usize,
    pub row_len: usize,
    /// The image row that leads the first staged row; negative in the padding.
    pub first: isize,
    pub count: usize,
    /// Image rows between neighbouring staged rows.
    pub advance: usize,
    /// Image rows between those that are interleaved.
    pub spacing: usize,
    /// Each staged row is padding, the start of an image row, and more padding.
    pub parts: [usize; 3],
    /// Bytes between staged rows.
    pub pitch: usize,
    /// What every byte is exclusive-ored with.
    pub flip: u8,
    /// The image's byte for zero.
    pub zero: u8,
}

/// Stages rows into `to`. Each part is written in whole vectors, and the next part overwrites the
/// excess.
///
/// # Safety
/// The CPU has the instructions of `D`. `image` has `height` rows, which are no shorter than the
/// middle part. The parts fit the pitch, and `to` is valid for the staged rows and [`SLACK`] more
/// bytes.
pub unsafe fn stage<D: Dot>(staging: &Staging, to: *mut u8) {
    let Staging {
        image,
        height,
        row_len,
        parts: [before, copied, after],
        flip,
        zero,
        ..
    } = *staging;
    let zeros = [zero; 4 * MAX_LANES];
    let padding = match D::FORMAT.input {
        Staged::U16 => bytemuck::cast([u16::from(zero ^ flip); 2]),
        Staged::U8 | Staged::I8 => i32::from_ne_bytes([zero ^ flip; 4]),
    };
    // SAFETY: `to` has the staged rows and the slack, and writes overshoot by less than a staged
    // chunk. Whole chunks are read from the image only where it has them, which leaves less than
    // one for `tails`, and from `zeros` in place.
    unsafe {
        D::enter(
            #[inline(always)]
            move || {
                let size = D::FORMAT.staged_size();
                let chunk = 4 * D::Simd::LANES;
                for index in 0..staging.count {
                    let mut rows = [zeros.as_ptr(); 4];
                    let mut strides = [0; 4];
                    let mut furthest = 0;
                    for member in 0..D::FORMAT.interleaved() {
                        let row = (index * staging.advance + member * staging.spacing)
                            .wrapping_add_signed(staging.first);
                        if row < height {
                            furthest = row * row_len;
                            rows[member] = image.as_ptr().add(furthest);
                            strides[member] = chunk;
                        }
                    }
                    let to = to.add(index * staging.pitch);
                    // A band that lies wholly in the padding may come with no image at all.
                    if strides == [0; 4] {
                        fill::<D::Simd>(to, (before + copied + after) * size, padding);
                        continue;
                    }
                    fill::<D::Simd>(to, before * size, padding);
                    let to = to.add(before * size);
                    let whole = copied.min((image.len() - furthest) / chunk * chunk);
                    // Without a flip, the compiler leaves it out.
                    if flip == 0 {
                        stage_chunks::<D>(&mut rows, strides, 0, to, whole);
                    } else {
                        stage_chunks::<D>(&mut rows, strides, flip, to, whole);
                    }
                    let done = whole.next_multiple_of(chunk);
                    if done < copied {
                        let mut tails = [zeros; 4];
                        for member in 0..D::FORMAT.interleaved() {
                            tails[member]
                                .as_mut_ptr()
                                .copy_from_nonoverlapping(rows[member], copied - done);
                            rows[member] = tails[member].as_ptr();
                        }
                        D::stage(rows, flip, to.add(done * size));
                    }
                    fill::<D::Simd>(to.add(copied * size), after * size, padding);
                }
            },
        );
    }
}

/// Stages the chunks that hold `len` elements, and moves `rows` past them.
///
/// # Safety
/// The CPU has the instructions of `D`. Each of the format's rows is readable for so many chunks,
/// its stride apart, which for a lone row is a chunk. `to` is valid for their staged form.
#[inline(always)]
unsafe fn stage_chunks<D: Dot>(
    rows: &mut [*const u8; 4],
    strides: [usize; 4],
    flip: u8,
    mut to: *mut u8,
    len: usize,
) {
    let chunk = 4 * D::Simd::LANES;
    let mut left = len.div_ceil(chunk);
    // Narrow vectors go a cache line at a time.
    if const { D::Simd::LANES == 4 && D::FORMAT.interleaved() == 1 } {
        while left >= 4 {
            // SAFETY: the CPU has `D`, and these are four of the chunks, which follow each other.
            unsafe {
                let line: [[u8; 16]; 4] = load(rows[0], 0);
                for part in &line {
                    D::stage([part.as_ptr(); 4], flip, to);
                    to = to.add(chunk * D::FORMAT.staged_size());
                }
                rows[0] = rows[0].add(size_of_val(&line));
            }
            left -= 4;
        }
    }
    for _ in 0..left {
        // SAFETY: the CPU has `D`, and this is one of the chunks.
        unsafe { D::stage(*rows, flip, to) };
        for member in 0..D::FORMAT.interleaved() {
            rows[member] = rows[member].wrapping_add(strides[member]);
        }
        to = to.wrapping_add(chunk * D::FORMAT.staged_size());
    }
}

/// # Safety
/// The CPU has the instructions of `S`, and `to` is valid for `len` bytes rounded up to whole
/// vectors.
#[inline(always)]
unsafe fn fill<S: IntSimd>(to: *mut u8, len: usize, pattern: i32) {
    let mut done = 0;
    while done < len {
        // SAFETY: the CPU has `S`, and `to` is valid for the vector that starts at `done`.
        unsafe {
            to.add(done)
                .cast::<S::Vector>()
                .write_unaligned(S::splat(pattern))
        };
        done += size_of::<S::Vector>();
    }
}
