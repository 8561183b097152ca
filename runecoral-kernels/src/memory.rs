//! Memory that starts on a cache line, so that no vector load straddles two, and that is quick to
//! come by.
//!
//! Taking a fault on each new page would be half of a model's load time.

use std::{
    alloc::{self, Layout},
    mem::MaybeUninit,
    ops::{Deref, DerefMut},
    ptr::NonNull,
    slice,
};

use bytemuck::Pod;

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Aligned elements.
#[derive(Debug)]
pub struct Aligned<T = f32> {
    /// Allocated with `layout` unless that is empty, and holding `len` elements.
    start: NonNull<T>,
    len: usize,
    layout: Layout,
}

// SAFETY: it owns its elements, as a `Vec` does.
unsafe impl<T: Send> Send for Aligned<T> {}
// SAFETY: a shared reference gives only shared access to the elements.
unsafe impl<T: Sync> Sync for Aligned<T> {}

impl<T: Pod> Aligned<T> {
    /// `len` zeros, or none if the system has no memory for them.
    pub fn try_zeroed(len: usize) -> Option<Aligned<T>> {
        let size = len.checked_mul(size_of::<T>())?;
        if size == 0 {
            return Some(Aligned::default());
        }
        let alignment = if size < HUGE_PAGE {
            CACHE_LINE
        } else {
            HUGE_PAGE
        };
        // The last huge page may be a little empty.
        let rounded = size
            .checked_next_multiple_of(alignment)
            .filter(|more| more - size <= size / 8);
        let layout = Layout::from_size_align(rounded.unwrap_or(size), alignment).ok()?;
        // SAFETY: the layout is not empty, all accesses lie within it, and zeros are a `T`.
        unsafe {
            let start = NonNull::new(alloc::alloc(layout))?;
            map_pages(slice::from_raw_parts_mut(
                start.as_ptr().cast::<MaybeUninit<u8>>(),
                layout.size(),
            ));
            start.write_bytes(0, size);
            Some(Aligned {
                start: start.cast(),
                len,
                layout,
            })
        }
    }

    pub(crate) fn zeroed(len: usize) -> Aligned<T> {
        Aligned::try_zeroed(len).expect("out of memory")
    }
}

impl<T: Pod> Default for Aligned<T> {
    fn default() -> Aligned<T> {
        #[repr(align(64))]
        struct Line;
        const { assert!(align_of::<T>() <= CACHE_LINE) };
        Aligned {
            start: NonNull::<Line>::dangling().cast(),
            len: 0,
            layout: Layout::new::<Line>(),
        }
    }
}

impl<T> Drop for Aligned<T> {
    fn drop(&mut self) {
        if self.layout.size() > 0 {
            // SAFETY: it was allocated with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr().cast(), self.layout) };
        }
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: it owns so many elements.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for Aligned<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: it owns so many elements.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

/// Has the system map new memory in one call, with huge pages where they fit.
#[cfg(all(target_os = "linux", not(miri)))]
pub(crate) fn map_pages<T>(memory: &mut [T]) {
    use rustix::mm::{Advice, madvise};
    /// The largest ordinary page in common use on x86 and Arm boards.
    const PAGE: usize = 16 << 10;
    let start = memory.as_mut_ptr().cast::<u8>();
    let size = size_of_val(memory);
    for (page, advice) in [
        (HUGE_PAGE, Advice::LinuxHugepage),
        (PAGE, Advice::LinuxPopulateWrite),
    ] {
        let skipped = start.addr().wrapping_neg() % page;
        let len = size.saturating_sub(skipped) / page * page;
        if len > 0 {
            // SAFETY: the pages lie within `memory`, and neither advice changes their bytes. A
            // kernel may refuse both.
            _ = unsafe { madvise(start.add(skipped).cast(), len, advice) };
        }
    }
}

#[cfg(any(not(target_os = "linux"), miri))]
pub(crate) fn map_pages<T>(_memory: &mut [T]) {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_is_aligned_and_zero() {
        for len in [
            0,
            1,
            15,
            16,
            5000,
            HUGE_PAGE / 4,
            HUGE_PAGE / 2 - 3,
            HUGE_PAGE / 2 + 3,
        ] {
            let floats = Aligned::<f32>::zeroed(len);
            assert_eq!(
                (floats.len(), floats.as_ptr().addr() % CACHE_LINE),
                (len, 0)
            );
            assert!(floats.iter().all(|&float| float == 0.0));
        }
        assert!(Aligned::<u8>::try_zeroed(usize::MAX).is_none());
    }
}
