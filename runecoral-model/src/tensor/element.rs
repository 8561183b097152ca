//! Arithmetic and conversion over all the numeric element types.

use std::fmt::Debug;

use bytemuck::Pod;
use half::{bf16, f16};
use num_complex::Complex;

use super::{TensorElement, random::Distribution};

/// How exactly an [`Element`] holds numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Whole numbers, exactly.
    Integer,
    /// 16-bit floats: two or three digits.
    Half,
    /// 32-bit floats: seven digits.
    Single,
    /// 64-bit floats: fifteen digits.
    Double,
}

/// Holds the value of any element without loss.
#[derive(Debug, Clone, Copy)]
#[doc(hidden)]
pub enum Number {
    Integer(i128),
    Complex(Complex<f64>),
}

/// Keeps [`Element`] to this crate's types, so that it can gain methods.
#[doc(hidden)]
pub trait Sealed {
    fn number(self) -> Number;
    fn nearest(number: Number) -> Self;
}

/// A numeric element type: an integer, a float or a complex number. Nothing here panics.
///
/// ```
/// use runecoral::{Element, f16};
///
/// assert_eq!(300.7f32.convert::<u8>(), 255);
/// assert_eq!((-3i64).convert::<f16>(), f16::from_f32(-3.0));
/// assert_eq!(i32::NOT_A_NUMBER, None);
/// ```
pub trait Element: TensorElement + Pod + PartialEq + Debug + Send + Sync + Sealed {
    /// 0.
    const ZERO: Self;
    /// 1.
    const ONE: Self;
    /// +∞, where the type has it.
    const POSITIVE_INFINITY: Option<Self>;
    /// −∞, where the type has it.
    const NEGATIVE_INFINITY: Option<Self>;
    /// NaN, where the type has it.
    const NOT_A_NUMBER: Option<Self>;
    /// How exact the type is.
    const PRECISION: Precision;

    /// The sum. Integers wrap.
    fn plus(self, other: Self) -> Self;

    /// The difference. Integers wrap.
    fn minus(self, other: Self) -> Self;

    /// The product. Integers wrap.
    fn times(self, other: Self) -> Self;

    /// The same number as a `T`. An integer drops the fraction, stops at its least or greatest
    /// value, and takes NaN for 0. A float rounds, and overflows to infinity. A real type drops
    /// the imaginary part.
    #[inline]
    fn convert<T: Element>(self) -> T {
        T::nearest(self.number())
    }

    /// `e` to the power of this number, [converted](Self::convert) back.
    fn exponential(self) -> Self {
        analytic(self, f64::exp, Complex::exp)
    }

    /// The natural logarithm, [converted](Self::convert) back.
    fn logarithm(self) -> Self {
        analytic(self, f64::ln, Complex::ln)
    }

    /// Fills `elements` with [converted](Self::convert) real draws. A seed always gives the same
    /// ones.
    fn fill_random(elements: &mut [Self], distribution: Distribution, seed: u64) {
        let draws = distribution.draws(seed, Self::PRECISION);
        for (element, draw) in elements.iter_mut().zip(draws) {
            *element = draw.convert();
        }
    }
}

fn analytic<T: Element>(
    value: T,
    real: fn(f64) -> f64,
    complex: fn(Complex<f64>) -> Complex<f64>,
) -> T {
    use super::ElementType::{Complex64, Complex128};
    match T::ELEMENT_TYPE {
        Complex64 | Complex128 => complex(value.convert()).convert(),
        _ => real(value.convert()).convert(),
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Sealed for $type {
            #[inline]
            fn number(self) -> Number {
                Number::Integer(self.into())
            }

            #[inline]
            fn nearest(number: Number) -> Self {
                match number {
                    Number::Integer(whole) => {
                        whole.clamp(Self::MIN.into(), Self::MAX.into()) as Self
                    }
                    Number::Complex(complex) => complex.re as Self,
                }
            }
        }

        impl Element for $type {
            const ZERO: Self = 0;
            const ONE: Self = 1;
            const POSITIVE_INFINITY: Option<Self> = None;
            const NEGATIVE_INFINITY: Option<Self> = None;
            const NOT_A_NUMBER: Option<Self> = None;
            const PRECISION: Precision = Precision::Integer;
            arithmetic!(Self::wrapping_add, Self::wrapping_sub, Self::wrapping_mul);
        }
    )*};
}

macro_rules! arithmetic {
    ($plus:expr, $minus:expr, $times:expr) => {
        arithmetic!(plus: $plus, minus: $minus, times: $times);
    };
    ($($name:ident: $function:expr),*) => {$(
        #[inline(always)]
        fn $name(self, other: Self) -> Self {
            $function(self, other)
        }
    )*};
}

macro_rules! floats {
    ($($type:ty: $precision:ident, $constant:expr, $widen:expr, $narrow:expr;)*) => {$(
        impl Sealed for $type {
            #[inline]
            fn number(self) -> Number {
                Number::Complex($widen(self))
            }

            #[inline]
            fn nearest(number: Number) -> Self {
                $narrow(match number {
                    // By way of `f64`, a large integer would be rounded twice.
                    Number::Integer(whole) if Self::PRECISION == Precision::Single => {
                        f64::from(whole as f32).into()
                    }
                    Number::Integer(whole) => (whole as f64).into(),
                    Number::Complex(complex) => complex,
                })
            }
        }

        impl Element for $type {
            const ZERO: Self = $constant(0.0);
            const ONE: Self = $constant(1.0);
            const POSITIVE_INFINITY: Option<Self> = Some($constant(f32::INFINITY));
            const NEGATIVE_INFINITY: Option<Self> = Some($constant(f32::NEG_INFINITY));
            const NOT_A_NUMBER: Option<Self> = Some($constant(f32::NAN));
            const PRECISION: Precision = Precision::$precision;
            arithmetic!(std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul);
        }
    )*};
}

integers!(u8, u16, u32, u64, i8, i16, i32, i64);

type Widest = Complex<f64>;

floats! {
    f16: Half, f16::from_f32_const, real, |z: Widest| f16::from_f64(z.re);
    bf16: Half, bf16::from_f32_const, real, |z: Widest| bf16::from_f64(z.re);
    f32: Single, std::convert::identity, real, |z: Widest| z.re as f32;
    f64: Double, double, real, |z: Widest| z.re;
    Complex<f32>: Single, single_complex,
        |z: Self| Widest::new(z.re.into(), z.im.into()),
        |z: Widest| Self::new(z.re as f32, z.im as f32);
    Complex<f64>: Double, double_complex, std::convert::identity, std::convert::identity;
}

#[inline]
fn real(value: impl Into<f64>) -> Widest {
    Widest::new(value.into(), 0.0)
}

const fn double(value: f32) -> f64 {
    value as f64
}

const fn single_complex(value: f32) -> Complex<f32> {
    Complex::new(value, 0.0)
}

const fn double_complex(value: f32) -> Widest {
    Widest::new(value as f64, 0.0)
}
