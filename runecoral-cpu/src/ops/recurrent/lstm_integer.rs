//! The LSTM on 8-bit inputs and weights, with 16-bit gates and cells.

use runecoral_kernels::{
    Cpu, Multiplier,
    fixed::inverse_square_root,
    quantized::Conv,
    scratch::{bytes, take},
    shift_right_rounded,
    simd::vectorize,
};
use runecoral_model::tensor::{
    ElementType::{Int8, Int16, Int32},
    Quantization,
};

use super::{
    lstm::{GateParts, Parts, Role},
    sequence::{Layer, Pass, Sequences, depth},
    squash::{GATE_BITS, MOST_WHOLE_BITS, Squash, saturate},
    weights::{signed_sums, total},
};
use crate::{
    error::OpResult,
    operator::{Node, Operand},
};

/// Unlike other operators, this one derives its factors in single precision.
fn multiplier(factor: f32) -> Multiplier {
    Multiplier::new(factor.into())
}

fn intermediate(node: &Node, index: usize) -> OpResult<Quantization> {
    let info = node
        .intermediate(index)
        .ok_or_else(|| invalid!("its intermediate tensor {index} is missing"))?;
    Operand::without_value(info).quantized()
}

/// The whole bits of 16-bit cells, whose scale must be a power of two.
pub(super) fn whole_bits(cells: Operand) -> OpResult<u32> {
    let bits = cells.of_type(Int16)?.quantized()?.scale.log2() + 15.0;
    let is_sound = (bits - bits.round()).abs() < 1e-3
        && (0.0..=MOST_WHOLE_BITS as f32).contains(&bits.round());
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
    least_variance: i32,
}

impl Norm {
    fn new(weights: Operand, bias: Operand) -> OpResult<Norm> {
        let scale = weights.of_type(Int16)?.quantized()?.scale;
        let (factor, least_variance) = (
            multiplier(scale * 4096.0),
            ((10000.0 * scale) as i32).max(1),
        );
        Ok(Norm {
            weights: weights.values()?.to_vec(),
            bias: bias.values()?.to_vec(),
            factor,
            least_variance,
        })
    }

    /// The mean and the normalized values have ten fraction bits.
    #[inline(always)]
    fn apply(&self, values: &mut [i16]) {
        let wide = || values.iter().map(|&value| i64::from(value));
        let count = values.len() as i64;
        let mean = wide().sum::<i64>() * 1024 / count;
        let variance = (wide().map(|value| value * value).sum::<i64>() * ((1 << 20) / count)
            - mean * mean)
            >> 20;
        let gain = inverse_square_root(if variance < 1 {
            self.least_variance
        } else {
            variance as i32
        });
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
fn spread_peephole(weights: &[i16], parts: &Parts) -> Vec<i16> {
    let sequences = if parts.sequences.is_time_major() {
        parts.sequences.batch
    } else {
        1
    };
    let mut spread = weights[..parts.width.min(parts.cells)].repeat(sequences);
    spread.resize(sequences * parts.cells, 0);
    spread
}

struct Gate {
    from_input: Multiplier,
    from_state: Multiplier,
    peephole: Option<(Vec<i16>, Multiplier)>,
    norm: Option<Norm>,
    squash: Squash,
}

impl Gate {
    fn new(node: &Node, parts: &Parts, gate: &GateParts) -> OpResult<Gate> {
        let scale = |operand: Operand| operand.quantized().map(|quantization| quantization.scale);
        let unit = if gate.norm.is_some() {
            intermediate(node, gate.role as usize)?.scale
        } else {
            1.0 / 4096.0
        };
        let cell_scale = 2f32.powi(whole_bits(parts.states[1])? as i32 - 15);
        let peephole = |weights: Operand| -> OpResult<_> {
            let factor = multiplier(cell_scale * scale(weights)? / unit);
            Ok((
                spread_peephole(weights.of_type(Int16)?.values()?, parts),
                factor,
            ))
        };
        Ok(Gate {
            from_input: multiplier(
                scale(node.input(gate.input_weights)?)? * scale(node.input(0)?)? / unit,
            ),
            from_state: multiplier(scale(gate.recurrent_weights)? * scale(parts.states[0])? / unit),
            peephole: gate.peephole.map(peephole).transpose()?,
            norm: gate
                .norm
                .map(|weights| Norm::new(weights, gate.bias))
                .transpose()?,
            squash: if gate.role == Role::Candidate {
                Squash::tanh(GATE_BITS)
            } else {
                Squash::logistic()
            },
        })
    }

    /// Computes the gate for one sequence, from the sums over its input and its state.
    fn open(
        &self,
        cpu: Cpu,
        sequence: usize,
        [fed, recurrent]: [&[i32]; 2],
        cells: &[i16],
        values: &mut [i16],
    ) {
        vectorize(
            cpu,
            #[inline(always)]
            || {
                let (from_input, from_state) = (self.from_input, self.from_state);
                for ((value, &fed), &recurrent) in values.iter_mut().zip(fed).zip(recurrent) {
                    *value = saturate(
                        from_state
                            .apply(recurrent)
                            .wrapping_add(saturate(from_input.apply(fed)).into()),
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
        self.squash.apply(values);
    }
}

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
    /// In the order of [`Parts::gates`], like the columns of the matrices.
    gates: Vec<Gate>,
    feed: Conv,
    recurrent: Conv,
    cell_bits: u32,
    cell_bounds: (i32, i32),
    cell_tanh: Squash,
    to_hidden: Multiplier,
    hidden_zero_point: i32,
    projection: Option<Projection>,
}

/// The least and greatest code under a `clip`, which does not apply when it is under one step.
fn clipped(clip: f32, scale: f32, greatest: i32) -> (i32, i32) {
    match ((clip / scale) as i32).min(greatest) {
        code @ 1.. => (-code, code),
        _ => (-greatest - 1, greatest),
    }
}

impl IntegerLstm {
    pub fn new(node: &Node, parts: &Parts) -> OpResult<IntegerLstm> {
        if node.intermediate(5).is_some() {
            return Err(unsupported!("an LSTM with 8-bit gates"));
        }
        let &Parts {
            sequences,
            cells,
            width,
            ..
        } = parts;
        let (input, state, hidden) = (
            node.input(0)?,
            parts.states[0].of_type(Int8)?.quantized()?,
            intermediate(node, 4)?,
        );
        let (mut input_weights, mut recurrent_weights, mut bias) =
            (Vec::new(), Vec::new(), Vec::new());
        for gate in &parts.gates {
            input_weights.push(node.input(gate.input_weights)?);
            recurrent_weights.push(gate.recurrent_weights);
            if gate.bias.of_type(Int32).map(|_| gate.norm.is_none())? {
                bias.extend_from_slice(gate.bias.values()?);
            }
        }
        let projection = |weights: Operand| -> OpResult<_> {
            let bias = parts.projection_bias.map_or(Ok(&[][..]), Operand::values)?;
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
                    parts.projection_clip,
                    node.output(0)?.quantized()?.scale,
                    i8::MAX.into(),
                ),
            })
        };
        let (cell_bits, input_zero_point) =
            (whole_bits(parts.states[1])?, input.quantized()?.zero_point);
        Ok(IntegerLstm {
            cpu: node.cpu(),
            cells,
            width,
            gates: parts
                .gates
                .iter()
                .map(|gate| Gate::new(node, parts, gate))
                .collect::<OpResult<_>>()?,
            feed: signed_sums(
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
                parts.cell_clip,
                parts.states[1].quantized()?.scale,
                i16::MAX.into(),
            ),
            cell_tanh: Squash::tanh(cell_bits),
            to_hidden: multiplier(2f32.powi(-30) / hidden.scale),
            hidden_zero_point: if parts.projection.is_some() {
                0i32.wrapping_sub(hidden.zero_point)
            } else {
                hidden.zero_point
            },
            projection: parts.projection.map(projection).transpose()?,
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
        let open = |index: usize, cells: &[i16], values: &mut [i16]| {
            self.gates[index].open(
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
        open(0, cells, candidate);
        open(2, cells, forget);
        match self.gates.len() {
            4 => open(3, cells, input),
            _ => input
                .iter_mut()
                .zip(&*forget)
                .for_each(|(input, forget)| *input = i16::MAX.wrapping_sub(*forget)),
        }
        let ((low, high), shift) = (self.cell_bounds, 15 + self.cell_bits);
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
        open(1, cells, output);
        candidate.copy_from_slice(cells);
        self.cell_tanh.apply(candidate);
        let (factor, zero_point) = (self.to_hidden, self.hidden_zero_point);
        vectorize(
            self.cpu,
            #[inline(always)]
            || {
                for ((hidden, &output), &squashed) in
                    hidden.iter_mut().zip(&*output).zip(&*candidate)
                {
                    let product = factor.apply(i32::from(output) * i32::from(squashed));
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
        let (batch, columns) = (sequences.batch, self.gates.len() * self.cells);
        let sums = [
            sequences.rows().saturating_mul(columns),
            batch.saturating_mul(columns),
            batch * self.width,
        ];
        let matrices = [&self.feed, &self.recurrent]
            .into_iter()
            .chain(self.projection.as_ref().map(|own| &own.sums));
        let own = [
            bytes::<i16>(self.cells.saturating_mul(4)),
            bytes::<i8>(batch * self.cells),
        ];
        total(
            matrices
                .map(|matrix| matrix.scratch_len(threads))
                .chain(sums.map(bytes::<i32>))
                .chain(own),
        )
    }

    fn run(
        &self,
        mut pass: Pass,
        [state, cells]: [&mut [u8]; 2],
        mut scratch: &mut [u8],
    ) -> OpResult {
        let cells: &mut [i16] = bytemuck::cast_slice_mut(cells);
        let (sequences, columns) = (pass.sequences, self.gates.len() * self.cells);
        let [fed, sums, projected] = [
            sequences.rows() * columns,
            sequences.batch * columns,
            state.len(),
        ]
        .map(|len| take::<i32>(&mut scratch, len));
        let (values, hidden) = (
            take::<i16>(&mut scratch, 4 * self.cells),
            take::<i8>(&mut scratch, cells.len()),
        );
        self.feed.sums(pass.input, &[], fed, scratch, pass.threads);
        for step in pass.steps() {
            self.recurrent.sums(state, &[], sums, scratch, pass.threads);
            for (sequence, sums) in sums.chunks_exact(columns).enumerate() {
                let own = sequence * self.cells..(sequence + 1) * self.cells;
                let fed = &fed[sequences.row(step, sequence) * columns..];
                self.update(
                    sequence,
                    [fed, sums],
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
                    for (code, &sum) in state.iter_mut().zip(&*projected) {
                        *code = factor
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
