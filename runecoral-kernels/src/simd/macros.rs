//! Unrolling, and the shorthands of the instruction sets' files.

/// `unroll!(COUNT, |index| body)` is a loop that is always unrolled. Tiles stay in registers only
/// while every index is a constant, which the compiler's own unrolling does not promise.
///
/// Each copy of the body is optimised on its own, which is slow to build. So it is for
/// multiply-adds and for long bodies. A plain `for` does for a few instructions, which the compiler
/// does unroll.
macro_rules! unroll {
    ($count:tt, |$index:ident| $body:expr $(,)?) => {
        $crate::simd::macros::repeat::<$count>(
            #[inline(always)]
            |$index| $body,
        )
    };
}
pub(crate) use unroll;

/// Calls `body` with each index below `N`, in straight-line code.
#[inline(always)]
pub fn repeat<const N: usize>(mut body: impl FnMut(usize)) {
    macro_rules! steps {
        ($($index:literal)*) => { $(if const { $index < N } { body($index) })* };
    }
    const { assert!(N <= 20) };
    steps!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19);
}

/// Hides where `pointer` came from. Without this, the compiler turns one pointer that steps through
/// an unrolled loop into a pointer for each step, and runs out of registers.
#[inline(always)]
#[allow(unused_mut, clippy::pointers_in_nomem_asm_block)]
pub fn opaque(mut pointer: *const f32) -> *const f32 {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly is only a comment.
    unsafe {
        std::arch::asm!(
            "/* {0} */",
            inout(reg) pointer,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    pointer
}

/// Defines methods whose bodies are intrinsics that touch no memory. Safe ones take `self`.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $result {
            // SAFETY: `self` exists only where its instruction set does.
            unsafe { $body }
        }
    )*};
    ($(unsafe fn $name:ident($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        unsafe fn $name($($parameters)*) -> $result {
            // SAFETY: the method may be called only on a CPU that has the instruction set.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use intrinsics;

/// Implements the four arithmetic operators of a vector newtype with one intrinsic each.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! operators {
    ($vector:ident, $add:ident, $sub:ident, $mul:ident, $div:ident) => {
        operators!($vector: Add add $add, Sub sub $sub, Mul mul $mul, Div div $div);
    };
    ($vector:ident: $($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: a vector exists only where its instruction set does.
                $vector(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use operators;
