//! Expands sparse constants, which files store as a tree with one level for each dimension and
//! block dimension.

use itertools::Itertools;

use super::tensors::invalid;
use crate::{
    error::GraphError,
    flatbuffer::Table,
    schema::{sparse_level, sparsity},
    tensor::TensorInfo,
};

/// A checked layout: every stored value has a place in the dense tensor.
pub(super) struct Sparsity {
    levels: Vec<Level>,
    stored_count: usize,
}

struct Level {
    size: usize,
    /// Dense elements between neighbouring positions.
    stride: usize,
    /// Where each parent's children start, and the children's positions. `None` when all are
    /// stored.
    compressed: Option<(Vec<usize>, Vec<usize>)>,
}

impl Sparsity {
    pub fn read(table: Table, info: &TensorInfo) -> Result<Sparsity, GraphError> {
        let damaged = || invalid(info, "its sparsity does not fit its shape");
        let numbers = |slot| {
            table
                .vector::<u32>(slot)
                .map(|v| v.into_iter().map(|n| n as usize).collect_vec())
        };
        let order = numbers(sparsity::TRAVERSAL_ORDER)?;
        let blocked_axes = numbers(sparsity::BLOCK_MAP)?;
        let tables = table.tables(sparsity::LEVELS)?;
        let shape = info.shape();
        let rank = info.rank();
        let is_permutation = order
            .iter()
            .copied()
            .sorted()
            .eq(0..rank + blocked_axes.len());
        let is_plain = info.element_type().size() > 0 && info.element_count() > 0;
        if !is_permutation || !is_plain || tables.len() != order.len() || blocked_axes.len() > rank
        {
            return Err(damaged());
        }

        // The size and stride of each axis, then of each block axis.
        let mut axes = (0..rank)
            .map(|axis| (shape[axis], shape[axis + 1..].iter().product::<usize>()))
            .collect_vec();
        for (block_axis, &axis) in (rank..).zip(&blocked_axes) {
            let level = order
                .iter()
                .position(|&known| known == block_axis)
                .ok_or_else(damaged)?;
            let block = tables[level].scalar::<u32>(sparse_level::DENSE_SIZE)? as usize;
            let (size, stride) = *axes[..rank]
                .get(axis)
                .filter(|(size, _)| size.is_multiple_of(block))
                .ok_or_else(damaged)?;
            axes[axis] = (size / block, stride * block);
            axes.push((block, stride));
        }

        let mut levels = Vec::new();
        let mut count = 1;
        for (&axis, table) in order.iter().zip(tables) {
            let (size, stride) = axes[axis];
            let mut compressed = None;
            if table.scalar::<u8>(sparse_level::IS_COMPRESSED)? == 0 {
                count *= size;
            } else {
                let segments = index_vector(table, sparse_level::SEGMENTS_TYPE)?;
                let positions = index_vector(table, sparse_level::INDICES_TYPE)?;
                let fits =
                    |&children: &usize| children <= positions.len() && children <= count * size;
                count = segments
                    .get(count)
                    .copied()
                    .filter(fits)
                    .ok_or_else(damaged)?;
                if !segments.is_sorted() || positions.iter().any(|&position| position >= size) {
                    return Err(damaged());
                }
                compressed = Some((segments, positions));
            }
            levels.push(Level {
                size,
                stride,
                compressed,
            });
        }
        Ok(Sparsity {
            levels,
            stored_count: count,
        })
    }

    pub fn stored_count(&self) -> usize {
        self.stored_count
    }

    /// Copies [`stored_count`](Self::stored_count) values of `size` bytes to their places in
    /// `dense`.
    pub fn scatter(&self, values: &[u8], size: usize, dense: &mut [u8]) {
        visit(&self.levels, 0, 0, &mut |from, to| {
            dense[to * size..][..size].copy_from_slice(&values[from * size..][..size])
        });
    }
}

fn visit(levels: &[Level], node: usize, offset: usize, leaf: &mut impl FnMut(usize, usize)) {
    let Some((level, below)) = levels.split_first() else {
        return leaf(node, offset);
    };
    let mut descend = |child, position| visit(below, child, offset + position * level.stride, leaf);
    match &level.compressed {
        None => {
            for position in 0..level.size {
                descend(node * level.size + position, position);
            }
        }
        Some((segments, positions)) => {
            (segments[node]..segments[node + 1]).for_each(|at| descend(at, positions[at]))
        }
    }
}

fn index_vector(level: Table, type_slot: u16) -> Result<Vec<usize>, GraphError> {
    let Some(table) = level.table(type_slot + 1)? else {
        return Ok(Vec::new());
    };
    Ok(match level.scalar::<u8>(type_slot)? {
        1 => table
            .vector::<u32>(0)?
            .into_iter()
            .map(|index| index as usize)
            .collect(),
        2 => table
            .vector::<u16>(0)?
            .into_iter()
            .map(usize::from)
            .collect(),
        _ => table
            .vector::<u8>(0)?
            .into_iter()
            .map(usize::from)
            .collect(),
    })
}
