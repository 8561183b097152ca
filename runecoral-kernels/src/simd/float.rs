//! Vectors of `f32`.

use std::ops::{Add, Div, Mul, Sub};

use crate::simd::proof::{MAX_LANES, Simd};

/// The only way to make vectors of floats, so their operations are safe.
pub trait FloatSimd: Simd {
    /// [`LANES`](Simd::LANES) floats.
    type Vector: FloatVector;
    /// The number of vector registers.
    const REGISTERS: usize;
    /// Whether a multiply can take one lane as its factor, which makes
    /// [`splat_lane`](Self::splat_lane) free.
    const LANE_FACTORS: bool = false;
    /// Whether a fused multiply-add is an instruction, and not a call.
    const HAS_FMA: bool = true;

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
pub trait FloatVector:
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
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::isa::Cpu;
    use crate::simd::dispatch::dispatch;

    fn compare_with_scalars<S: FloatSimd>(simd: S) {
        let left: Vec<f32> = (0..S::LANES).map(|lane| lane as f32 * 1.25 - 2.5).collect();
        let right: Vec<f32> = (0..S::LANES)
            .map(|lane| 0.5 - (lane * lane) as f32)
            .collect();
        let a = simd.load(&left);
        let b = simd.load(&right);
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

        check(a.if_less(b, a + b, b), |a, b| if a < b { a + b } else { b });
        assert_eq!((a.sum(), b.largest()), (left.iter().sum(), 0.5));
        assert!(simd.splat(f32::NAN).max(a).min(b).sum().is_nan());

        for count in 0..=S::LANES {
            let mut lanes = vec![9.0; S::LANES + 1];
            // SAFETY: `lanes` is longer than a vector, and `count` is at most one.
            unsafe { a.write_first(lanes.as_mut_ptr(), count) };
            assert_eq!((&lanes[..count], lanes[count]), (&left[..count], 9.0));
            assert_eq!(
                simd.load_first(&left[..count]).sum(),
                left[..count].iter().sum()
            );
        }
    }

    #[test]
    fn every_operation_matches_its_scalar_meaning() {
        for cpu in Cpu::available() {
            dispatch!(cpu, |simd| compare_with_scalars(simd));
        }
    }
}
