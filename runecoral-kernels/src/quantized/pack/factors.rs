//! Choosing how each channel of a block is requantized, and writing the constants for that.

use std::ops::RangeInclusive;

use crate::multiplier::Multiplier;
use crate::quantized::microkernel::block::{MAX_VECTORS, Requantization};
use crate::quantized::microkernel::rescale::{GENERAL_VECTORS, general_factor};
use crate::quantized::microkernel::sets::VectorInfo;
use crate::quantized::pack::fused::Fused;
use crate::quantized::spec::{Output, OutputStage};
use crate::simd::int::Clamp;
use crate::simd::proof::MAX_LANES;

const MAX_CHANNELS: usize = MAX_VECTORS * MAX_LANES;

/// A quarter, in a form that every instruction set rescales quickly, for unused and constant
/// channels.
const QUARTER: Multiplier = Multiplier {
    mantissa: (1 << 30) + 1,
    exponent: -1,
};

/// An [`OutputStage`] in the terms of one instruction set.
#[derive(Debug)]
pub struct Factors {
    vectors: &'static VectorInfo,
    /// One for all channels, or one for each.
    reals: Vec<f64>,
    /// [`Requantization::General`] stands for any kind of double rounding.
    requantization: Requantization,
    output: Option<Output>,
    /// What a block becomes if all its channels have [`Fused`] forms, or none not to look.
    fusing: Option<Requantization>,
    pub clamp: Clamp,
}

/// The multipliers of a block's columns, while they are chosen.
pub struct BlockMultipliers {
    columns: [Multiplier; MAX_CHANNELS],
    /// A bit for each vector that the quick rescaling would get wrong.
    pub general: u32,
    /// The layer's only multiplier and its quick reach, once they are known.
    shared: Option<(Multiplier, i64)>,
    /// The fused forms of the first columns, for as long as each has one.
    fused: [Fused; MAX_CHANNELS],
    is_fused: bool,
}

impl BlockMultipliers {
    pub fn new() -> BlockMultipliers {
        BlockMultipliers {
            columns: [QUARTER; MAX_CHANNELS],
            general: 0,
            shared: None,
            fused: [Fused::default(); MAX_CHANNELS],
            is_fused: true,
        }
    }
}

impl Factors {
    pub fn new(vectors: &'static VectorInfo, stage: OutputStage) -> Factors {
        let (requantization, reals, output) = match stage {
            OutputStage::Accumulators => (Requantization::None, &[][..], None),
            OutputStage::DoubleRounding(reals, output) => {
                (Requantization::General, reals, Some(output))
            }
            OutputStage::Float(reals, output) => (Requantization::Float, reals, Some(output)),
        };
        Factors {
            vectors,
            reals: reals.to_vec(),
            requantization,
            output,
            fusing: None,
            clamp: output.map(Output::clamp).unwrap_or_default(),
        }
    }

    /// See [`Packer::tune`](super::Packer::tune).
    pub fn tune(&mut self) {
        let Some(output) = self.output else { return };
        if self.vectors.fuses && self.clamp.is_full() {
            self.fusing = match (self.clamp.rectifies(), output.ty.signed) {
                (true, true) => Some(Requantization::FusedOnce),
                (true, false) => Some(Requantization::FusedOnceUnsigned),
                (false, true) => Some(Requantization::FusedTwice),
                // Too rare for a loop of its own.
                (false, false) => None,
            };
        }
    }

    fn is_shared(&self) -> bool {
        self.reals.len() == 1
    }

    fn real(&self, channel: usize) -> f64 {
        self.reals[if self.is_shared() { 0 } else { channel }]
    }

    /// See [`Block::real_step`](crate::quantized::microkernel::block::Block::real_step).
    pub fn real_step(&self) -> usize {
        if self.is_shared() {
            0
        } else {
            self.vectors.lanes
        }
    }

    /// The `i32` that the constants of a block of `vectors` take.
    pub fn words(&self, vectors: usize) -> usize {
        let lanes = self.vectors.lanes;
        match self.requantization {
            Requantization::None => 0,
            Requantization::Float => 2 * (lanes + (vectors - 1) * self.real_step()),
            _ => vectors * lanes * GENERAL_VECTORS,
        }
    }

    /// Chooses the multiplier of a block's `column`, which computes `channel` and has `sums` in a
    /// range.
    ///
    /// Training leaves dead channels with tiny factors, which need not slow their neighbours. For
    /// those it returns the bias that gives the same result with no weights.
    pub fn choose(
        &self,
        block: &mut BlockMultipliers,
        column: usize,
        channel: usize,
        sums: RangeInclusive<i64>,
    ) -> Option<i32> {
        if self.requantization != Requantization::General {
            return None;
        }
        let (multiplier, sum_bound) = block.shared.unwrap_or_else(|| {
            let multiplier = Multiplier::new(self.real(channel));
            (multiplier, self.vectors.sum_bound(multiplier, &self.clamp))
        });
        if self.is_shared() {
            block.shared = Some((multiplier, sum_bound));
        }
        if (*sums.end()).max(-sums.start()) >= sum_bound {
            if let Some(constant) = self.constant(multiplier, sums.clone()) {
                let sum = i64::from(4 * constant);
                self.try_fusing(block, column, sum..=sum);
                return Some(4 * constant);
            }
            block.general |= 1 << (column / self.vectors.lanes);
        }
        block.columns[column] = multiplier;
        self.try_fusing(block, column, sums);
        None
    }

    fn try_fusing(&self, block: &mut BlockMultipliers, column: usize, sums: RangeInclusive<i64>) {
        if let Some(output) = self
            .output
            .filter(|_| self.fusing.is_some() && block.is_fused)
        {
            match Fused::find(block.columns[column], sums, output.ty) {
                Some(fused) => block.fused[column] = fused,
                None => block.is_fused = false,
            }
        }
    }

    /// The rescaled value, clamped, if it is the same for all `sums`.
    fn constant(&self, multiplier: Multiplier, sums: RangeInclusive<i64>) -> Option<i32> {
        let output = self.output.filter(|_| multiplier.exponent <= 0)?;
        let result = |sum: i64| {
            let rescaled = multiplier.apply(sum.try_into().ok()?);
            Some(output.ty.centred(output.encode(rescaled)))
        };
        result(*sums.start()).filter(|&lowest| Some(lowest) == result(*sums.end()))
    }

    /// Fills the [`words`](Self::words) of a block whose columns compute `channels`, and says how
    /// to read them. It may move the `bias`.
    pub fn write(
        &self,
        block: &BlockMultipliers,
        channels: impl Iterator<Item = usize>,
        words: &mut [i32],
        bias: &mut [i32],
    ) -> Requantization {
        match self.requantization {
            Requantization::Float => {
                let factors = bytemuck::cast_slice_mut::<_, f64>(words);
                for (factor, channel) in factors.iter_mut().zip(channels) {
                    let real = self.real(channel);
                    *factor = if real.is_nan() {
                        0.0
                    } else {
                        real.clamp(-1e10, 1e10)
                    };
                }
                Requantization::Float
            }
            Requantization::General => match self.fusing.filter(|_| block.is_fused) {
                Some(fused) => {
                    self.write_fused(block, words, bias);
                    fused
                }
                None => self.write_multipliers(block, words),
            },
            other => other,
        }
    }

    fn write_fused(&self, block: &BlockMultipliers, words: &mut [i32], bias: &mut [i32]) {
        let lanes = self.vectors.lanes;
        let lines = if self.clamp.rectifies() { 1 } else { 2 };
        for (column, (bias, fused)) in bias.iter_mut().zip(block.fused).enumerate() {
            for (index, line) in fused.lines[..lines].iter().enumerate() {
                let at = (column / lanes * lines + index) * 2 * lanes + column % lanes;
                words[at] = line.scale.to_bits() as i32;
                words[at + lanes] = line.addend.to_bits() as i32;
            }
            *bias = bias.wrapping_add(fused.offset);
        }
    }

    fn write_multipliers(&self, block: &BlockMultipliers, words: &mut [i32]) -> Requantization {
        let lanes = self.vectors.lanes;
        let is_all_quick = block.general == 0;
        let room = if is_all_quick {
            self.vectors.factor_vectors
        } else {
            GENERAL_VECTORS
        };
        for vector in 0..words.len() / (lanes * GENERAL_VECTORS) {
            let words = &mut words[vector * room * lanes..][..room * lanes];
            for lane in 0..lanes {
                let multiplier = block.columns[vector * lanes + lane];
                if block.general >> vector & 1 == 0 {
                    (self.vectors.write_factor)(multiplier, lane, words);
                    continue;
                }
                for (index, word) in general_factor(multiplier).into_iter().enumerate() {
                    words[index * lanes + lane] = word;
                }
            }
        }
        if !is_all_quick {
            Requantization::General
        } else if self.clamp.rectifies() {
            Requantization::Rectified
        } else {
            Requantization::Signed
        }
    }
}
