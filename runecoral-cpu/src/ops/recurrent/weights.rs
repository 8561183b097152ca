//! The weights of recurrent layers, checked and packed.

use std::sync::Arc;

use runecoral_kernels::{
    ConvShape, ThreadPool, float,
    mixed::{Hybrid, HybridLayer, sums_layer},
    quantized::{Conv, Layer, QuantizedType},
};
use runecoral_model::{
    memory::Lease,
    tensor::ElementType::{Float32, Int8, UInt8},
};

use crate::{
    error::OpResult,
    operator::{Node, Operand},
    ops::linear::{SYMMETRIC, input_symmetry, packed_matrix_size},
};

/// Packs the inputs `weights`: once for all contexts when they are constants, and otherwise before
/// each run.
pub(super) fn packed<T: Send + Sync + 'static>(
    node: &Node,
    weights: &[usize],
    pack: impl FnOnce() -> OpResult<T>,
) -> OpResult<(Arc<T>, Lease)> {
    let (lease, are_constant) = reserve(node, weights)?;
    let value = if are_constant {
        node.shared(pack)?
    } else {
        Arc::new(pack()?)
    };
    Ok((value, lease))
}

/// Leases the memory that `weights` take once packed, and tells whether they are all constant.
fn reserve(node: &Node, weights: &[usize]) -> OpResult<(Lease, bool)> {
    let mut bytes = 0usize;
    let mut are_constant = true;
    for &index in weights {
        let Some(operand) = node.optional_input(index) else {
            continue;
        };
        bytes = bytes.saturating_add(match *operand.shape() {
            [columns, depth] => packed_matrix_size([columns, depth], operand.element_type().size()),
            _ => operand.element_count().saturating_mul(size_of::<f32>()),
        });
        are_constant &= operand.is_constant();
    }
    Ok((node.lease(bytes)?, are_constant))
}

pub(super) fn shaped<'a>(operand: Operand<'a>, shape: &[usize]) -> OpResult<Operand<'a>> {
    ensure!(
        operand.shape() == shape,
        "{operand} should have the shape {shape:?}"
    );
    Ok(operand)
}

/// The rows and columns of a matrix that is not empty.
pub(super) fn matrix_size(operand: Operand) -> OpResult<[usize; 2]> {
    ensure!(operand.element_count() > 0, "{operand} is empty");
    operand.dimensions()
}

/// The real values of float or hybrid weights. Old converters declared signed hybrid weights as
/// `u8`.
pub(super) fn dequantized(operand: Operand) -> OpResult<Vec<f32>> {
    if operand.of_types(&[Float32, Int8, UInt8])?.element_type() == Float32 {
        return Ok(operand.values()?.to_vec());
    }
    let scale = operand.quantized()?.scale;
    Ok(operand
        .bytes()?
        .iter()
        .map(|&byte| scale * f32::from(byte as i8))
        .collect())
}

/// The bytes of `parts`, which all have one type and `shape`, one after the other.
fn stacked(node: &Node, parts: &[Operand], shape: [usize; 2]) -> OpResult<Vec<u8>> {
    ensure!(!shape.contains(&0), "{} is empty", parts[0]);
    node.check_shape(&[parts.len(), shape[0], shape[1]])?;
    let mut bytes = Vec::new();
    for &part in parts {
        shaped(part, &shape)?.of_type(parts[0].element_type())?;
        bytes.extend_from_slice(part.bytes()?);
    }
    Ok(bytes)
}

/// Multiplies rows of floats by float or hybrid weights.
pub(super) enum Matrix {
    Float(Box<float::MatMul>),
    Hybrid(Box<Hybrid>),
}

impl Matrix {
    /// Packs `parts` of `[units, depth]` side by side, for about `rows` rows at a time. `bias` may
    /// be empty.
    pub fn new(
        node: &Node,
        parts: &[Operand],
        shape: [usize; 2],
        bias: &[f32],
        rows: usize,
    ) -> OpResult<Matrix> {
        let is_float = parts[0].of_types(&[Float32, Int8, UInt8])?.element_type() == Float32;
        let weights = stacked(node, parts, shape)?;
        let [units, depth] = shape;
        let cpu = node.cpu();
        let columns = parts.len() * units;
        if is_float {
            let weights = bytemuck::pod_collect_to_vec(&weights);
            let product = float::MatMul::new(
                cpu,
                depth,
                columns,
                &weights,
                bias,
                float::Activation::Identity,
            );
            return Ok(Matrix::Float(Box::new(product)));
        }
        let mut scales = Vec::with_capacity(columns);
        for part in parts {
            match part.channel_quantization() {
                each if each.len() == units && part.quantized_axis() == 0 => {
                    scales.extend(each.iter().map(|q| q.scale))
                }
                _ => scales.resize(scales.len() + units, part.quantized()?.scale),
            }
        }
        let layer = HybridLayer {
            scales,
            bias: if bias.is_empty() {
                vec![0.0; columns]
            } else {
                bias.to_vec()
            },
            symmetry: input_symmetry(node)?,
            bounds: (f32::NEG_INFINITY, f32::INFINITY),
        };
        let shape = ConvShape::of_row(depth, columns);
        let sums = Conv::batched(
            cpu,
            shape,
            1,
            rows,
            &weights,
            &sums_layer(SYMMETRIC, SYMMETRIC),
        );
        Ok(Matrix::Hybrid(Box::new(Hybrid::new(
            cpu, shape, sums, layer,
        ))))
    }

    pub fn scratch_len(&self, rows: usize, threads: usize) -> usize {
        match self {
            Matrix::Float(_) => 0,
            Matrix::Hybrid(hybrid) => hybrid.scratch_len(rows, threads),
        }
    }

    pub fn run(&self, input: &[f32], output: &mut [f32], scratch: &mut [u8], threads: &ThreadPool) {
        match self {
            Matrix::Float(product) => product.run(input, output, threads),
            Matrix::Hybrid(hybrid) => hybrid.run(input, output, scratch, threads),
        }
    }
}

/// Packs `parts` like [`Matrix::new`], for the 32-bit sums of their products with signed bytes
/// about `zero_point`.
pub(super) fn signed_sums(
    node: &Node,
    parts: &[Operand],
    shape: [usize; 2],
    zero_point: i32,
    bias: &[i32],
    rows: usize,
) -> OpResult<Conv> {
    parts[0].of_type(Int8)?;
    let input = QuantizedType {
        signed: true,
        zero_point,
    };
    let layer = Layer {
        bias,
        ..sums_layer(input, SYMMETRIC)
    };
    sums(node, parts, shape, &layer, rows)
}

pub(super) fn sums(
    node: &Node,
    parts: &[Operand],
    shape: [usize; 2],
    layer: &Layer,
    rows: usize,
) -> OpResult<Conv> {
    let weights = stacked(node, parts, shape)?;
    Ok(Conv::batched(
        node.cpu(),
        ConvShape::of_row(shape[1], parts.len() * shape[0]),
        1,
        rows,
        &weights,
        layer,
    ))
}

/// The sum of some sizes of scratch memory, which the limit refuses if it saturates.
pub(super) fn total(sizes: impl IntoIterator<Item = usize>) -> usize {
    sizes.into_iter().fold(0, usize::saturating_add)
}
