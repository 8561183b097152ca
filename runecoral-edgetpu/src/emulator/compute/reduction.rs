//! Any tensor operation, computed plainly. The reference executor uses nothing else.

use runecoral_kernels::interrupt;

use super::requantize::OutputStage;

/// The most channels in a result.
pub const MAX_CHANNELS: usize = 64;

/// How the terms of a result combine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reduction {
    /// The sum of inputs times weights.
    Products,
    /// The largest weight. There are no inputs.
    Maximum,
    /// The sum of the weights. There are no inputs.
    Sum,
}

/// The data of a [`Formula`], all little-endian. Those that it does not use are empty.
#[derive(Debug, Default)]
pub struct Arguments<T> {
    /// `[result][depth]`
    pub inputs: T,
    /// `[class][depth][channel]`
    pub weights: T,
    /// `[class][channel]`, as wide as the weights.
    pub weight_zeros: T,
    /// `[class][channel]`, `i32`.
    pub biases: T,
    /// `[class][channel]`, `f32`.
    pub scales: T,
    /// `[result][channel]`, `i32`: where the sums start.
    pub carried: T,
}

impl<T> Arguments<T> {
    pub fn from_array(parts: [T; 6]) -> Arguments<T> {
        let [inputs, weights, weight_zeros, biases, scales, carried] = parts;
        Arguments {
            inputs,
            weights,
            weight_zeros,
            biases,
            scales,
            carried,
        }
    }

    pub fn as_array(&self) -> [&T; 6] {
        [
            &self.inputs,
            &self.weights,
            &self.weight_zeros,
            &self.biases,
            &self.scales,
            &self.carried,
        ]
    }
}

/// The shape of one tile's tensor operation.
#[derive(Debug, Clone)]
pub struct Formula {
    pub reduction: Reduction,
    /// For each result, which weights, biases and scales it uses.
    pub classes: Vec<u32>,
    pub depth: usize,
    pub channels: usize,
    pub input_width: usize,
    pub weight_width: usize,
    pub input_zero: u16,
    /// Where there is none for each channel.
    pub weight_zero: u16,
    pub stage: OutputStage,
    /// Whether each result's values are followed by its sums, as `i32`.
    pub yields_sums: bool,
}

impl Formula {
    pub fn value_bytes(&self) -> usize {
        self.channels * self.stage.width
    }

    pub fn result_bytes(&self) -> usize {
        self.value_bytes() + usize::from(self.yields_sums) * 4 * self.channels
    }

    /// An interrupt leaves the output unfinished.
    pub fn evaluate(&self, arguments: &Arguments<&[u8]>, output: &mut [u8]) {
        let between_checks = ((1 << 18) / (self.depth * self.channels)).max(1);
        let results = output.chunks_exact_mut(self.result_bytes());
        let mut sums = [0; MAX_CHANNELS];
        let sums = &mut sums[..self.channels];
        for (result, output) in results.enumerate() {
            if (result + 1) % between_checks == 0 && interrupt::is_requested() {
                return;
            }
            self.reduce(arguments, result, sums);
            let first = self.classes[result] as usize * self.channels;
            let (values, kept) = output.split_at_mut(self.value_bytes());
            for (channel, &sum) in sums.iter().enumerate() {
                let bias = word(arguments.biases, first + channel).map_or(0, i32::from_le_bytes);
                let scale = word(arguments.scales, first + channel).map_or(1.0, f32::from_le_bytes);
                let biased = sum + i64::from(bias) + i64::from(self.stage.offset);
                let [low, high] = self
                    .stage
                    .apply(biased, self.stage.scale * scale)
                    .to_le_bytes();
                values[channel * self.stage.width] = low;
                if self.stage.width == 2 {
                    values[2 * channel + 1] = high;
                }
            }
            for (kept, &sum) in kept.as_chunks_mut().0.iter_mut().zip(&*sums) {
                *kept = (sum as i32).to_le_bytes();
            }
        }
    }

    fn reduce(&self, arguments: &Arguments<&[u8]>, result: usize, sums: &mut [i64]) {
        let class = self.classes[result] as usize;
        let row_bytes = self.channels * self.weight_width;
        let weights = &arguments.weights[class * self.depth * row_bytes..];
        let rows = weights.chunks_exact(row_bytes).take(self.depth);
        let mut factors = 0;
        sums.fill(0);
        for (term, row) in rows.enumerate() {
            if self.reduction == Reduction::Maximum {
                for (channel, sum) in sums.iter_mut().enumerate() {
                    *sum = element(row, self.weight_width, channel).max(*sum);
                }
                continue;
            }
            let mut factor = 1;
            if self.reduction == Reduction::Products {
                let index = result * self.depth + term;
                factor = element(arguments.inputs, self.input_width, index);
                factor -= i64::from(self.input_zero);
            }
            factors += factor;
            self.add_multiple(factor as i32, row, sums);
        }
        for (channel, sum) in sums.iter_mut().enumerate() {
            let zero = match arguments.weight_zeros {
                [] => self.weight_zero.into(),
                zeros => element(zeros, self.weight_width, class * self.channels + channel),
            };
            let carried = word(arguments.carried, result * self.channels + channel);
            *sum += i64::from(carried.map_or(0, i32::from_le_bytes)) - factors * zero;
        }
    }

    #[inline]
    fn add_multiple(&self, factor: i32, row: &[u8], sums: &mut [i64]) {
        if self.weight_width == 1 {
            for (sum, &weight) in sums.iter_mut().zip(row) {
                *sum += i64::from(factor.wrapping_mul(weight.into()));
            }
        } else {
            for (sum, &weight) in sums.iter_mut().zip(row.as_chunks().0) {
                *sum += i64::from(factor) * i64::from(u16::from_le_bytes(weight));
            }
        }
    }
}

#[inline]
fn element(bytes: &[u8], width: usize, index: usize) -> i64 {
    match width {
        1 => bytes[index].into(),
        _ => u16::from_le_bytes([bytes[2 * index], bytes[2 * index + 1]]).into(),
    }
}

#[inline]
fn word(bytes: &[u8], index: usize) -> Option<[u8; 4]> {
    bytes.as_chunks().0.get(index).copied()
}
