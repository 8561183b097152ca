//! Matrix products.

use bytemuck::cast_slice_mut;
use runecoral_kernels::{
    Cpu, ThreadPool, WeightOrder,
    float::{self, functions::clamp},
    mixed::{Requantizer, matmul_i16},
    quantized,
    scratch::{bytes, take},
};

use super::{
    fused::whole_layer,
    layer::{Geometry, Layer, Numbers, System, elements, packed},
};
use crate::{
    elementwise::Layout,
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{StridedCopy, broadcast_shape, fill, zero_of},
};

pub(super) fn fully_connected(node: &mut Node) -> OpResult<Kernel> {
    let [input, weights] = node.inputs()?;
    let [columns, depth] = weights.dimensions()?;
    ensure!(
        depth > 0 && input.element_count() % depth == 0,
        "{input} does not divide into rows for the weights {weights}"
    );
    let rows = input.element_count() / depth;
    match input.shape() {
        _ if !node.option("keep_num_dims")? => node.set_output_shape(0, &[rows, columns])?,
        [leading @ .., last] if *last == depth => {
            node.set_output_shape(0, &[leading, &[columns]].concat())?
        }
        _ => {
            return Err(invalid!(
                "the last dimension of {input} does not fit the weights {weights}"
            ));
        }
    }
    let asymmetric = node.option("asymmetric_quantize_inputs")?;
    let numbers = Numbers {
        asymmetric,
        rounds_once: true,
        ..Numbers::new(node, [input, weights], 2, columns)?
    };
    let geometry = Geometry::product(rows, depth, columns);
    match (node.option::<i64>("weights_format")?, &weights.blocks) {
        (0, None) => {}
        (0, Some(blocks)) => {
            return super::blockwise::product(node, geometry, numbers, blocks.clone());
        }
        (1, None) => return super::shuffled::product(node, geometry, numbers),
        (format, _) => return Err(unsupported!("the weights_format {format} of {weights}")),
    }
    let lease = node.lease(geometry.packed_size(weights.element_type().size()))?;
    let Some(product) = Unpacked::new(node.cpu(), &geometry, &numbers, false)? else {
        drop(lease);
        return whole_layer(node, geometry, numbers);
    };
    let (scratch, has_bias) = (product.scratch_len(node.threads()), numbers.bias.is_some());
    let float_bounds = (numbers.system()? == System::Float).then_some(numbers.activation.bounds()?);
    let kernel = Kernel::new(move |run| {
        let _ = &lease;
        product.run(
            run.inputs.bytes(0)?,
            run.inputs.bytes(1)?,
            run.outputs.bytes(0)?,
            run.scratch,
            run.threads,
        );
        let Some((low, high)) = float_bounds else {
            return Ok(());
        };
        let bias = if has_bias {
            run.inputs.get(2)?
        } else {
            &[0.0f32][..]
        };
        let results = run
            .outputs
            .get::<f32>(0)?
            .iter_mut()
            .zip(bias.iter().cycle());
        results.for_each(|(result, bias)| *result = clamp(*result + bias, low, high));
        Ok(())
    });
    Ok(kernel
        .with_scratch(scratch)
        .with_multiply_adds(geometry.multiply_adds()))
}

pub(super) fn batch_matmul(node: &mut Node) -> OpResult<Kernel> {
    let [left, right] = node.inputs()?;
    let ([left_batch @ .., a, b], [right_batch @ .., c, d]) = (left.shape(), right.shape()) else {
        return Err(invalid!(
            "{left} and {right} should have two dimensions or more"
        ));
    };
    let (turn_left, depth_major) = (node.option("adj_x")?, !node.option::<bool>("adj_y")?);
    let (rows, depth) = if turn_left { (*b, *a) } else { (*a, *b) };
    let (right_depth, columns) = if depth_major { (*c, *d) } else { (*d, *c) };
    ensure!(
        depth == right_depth,
        "{left} cannot be multiplied by {right}"
    );
    let batch = broadcast_shape(left_batch, right_batch)?;
    node.set_output_shape(0, &[&batch[..], &[rows, columns]].concat())?;
    let asymmetric = node.option("asymmetric_quantize_inputs")?;
    let numbers = Numbers {
        asymmetric,
        ..Numbers::new(node, [left, right], usize::MAX, columns)?
    };
    numbers.system()?;
    if depth == 0 || columns == 0 {
        let zero = zero_of(numbers.output)?;
        return Ok(Kernel::new(move |run| {
            run.outputs.bytes(0).map(|all| fill(&zero, all))
        }));
    }

    // With one matrix on the right, all the rows on the left are one product.
    let (mut products, matrices) = (
        batch.iter().product::<usize>(),
        right.element_count() / (depth * columns),
    );
    let rows = if matrices == 1 {
        rows * std::mem::replace(&mut products, 1)
    } else {
        rows
    };
    let geometry = Geometry::product(rows, depth, columns);
    let [left_size, right_size, output_size] =
        [left, right, numbers.output].map(|operand| operand.element_type().size());
    let [left_len, right_len, output_len] = [
        (rows * depth, left_size),
        (depth * columns, right_size),
        (rows * columns, output_size),
    ]
    .map(|(count, size)| count.saturating_mul(size));
    let first = node.lease(geometry.packed_size(right_size))?;
    let unpacked = Unpacked::new(node.cpu(), &geometry, &numbers, depth_major)?;
    let others = if unpacked.is_some() {
        0
    } else {
        matrices.saturating_sub(1)
    };
    let lease = (
        first,
        node.lease(geometry.packed_size(right_size).saturating_mul(others))?,
    );
    let product = match unpacked {
        Some(product) => Right::Unpacked(Box::new(product)),
        None => Right::Packed(packed(node, &numbers, || {
            let mut turned = vec![0u32; right_len.div_ceil(4)];
            let layers = right.bytes()?.chunks_exact(right_len).map(|matrix| {
                let turned = &mut cast_slice_mut(&mut turned)[..right_len];
                if depth_major {
                    turning(&[depth, columns])?.run(right_size, matrix, turned)?;
                }
                Layer::new(
                    node.cpu(),
                    &geometry,
                    &numbers,
                    if depth_major { turned } else { matrix },
                )
            });
            layers.collect::<OpResult<Vec<_>>>()
        })?),
    };
    let (own_scratch, unread) = match &product {
        Right::Unpacked(product) => (product.scratch_len(node.threads()), None),
        Right::Packed(layers) => (
            layers
                .first()
                .map_or(0, |layer| layer.scratch_len(rows, node.threads())),
            Some(1),
        ),
    };
    let turn = turn_left.then(|| turning(left.shape())).transpose()?;
    let turned_len = if turn_left { left.byte_length() } else { 0 };
    let [lefts, rights] =
        [left_batch, right_batch].map(|own| Layout::contiguous(own)?.broadcast_to(&batch));
    let (lefts, rights) = (lefts?, rights?);
    let kernel = Kernel::new(move |run| {
        let _ = &lease;
        let (mut left, mut scratch) = (run.inputs.bytes(0)?, &mut *run.scratch);
        if let Some(turn) = &turn {
            let turned = take(&mut scratch, turned_len);
            turn.run(left_size, left, turned)?;
            left = turned;
        }
        for (index, output) in run
            .outputs
            .bytes(0)?
            .chunks_exact_mut(output_len)
            .enumerate()
        {
            let (left, matrix) = (
                &left[lefts.part(index, 0) * left_len..][..left_len],
                rights.part(index, 0),
            );
            match &product {
                Right::Packed(layers) => layers[matrix].run(left, output, scratch, run.threads),
                Right::Unpacked(product) => {
                    product.run(
                        left,
                        &run.inputs.bytes(1)?[matrix * right_len..][..right_len],
                        output,
                        scratch,
                        run.threads,
                    );
                }
            }
        }
        Ok(())
    });
    let multiply_adds = geometry.multiply_adds().saturating_mul(products as u64);
    Ok(kernel
        .with_scratch(own_scratch.saturating_add(bytes::<u8>(turned_len)))
        .with_multiply_adds(multiply_adds)
        .not_reading(unread))
}

enum Right {
    Packed(std::sync::Arc<Vec<Layer>>),
    Unpacked(Box<Unpacked>),
}

/// Exchanges the last two axes of `shape`.
fn turning(shape: &[usize]) -> OpResult<StridedCopy> {
    let mut order: Vec<_> = (0..shape.len()).collect();
    order.swap(shape.len() - 2, shape.len() - 1);
    StridedCopy::gather(Layout::contiguous(shape)?.permuted(&order)?)
}

/// A product that reads its right matrix as it is in the tensor. One of floats has no bias or
/// activation.
enum Unpacked {
    Float(float::DynamicMatMul),
    Bytes(quantized::DynamicMatMul),
    Wide {
        cpu: Cpu,
        depth: usize,
        columns: usize,
        rescale: Requantizer,
        turn: Option<StridedCopy>,
    },
}

impl Unpacked {
    /// `None` where the weights are better packed.
    fn new(
        cpu: Cpu,
        geometry: &Geometry,
        numbers: &Numbers,
        depth_major: bool,
    ) -> OpResult<Option<Unpacked>> {
        let order = if depth_major {
            WeightOrder::DepthMajor
        } else {
            WeightOrder::ColumnMajor
        };
        let (depth, columns) = (
            geometry.shape.input_channels,
            geometry.shape.output_channels,
        );
        Ok(match numbers.system()? {
            System::WideWeights => {
                let centred = numbers.input.quantized()?.zero_point == 0
                    && numbers
                        .weights
                        .channel_quantization()
                        .iter()
                        .all(|channel| channel.zero_point == 0);
                ensure!(
                    centred,
                    "{} and {} should have a zero point of 0",
                    numbers.input,
                    numbers.weights
                );
                let turn = depth_major
                    .then(|| turning(&[depth, columns]))
                    .transpose()?;
                Some(Unpacked::Wide {
                    cpu,
                    depth,
                    columns,
                    rescale: numbers.rescale(columns)?,
                    turn,
                })
            }
            _ if numbers.is_constant() => None,
            System::Float => Some(Unpacked::Float(float::DynamicMatMul::new(
                cpu, depth, columns, order,
            ))),
            System::Bytes | System::BytesToSums => Some(Unpacked::Bytes(
                numbers.with_byte_layer(columns, |layer| {
                    quantized::DynamicMatMul::new(cpu, depth, columns, order, layer)
                })?,
            )),
            _ => None,
        })
    }

    fn scratch_len(&self, threads: usize) -> usize {
        match self {
            Unpacked::Float(product) => product.scratch_len(),
            Unpacked::Bytes(product) => product.scratch_len(threads),
            Unpacked::Wide { depth, columns, .. } => bytes::<i16>(depth * columns),
        }
    }

    fn run(
        &self,
        left: &[u8],
        right: &[u8],
        output: &mut [u8],
        scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        match self {
            Unpacked::Float(product) => product.run(
                elements(left),
                elements(right),
                cast_slice_mut(output),
                scratch,
                pool,
            ),
            Unpacked::Bytes(product) => product.run(left, right, output, scratch, pool),
            Unpacked::Wide {
                cpu,
                depth,
                rescale,
                turn,
                ..
            } => {
                let turned = &mut scratch[..right.len()];
                let is_turned = turn
                    .as_ref()
                    .is_some_and(|turn| turn.run(2, right, turned).is_ok());
                let right = if is_turned { turned } else { right };
                matmul_i16(
                    *cpu,
                    elements(left),
                    elements(right),
                    *depth,
                    rescale,
                    cast_slice_mut(output),
                );
            }
        }
    }
}
