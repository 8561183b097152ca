//! A layer's constants, and the plain arithmetic that defines its results.

/// What a rounded value is shifted by, and then kept within.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct OutputRange {
    /// Added to it.
    pub zero_point: u8,
    /// The least result.
    pub min: u8,
    /// The greatest.
    pub max: u8,
}

/// Each channel yields `round((Σ weight × input + bias) × scale)`, for unsigned inputs.
#[derive(Debug, Clone)]
pub struct Weights {
    /// The inputs of one channel.
    pub depth: usize,
    /// `[channel][depth]`
    pub weights: Vec<i16>,
    /// For each channel.
    pub biases: Vec<i32>,
    /// For each channel.
    pub scales: Vec<f32>,
    /// For all channels.
    pub range: OutputRange,
}

impl Weights {
    pub(super) fn channels(&self) -> usize {
        self.biases.len()
    }

    pub(super) fn of(&self, channel: usize) -> &[i16] {
        &self.weights[channel * self.depth..][..self.depth]
    }

    /// Whether its parts agree, and every sum fits in 32 bits before and after it is scaled.
    pub(super) fn is_sound(&self) -> bool {
        let has_shape = !self.weights.is_empty()
            && self.channels().checked_mul(self.depth) == Some(self.weights.len())
            && self.scales.len() == self.channels();
        let fits = |channel: usize| {
            let (reach, scaled) = self.reach(channel);
            reach < 1 << 31 && scaled < (1u32 << 31) as f32
        };
        has_shape && self.range.min <= self.range.max && (0..self.channels()).all(fits)
    }

    /// Whether no two weights of one channel differ by more than `span`.
    #[cfg(target_arch = "aarch64")]
    pub(super) fn span_at_most(&self, span: u16) -> bool {
        self.weights.chunks(self.depth.max(1)).all(|channel| {
            let extremes = channel.iter().min().zip(channel.iter().max());
            extremes.is_none_or(|(least, &most)| least.abs_diff(most) <= span)
        })
    }

    /// The largest magnitude of a channel's sums, and the same scaled.
    pub(super) fn reach(&self, channel: usize) -> (i64, f32) {
        let sizes = self.of(channel).iter().map(|&its| i64::from(its).abs());
        let reach = 255 * sizes.sum::<i64>() + i64::from(self.biases[channel]).abs();
        (reach, reach as f32 * self.scales[channel].abs())
    }

    /// One channel's result.
    pub(super) fn apply(&self, channel: usize, inputs: impl Iterator<Item = u8>) -> u8 {
        let pairs = self.of(channel).iter().zip(inputs);
        let products = pairs.map(|(&weight, input)| i32::from(weight) * i32::from(input));
        let sum = products.fold(self.biases[channel], i32::wrapping_add);
        let rounded = (sum as f32 * self.scales[channel]).round_ties_even();
        let shifted = rounded + f32::from(self.range.zero_point);
        (shifted as u8).clamp(self.range.min, self.range.max)
    }

    pub(super) fn size(&self) -> usize {
        2 * self.weights.len() + 8 * self.channels()
    }
}
