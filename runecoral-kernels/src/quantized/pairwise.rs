//! The vector loop of sums and products of two tensors.

use super::{
    rescale::{Clamp, GENERAL_VECTORS, rescale_any},
    simd::{MAX_LANES, Simd, unroll},
};

/// The constants of [`rescale_any`], the same for every lane.
pub type General = [i32; GENERAL_VECTORS];

/// How two bytes become one.
#[derive(Debug, Clone)]
pub struct Formula {
    pub signed: bool,
    pub zero_points: [i32; 2],
    pub method: Method,
    pub clamp: Clamp,
}

#[derive(Debug, Clone)]
pub enum Method {
    /// `(left * factors[0] + right * factors[1] + offset) >> shift`, on values that still have
    /// their zero points.
    Linear {
        factors: [i32; 2],
        offset: i32,
        shift: i32,
    },
    /// Each operand is rescaled, the right is multiplied by `sign`, and their sum is rescaled.
    Sum {
        operands: [General; 2],
        sign: i32,
        result: General,
    },
    /// The product, by [`Simd::rescale`] with these vectors of factors.
    QuickProduct(Vec<i32>),
    /// The product, rescaled.
    Product(General),
}

/// Applies `formula` to operands as long as `output`.
///
/// # Safety
///
/// The CPU has the instructions of `S`, for which the formula was made.
pub unsafe fn run<S: Simd>(formula: &Formula, left: &[u8], right: &[u8], output: &mut [u8]) {
    let (len, chunk) = (output.len(), 4 * S::LANES);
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
    // SAFETY: the caller's contract, and the operands are valid for their length, which is at least
    // a chunk.
    unsafe {
        S::enter(
            #[inline(always)]
            || {
                if formula.signed {
                    operands.apply::<S, true>(formula)
                } else {
                    operands.apply::<S, false>(formula)
                }
            },
        );
    }
    if len < chunk {
        output.copy_from_slice(&short_output[..len]);
    }
}

/// Pointers that are valid for `len` bytes, at least a vector of them. Its methods need the
/// instructions of `S`.
#[derive(Clone, Copy)]
struct Operands {
    left: *const u8,
    right: *const u8,
    output: *mut u8,
    len: usize,
}

impl Operands {
    #[inline(always)]
    unsafe fn apply<S: Simd, const SIGNED: bool>(self, formula: &Formula) {
        // SAFETY: the type's contract, and each method has the vectors of factors that its
        // rescaling reads.
        unsafe {
            let (less_left, less_right) = (
                S::splat(-formula.zero_points[0]),
                S::splat(-formula.zero_points[1]),
            );
            match &formula.method {
                &Method::Linear {
                    factors: [first, second],
                    offset,
                    shift,
                } => self.each::<S, SIGNED>(
                    formula.clamp,
                    #[inline(always)]
                    |left, right| {
                        let sum = S::add(
                            S::mul(left, S::splat(first)),
                            S::mul(right, S::splat(second)),
                        );
                        S::shift_right(S::add(sum, S::splat(offset)), S::splat(shift))
                    },
                ),
                Method::Sum {
                    operands,
                    sign,
                    result,
                } => {
                    let (first, second, result) = (
                        spread::<S>(&operands[0]),
                        spread::<S>(&operands[1]),
                        spread::<S>(result),
                    );
                    self.each::<S, SIGNED>(
                        formula.clamp,
                        #[inline(always)]
                        |left, right| {
                            let left = rescale_any::<S>(S::add(left, less_left), first.as_ptr());
                            let right =
                                rescale_any::<S>(S::add(right, less_right), second.as_ptr());
                            rescale_any::<S>(
                                S::add(left, S::mul(right, S::splat(*sign))),
                                result.as_ptr(),
                            )
                        },
                    );
                }
                Method::QuickProduct(factors) => self.each::<S, SIGNED>(
                    formula.clamp,
                    #[inline(always)]
                    |left, right| {
                        let product = S::mul(S::add(left, less_left), S::add(right, less_right));
                        S::rescale::<false>(product, factors.as_ptr().cast())
                    },
                ),
                Method::Product(result) => {
                    let result = spread::<S>(result);
                    self.each::<S, SIGNED>(
                        formula.clamp,
                        #[inline(always)]
                        |left, right| {
                            rescale_any::<S>(
                                S::mul(S::add(left, less_left), S::add(right, less_right)),
                                result.as_ptr(),
                            )
                        },
                    );
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn each<S: Simd, const SIGNED: bool>(
        self,
        clamp: Clamp,
        combine: impl Fn(S::Vector, S::Vector) -> S::Vector,
    ) {
        let (chunk, mut done) = (4 * S::LANES, 0);
        while done < self.len {
            // The last chunk overlaps the one before.
            let at = done.min(self.len - chunk);
            // SAFETY: the type's contract.
            unsafe {
                let (mut values, right) = (
                    S::widen::<SIGNED>(self.left.add(at)),
                    S::widen::<SIGNED>(self.right.add(at)),
                );
                unroll!(index in 4 => values[index] = combine(values[index], right[index]));
                self.output
                    .add(at)
                    .cast::<S::Vector>()
                    .write_unaligned(S::narrow::<false>(values, &clamp));
            }
            done += chunk;
        }
    }
}

/// # Safety
///
/// The CPU has the instructions of `S`.
#[inline(always)]
unsafe fn spread<S: Simd>(&[a, b, c, d, e]: &General) -> [S::Vector; GENERAL_VECTORS] {
    // SAFETY: the caller's contract.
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
