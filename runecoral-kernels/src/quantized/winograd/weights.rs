//! The weights' side of Winograd's method: their limits and their transform.

use crate::quantized::microkernel::winograd::SPAN;
use crate::quantized::spec::QuantizedType;

/// The weights' transform along one axis.
const WEIGHT_TRANSFORM: [[i16; 3]; SPAN] = [
    [6, 0, 0],
    [-4, -4, -4],
    [-4, 4, -4],
    [1, 2, 4],
    [1, -2, 4],
    [0, 0, 6],
];
/// The largest weight that stays within 16 bits when it is transformed along both axes.
const MAX_WEIGHT: u8 = (i16::MAX / (12 * 12)) as u8;
/// The magnitude of sums that 26 bits hold.
const MAX_SUM: u32 = (1 << 25) - 1;

/// Whether one output channel's weights keep every point within 16 bits and every sum within 26.
pub fn stays_exact(filter: &[u8], ty: QuantizedType) -> bool {
    let flip = ty.flip();
    let zero = ty.unsigned_zero();
    let mut above = 0;
    let mut below = 0;
    let mut largest = 0;
    for &byte in filter {
        above += u32::from((byte ^ flip).saturating_sub(zero));
        below += u32::from(zero.saturating_sub(byte ^ flip));
        largest = largest.max(zero.abs_diff(byte ^ flip));
    }
    largest <= MAX_WEIGHT && above.max(below) <= MAX_SUM / 255
}

/// Turns the weights of nine taps into those of each point, in the order of the input's transform:
/// column by column.
pub fn transform_weights(taps: &[i16], points: &mut [i16]) {
    let len = taps.len() / 9;
    let combine = |[p, q, r]: [i16; 3], from: &[i16], to: &mut [i16]| {
        let first = &from[..len];
        let second = &from[len..][..len];
        let third = &from[2 * len..][..len];
        for (((to, a), b), c) in to.iter_mut().zip(first).zip(second).zip(third) {
            *to = p
                .wrapping_mul(*a)
                .wrapping_add(q.wrapping_mul(*b))
                .wrapping_add(r.wrapping_mul(*c));
        }
    };
    let mut column = vec![0; 3 * len];
    for (across, points) in WEIGHT_TRANSFORM
        .into_iter()
        .zip(points.chunks_exact_mut(SPAN * len))
    {
        for (row, to) in taps.chunks_exact(3 * len).zip(column.chunks_exact_mut(len)) {
            combine(across, row, to);
        }
        for (down, to) in WEIGHT_TRANSFORM
            .into_iter()
            .zip(points.chunks_exact_mut(len))
        {
            combine(down, &column, to);
        }
    }
}
