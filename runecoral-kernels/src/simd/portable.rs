//! Four floats in an array, for any CPU.

use std::array;

use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::proof::Simd;

#[derive(Clone, Copy)]
pub struct Portable;

#[derive(Clone, Copy)]
pub struct Array([f32; 4]);

impl Array {
    #[inline(always)]
    fn zip(self, other: Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        Array(array::from_fn(|lane| combine(self.0[lane], other.0[lane])))
    }
}

impl Simd for Portable {
    const LANES: usize = 4;

    #[inline(never)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }
}

impl FloatSimd for Portable {
    type Vector = Array;
    const REGISTERS: usize = 16;
    const HAS_FMA: bool = false;

    #[inline(always)]
    fn splat(self, value: f32) -> Array {
        Array([value; 4])
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> Array {
        // SAFETY: `from` is valid for four floats.
        Array(unsafe { from.cast::<[f32; 4]>().read() })
    }

    #[inline(always)]
    unsafe fn read_first(self, from: *const f32, count: usize) -> Array {
        Array(array::from_fn(|lane| {
            if lane < count {
                // SAFETY: `from` is valid for `count` floats.
                unsafe { *from.add(lane) }
            } else {
                0.0
            }
        }))
    }
}

macro_rules! lanewise {
    ($($operator:ident $method:ident),*) => {$(
        impl std::ops::$operator for Array {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip(other, std::ops::$operator::$method)
            }
        }
    )*};
}

lanewise!(Add add, Sub sub, Mul mul, Div div);

impl FloatVector for Array {
    const LANES: usize = 4;

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        other.if_less(self, other, self)
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        self.if_less(other, other, self)
    }

    #[inline(always)]
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        Array(array::from_fn(|lane| {
            if self.0[lane] < other.0[lane] {
                then.0[lane]
            } else {
                otherwise.0[lane]
            }
        }))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        self.0.into_iter().sum()
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        self.0.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: `to` is valid for four floats.
        unsafe { to.cast::<[f32; 4]>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn write_first(self, to: *mut f32, count: usize) {
        // SAFETY: `to` is valid for `count` floats, which the array has too.
        unsafe { to.copy_from_nonoverlapping(self.0.as_ptr(), count) }
    }
}
