//! Sums and products of two tensors of bytes, element by element.

use runecoral_kernels::{Cpu, indirect::OutputRange, simd::vectorize};

use super::requantize::{OutputStage, round_small};

/// How two bytes make a sum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Combination {
    Weighted { weights: [i32; 2] },
    Product { zero_points: [i32; 2] },
}

impl Combination {
    /// Weights have 17 bits, and zero points 8.
    #[inline(always)]
    pub fn of(self, a: u8, b: u8) -> i32 {
        let a = i32::from(a);
        let b = i32::from(b);
        match self {
            Combination::Weighted { weights } => {
                (a.wrapping_mul(weights[0])).wrapping_add(b.wrapping_mul(weights[1]))
            }
            Combination::Product { zero_points } => {
                (a.wrapping_sub(zero_points[0])).wrapping_mul(b.wrapping_sub(zero_points[1]))
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pairwise {
    combination: Combination,
    bias: i32,
    scale_bits: u32,
    range: OutputRange,
}

impl Pairwise {
    /// None where 32 bits could overflow, or the stage is beyond the fast loop.
    pub fn new(
        combination: Combination,
        bias: i64,
        scale: f32,
        stage: &OutputStage,
    ) -> Option<Pairwise> {
        let range = stage.output_range()?;
        (bias.abs() < 1 << 30 && scale.is_finite()).then_some(Pairwise {
            combination,
            bias: bias as i32,
            scale_bits: scale.to_bits(),
            range,
        })
    }

    pub fn run(self, cpu: Cpu, a: &[u8], b: &[u8], output: &mut [u8]) {
        let scale = f32::from_bits(self.scale_bits);
        let zero_point = self.range.zero_point;
        let lower = f32::from(self.range.min) - f32::from(zero_point);
        let upper = f32::from(self.range.max) - f32::from(zero_point);
        vectorize(
            cpu,
            #[inline(always)]
            move || {
                for ((output, &a), &b) in output.iter_mut().zip(a).zip(b) {
                    let y = self.combination.of(a, b).wrapping_add(self.bias) as f32 * scale;
                    let y = if y > lower { y } else { lower };
                    let y = if y < upper { y } else { upper };
                    *output = (round_small(y) as u8).wrapping_add(zero_point);
                }
            },
        );
    }
}
