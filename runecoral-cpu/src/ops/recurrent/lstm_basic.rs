//! The "basic" LSTM cell: one matrix for all gates, and states that are ordinary inputs and
//! outputs.
//!
//! Its outputs are the features, the cells, the input joined to the last features, and the gates'
//! sums.

use runecoral_kernels::{
    Multiplier, doubling_high_product,
    mixed::sums_layer,
    quantized::{Layer, QuantizedType},
    scratch::{bytes, take},
    shift_right_rounded,
};
use runecoral_model::tensor::ElementType::{Float32, Int16, Int32, UInt8};

use super::{
    activate::{activate, logistic},
    fixed_point::{ActivationTable, GATE_BITS, saturate, times},
    lstm_integer_gate::integer_bits,
    sequence::depth,
    weights,
    weights::{Matrix, packed, shaped, total},
};
use crate::{
    error::OpResult,
    operator::{Inputs, Kernel, Node},
    ops::common::Activation,
};

const WEIGHTS: [usize; 2] = [2, 3];

pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    let [input, previous, _, bias, old_cells] = node.inputs()?;
    let feature_type = input.of_types(&[Float32, UInt8])?.element_type();
    let cell_type = if feature_type == Float32 {
        Float32
    } else {
        Int16
    };
    let cells = depth(previous);
    let [batch, depth] = input.dimensions()?;
    ensure!(
        cells > 0 && node.output_count() == 4,
        "it should have cells and four outputs"
    );
    node.check_shape(&[4, cells])?;
    shaped(previous.of_type(feature_type)?, &[batch, cells])?;
    shaped(old_cells.of_type(cell_type)?, &[batch, cells])?;
    shaped(bias, &[4 * cells])?;
    let outputs = [
        (feature_type, cells),
        (cell_type, cells),
        (feature_type, depth + cells),
        (cell_type, 4 * cells),
    ];
    for (index, (own, width)) in outputs.into_iter().enumerate() {
        node.output(index)?.of_type(own)?;
        node.set_output_shape(index, &[batch, width])?;
    }
    let shape = [4 * cells, depth + cells];
    let kernel = if feature_type == Float32 {
        on_floats(node, batch, shape)?
    } else {
        on_bytes(node, batch, shape)?
    };
    Ok(kernel.not_reading(WEIGHTS))
}

/// Puts each row of the input before that row of the last features.
fn join(inputs: Inputs, batch: usize, joined: &mut [u8]) -> OpResult {
    let input = inputs.bytes(0)?;
    let previous = inputs.bytes(1)?;
    let first = input.len() / batch;
    let second = previous.len() / batch;
    for (row, joined) in joined.chunks_exact_mut(first + second).enumerate() {
        joined[..first].copy_from_slice(&input[row * first..][..first]);
        joined[first..].copy_from_slice(&previous[row * second..][..second]);
    }
    Ok(())
}

fn on_floats(node: &Node, batch: usize, shape: [usize; 2]) -> OpResult<Kernel> {
    let weights = node.input(2)?.of_type(Float32)?;
    let bias = node.input(3)?.of_type(Float32)?;
    let (matrix, lease) = packed(node, &WEIGHTS, || {
        Matrix::new(node, &[weights], shape, bias.values()?, batch)
    })?;
    let cpu = node.cpu();
    let count = shape[0] / 4;
    let kernel = Kernel::new(move |run| {
        let [features, cells, joined, sums] = run.outputs.split()?;
        join(run.inputs, batch, joined)?;
        let [features, cells, joined, sums] =
            [features, cells, joined, sums].map(bytemuck::cast_slice_mut::<u8, f32>);
        matrix.run(joined, sums, &mut [], run.threads);
        cells.copy_from_slice(run.inputs.get(4)?);
        let gates = take::<f32>(&mut run.scratch, 4 * count);
        let rows = features
            .chunks_exact_mut(count)
            .zip(cells.chunks_exact_mut(count));
        for ((features, cells), sums) in rows.zip(sums.chunks_exact(4 * count)) {
            gates.copy_from_slice(sums);
            logistic(cpu, &mut gates[..count]);
            activate(cpu, Activation::Tanh, &mut gates[count..2 * count]);
            logistic(cpu, &mut gates[2 * count..]);
            for (at, cell) in cells.iter_mut().enumerate() {
                *cell = gates[at] * gates[count + at] + gates[2 * count + at] * *cell;
            }
            features.copy_from_slice(cells);
            activate(cpu, Activation::Tanh, features);
            for (feature, output) in features.iter_mut().zip(&gates[3 * count..]) {
                *feature *= output;
            }
        }
        Ok(())
    });
    Ok(kernel.keeping(lease).with_scratch(bytes::<f32>(4 * count)))
}

/// LiteRT rescales this one product in its optimized kernel, where both roundings take halves
/// upward.
fn rescale_upward(sum: i32, factor: Multiplier) -> i32 {
    let left = factor.exponent.max(0);
    let right = (-factor.exponent).max(0);
    let product = i64::from(doubling_high_product(
        sum.wrapping_shl(left as u32),
        factor.mantissa,
    ));
    ((product + (1 << right >> 1)) >> right) as i32
}

/// Inputs and features run from -1 to 1, and cells have four integer bits.
fn on_bytes(node: &Node, batch: usize, shape: [usize; 2]) -> OpResult<Kernel> {
    const CELL_BITS: u32 = 4;
    let weights = node.input(2)?.of_type(UInt8)?;
    let bias = node.input(3)?.of_type(Int32)?;
    if integer_bits(node.output(1)?)? != CELL_BITS {
        return Err(unsupported!(
            "a scale other than 2^-11 for {}",
            node.output(1)?
        ));
    }
    let (matrix, lease) = packed(node, &WEIGHTS, || {
        let layer = Layer {
            bias: bias.values()?,
            ..sums_layer(
                QuantizedType {
                    signed: false,
                    zero_point: 128,
                },
                weights.quantized_type()?,
            )
        };
        weights::sums(node, &[weights], shape, &layer, batch)
    })?;
    let factor = Multiplier::new(4096.0 * f64::from(bias.quantized()?.scale));
    let count = shape[0] / 4;
    let scratch = total([
        bytes::<i32>(batch * shape[0]),
        matrix.scratch_len(node.threads()),
    ]);
    let logistic = ActivationTable::logistic();
    let tanh = ActivationTable::tanh(GATE_BITS);
    let kernel = Kernel::new(move |run| {
        let [features, cells, joined, gates] = run.outputs.split()?;
        join(run.inputs, batch, joined)?;
        let [cells, gates] = [cells, gates].map(bytemuck::cast_slice_mut::<u8, i16>);
        let sums = take::<i32>(&mut run.scratch, gates.len());
        matrix.sums(joined, &[], sums, run.scratch, run.threads);
        for (gate, sum) in gates.iter_mut().zip(sums) {
            *gate = saturate(rescale_upward(*sum, factor));
        }
        let old_cells = run.inputs.get::<i16>(4)?;
        for (at, (feature, cell)) in features.iter_mut().zip(cells).enumerate() {
            let old = old_cells[at];
            let gate = |index: usize, table: ActivationTable| {
                i32::from(table.at(gates[(at / count * 4 + index) * count + at % count]))
            };
            let admitted = shift_right_rounded(times(gate(0, logistic), gate(1, tanh)), CELL_BITS);
            *cell = saturate(admitted + times(gate(2, logistic), old.into()));
            let activated = tanh.at(saturate(i32::from(*cell) << (CELL_BITS - GATE_BITS)));
            let product = times(gate(3, logistic), activated.into());
            *feature = (128 + shift_right_rounded(product, 8)).clamp(0, 255) as u8;
        }
        Ok(())
    });
    Ok(kernel.keeping(lease).with_scratch(scratch))
}
