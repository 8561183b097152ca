//! Reads one tensor, and brings a constant's values into the single form that operators see.

use std::{collections::HashMap, sync::Arc};

use half::f16;

use super::{Source, sparse::Sparsity};
use crate::{
    error::GraphError,
    flatbuffer::Table,
    graph::{Graph, TensorDef},
    limits,
    memory::{AlignedBytes, Budget, SharedBytes},
    schema,
    schema::{BLOCKWISE, blockwise, quantization, tensor},
    tensor::{BlockScales, ElementType, Quantization, Strings, TensorInfo},
};

pub(super) fn read_tensor(table: Table, source: &Source) -> Result<TensorDef, GraphError> {
    let name = table.vector::<u8>(tensor::NAME)?;
    let dimensions = table.vector::<i32>(tensor::SHAPE)?;
    limits::check("dimensions", dimensions.len(), "rank", source.limits.rank)?;
    // Some exporters write an open dimension as -1 here, and not only in the signature.
    let shape: Vec<_> = dimensions
        .iter()
        .map(|&size| if size == -1 { 1 } else { size as u32 as usize })
        .collect();
    let element_type = schema::element_type(table.scalar::<i8>(tensor::TYPE)?.into());
    let mut info = TensorInfo::new(&name, element_type, &shape).map_err(|error| {
        invalid!(
            "tensor {:?} with shape {dimensions:?}: {error}",
            String::from_utf8_lossy(&name)
        )
    })?;
    let signature = table.vector::<i32>(tensor::SHAPE_SIGNATURE)?;
    info.free_axes = (0..shape.len())
        .filter(|&axis| dimensions[axis] < 0 || signature.get(axis) == Some(&-1))
        .collect();

    if table.scalar::<u32>(tensor::EXTERNAL_BUFFER)? != 0 {
        return Err(invalid(
            &info,
            "its values are in a separate file, which is not supported",
        ));
    }
    let stored = source.buffer(table.scalar(tensor::BUFFER)?)?;
    if let Some(table) = table.table(tensor::QUANTIZATION)? {
        read_quantization(table, &mut info, &stored)?;
    }
    let sparsity = table
        .table(tensor::SPARSITY)?
        .map(|table| Sparsity::read(table, &info))
        .transpose()?;
    let data = match sparsity {
        Some(sparsity) => {
            let values = values(stored, sparsity.stored_count(), &info, &source.budget)?;
            let mut dense = AlignedBytes::zeroed(info.byte_length(), &source.budget)?;
            sparsity.scatter(&values, element_type.size(), &mut dense);
            Some(dense.into())
        }
        None if stored.is_empty() => None,
        None => Some(values(stored, info.element_count(), &info, &source.budget)?),
    };
    Ok(TensorDef {
        info,
        data,
        is_variable: table.scalar::<u8>(tensor::IS_VARIABLE)? != 0,
    })
}

pub(super) fn invalid(info: &TensorInfo, reason: impl std::fmt::Display) -> GraphError {
    invalid!("tensor {info}: {reason}")
}

fn read_quantization(table: Table, info: &mut TensorInfo, values: &[u8]) -> Result<(), GraphError> {
    match table.scalar::<u8>(quantization::DETAILS_TYPE)? {
        ..BLOCKWISE => {}
        BLOCKWISE => return Ok(()),
        _ => return Err(invalid(info, "multi-axis quantization is not supported")),
    }
    let scales = table.vector::<f32>(quantization::SCALE)?;
    let zero_points = table.vector::<i64>(quantization::ZERO_POINT)?;
    // A scale of zero means "not quantized", except for weights that are all zero.
    if scales.is_empty() || scales == [0.0] && values.is_empty() {
        return Ok(());
    }
    if zero_points.len() > 1 && zero_points.len() != scales.len() {
        return Err(invalid(
            info,
            format!(
                "it has {} scales but {} zero points",
                scales.len(),
                zero_points.len()
            ),
        ));
    }
    let range = info.element_type().range().unwrap_or(i32::MIN..=i32::MAX);
    let channel = |(index, scale): (usize, f32)| {
        let zero = zero_points
            .get(index)
            .or(zero_points.first())
            .copied()
            .unwrap_or(0);
        match i32::try_from(zero) {
            _ if !(0.0..f32::INFINITY).contains(&scale) => {
                Err(invalid(info, format!("its scale is {scale}")))
            }
            Ok(zero_point) if range.contains(&zero_point) => Ok(Quantization { scale, zero_point }),
            _ => Err(invalid(
                info,
                format!("its zero point {zero} is outside its type"),
            )),
        }
    };
    info.channels = scales
        .into_iter()
        .enumerate()
        .map(channel)
        .collect::<Result<_, _>>()?;
    if info.channels.len() > 1 {
        // Old converters gave a depthwise bias the axis of its weights.
        let axis = if info.rank() == 1 {
            0
        } else {
            table.scalar::<u32>(quantization::AXIS)? as usize
        };
        if info.shape().get(axis) != Some(&info.channels.len()) {
            return Err(invalid(
                info,
                format!("its {} scales do not fit axis {axis}", info.channels.len()),
            ));
        }
        info.quantized_axis = axis;
    }
    Ok(())
}

/// Gives blockwise tensors their scales, which are the values of other tensors. `tables` declare
/// `graph`'s tensors.
pub(super) fn read_block_scales(tables: &[Table], graph: &mut Graph) -> Result<(), GraphError> {
    let mut converted = HashMap::<usize, Arc<[f32]>>::new();
    for (index, table) in tables.iter().enumerate() {
        let details = match table.table(tensor::QUANTIZATION)? {
            Some(own) if own.scalar::<u8>(quantization::DETAILS_TYPE)? == BLOCKWISE => {
                own.table(quantization::DETAILS)?
            }
            _ => None,
        };
        let Some(details) = details else { continue };
        let TensorDef { info, data, .. } = &graph.tensors[index];
        if details.scalar::<i32>(blockwise::ZERO_POINTS)? > 0 {
            return Err(invalid(
                info,
                "blockwise quantization with zero points is not supported",
            ));
        }
        let source = details.scalar::<u32>(blockwise::SCALES)? as usize;
        let size = details.scalar::<u32>(blockwise::BLOCK_SIZE)? as usize;
        if data.is_none() || size == 0 || !matches!(*info.shape(), [_, depth] if depth % size == 0)
        {
            return Err(invalid(
                info,
                format!("it should be a constant matrix whose rows divide into blocks of {size}"),
            ));
        }
        let count = info.element_count() / size;
        let fits = |scales: &&TensorDef| {
            scales.info.element_type() == ElementType::Float16
                && scales.info.element_count() == count
        };
        let halves = graph
            .tensors
            .get(source)
            .filter(fits)
            .and_then(|scales| scales.data.as_ref());
        let halves = halves.ok_or_else(|| {
            invalid(
                info,
                format!("its scales should be {count} constant f16 values"),
            )
        })?;
        let scales = converted.entry(source).or_insert_with(|| {
            halves
                .as_chunks()
                .0
                .iter()
                .map(|&bytes| f16::from_ne_bytes(bytes).to_f32())
                .collect()
        });
        graph.tensors[index].info.blocks = Some(BlockScales {
            size,
            scales: Arc::clone(scales),
            tensor: source,
        });
    }
    Ok(())
}

/// The first `count` elements of `stored`, aligned and a byte or more each.
fn values(
    stored: SharedBytes,
    count: usize,
    info: &TensorInfo,
    budget: &Budget,
) -> Result<SharedBytes, GraphError> {
    let element_type = info.element_type();
    if element_type == ElementType::String {
        return Strings::parse(&stored, count)
            .map(|_| stored.clone())
            .map_err(|error| invalid(info, error));
    }
    let bits = schema::packed_bits(element_type);
    let length = bits.map_or(count.saturating_mul(element_type.size()), |bits| {
        count.div_ceil(8 / bits)
    });
    let short = || {
        invalid(
            info,
            format!(
                "it needs {length} bytes, but its buffer has {}",
                stored.len()
            ),
        )
    };
    let stored = stored.slice(0..length).ok_or_else(short)?;
    match bits {
        Some(bits) => {
            let mut unpacked = AlignedBytes::zeroed(count, budget)?;
            unpack(&stored, bits, element_type, &mut unpacked);
            Ok(unpacked.into())
        }
        None if stored
            .as_ptr()
            .addr()
            .is_multiple_of(element_type.size().clamp(1, 8)) =>
        {
            Ok(stored)
        }
        None => Ok(AlignedBytes::copy_of(&stored, budget)?.into()),
    }
}

/// The first element of a byte is in its lowest bits.
fn unpack(packed: &[u8], bits: usize, element_type: ElementType, unpacked: &mut [u8]) {
    let signed = element_type.storage() == ElementType::Int8;
    for (&byte, elements) in packed.iter().zip(unpacked.chunks_mut(8 / bits)) {
        for (position, element) in elements.iter_mut().enumerate() {
            let top = byte << (8 - bits - position * bits);
            *element = if signed {
                (top as i8 >> (8 - bits)) as u8
            } else {
                top >> (8 - bits)
            };
        }
    }
}
