//! Vectors of `f32`, so that a kernel is written once for every instruction set.
//!
//! A kernel is a [`Task`] that [`dispatch`] runs with the widest vectors of a [`Cpu`]. Everything
//! between the task and the vector operations must be `#[inline(always)]`, closures included: code
//! that is not inlined is compiled without the instruction set, which is still correct but many
//! times slower.

use std::ops::{Add, Div, Mul, Sub};

use crate::{Cpu, Isa};

/// Implements the four arithmetic operators of a vector newtype with one intrinsic each.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! arithmetic {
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

/// Defines safe methods whose bodies are intrinsics that touch no memory.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $result {
            // SAFETY: `self` exists only where its instruction set does.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod plain;

/// The most lanes that any [`Simd`] has.
pub const MAX_LANES: usize = 16;

/// Proof that the CPU has an instruction set, and the only way to make its vectors.
pub trait Simd: Copy + Send + Sync {
    /// [`LANES`](Self::LANES) floats.
    type Vector: Vector;
    /// The number of floats in a vector.
    const LANES: usize;
    /// The number of vector registers.
    const REGISTERS: usize;
    /// Whether a multiply can take one lane as its factor, which makes
    /// [`splat_lane`](Self::splat_lane) free.
    const LANE_FACTORS: bool = false;

    /// Calls `work`, which must be `#[inline(always)]`, in a function of its own compiled for this
    /// instruction set.
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R;

    /// One lane of `vector` in every lane.
    #[inline(always)]
    fn splat_lane(self, vector: Self::Vector, lane: usize) -> Self::Vector {
        let mut lanes = [0.0; MAX_LANES];
        vector.store(&mut lanes);
        self.splat(lanes[lane])
    }

    /// `value` in every lane.
    fn splat(self, value: f32) -> Self::Vector;

    /// Reads a whole vector.
    ///
    /// # Safety
    /// `from` must be valid for `LANES` floats.
    unsafe fn read(self, from: *const f32) -> Self::Vector;

    /// Reads the first `count` lanes and zeroes the rest.
    ///
    /// # Safety
    /// `from` must be valid for `count` floats, and `count` at most `LANES`.
    unsafe fn read_first(self, from: *const f32, count: usize) -> Self::Vector;

    /// The first `LANES` floats of `from`. Panics if there are fewer.
    #[inline(always)]
    fn load(self, from: &[f32]) -> Self::Vector {
        // SAFETY: the slice has just been checked to be long enough.
        unsafe { self.read(from[..Self::LANES].as_ptr()) }
    }

    /// Up to `LANES` floats of `from`, then zeros.
    #[inline(always)]
    fn load_first(self, from: &[f32]) -> Self::Vector {
        // SAFETY: the count is within both the slice and the vector.
        unsafe { self.read_first(from.as_ptr(), from.len().min(Self::LANES)) }
    }
}

/// A vector of floats. All operations work lane by lane unless they return one float.
pub trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// The number of floats in a vector.
    const LANES: usize;

    /// `self * factor + addend`, with one rounding where the instruction set has that.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The smaller. NaN in `self` stays; NaN in `other` may be dropped.
    fn min(self, other: Self) -> Self;
    /// The larger. NaN in `self` stays; NaN in `other` may be dropped.
    fn max(self, other: Self) -> Self;
    /// The magnitude.
    fn abs(self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// The nearest integer, halves to even.
    fn round_ties_even(self) -> Self;
    /// `2^self` for whole numbers from -126 to 127; -127 gives zero and 128 infinity.
    fn power_of_two(self) -> Self;
    /// `if self < other { then } else { otherwise }`.
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// The sum of the lanes, in an unspecified order.
    fn sum(self) -> f32;
    /// The largest lane. NaN may be dropped.
    fn largest(self) -> f32;

    /// Writes a whole vector.
    ///
    /// # Safety
    /// `to` must be valid for `LANES` floats.
    unsafe fn write(self, to: *mut f32);

    /// Writes the first `count` lanes.
    ///
    /// # Safety
    /// `to` must be valid for `count` floats, and `count` at most `LANES`.
    unsafe fn write_first(self, to: *mut f32, count: usize);

    /// Overwrites the first `LANES` floats of `to`. Panics if there are fewer.
    #[inline(always)]
    fn store(self, to: &mut [f32]) {
        // SAFETY: the slice has just been checked to be long enough.
        unsafe { self.write(to[..Self::LANES].as_mut_ptr()) }
    }

    /// Overwrites up to `LANES` floats of `to`.
    #[inline(always)]
    fn store_first(self, to: &mut [f32]) {
        // SAFETY: the count is within both the slice and the vector.
        unsafe { self.write_first(to.as_mut_ptr(), to.len().min(Self::LANES)) }
    }
}

/// Work that is generic over the vector type.
pub trait Task {
    /// What the work returns.
    type Output;

    /// Does the work. Implementations must be `#[inline(always)]`.
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// Runs `task` with the widest vectors of `cpu`; for [`Isa::Scalar`], with arrays of four floats.
pub fn dispatch<T: Task>(cpu: Cpu, task: T) -> T::Output {
    if cpu == Cpu::SCALAR {
        enter(plain::Plain, task)
    } else {
        dispatch_fast(cpu, task)
    }
}

/// Like [`dispatch`], for a kernel that [`Isa::Scalar`] never uses, which then need not be compiled
/// for arrays.
pub(super) fn dispatch_fast<T: Task>(cpu: Cpu, task: T) -> T::Output {
    match cpu.isa() {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 | Isa::AvxVnni => enter(avx2::Avx2(()), task),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 | Isa::Avx512Vnni => enter(avx512::Avx512(()), task),
        #[cfg(target_arch = "aarch64")]
        Isa::Neon | Isa::Dotprod | Isa::I8mm => enter(neon::Neon(()), task),
        isa => {
            drop(task);
            unreachable!("{isa} has no vectors here")
        }
    }
}

#[inline(always)]
fn enter<T: Task>(simd: impl Simd, task: T) -> T::Output {
    simd.vectorize(
        #[inline(always)]
        move || task.run(simd),
    )
}

/// Compiles ordinary code once for each instruction set and runs the version for `cpu`, so that the
/// compiler can vectorise its loops. Write `vectorize(cpu, #[inline(always)] || ...)`.
pub fn vectorize<R>(cpu: Cpu, work: impl FnOnce() -> R) -> R {
    struct Closure<F>(F);

    impl<R, F: FnOnce() -> R> Task for Closure<F> {
        type Output = R;

        #[inline(always)]
        fn run<S: Simd>(self, _: S) -> R {
            self.0()
        }
    }
    dispatch(cpu, Closure(work))
}

/// The number of floats in the vectors that [`dispatch`] uses.
pub(super) fn lanes(cpu: Cpu) -> usize {
    match cpu.isa() {
        Isa::Avx512 | Isa::Avx512Vnni => 16,
        Isa::Avx2 | Isa::AvxVnni => 8,
        _ => 4,
    }
}

/// `cpu`, or its AVX2 where 512-bit vectors would waste too many lanes on rows of `channels`.
pub(super) fn fitted(cpu: Cpu, channels: usize) -> Cpu {
    // Zen 4, the only CPU with AVX-512 and SSE4a but no AVX-VNNI, does a 512-bit operation as two
    // halves.
    #[cfg(target_arch = "x86_64")]
    let halves = is_x86_feature_detected!("sse4a") && !is_x86_feature_detected!("avxvnni");
    #[cfg(not(target_arch = "x86_64"))]
    let halves = false;
    let wasteful = channels <= if halves { 40 } else { 8 } && channels.div_ceil(8) % 2 == 1;
    if wasteful { cpu.narrowed() } else { cpu }
}

/// Calls `body` with each index below `N`, in straight-line code.
#[inline(always)]
pub(super) fn repeat<const N: usize>(mut body: impl FnMut(usize)) {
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
pub(super) fn opaque(mut pointer: *const f32) -> *const f32 {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly is only a comment.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) pointer, options(pure, nomem, nostack, preserves_flags));
    }
    pointer
}

/// A loop that is always unrolled. Arrays of vectors stay in registers only while every index is a
/// constant.
macro_rules! unroll {
    ($index:ident in $count:tt => $body:expr) => {
        $crate::float::simd::repeat::<$count>(
            #[inline(always)]
            |$index| $body,
        )
    };
}
pub(super) use unroll;

#[cfg(test)]
mod tests {
    use super::*;

    struct CompareWithScalars;

    impl Task for CompareWithScalars {
        type Output = ();

        fn run<S: Simd>(self, simd: S) {
            let left: Vec<f32> = (0..S::LANES).map(|lane| lane as f32 * 1.25 - 2.5).collect();
            let right: Vec<f32> = (0..S::LANES)
                .map(|lane| 0.5 - (lane * lane) as f32)
                .collect();
            let (a, b) = (simd.load(&left), simd.load(&right));
            let check = |vector: S::Vector, scalar: fn(f32, f32) -> f32| {
                let mut lanes = vec![0.0; S::LANES];
                vector.store(&mut lanes);
                assert_eq!(
                    lanes,
                    left.iter()
                        .zip(&right)
                        .map(|(&a, &b)| scalar(a, b))
                        .collect::<Vec<_>>()
                );
            };
            check((a + b) * a / b - a, |a, b| (a + b) * a / b - a);
            check(a.mul_add(b, a), |a, b| a * b + a);
            check(a.min(b), f32::min);
            check(a.max(b), f32::max);
            check(a.abs().sqrt(), |a, _| a.abs().sqrt());
            check(a.round_ties_even().power_of_two(), |a, _| {
                a.round_ties_even().exp2()
            });
            check(a.if_less(b, a + b, b), |a, b| if a < b { a + b } else { b });
            assert_eq!((a.sum(), b.largest()), (left.iter().sum(), 0.5));
            assert!(simd.splat(f32::NAN).max(a).min(b).sum().is_nan());

            for count in 0..=S::LANES {
                let mut lanes = vec![9.0; S::LANES + 1];
                a.store_first(&mut lanes[..count]);
                assert_eq!((&lanes[..count], lanes[count]), (&left[..count], 9.0));
                assert_eq!(
                    simd.load_first(&left[..count]).sum(),
                    left[..count].iter().sum()
                );
            }
        }
    }

    #[test]
    fn every_operation_matches_its_scalar_meaning() {
        Cpu::available().for_each(|cpu| dispatch(cpu, CompareWithScalars));
    }
}
