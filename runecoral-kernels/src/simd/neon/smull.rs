//! Products of bytes without the dot product extension. One multiply gives eight, where 16-bit
//! numbers give four.
//!
//! Two products are added in 16 bits before they are widened. That is exact since no weight is
//! below [`Format::lowest_byte_weight`].

use std::arch::{aarch64::*, asm};

use crate::simd::dot::{Dot, Format, Staged};
use crate::simd::int::load;
use crate::simd::macros::unroll;
use crate::simd::neon::{Neon, flipped};

/// One instruction that stays where it is written, since the compiler's order stalls an in-order
/// core and its choice of registers costs copies.
macro_rules! in_order {
    ($text:literal, $($operands:tt)*) => {
        asm!($text, $($operands)*, options(nomem, nostack, preserves_flags))
    };
}

/// `smull`, `smlal` and `sadalp`. A Cortex-A72 multiplies in one pipe and widens in the other.
pub struct Smull;

impl Dot for Smull {
    type Simd = Neon;
    const FORMAT: Format = Format {
        input: Staged::I8,
        weight_size: 1,
        depth: 4,
        adjacent: 2,
        depthwise: false,
    };

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[int32x4_t; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        // Eight products at a time hide the latency, and fill the registers beside a tile of 16.
        let batch = if VECTORS > 2 { 2 } else { 4 };
        // SAFETY: the CPU has NEON, and `inputs` and `weights` each have one step. An odd last
        // vector reads as if there were one more. The assembly touches only its operands.
        unsafe {
            let mut early = [vdupq_n_s8(0); VECTORS];
            let mut late = early;
            unroll!(VECTORS, |vector| {
                early[vector] = load(weights, vector / 2);
                late[vector] = load(weights.add(8 * VECTORS), vector / 2);
            });
            let mut products = [[vdupq_n_s16(0); VECTORS]; ROWS];
            let mut pairs = [int16x8x2_t(vdupq_n_s16(0), vdupq_n_s16(0)); ROWS];
            for row in 0..batch.min(ROWS) {
                pairs[row] = vld2q_dup_s16(inputs[row].cast());
            }
            unroll!(ROWS, |first| if first % batch == 0 {
                let rows = first..ROWS.min(first + batch);
                for row in rows.clone() {
                    unroll!(VECTORS, |vector| {
                        products[row][vector] = smull(pairs[row].0, early[vector], vector % 2);
                    });
                }
                for row in rows.clone() {
                    unroll!(VECTORS, |vector| {
                        let product = &mut products[row][vector];
                        smlal(product, pairs[row].1, late[vector], vector % 2);
                    });
                }
                for row in rows.end..ROWS.min(rows.end + batch) {
                    pairs[row] = vld2q_dup_s16(inputs[row].cast());
                }
                for row in rows {
                    unroll!(VECTORS, |vector| in_order!(
                        "sadalp {:v}.4s, {:v}.8h",
                        inout(vreg) sums[row][vector],
                        in(vreg) products[row][vector]
                    ));
                }
            });
        }
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        // SAFETY: the CPU has NEON, and the row and `to` have a vector each.
        unsafe { vst1q_u8(to, flipped(rows[0], flip)) }
    }
}

/// The products of the bytes in the low `half` of the lanes, or in the high one.
///
/// # Safety
/// The CPU must have NEON.
#[inline(always)]
unsafe fn smull(a: int16x8_t, b: int8x16_t, half: usize) -> int16x8_t {
    let products;
    // SAFETY: the CPU has NEON, and the assembly touches only its operands.
    unsafe {
        if half == 0 {
            in_order!(
                "smull {:v}.8h, {:v}.8b, {:v}.8b",
                lateout(vreg) products,
                in(vreg) a,
                in(vreg) b
            );
        } else {
            in_order!(
                "smull2 {:v}.8h, {:v}.16b, {:v}.16b",
                lateout(vreg) products,
                in(vreg) a,
                in(vreg) b
            );
        }
    }
    products
}

/// Adds what [`smull`] gives to `sums`.
///
/// # Safety
/// The CPU must have NEON.
#[inline(always)]
unsafe fn smlal(sums: &mut int16x8_t, a: int16x8_t, b: int8x16_t, half: usize) {
    // SAFETY: the CPU has NEON, and the assembly touches only its operands.
    unsafe {
        if half == 0 {
            in_order!(
                "smlal {:v}.8h, {:v}.8b, {:v}.8b",
                inout(vreg) *sums,
                in(vreg) a,
                in(vreg) b
            );
        } else {
            in_order!(
                "smlal2 {:v}.8h, {:v}.16b, {:v}.16b",
                inout(vreg) *sums,
                in(vreg) a,
                in(vreg) b
            );
        }
    }
}

/// The sums of two products, in the low `half` of the lanes or in the high one.
///
/// # Safety
/// The CPU must have NEON.
#[inline(always)]
unsafe fn two_products([a, b]: [int8x16_t; 2], [c, d]: [int8x16_t; 2], half: usize) -> int16x8_t {
    // SAFETY: the CPU has NEON.
    unsafe {
        if half == 0 {
            let first = vmull_s8(vget_low_s8(a), vget_low_s8(c));
            vmlal_s8(first, vget_low_s8(b), vget_low_s8(d))
        } else {
            vmlal_high_s8(vmull_high_s8(a, c), b, d)
        }
    }
}

/// `smull`, `smlal` and `saddw` lane by lane, on two taps of a depthwise layer at a time.
pub struct SmullLanewise;

impl SmullLanewise {
    /// Adds the half of `products` that belongs to `vector`.
    ///
    /// # Safety
    /// The CPU must have NEON.
    #[inline(always)]
    unsafe fn widen(sum: int32x4_t, products: int16x8_t, vector: usize) -> int32x4_t {
        // SAFETY: the CPU has NEON.
        unsafe {
            match vector % 2 {
                0 => vaddw_s16(sum, vget_low_s16(products)),
                _ => vaddw_high_s16(sum, products),
            }
        }
    }
}

impl Dot for SmullLanewise {
    type Simd = Neon;
    const FORMAT: Format = Format {
        input: Staged::I8,
        weight_size: 1,
        depth: 1,
        adjacent: 1,
        depthwise: true,
    };

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[int32x4_t; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        // SAFETY: the CPU has NEON, and `inputs` and `weights` each have one step.
        unsafe {
            let weights = lanes::<VECTORS>(weights);
            unroll!(ROWS, |row| {
                let inputs = lanes::<VECTORS>(inputs[row]);
                let products = [
                    vmull_s8(vget_low_s8(inputs), vget_low_s8(weights)),
                    vmull_high_s8(inputs, weights),
                ];
                unroll!(VECTORS, |vector| sums[row][vector] =
                    Self::widen(sums[row][vector], products[vector / 2], vector));
            });
        }
    }

    #[inline(always)]
    unsafe fn steps<const ROWS: usize, const VECTORS: usize, const STEPS: usize>(
        sums: &mut [[int32x4_t; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        offsets: [u32; STEPS],
        weights: *const u8,
    ) {
        // SAFETY: the CPU has NEON, and each step has its inputs and its weights.
        unsafe {
            let input = |row: usize, step: usize| inputs[row].add(offsets[step] as usize);
            let weights = |step: usize| weights.add(4 * VECTORS * step);
            unroll!(STEPS, |second| if second % 2 == 1 {
                let first = second - 1;
                let weights = [
                    lanes::<VECTORS>(weights(first)),
                    lanes::<VECTORS>(weights(second)),
                ];
                unroll!(ROWS, |row| {
                    let inputs = [
                        lanes::<VECTORS>(input(row, first)),
                        lanes::<VECTORS>(input(row, second)),
                    ];
                    let products = [
                        two_products(inputs, weights, 0),
                        two_products(inputs, weights, 1),
                    ];
                    unroll!(VECTORS, |vector| sums[row][vector] =
                        Self::widen(sums[row][vector], products[vector / 2], vector));
                });
            });
            if STEPS % 2 == 1 {
                let mut last = inputs;
                unroll!(ROWS, |row| last[row] = input(row, STEPS - 1));
                Self::step(sums, last, weights(STEPS - 1));
            }
        }
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        // SAFETY: the CPU has NEON, and the row and `to` have a vector each.
        unsafe { Smull::stage(rows, flip, to) }
    }
}

/// A byte for each lane of `VECTORS` vectors.
///
/// # Safety
/// The CPU must have NEON, and `bytes` must be readable as if `VECTORS` were rounded up to be even.
#[inline(always)]
unsafe fn lanes<const VECTORS: usize>(bytes: *const u8) -> int8x16_t {
    // SAFETY: the CPU has NEON, and two vectors have eight lanes.
    unsafe {
        if VECTORS <= 2 {
            vcombine_s8(load(bytes, 0), vdup_n_s8(0))
        } else {
            load(bytes, 0)
        }
    }
}
