//! The LSTM on 8-bit inputs and weights, with 16-bit gates and cells.

use runecoral_kernels::{
    Cpu, Multiplier,
    quantized::Conv,
    scratch::{bytes, take},
    shift_right_rounded,
    simd::vectorize,
};
use runecoral_model::tensor::ElementType::{Int8, Int32};

use super::{
    fixed_point::ActivationTable,
    lstm::LstmTensors,
    lstm_integer_gate::{IntegerGate, integer_bits, intermediate, multiplier},
    sequence::{Layer, Pass, Sequences, depth},
    weights::{signed_sums, total},
};
use crate::{
    error::OpResult,
    operator::{Node, Operand},
};

struct Projection {
    sums: Conv,
    factor: Multiplier,
    zero_point: i32,
    bounds: (i32, i32),
}

pub(super) struct IntegerLstm {
    cpu: Cpu,
    cells: usize,
    width: usize,
    /// In the order of [`LstmTensors::gates`], like the columns of the matrices.
    gates: Vec<IntegerGate>,
    input_projection: Conv,
    recurrent: Conv,
    cell_bits: u32,
    cell_bounds: (i32, i32),
    cell_tanh: ActivationTable,
    to_hidden: Multiplier,
    hidden_zero_point: i32,
    projection: Option<Projection>,
}

/// The least and greatest value under a `clip`, which does not apply when it is under one step.
fn clipped(clip: f32, scale: f32, greatest: i32) -> (i32, i32) {
    match ((clip / scale) as i32).min(greatest) {
        value @ 1.. => (-value, value),
        _ => (-greatest - 1, greatest),
    }
}

impl IntegerLstm {
    pub fn new(node: &Node, tensors: &LstmTensors) -> OpResult<IntegerLstm> {
        if node.intermediate(5).is_some() {
            return Err(unsupported!("an LSTM with 8-bit gates"));
        }
        let &LstmTensors {
            sequences,
            cells,
            width,
            ..
        } = tensors;
        let input = node.input(0)?;
        let state = tensors.states[0].of_type(Int8)?.quantized()?;
        let hidden = intermediate(node, 4)?;
        let mut input_weights = Vec::new();
        let mut recurrent_weights = Vec::new();
        let mut bias = Vec::new();
        for gate in &tensors.gates {
            input_weights.push(node.input(gate.input_weights)?);
            recurrent_weights.push(gate.recurrent_weights);
            gate.bias.of_type(Int32)?;
            if gate.norm.is_none() {
                bias.extend_from_slice(gate.bias.values()?);
            }
        }
        let projection = |weights: Operand| -> OpResult<_> {
            let bias = tensors
                .projection_bias
                .map_or(Ok(&[][..]), Operand::values)?;
            Ok(Projection {
                sums: signed_sums(
                    node,
                    &[weights],
                    [width, cells],
                    0i32.wrapping_sub(hidden.zero_point),
                    bias,
                    sequences.batch,
                )?,
                factor: multiplier(weights.quantized()?.scale * hidden.scale / state.scale),
                zero_point: state.zero_point,
                bounds: clipped(
                    tensors.projection_clip,
                    node.output(0)?.quantized()?.scale,
                    i8::MAX.into(),
                ),
            })
        };
        let cell_bits = integer_bits(tensors.states[1])?;
        let input_zero_point = input.quantized()?.zero_point;
        Ok(IntegerLstm {
            cpu: node.cpu(),
            cells,
            width,
            gates: tensors
                .gates
                .iter()
                .map(|gate| IntegerGate::new(node, tensors, gate))
                .collect::<OpResult<_>>()?,
            input_projection: signed_sums(
                node,
                &input_weights,
                [cells, depth(input)],
                input_zero_point,
                &bias,
                sequences.rows(),
            )?,
            recurrent: signed_sums(
                node,
                &recurrent_weights,
                [cells, width],
                state.zero_point,
                &[],
                sequences.batch,
            )?,
            cell_bits,
            cell_bounds: clipped(
                tensors.cell_clip,
                tensors.states[1].quantized()?.scale,
                i16::MAX.into(),
            ),
            cell_tanh: ActivationTable::tanh(cell_bits),
            to_hidden: multiplier(2f32.powi(-30) / hidden.scale),
            hidden_zero_point: if tensors.projection.is_some() {
                0i32.wrapping_sub(hidden.zero_point)
            } else {
                hidden.zero_point
            },
            projection: tensors.projection.map(projection).transpose()?,
        })
    }

    /// Takes one step of one sequence. `values` has room for four gates.
    fn update(
        &self,
        sequence: usize,
        sums: [&[i32]; 2],
        values: &mut [i16],
        cells: &mut [i16],
        hidden: &mut [i8],
    ) {
        let count = self.cells;
        let compute = |index: usize, cells: &[i16], values: &mut [i16]| {
            self.gates[index].compute(
                self.cpu,
                sequence,
                sums.map(|sums| &sums[index * count..]),
                cells,
                values,
            );
        };
        let (candidate, values) = values.split_at_mut(count);
        let (output, values) = values.split_at_mut(count);
        let (forget, input) = values.split_at_mut(count);
        compute(0, cells, candidate);
        compute(2, cells, forget);
        match self.gates.len() {
            4 => compute(3, cells, input),
            _ => {
                for (input, forget) in input.iter_mut().zip(&*forget) {
                    *input = i16::MAX.wrapping_sub(*forget);
                }
            }
        }
        let (low, high) = self.cell_bounds;
        let shift = 15 + self.cell_bits;
        vectorize(
            self.cpu,
            #[inline(always)]
            || {
                for (((cell, &forget), &input), &candidate) in
                    cells.iter_mut().zip(&*forget).zip(&*input).zip(&*candidate)
                {
                    let kept = shift_right_rounded(i32::from(*cell) * i32::from(forget), 15);
                    let admitted =
                        shift_right_rounded(i32::from(input) * i32::from(candidate), shift);
                    *cell = (kept + admitted).max(low).min(high) as i16;
                }
            },
        );
        compute(1, cells, output);
        candidate.copy_from_slice(cells);
        self.cell_tanh.apply(candidate);
        let factor = self.to_hidden;
        let zero_point = self.hidden_zero_point;
        vectorize(
            self.cpu,
            #[inline(always)]
            || {
                for ((hidden, &output), &activated) in
                    hidden.iter_mut().zip(&*output).zip(&*candidate)
                {
                    let product = factor.apply(i32::from(output) * i32::from(activated));
                    *hidden = product.wrapping_add(zero_point).clamp(-128, 127) as i8;
                }
            },
        );
    }
}

impl Layer for IntegerLstm {
    fn width(&self) -> usize {
        self.width
    }

    fn scratch_len(&self, sequences: Sequences, threads: usize) -> usize {
        let batch = sequences.batch;
        let columns = self.gates.len() * self.cells;
        let projection = self.projection.as_ref();
        total([
            self.input_projection.scratch_len(threads),
            self.recurrent.scratch_len(threads),
            projection.map_or(0, |own| own.sums.scratch_len(threads)),
            bytes::<i32>(sequences.rows().saturating_mul(columns)),
            bytes::<i32>(batch.saturating_mul(columns)),
            bytes::<i32>(batch * self.width),
            bytes::<i16>(self.cells.saturating_mul(4)),
            bytes::<i8>(batch * self.cells),
        ])
    }

    fn run(
        &self,
        mut pass: Pass,
        [state, cells]: [&mut [u8]; 2],
        mut scratch: &mut [u8],
    ) -> OpResult {
        let cells: &mut [i16] = bytemuck::cast_slice_mut(cells);
        let sequences = pass.sequences;
        let columns = self.gates.len() * self.cells;
        let from_inputs = take::<i32>(&mut scratch, sequences.rows() * columns);
        let sums = take::<i32>(&mut scratch, sequences.batch * columns);
        let projected = take::<i32>(&mut scratch, state.len());
        let values = take::<i16>(&mut scratch, 4 * self.cells);
        let hidden = take::<i8>(&mut scratch, cells.len());
        self.input_projection
            .sums(pass.input, &[], from_inputs, scratch, pass.threads);
        for step in pass.steps() {
            self.recurrent.sums(state, &[], sums, scratch, pass.threads);
            for (sequence, sums) in sums.chunks_exact(columns).enumerate() {
                let own = sequence * self.cells..(sequence + 1) * self.cells;
                let from_inputs = &from_inputs[sequences.row(step, sequence) * columns..];
                self.update(
                    sequence,
                    [from_inputs, sums],
                    values,
                    &mut cells[own.clone()],
                    &mut hidden[own],
                );
            }
            match &self.projection {
                Some(Projection {
                    sums,
                    factor,
                    zero_point,
                    bounds,
                }) => {
                    sums.sums(
                        bytemuck::cast_slice(hidden),
                        &[],
                        projected,
                        scratch,
                        pass.threads,
                    );
                    for (value, &sum) in state.iter_mut().zip(&*projected) {
                        *value = factor
                            .apply(sum)
                            .saturating_add(*zero_point)
                            .clamp(bounds.0, bounds.1) as u8;
                    }
                }
                None => state.copy_from_slice(bytemuck::cast_slice(hidden)),
            }
            pass.emit(step, state)?;
        }
        Ok(())
    }
}
