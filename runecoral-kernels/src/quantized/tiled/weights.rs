//! Packing a layer's blocks: once for constant weights, or else on every run.

use crate::memory::{Aligned, map_pages};
use crate::quantized::tiled::{CacheLine, Phase, Tiled};
use crate::window::Window;

/// Output pixels from which a quicker requantization repays its search within a hundred runs.
const WORTH_TUNING: usize = 48;

impl Tiled {
    /// Packs constant weights for good, and notes each channel's sum in `weight_sums` unless that
    /// is empty.
    pub fn prepack(mut self, weights: &[u8], weight_sums: &mut [i32]) -> Tiled {
        let Window { rows, columns } = self.geometry.shape.window;
        if rows.output * columns.output >= WORTH_TUNING {
            self.packer.tune();
        }
        let packer = &self.packer;
        let lens = || self.columns.iter().map(|columns| columns.len);
        let widest = lens().max().unwrap_or(0);
        for Phase { steps, blocks, .. } in &mut self.phases {
            let mut block = Aligned::<CacheLine>::zeroed(packer.block_len(steps, widest) / 64);
            let mut scratch = Aligned::<u8>::zeroed(packer.scratch_len(steps));
            let least: usize = lens().map(|len| packer.least_len(steps, len) / 64).sum();
            // Enough for the usual share of repeated steps, since growing would copy everything.
            self.prepacked.reserve_exact(least + least / 4);
            map_pages(&mut self.prepacked.spare_capacity_mut()[..least]);
            for (&columns, start) in self.columns.iter().zip(blocks) {
                let memory = bytemuck::cast_slice_mut(&mut block);
                let header =
                    packer.pack(weights, steps, columns, memory, &mut scratch, weight_sums);
                *start = 64 * self.prepacked.len();
                self.prepacked
                    .extend_from_slice(&block[..header.size() / 64]);
            }
        }
        self.packed_len = 64 * self.prepacked.len();
        self
    }

    /// The blocks that [`prepack`](Self::prepack) packed. Panics if it has not.
    #[inline]
    pub(super) fn prepacked(&self) -> &[u8] {
        assert!(!self.prepacked.is_empty(), "the weights are not packed");
        bytemuck::cast_slice(&self.prepacked)
    }

    /// Bytes of scratch memory for packing weights that are not constant.
    pub fn packing_len(&self) -> usize {
        let working = self
            .phases
            .iter()
            .map(|phase| self.packer.scratch_len(&phase.steps));
        self.packed_len + working.max().unwrap_or(0)
    }

    /// Packs weights that are not constant into aligned memory of
    /// [`packing_len`](Self::packing_len) bytes, and returns the blocks.
    pub(super) fn pack<'a>(&self, weights: &[u8], memory: &'a mut [u8]) -> &'a [u8] {
        assert!(self.prepacked.is_empty(), "the weights are constant");
        let (packed, scratch) = memory.split_at_mut(self.packed_len);
        for Phase { steps, blocks, .. } in &self.phases {
            for (&columns, &start) in self.columns.iter().zip(blocks) {
                let block = &mut packed[start..];
                self.packer
                    .pack(weights, steps, columns, block, scratch, &mut []);
            }
        }
        packed
    }
}
