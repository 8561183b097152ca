//! SVDF: filters over the features of the input, then over each filter's last few results.

use runecoral_kernels::{
    Multiplier,
    scratch::{bytes, take},
};
use runecoral_model::tensor::ElementType::{Float32, Int8, Int16, Int32};

use super::{
    activate::activate,
    fixed_point::saturate,
    weights::{Matrix, dequantized, matrix_size, packed, shaped, signed_sums, total},
};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::Activation,
};

const WEIGHTS: [usize; 3] = [1, 2, 3];
pub(super) const STATE: usize = 4;

#[derive(Clone, Copy)]
struct Sizes {
    batch: usize,
    depth: usize,
    filters: usize,
    memory: usize,
    /// The filters that add up to each result.
    rank: usize,
}

pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    let [input, _, time] = node.inputs()?;
    let state = node.input(STATE)?;
    let is_float = input.of_types(&[Float32, Int8])?.element_type() == Float32;
    let [batch, depth] = input.dimensions()?;
    let [filters, memory] = matrix_size(time)?;
    let rank = node.option("rank")?;
    ensure!(
        rank > 0 && filters % rank == 0,
        "{filters} filters cannot be taken {rank} at a time"
    );
    let state_type = if is_float { Float32 } else { Int16 };
    shaped(state.of_type(state_type)?, &[batch, filters * memory])?;
    if let Some(bias) = node.optional_input(3) {
        let bias_type = if is_float { Float32 } else { Int32 };
        shaped(bias.of_type(bias_type)?, &[filters / rank])?;
    }
    node.output_like(input, &[batch, filters / rank])?;
    let sizes = Sizes {
        batch,
        depth,
        filters,
        memory,
        rank,
    };
    let kernel = if is_float {
        on_floats(node, sizes)?
    } else {
        on_bytes(node, sizes)?
    };
    let multiply_adds = (batch * filters) as u64 * (depth + memory) as u64;
    Ok(kernel
        .updating([STATE])
        .not_reading(WEIGHTS)
        .with_multiply_adds(multiply_adds))
}

/// Drops the oldest value from the memory of each filter, and adds the `newest`.
fn push_state<T: Copy>(state: &mut [T], memory: usize, newest: impl Iterator<Item = T>) {
    state.copy_within(1.., 0);
    for (slot, value) in state[memory - 1..].iter_mut().step_by(memory).zip(newest) {
        *slot = value;
    }
}

/// Several sums side by side, so that it vectorises.
fn dot(left: &[f32], right: &[f32]) -> f32 {
    let (left, left_rest) = left.as_chunks::<8>();
    let (right, right_rest) = right.as_chunks::<8>();
    let add = |sums: [f32; 8], (a, b): (&[f32; 8], &[f32; 8])| {
        std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane])
    };
    let sums = left.iter().zip(right).fold([0.0; 8], add);
    sums.into_iter()
        .chain(left_rest.iter().zip(right_rest).map(|(a, b)| a * b))
        .sum()
}

fn on_floats(node: &Node, sizes: Sizes) -> OpResult<Kernel> {
    let Sizes {
        batch,
        depth,
        filters,
        memory,
        rank,
    } = sizes;
    let (weights, lease) = packed(node, &WEIGHTS, || {
        let bias = node
            .optional_input(3)
            .map_or(Ok(vec![0.0; filters / rank]), dequantized)?;
        Ok((
            Matrix::new(node, &[node.input(1)?], [filters, depth], &[], batch)?,
            dequantized(node.input(2)?)?,
            bias,
        ))
    })?;
    let cpu = node.cpu();
    let activation = Activation::of(node)?;
    let scratch = total([
        bytes::<f32>(batch * filters),
        weights.0.scratch_len(batch, node.threads()),
    ]);
    let kernel = Kernel::new(move |run| {
        let (features, time, bias) = &*weights;
        if batch == 0 {
            return Ok(());
        }
        let [output, state] = run
            .outputs
            .split()?
            .map(bytemuck::cast_slice_mut::<u8, f32>);
        let newest = take::<f32>(&mut run.scratch, batch * filters);
        features.run(run.inputs.get(0)?, newest, run.scratch, run.threads);
        push_state(state, memory, newest.iter().copied());
        let units = time.chunks_exact(rank * memory).zip(bias).cycle();
        let states = state.chunks_exact(rank * memory);
        for ((result, remembered), (time, bias)) in output.iter_mut().zip(states).zip(units) {
            *result = dot(remembered, time) + bias;
        }
        activate(cpu, activation, output);
        Ok(())
    });
    Ok(kernel.keeping(lease).with_scratch(scratch))
}

/// As in LiteRT, the activation is left to the range of the output.
fn on_bytes(node: &Node, sizes: Sizes) -> OpResult<Kernel> {
    let Sizes {
        batch,
        depth,
        filters,
        memory,
        rank,
    } = sizes;
    let [input, features, time] = node.inputs()?;
    let input = input.quantized()?;
    let state = node.input(STATE)?.quantized()?;
    let output = node.output(0)?.quantized()?;
    let factor =
        |a: f32, b: f32, to: f32| Multiplier::new(f64::from(a) * f64::from(b) / f64::from(to));
    let to_state = factor(input.scale, features.quantized()?.scale, state.scale);
    let to_output = factor(
        state.scale,
        time.of_type(Int16)?.quantized()?.scale,
        output.scale,
    );
    let (weights, lease) = packed(node, &WEIGHTS, || {
        let bias = node
            .optional_input(3)
            .map_or(Ok(vec![0; filters / rank]), |bias| {
                bias.values().map(<[i32]>::to_vec)
            })?;
        let features = signed_sums(
            node,
            &[features],
            [filters, depth],
            input.zero_point,
            &[],
            batch,
        )?;
        Ok((features, time.values::<i16>()?.to_vec(), bias))
    })?;
    let scratch = total([
        bytes::<i32>(batch * filters),
        weights.0.scratch_len(node.threads()),
    ]);
    let kernel = Kernel::new(move |run| {
        let (features, time, bias) = &*weights;
        if batch == 0 {
            return Ok(());
        }
        let [results, state] = run.outputs.split()?;
        let state: &mut [i16] = bytemuck::cast_slice_mut(state);
        let newest = take::<i32>(&mut run.scratch, batch * filters);
        features.sums(run.inputs.bytes(0)?, &[], newest, run.scratch, run.threads);
        push_state(
            state,
            memory,
            newest.iter().map(|&sum| saturate(to_state.apply(sum))),
        );
        let units = time.chunks_exact(rank * memory).zip(bias).cycle();
        let states = state.chunks_exact(rank * memory);
        for ((result, remembered), (time, &bias)) in results.iter_mut().zip(states).zip(units) {
            let sum = remembered.iter().zip(time).fold(bias, |sum, (&a, &b)| {
                sum.wrapping_add(i32::from(a) * i32::from(b))
            });
            *result = to_output
                .apply(sum)
                .saturating_add(output.zero_point)
                .clamp(-128, 127) as u8;
        }
        Ok(())
    });
    Ok(kernel.keeping(lease).with_scratch(scratch))
}
