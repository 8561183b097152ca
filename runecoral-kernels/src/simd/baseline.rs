//! Shuffles that every CPU of an architecture has, and that so need no dispatch.

/// Bytes in a vector.
pub const VECTOR_BYTES: usize = 16;

/// Alternates the `N`-byte elements of `a` and `b`.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn interleave<const N: usize>(
    a: [u8; VECTOR_BYTES],
    b: [u8; VECTOR_BYTES],
) -> [[u8; VECTOR_BYTES]; 2] {
    use std::arch::x86_64::*;
    let a = bytemuck::cast(a);
    let b = bytemuck::cast(b);
    // SAFETY: SSE2 is part of x86-64.
    bytemuck::cast(unsafe {
        match N {
            1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
            2 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
            _ => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
        }
    })
}

/// Alternates the `N`-byte elements of `a` and `b`.
#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
#[inline(always)]
pub fn interleave<const N: usize>(
    a: [u8; VECTOR_BYTES],
    b: [u8; VECTOR_BYTES],
) -> [[u8; VECTOR_BYTES]; 2] {
    use std::arch::aarch64::*;

    use bytemuck::cast;
    // SAFETY: the target has NEON.
    unsafe {
        match N {
            1 => cast(vzipq_u8(cast(a), cast(b))),
            2 => cast(vzipq_u16(cast(a), cast(b))),
            _ => cast(vzipq_u32(cast(a), cast(b))),
        }
    }
}

/// Alternates the `N`-byte elements of `a` and `b`.
#[cfg(not(any(
    target_arch = "x86_64",
    all(target_arch = "aarch64", target_feature = "neon")
)))]
#[inline(always)]
pub fn interleave<const N: usize>(
    a: [u8; VECTOR_BYTES],
    b: [u8; VECTOR_BYTES],
) -> [[u8; VECTOR_BYTES]; 2] {
    bytemuck::cast::<[u8; 2 * VECTOR_BYTES], _>(std::array::from_fn(|at| {
        [a, b][at / N % 2][at / N / 2 * N + at % N]
    }))
}
