//! The vector loop of sums and products of two tensors.

use crate::quantized::microkernel::rescale::{GENERAL_VECTORS, rescale_general};
use crate::simd::int::{Clamp, IntSimd};
use crate::simd::macros::unroll;
use crate::simd::proof::MAX_LANES;

/// The constants of [`rescale_general`], the same for every lane.
pub type GeneralFactor = [i32; GENERAL_VECTORS];

/// How two bytes become one.
#[derive(Debug, Clone)]
pub struct BinaryParams {
    pub signed: bool,
    pub zero_points: [i32; 2],
    pub method: BinaryMethod,
    pub clamp: Clamp,
}

#[derive(Debug, Clone)]
pub enum BinaryMethod {
    /// `(left * factors[0] + right * factors[1] + offset) >> shift`, on values that still have
    /// their zero points. The shift is at least 16.
    Linear {
        factors: [i32; 2],
        offset: i32,
        shift: i32,
    },
    /// Each operand is rescaled, the right is multiplied by `sign`, and their sum is rescaled.
    Sum {
        operands: [GeneralFactor; 2],
        sign: i32,
        result: GeneralFactor,
    },
    /// The product, by [`IntSimd::rescale`] with these vectors of factors.
    QuickProduct(Vec<i32>),
    /// The product, rescaled.
    Product(GeneralFactor),
}

/// Fills `output` from operands of its length, and panics on others.
///
/// # Safety
/// The CPU has the instructions of `S`, for which `params` was made.
pub unsafe fn binary<S: IntSimd>(
    params: &BinaryParams,
    left: &[u8],
    right: &[u8],
    output: &mut [u8],
) {
    let len = output.len();
    let chunk = 4 * S::LANES;
    assert!(left.len() == len && right.len() == len);
    let mut short = [[0; 4 * MAX_LANES]; 3];
    let [short_left, short_right, short_output] = &mut short;
    let operands = if len < chunk {
        short_left[..len].copy_from_slice(left);
        short_right[..len].copy_from_slice(right);
        Operands {
            left: short_left.as_ptr(),
            right: short_right.as_ptr(),
            output: short_output.as_mut_ptr(),
            len: chunk,
        }
    } else {
        Operands {
            left: left.as_ptr(),
            right: right.as_ptr(),
            output: output.as_mut_ptr(),
            len,
        }
    };
    // SAFETY: the CPU has `S`, and the operands are valid for their length, which is at least
    // a chunk.
    unsafe {
        S::enter(
            #[inline(always)]
            || {
                if params.signed {
                    operands.apply::<S, true>(params)
                } else {
                    operands.apply::<S, false>(params)
                }
            },
        );
    }
    if len < chunk {
        output.copy_from_slice(&short_output[..len]);
    }
}

/// Pointers that are valid for `len` bytes.
#[derive(Clone, Copy)]
struct Operands {
    left: *const u8,
    right: *const u8,
    output: *mut u8,
    len: usize,
}

impl Operands {
    /// # Safety
    /// The CPU must have `S`, for which `params` was made, and `len` must be at least `4 * LANES`.
    #[inline(always)]
    unsafe fn apply<S: IntSimd, const SIGNED: bool>(self, params: &BinaryParams) {
        // SAFETY: the CPU has `S`, the pointers are valid for `len` bytes, and each method has the
        // vectors of factors that its rescaling reads.
        unsafe {
            let zero_points = params.zero_points;
            let clamp = params.clamp;
            match &params.method {
                &BinaryMethod::Linear {
                    factors: [first, second],
                    offset,
                    shift,
                } => self.map::<S, true>(
                    #[inline(always)]
                    |[left, right]| {
                        let mut sums = S::widen::<SIGNED>(left);
                        let right = S::widen::<SIGNED>(right);
                        unroll!(4, |index| {
                            let sum = S::add(
                                S::mul(sums[index], S::splat(first)),
                                S::mul(right[index], S::splat(second)),
                            );
                            sums[index] = S::add(sum, S::splat(offset));
                        });
                        S::shift_and_narrow(sums, shift, &clamp)
                    },
                ),
                BinaryMethod::Sum {
                    operands,
                    sign,
                    result,
                } => {
                    let first = splat_each::<S>(&operands[0]);
                    let second = splat_each::<S>(&operands[1]);
                    let result = splat_each::<S>(result);
                    let less_left = S::splat(-zero_points[0]);
                    let less_right = S::splat(-zero_points[1]);
                    self.map::<S, false>(
                        #[inline(always)]
                        |[left, right]| {
                            let mut values = S::widen::<SIGNED>(left);
                            let right = S::widen::<SIGNED>(right);
                            unroll!(4, |index| {
                                let left = S::add(values[index], less_left);
                                let left = rescale_general::<S>(left, first.as_ptr());
                                let right = S::add(right[index], less_right);
                                let right = rescale_general::<S>(right, second.as_ptr());
                                let sum = S::add(left, S::mul(right, S::splat(*sign)));
                                values[index] = rescale_general::<S>(sum, result.as_ptr());
                            });
                            S::narrow::<false>(values, &clamp)
                        },
                    );
                }
                BinaryMethod::QuickProduct(factors) => {
                    let factors = factors.as_ptr().cast();
                    self.map::<S, true>(
                        #[inline(always)]
                        |operands| {
                            let mut values = S::centred_products::<SIGNED>(operands, zero_points);
                            unroll!(4, |index| values[index] =
                                S::start_rescaling::<false>(values[index], factors));
                            S::finish_narrowing::<false>(values, &clamp)
                        },
                    );
                }
                BinaryMethod::Product(result) => {
                    let result = splat_each::<S>(result);
                    self.map::<S, false>(
                        #[inline(always)]
                        |operands| {
                            let mut values = S::centred_products::<SIGNED>(operands, zero_points);
                            unroll!(4, |index| values[index] =
                                rescale_general::<S>(values[index], result.as_ptr()));
                            S::narrow::<false>(values, &clamp)
                        },
                    );
                }
            }
        }
    }

    /// `combine` turns a vector of each operand's bytes into one of results. If it is `SHORT`,
    /// narrow vectors go two at a time, so that one hides the other's latency.
    ///
    /// # Safety
    /// The CPU must have `S`, and `len` must be at least `4 * LANES`.
    #[inline(always)]
    unsafe fn map<S: IntSimd, const SHORT: bool>(
        self,
        combine: impl Fn([*const u8; 2]) -> S::Vector,
    ) {
        let chunk = 4 * S::LANES;
        let mut done = 0;
        if const { SHORT && S::LANES == 4 } {
            while done + 2 * chunk <= self.len {
                // SAFETY: both chunks end within `len` bytes.
                unsafe {
                    let first = combine([self.left.add(done), self.right.add(done)]);
                    let later = done + chunk;
                    let second = combine([self.left.add(later), self.right.add(later)]);
                    let to = self.output.add(done).cast::<[S::Vector; 2]>();
                    to.write_unaligned([first, second]);
                }
                done += 2 * chunk;
            }
        }
        while done < self.len {
            // The last chunk overlaps the one before.
            let at = done.min(self.len - chunk);
            // SAFETY: the chunk at `at` ends within `len` bytes.
            unsafe {
                let bytes = combine([self.left.add(at), self.right.add(at)]);
                (self.output.add(at).cast::<S::Vector>()).write_unaligned(bytes);
            }
            done += chunk;
        }
    }
}

/// # Safety
/// The CPU has the instructions of `S`.
#[inline(always)]
unsafe fn splat_each<S: IntSimd>(&[a, b, c, d, e]: &GeneralFactor) -> [S::Vector; GENERAL_VECTORS] {
    // SAFETY: the CPU has `S`.
    unsafe {
        [
            S::splat(a),
            S::splat(b),
            S::splat(c),
            S::splat(d),
            S::splat(e),
        ]
    }
}
