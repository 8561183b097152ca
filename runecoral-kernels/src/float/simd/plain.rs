//! Four floats in an array, for any CPU.

use std::array;

use super::{Simd, Vector};

#[derive(Clone, Copy)]
pub struct Plain;

#[derive(Clone, Copy)]
pub struct Array([f32; 4]);

impl Array {
    #[inline(always)]
    fn zip(self, other: Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        Array(array::from_fn(|lane| combine(self.0[lane], other.0[lane])))
    }
}

impl Simd for Plain {
    type Vector = Array;
    const LANES: usize = 4;
    const REGISTERS: usize = 16;

    #[inline(never)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Array {
        Array([value; 4])
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> Array {
        // SAFETY: the caller vouches for the memory.
        Array(unsafe { from.cast::<[f32; 4]>().read() })
    }

    #[inline(always)]
    unsafe fn read_first(self, from: *const f32, count: usize) -> Array {
        // SAFETY: the caller vouches for `count` floats.
        Array(array::from_fn(|lane| {
            if lane < count {
                unsafe { *from.add(lane) }
            } else {
                0.0
            }
        }))
    }
}

macro_rules! operators {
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

operators!(Add add, Sub sub, Mul mul, Div div);

impl Vector for Array {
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
    fn abs(self) -> Self {
        Array(self.0.map(f32::abs))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Array(self.0.map(f32::sqrt))
    }

    #[inline(always)]
    fn round_ties_even(self) -> Self {
        Array(self.0.map(f32::round_ties_even))
    }

    #[inline(always)]
    fn power_of_two(self) -> Self {
        Array(
            self.0
                .map(|exponent| f32::from_bits(((exponent as i32).wrapping_add(127) as u32) << 23)),
        )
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
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<[f32; 4]>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn write_first(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for `count` floats, which the array has too.
        unsafe { to.copy_from_nonoverlapping(self.0.as_ptr(), count) }
    }
}
