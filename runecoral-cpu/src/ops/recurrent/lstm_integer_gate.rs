//! One 16-bit gate of the integer LSTM, with its peephole and its layer normalization.

use runecoral_kernels::{
    Cpu, Multiplier, fixed::inverse_square_root, shift_right_rounded, simd::vectorize,
};
use runecoral_model::tensor::{ElementType::Int16, Quantization};

use super::{
    fixed_point::{ActivationTable, GATE_BITS, MAX_INTEGER_BITS, saturate},
    lstm::{GateKind, GateTensors, LstmTensors},
};
use crate::{
    error::OpResult,
    operator::{Node, Operand},
};

/// Unlike other operators, this one derives its factors in single precision.
pub(super) fn multiplier(factor: f32) -> Multiplier {
    Multiplier::new(factor.into())
}

pub(super) fn intermediate(node: &Node, index: usize) -> OpResult<Quantization> {
    let info = node
        .intermediate(index)
        .ok_or_else(|| invalid!("its intermediate tensor {index} is missing"))?;
    Operand::without_value(info).quantized()
}

/// The integer bits of 16-bit cells, whose scale must be a power of two.
pub(super) fn integer_bits(cells: Operand) -> OpResult<u32> {
    let bits = cells.of_type(Int16)?.quantized()?.scale.log2() + 15.0;
    let is_sound = (bits - bits.round()).abs() < 1e-3
        && (0.0..=MAX_INTEGER_BITS as f32).contains(&bits.round());
    ensure!(
        is_sound,
        "the scale of {cells} should be a power of two from 2^-15 to 2^-9"
    );
    Ok(bits.round() as u32)
}

struct Norm {
    weights: Vec<i16>,
    bias: Vec<i32>,
    factor: Multiplier,
    /// Stands in for a variance that rounds to zero.
    min_variance: i32,
}

impl Norm {
    fn new(weights: Operand, bias: Operand) -> OpResult<Norm> {
        let scale = weights.of_type(Int16)?.quantized()?.scale;
        let factor = multiplier(scale * 4096.0);
        let min_variance = ((10000.0 * scale) as i32).max(1);
        Ok(Norm {
            weights: weights.values()?.to_vec(),
            bias: bias.values()?.to_vec(),
            factor,
            min_variance,
        })
    }

    /// The mean and the normalized values have ten fraction bits.
    #[inline(always)]
    fn apply(&self, values: &mut [i16]) {
        let wide = || values.iter().map(|&value| i64::from(value));
        let count = values.len() as i64;
        let mean = wide().sum::<i64>() * 1024 / count;
        let squares = wide().map(|value| value * value).sum::<i64>();
        let variance = (squares * ((1 << 20) / count) - mean * mean) >> 20;
        let variance = if variance < 1 {
            self.min_variance
        } else {
            variance as i32
        };
        let gain = inverse_square_root(variance);
        for ((value, &weight), &bias) in values.iter_mut().zip(&self.weights).zip(&self.bias) {
            let normalized = gain.apply(1024 * i32::from(*value) - mean as i32);
            let weighted = normalized.wrapping_mul(weight.into()).wrapping_add(bias);
            *value = saturate(self.factor.apply(shift_right_rounded(weighted, 10)));
        }
    }
}

/// The peephole's weights for the cells of one sequence, or of all. LiteRT takes their number to be
/// the width of the projection, and runs through a time-major batch without a break, so some cells
/// get another's weight or none.
fn spread_peephole(weights: &[i16], tensors: &LstmTensors) -> Vec<i16> {
    let sequences = if tensors.sequences.is_time_major() {
        tensors.sequences.batch
    } else {
        1
    };
    let mut spread = weights[..tensors.width.min(tensors.cells)].repeat(sequences);
    spread.resize(sequences * tensors.cells, 0);
    spread
}

pub(super) struct IntegerGate {
    from_input: Multiplier,
    from_state: Multiplier,
    peephole: Option<(Vec<i16>, Multiplier)>,
    norm: Option<Norm>,
    table: ActivationTable,
}

impl IntegerGate {
    pub fn new(node: &Node, tensors: &LstmTensors, gate: &GateTensors) -> OpResult<IntegerGate> {
        let scale = |operand: Operand| operand.quantized().map(|quantization| quantization.scale);
        let unit = if gate.norm.is_some() {
            intermediate(node, gate.kind as usize)?.scale
        } else {
            1.0 / 4096.0
        };
        let cell_scale = 2f32.powi(integer_bits(tensors.states[1])? as i32 - 15);
        let peephole = |weights: Operand| -> OpResult<_> {
            let factor = multiplier(cell_scale * scale(weights)? / unit);
            Ok((
                spread_peephole(weights.of_type(Int16)?.values()?, tensors),
                factor,
            ))
        };
        Ok(IntegerGate {
            from_input: multiplier(
                scale(node.input(gate.input_weights)?)? * scale(node.input(0)?)? / unit,
            ),
            from_state: multiplier(
                scale(gate.recurrent_weights)? * scale(tensors.states[0])? / unit,
            ),
            peephole: gate.peephole.map(peephole).transpose()?,
            norm: gate
                .norm
                .map(|weights| Norm::new(weights, gate.bias))
                .transpose()?,
            table: if gate.kind == GateKind::Candidate {
                ActivationTable::tanh(GATE_BITS)
            } else {
                ActivationTable::logistic()
            },
        })
    }

    /// Computes the gate for one sequence, from the sums over its input and its state.
    pub fn compute(
        &self,
        cpu: Cpu,
        sequence: usize,
        [from_inputs, recurrent]: [&[i32]; 2],
        cells: &[i16],
        values: &mut [i16],
    ) {
        vectorize(
            cpu,
            #[inline(always)]
            || {
                let from_input = self.from_input;
                let from_state = self.from_state;
                for ((value, &from_inputs), &recurrent) in
                    values.iter_mut().zip(from_inputs).zip(recurrent)
                {
                    *value = saturate(
                        from_state
                            .apply(recurrent)
                            .wrapping_add(saturate(from_input.apply(from_inputs)).into()),
                    );
                }
                if let Some((weights, factor)) = &self.peephole {
                    let weights = &weights[sequence * cells.len() % weights.len()..];
                    for ((value, &weight), &cell) in values.iter_mut().zip(weights).zip(cells) {
                        *value = saturate(
                            factor
                                .apply(i32::from(weight) * i32::from(cell))
                                .wrapping_add((*value).into()),
                        );
                    }
                }
                if let Some(norm) = &self.norm {
                    norm.apply(values);
                }
            },
        );
        self.table.apply(values);
    }
}
