//! SVDF: filters over the features of the input, then over each filter's last few results.

use runecoral_kernels::{
    Multiplier,
    scratch::{bytes, take},
};
use runecoral_model::tensor::ElementType::{Float32, Int8, Int16, Int32};

use super::{
    activate::activate,
    squash::saturate,
    weights::{Matrix, matrix_size, packed, reals, shaped, signed_sums, total},
};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::Activation,
};

const WEIGHTS: [usize; 3] = [1, 2, 3];
const STATE: usize = 4;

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
    let ([input, _, time], state) = (node.inputs()?, node.input(STATE)?);
    let is_float = input.of_types(&[Float32, Int8])?.element_type() == Float32;
    let ([batch, depth], [filters, memory], rank) = (
        input.dimensions()?,
        matrix_size(time)?,
        node.option("rank")?,
    );
    ensure!(
        rank > 0 && filters % rank == 0,
        "{filters} filters cannot be taken {rank} at a time"
    );
    shaped(
        state.of_type(if is_float { Float32 } else { Int16 })?,
        &[batch, filters * memory],
    )?;
    if let Some(bias) = node.optional_input(3) {
        shaped(
            bias.of_type(if is_float { Float32 } else { Int32 })?,
            &[filters / rank],
        )?;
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
fn remember<T: Copy>(state: &mut [T], memory: usize, newest: impl Iterator<Item = T>) {
    state.copy_within(1.., 0);
    state[memory - 1..]
        .iter_mut()
        .step_by(memory)
        .zip(newest)
        .for_each(|(slot, value)| *slot = value);
}

/// Several sums side by side, so that it vectorises.
fn dot(left: &[f32], right: &[f32]) -> f32 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<8>(), right.as_chunks::<8>());
    let add = |sums: [f32; 8], (a, b): (&[f32; 8], &[f32; 8])| {
        std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane])
    };
    let sums = left.iter().zip(right).fold([0.0; 8], add);
    sums.into_iter()
        .chain(left_rest.iter().zip(right_rest).map(|(a, b)| a * b))
        .sum()
}

fn on_floats(
    node: &Node,
    Sizes {
        batch,
        depth,
        filters,
        memory,
        rank,
    }: Sizes,
) -> OpResult<Kernel> {
    let (weights, lease) = packed(node, &WEIGHTS, || {
        let bias = node
            .optional_input(3)
            .map_or(Ok(vec![0.0; filters / rank]), reals)?;
        Ok((
            Matrix::new(node, &[node.input(1)?], [filters, depth], &[], batch)?,
            reals(node.input(2)?)?,
            bias,
        ))
    })?;
    let (cpu, activation) = (node.cpu(), Activation::of(node)?);
    let scratch = total([
        bytes::<f32>(batch * filters),
        weights.0.scratch_len(batch, node.threads()),
    ]);
    let kernel = Kernel::new(move |run| {
        let ((features, time, bias), _) = (&*weights, &lease);
        if batch == 0 {
            return Ok(());
        }
        let [output, state] = run
            .outputs
            .split()?
            .map(bytemuck::cast_slice_mut::<u8, f32>);
        let newest = take::<f32>(&mut run.scratch, batch * filters);
        features.run(run.inputs.get(0)?, newest, run.scratch, run.threads);
        remember(state, memory, newest.iter().copied());
        let units = time.chunks_exact(rank * memory).zip(bias).cycle();
        for ((result, remembered), (time, bias)) in output
            .iter_mut()
            .zip(state.chunks_exact(rank * memory))
            .zip(units)
        {
            *result = dot(remembered, time) + bias;
        }
        activate(cpu, activation, output);
        Ok(())
    });
    Ok(kernel.with_scratch(scratch))
}

/// As in LiteRT, the activation is left to the range of the output.
fn on_bytes(
    node: &Node,
    Sizes {
        batch,
        depth,
        filters,
        memory,
        rank,
    }: Sizes,
) -> OpResult<Kernel> {
    let [input, features, time] = node.inputs()?;
    let (input, state, output) = (
        input.quantized()?,
        node.input(STATE)?.quantized()?,
        node.output(0)?.quantized()?,
    );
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
        let ((features, time, bias), _) = (&*weights, &lease);
        if batch == 0 {
            return Ok(());
        }
        let [codes, state] = run.outputs.split()?;
        let state: &mut [i16] = bytemuck::cast_slice_mut(state);
        let newest = take::<i32>(&mut run.scratch, batch * filters);
        features.sums(run.inputs.bytes(0)?, &[], newest, run.scratch, run.threads);
        remember(
            state,
            memory,
            newest.iter().map(|&sum| saturate(to_state.apply(sum))),
        );
        let units = time.chunks_exact(rank * memory).zip(bias).cycle();
        for ((code, remembered), (time, &bias)) in codes
            .iter_mut()
            .zip(state.chunks_exact(rank * memory))
            .zip(units)
        {
            let sum = remembered.iter().zip(time).fold(bias, |sum, (&a, &b)| {
                sum.wrapping_add(i32::from(a) * i32::from(b))
            });
            *code = to_output
                .apply(sum)
                .saturating_add(output.zero_point)
                .clamp(-128, 127) as u8;
        }
        Ok(())
    });
    Ok(kernel.with_scratch(scratch))
}
