//! Copying, filling and reinterpreting runs of bytes.

use bytemuck::Pod;

/// The elements of a tensor whose type has been checked. Hundreds of loops start with it, so it is
/// a call.
#[inline(never)]
pub(crate) fn typed<T: Pod>(bytes: &[u8]) -> &[T] {
    // An empty tensor need not be aligned.
    if bytes.is_empty() {
        return &[];
    }
    bytemuck::cast_slice(bytes)
}

/// Like [`typed`], to write to.
#[inline(never)]
pub(crate) fn typed_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() {
        return &mut [];
    }
    bytemuck::cast_slice_mut(bytes)
}

/// Short runs are two overlapping moves, which is quicker than a call.
#[inline(always)]
pub(crate) fn copy_bytes(from: &[u8], to: &mut [u8]) {
    match from.len() {
        1 => to[0] = from[0],
        2..=3 => both_ends::<2>(from, to),
        4..=8 => both_ends::<4>(from, to),
        9..=16 => both_ends::<8>(from, to),
        17..=32 => both_ends::<16>(from, to),
        33..=64 => both_ends::<32>(from, to),
        _ => to.copy_from_slice(from),
    }
}

#[inline(always)]
fn both_ends<const N: usize>(from: &[u8], to: &mut [u8]) {
    let last = from.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[last..][..N].copy_from_slice(&from[last..][..N]);
}

/// Copies `rows` runs of `width` bytes. Each side comes with the distance between its runs, which
/// is no less.
pub(crate) fn copy_rows(rows: usize, width: usize, from: (&[u8], usize), to: (&mut [u8], usize)) {
    fn each(
        rows: usize,
        width: usize,
        from: (&[u8], usize),
        to: (&mut [u8], usize),
        copy: impl Fn(&[u8], &mut [u8]),
    ) {
        let Some(last) = rows.checked_sub(1) else {
            return;
        };
        let (sources, last_source) = from.0.split_at(last * from.1);
        let (places, last_place) = to.0.split_at_mut(last * to.1);
        let sources = sources.chunks_exact(from.1);
        for (from, to) in sources.zip(places.chunks_exact_mut(to.1)) {
            copy(&from[..width], &mut to[..width]);
        }
        copy(&last_source[..width], &mut last_place[..width]);
    }
    fn start<const N: usize>(from: &[u8], to: &mut [u8]) {
        to[..N].copy_from_slice(&from[..N]);
    }
    // Each kind of width gets a loop of its own, without a call or a branch in it.
    match width {
        0 => {}
        1 => each(rows, width, from, to, start::<1>),
        2..=3 => each(rows, width, from, to, both_ends::<2>),
        4 => each(rows, width, from, to, start::<4>),
        5..=8 => each(rows, width, from, to, both_ends::<4>),
        9..=15 => each(rows, width, from, to, both_ends::<8>),
        16 => each(rows, width, from, to, start::<16>),
        17..=32 => each(rows, width, from, to, both_ends::<16>),
        33..=64 => each(rows, width, from, to, both_ends::<32>),
        65..=128 => each(rows, width, from, to, both_ends::<64>),
        _ => each(rows, width, from, to, |from, to| to.copy_from_slice(from)),
    }
}

/// Fills `to` with copies of one element.
#[inline(never)]
pub(crate) fn fill(element: &[u8], to: &mut [u8]) {
    fn sized<T: Pod>(element: &[u8], to: &mut [u8]) {
        bytemuck::cast_slice_mut(to).fill(bytemuck::pod_read_unaligned::<T>(element));
    }
    match element {
        [first, rest @ ..] if rest.iter().all(|byte| byte == first) => to.fill(*first),
        [_, _] => sized::<[u8; 2]>(element, to),
        [_, _, _, _] => sized::<[u8; 4]>(element, to),
        _ => {
            for copy in to.chunks_exact_mut(element.len().max(1)) {
                copy.copy_from_slice(element);
            }
        }
    }
}
