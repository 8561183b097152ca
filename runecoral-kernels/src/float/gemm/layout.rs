//! Packing a matrix into panels.

use std::ops::Range;

use crate::float::strided::copy_matrix;
use crate::isa::Cpu;
use crate::simd::dispatch;
use crate::weights::{Strides, WeightOrder};

/// How a matrix of `depth` rows and `columns` columns is packed.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    cpu: Cpu,
    depth: usize,
    columns: usize,
    vectors: usize,
    panels: usize,
    /// Columns are too few to fill a vector, so each is stored whole and multiplied as a dot
    /// product.
    by_column: bool,
}

impl Layout {
    /// The other operand's rows will consist of `runs` runs of `run_len` floats.
    pub fn new(cpu: Cpu, runs: usize, run_len: usize, columns: usize) -> Layout {
        /// What adding up a vector's lanes and storing one float costs, in multiply-adds.
        const LANE_SUM: usize = 10;
        let cpu = dispatch::for_channels(cpu, columns);
        let depth = runs * run_len;
        let lanes = dispatch::lanes(cpu);
        let by_column = columns < lanes
            && columns * (runs * run_len.div_ceil(lanes) + LANE_SUM) < depth * 3 / 4;
        let vectors = columns.div_ceil(lanes);
        let widest = match lanes {
            16 => 4,
            4 if cfg!(target_arch = "aarch64") => 3,
            _ => 2,
        };
        // One vector alone waits for its loads, so an odd one joins a pair.
        let panels = match widest {
            2 => (vectors / 2).max(1),
            _ => vectors.div_ceil(widest),
        };
        Layout {
            cpu,
            depth,
            columns,
            vectors,
            panels,
            by_column,
        }
    }

    #[inline]
    pub fn cpu(&self) -> Cpu {
        self.cpu
    }

    #[inline]
    pub fn depth(&self) -> usize {
        self.depth
    }

    #[inline]
    pub fn columns(&self) -> usize {
        self.columns
    }

    #[inline]
    pub fn panels(&self) -> usize {
        self.panels
    }

    #[inline]
    pub fn is_by_column(&self) -> bool {
        self.by_column
    }

    /// The number of floats in the packed matrix.
    #[inline]
    pub fn len(&self) -> usize {
        let width = if self.by_column {
            self.columns
        } else {
            self.vectors * dispatch::lanes(self.cpu)
        };
        width.saturating_mul(self.depth.saturating_add(1))
    }

    /// The vectors of a panel. Panels differ by one vector at most.
    #[inline(always)]
    pub fn panel(&self, index: usize) -> Range<usize> {
        index * self.vectors / self.panels..(index + 1) * self.vectors / self.panels
    }

    /// Packs `weights`, which are in `order`. `bias` may be empty.
    pub fn pack(&self, weights: &[f32], order: WeightOrder, bias: &[f32], packed: &mut [f32]) {
        let strides = order.strides(self.depth, self.columns);
        self.pack_strided(weights, strides, bias, packed);
    }

    /// [`pack`](Self::pack), for weights that may be a part of a larger tensor.
    pub fn pack_strided(
        &self,
        weights: &[f32],
        strides: Strides,
        bias: &[f32],
        packed: &mut [f32],
    ) {
        let depth = self.depth;
        let lanes = dispatch::lanes(self.cpu);
        let mut pack_panel = |first: usize, width: usize| {
            let panel = &mut packed[first * (depth + 1)..][..width * (depth + 1)];
            let used = width.min(self.columns - first);
            if used < width {
                panel.fill(0.0);
            }
            let (biases, rows) = panel.split_at_mut(width);
            match bias {
                [] => biases.fill(0.0),
                _ => biases[..used].copy_from_slice(&bias[first..][..used]),
            }
            let from = (
                &weights[first * strides.output..],
                [strides.input, strides.output],
            );
            copy_matrix([depth, used], from, (rows, [width, 1]));
        };
        if self.by_column {
            for column in 0..self.columns {
                pack_panel(column, 1);
            }
        } else {
            for index in 0..self.panels {
                let panel = self.panel(index);
                pack_panel(panel.start * lanes, panel.len() * lanes);
            }
        }
    }
}
