//! Laying out the weights of one block.

use crate::simd::dot::Format;

/// A weight of ±255 is the sum of three `i8`.
pub const MAX_TERMS: usize = 3;
/// Columns that are interleaved into the steps together, since each write misses the nearest cache.
/// It divides any vector.
pub const BATCH: usize = 4;

/// Whether `format` holds any unsigned weight less `zero`.
pub fn always_fits(zero: u8, format: Format) -> bool {
    format.weight_size == 2 || (zero == 128 && format.lowest_byte_weight() == i8::MIN)
}

/// The weights of a block while they are written.
pub struct Panel<'a> {
    pub weights: &'a mut [u8],
    pub step_len: usize,
    pub columns: usize,
    /// Steps so far, repeats included.
    pub count: usize,
    /// For each original step, the steps that repeat it, or zeros.
    pub repeats: &'a mut [[u32; MAX_TERMS - 1]],
}

impl Panel<'_> {
    /// Interleaves the weights of one [`BATCH`] of columns into the original steps, `adjacent`
    /// bytes at a time.
    pub fn write(&mut self, index: usize, batch: &[u8], adjacent: usize) {
        fn interleave<const N: usize>(
            weights: &mut [u8],
            index: usize,
            columns: usize,
            batch: &[u8],
        ) {
            let pieces = batch.as_chunks::<N>().0;
            let len = batch.len() / N / BATCH;
            let [a, b, c, d] = std::array::from_fn(|column| &pieces[column * len..][..len]);
            let batches = weights.as_chunks_mut::<N>().0.as_chunks_mut::<BATCH>().0;
            let places = batches.chunks_exact_mut(columns / BATCH);
            for (at, places) in (0..len).zip(places) {
                places[index] = [a[at], b[at], c[at], d[at]];
            }
        }
        let interleave = match adjacent {
            1 => interleave::<1>,
            2 => interleave::<2>,
            4 => interleave::<4>,
            _ => interleave::<8>,
        };
        interleave(self.weights, index, self.columns, batch);
    }

    /// Converts one column of weights to `i8` in `narrow`, and writes what does not fit into
    /// repeated steps.
    pub fn narrow(
        &mut self,
        column: usize,
        row: &[u8],
        zero: u8,
        narrow: &mut [u8],
        format: Format,
    ) {
        let Format {
            depth, adjacent, ..
        } = format;
        let lowest = format.lowest_byte_weight();
        let fitting = |weight: u8| {
            weight
                .max(zero.saturating_add_signed(lowest))
                .min(zero.saturating_add(127))
        };
        let excess = |weights: &[u8]| {
            weights
                .iter()
                .fold(0, |any, &weight| any | (weight ^ fitting(weight)))
                != 0
        };
        for (byte, &weight) in narrow.iter_mut().zip(row) {
            *byte = fitting(weight).wrapping_sub(zero);
        }
        if always_fits(zero, format) || !excess(row) {
            return;
        }
        let clamped = |weight: i16| weight.clamp(lowest.into(), 127);
        let suspects = row
            .chunks(64)
            .enumerate()
            .filter(|(_, weights)| excess(weights));
        for (at, &weight) in suspects.flat_map(|(chunk, weights)| (64 * chunk..).zip(weights)) {
            let mut remainder = i16::from(weight) - i16::from(fitting(weight));
            let mut term = 0;
            while remainder != 0 {
                let repeat = &mut self.repeats[at / depth][term];
                let element = at % depth;
                if *repeat == 0 {
                    *repeat = self.count as u32;
                    self.weights[self.count * self.step_len..][..self.step_len].fill(0);
                    self.count += 1;
                }
                let within =
                    (element / adjacent * self.columns + column) * adjacent + element % adjacent;
                self.weights[*repeat as usize * self.step_len + within] = clamped(remainder) as u8;
                remainder -= clamped(remainder);
                term += 1;
            }
        }
    }
}
