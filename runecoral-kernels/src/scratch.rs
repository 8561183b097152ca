//! Dividing scratch memory into parts that each start on a cache line.

use bytemuck::Pod;

/// Floats in a cache line.
pub(crate) const LINE: usize = 16;

/// The scratch bytes that [`take`] needs for `len` elements.
#[inline]
pub fn bytes<T>(len: usize) -> usize {
    len.saturating_mul(size_of::<T>())
        .div_ceil(64)
        .saturating_mul(64)
}

/// Splits `len` elements off the front of `scratch`, leaving the rest aligned. Panics if it is too
/// short or misaligned.
#[inline]
pub fn take<'a, T: Pod>(scratch: &mut &'a mut [u8], len: usize) -> &'a mut [T] {
    let front = scratch
        .split_off_mut(..bytes::<T>(len))
        .expect("the scratch memory is too small");
    if len == 0 {
        &mut []
    } else {
        bytemuck::cast_slice_mut(&mut front[..len * size_of::<T>()])
    }
}
