//! One head of attention, a block of queries at a time, so that its scores stay in the cache.

use crate::float::gemm::product::BLOCK;
use crate::float::matmul::DynamicMatMul;
use crate::float::softmax::softmax;
use crate::float::strided::copy_matrix;
use crate::interrupt;
use crate::isa::Cpu;
use crate::pool::ThreadPool;
use crate::scratch::{bytes, take};

/// Scores in a block, unless there are so many keys that one tile of queries has more.
const BLOCK_SCORES: usize = 16 << 10;

/// `softmax(beta * mask(scale * queries * keys)) * values`. No size is zero.
///
/// Each pair of strides has the distances between a matrix's rows and between its columns.
#[derive(Debug, Clone, Copy)]
pub struct AttentionSpec {
    /// The rows of the queries, of the mask and of the output.
    pub queries: usize,
    /// The columns of the queries and the rows of the keys.
    pub depth: usize,
    /// The columns of the keys and of the mask, and the rows of the values.
    pub keys: usize,
    /// The columns of the values and of the output.
    pub columns: usize,
    /// What the scores are multiplied by before the mask.
    pub scale: f32,
    /// What they are multiplied by after that.
    pub beta: f32,
    /// The strides of the queries, the keys, the values, the mask and the output.
    pub strides: [[usize; 2]; 5],
}

/// What becomes of the scaled scores. Each slice starts with its matrix.
#[derive(Debug, Clone, Copy)]
pub enum Mask<'a> {
    /// They stay.
    None,
    /// These are added.
    Added(&'a [f32]),
    /// Where a flag is zero, the number takes their place.
    Replaced(&'a [u8], f32),
}

/// The kernel for an [`AttentionSpec`].
#[derive(Debug)]
pub struct Attention {
    cpu: Cpu,
    spec: AttentionSpec,
    scoring: DynamicMatMul,
    mixing: DynamicMatMul,
    block_rows: usize,
}

impl Attention {
    /// Plans it.
    pub fn new(cpu: Cpu, spec: AttentionSpec) -> Attention {
        let [_, key_strides, value_strides, ..] = spec.strides;
        let tiles = (BLOCK_SCORES / BLOCK / spec.keys).max(1);
        Attention {
            cpu,
            spec,
            scoring: DynamicMatMul::strided(cpu, [spec.depth, spec.keys], key_strides),
            mixing: DynamicMatMul::strided(cpu, [spec.keys, spec.columns], value_strides),
            block_rows: spec.queries.min(tiles * BLOCK),
        }
    }

    /// Floats in a block's queries or results, and in its scores.
    fn block_lens(&self) -> [usize; 2] {
        let spec = &self.spec;
        [spec.depth.max(spec.columns), spec.keys].map(|len| len.saturating_mul(self.block_rows))
    }

    /// Bytes of scratch memory.
    pub fn scratch_len(&self) -> usize {
        let [rows, scores] = self.block_lens().map(bytes::<f32>);
        let packed = [&self.scoring, &self.mixing].map(DynamicMatMul::scratch_len);
        let parts = [rows, scores, scores].into_iter().chain(packed);
        parts.fold(0, usize::saturating_add)
    }

    /// Each slice starts with its matrix. Panics if one is too short.
    pub fn run(
        &self,
        [queries, keys, values]: [&[f32]; 3],
        mask: Mask,
        output: &mut [f32],
        mut scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        let spec = &self.spec;
        let [query_strides, .., output_strides] = spec.strides;
        let keys = self.scoring.pack(keys, spec.queries, &mut scratch);
        let values = self.mixing.pack(values, spec.queries, &mut scratch);
        let [rows_len, scores_len] = self.block_lens();
        let [gathered, scores, shares] =
            [rows_len, scores_len, scores_len].map(|len| take::<f32>(&mut scratch, len));
        for first in (0..spec.queries).step_by(self.block_rows) {
            if interrupt::is_requested() {
                return;
            }
            let rows = self.block_rows.min(spec.queries - first);
            let scores = &mut scores[..rows * spec.keys];
            let shares = &mut shares[..rows * spec.keys];

            let block = (&queries[first * query_strides[0]..], query_strides);
            copy_matrix([rows, spec.depth], block, (gathered, [spec.depth, 1]));
            self.scoring.multiply(gathered, keys, scores, pool);

            let mut beta = spec.beta;
            match mask {
                Mask::None => beta *= spec.scale,
                Mask::Added(addends) => self.mask(addends, first, scores, |own, more| own + more),
                Mask::Replaced(flags, other) => {
                    self.mask(
                        flags,
                        first,
                        scores,
                        |own, flag| if flag == 0 { other } else { own },
                    );
                }
            }
            softmax(self.cpu, spec.keys, beta, scores, shares);

            let results = &mut gathered[..rows * spec.columns];
            self.mixing.multiply(shares, values, results, pool);
            let place = (&mut output[first * output_strides[0]..], output_strides);
            copy_matrix([rows, spec.columns], (results, [spec.columns, 1]), place);
        }
    }

    /// Scales the `scores` of the queries from `first`, and combines them with their `mask`.
    fn mask<T: Copy>(
        &self,
        mask: &[T],
        first: usize,
        scores: &mut [f32],
        combine: impl Fn(f32, T) -> f32,
    ) {
        let AttentionSpec { keys, scale, .. } = self.spec;
        let [row_stride, column_stride] = self.spec.strides[3];
        for (row, scores) in (first..).zip(scores.chunks_exact_mut(keys)) {
            let mask = &mask[row * row_stride..];
            if column_stride == 1 {
                for (score, &own) in scores.iter_mut().zip(&mask[..keys]) {
                    *score = combine(*score * scale, own);
                }
            } else {
                for (key, score) in scores.iter_mut().enumerate() {
                    *score = combine(*score * scale, mask[key * column_stride]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Aligned;

    /// One row of the result, in `f64`.
    fn defined(spec: &AttentionSpec, floats: &[f32], has_mask: bool, row: usize) -> Vec<f64> {
        let at = |matrix: usize, row: usize, column: usize| {
            let [row_stride, column_stride] = spec.strides[matrix];
            f64::from(floats[matrix + row * row_stride + column * column_stride])
        };
        let power = |key| {
            let score: f64 = (0..spec.depth).map(|d| at(0, row, d) * at(1, d, key)).sum();
            let mask = if has_mask { at(3, row, key) } else { 0.0 };
            ((score * f64::from(spec.scale) + mask) * f64::from(spec.beta)).exp()
        };
        let powers: Vec<f64> = (0..spec.keys).map(power).collect();
        let sum: f64 = powers.iter().sum();
        let mix = |column| {
            (0..spec.keys)
                .map(|key| powers[key] / sum * at(2, key, column))
                .sum()
        };
        (0..spec.columns).map(mix).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(48))]

        #[test]
        fn it_matches_the_definition(
            queries in prop_oneof![1..6usize, 1..110usize],
            keys in prop_oneof![1..40usize, 170..200usize],
            depth in 1..40usize,
            columns in 1..80usize,
            scale in -1.0..1.0f32,
            transposed: [bool; 5],
            has_mask: bool,
        ) {
            let strides = transposed.map(|is| if is { [1, 201] } else { [203, 1] });
            let spec = AttentionSpec { queries, depth, keys, columns, scale, beta: 1.5, strides };
            let floats: Vec<f32> = (0..41_000).map(|at| (at as f32 * 1.7).sin()).collect();
            let expected: Vec<_> =
                (0..queries).map(|row| defined(&spec, &floats, has_mask, row)).collect();
            for cpu in Cpu::available() {
                let attention = Attention::new(cpu, spec);
                let mut scratch = Aligned::<u8>::zeroed(attention.scratch_len());
                let mut output = vec![9.0; floats.len()];
                let operands = [0, 1, 2].map(|matrix| &floats[matrix..]);
                let mask = if has_mask { Mask::Added(&floats[3..]) } else { Mask::None };
                attention.run(operands, mask, &mut output, &mut scratch, &ThreadPool::default());
                for (row, column) in (0..queries * columns).map(|at| (at / columns, at % columns)) {
                    let got = &mut output[row * strides[4][0] + column * strides[4][1]];
                    prop_assert!((f64::from(*got) - expected[row][column]).abs() < 1e-5);
                    *got = 9.0;
                }
                prop_assert!(output.iter().all(|&untouched| untouched == 9.0));
            }
        }
    }
}
