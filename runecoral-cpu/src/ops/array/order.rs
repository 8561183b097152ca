//! Operators that compare a tensor's elements: sorting, searching and counting.

use bytemuck::pod_read_unaligned;
use half::{bf16, f16};
use itertools::izip;
use runecoral_model::tensor::{
    Element, ElementType,
    ElementType::{Int16, Int32, Int64},
};

use super::operands::write_integers;
use crate::{
    error::OpResult,
    operator::{Kernel, Node, Operand},
};

/// From an element's bytes to a number that sorts the other way: the largest first, and NaN last.
type SortKey = fn(&[u8]) -> u64;

/// An element's key and its position, which breaks ties.
type Entry = [u64; 2];

fn sort_key(input: Operand) -> OpResult<SortKey> {
    fn float<T: Element>(bytes: &[u8]) -> u64 {
        // Adding zero turns -0 into 0.
        match pod_read_unaligned::<T>(bytes).convert::<f64>() + 0.0 {
            value if value.is_nan() => u64::MAX,
            value if value < 0.0 => value.to_bits(),
            value => value.to_bits() ^ u64::MAX >> 1,
        }
    }
    fn integer<T: Element + Into<i64>>(bytes: &[u8]) -> u64 {
        pod_read_unaligned::<T>(bytes).into() as u64 ^ u64::MAX >> 1
    }
    match input.element_type() {
        ElementType::Bool => Ok(|bytes| (bytes == [0]).into()),
        ElementType::UInt64 => Ok(|bytes| !pod_read_unaligned::<u64>(bytes)),
        ElementType::Float16
        | ElementType::BFloat16
        | ElementType::Float32
        | ElementType::Float64 => {
            with_type!(input, T in [f32, f64, f16, bf16] => Ok(float::<T> as SortKey))
        }
        _ => {
            with_type!(input, T in [i8, i16, i32, i64, u8, u16, u32] => Ok(integer::<T> as SortKey))
        }
    }
}

/// Checks that the second of two outputs can hold positions among `count`, and gives the size of
/// one.
fn position_size(node: &Node, count: usize) -> OpResult<usize> {
    ensure!(node.output_count() == 2, "it should have two outputs");
    node.output(0)?.of_type(node.input(0)?.element_type())?;
    let positions = node.output(1)?.of_types(&[Int32, Int64, Int16])?;
    ensure!(
        positions.element_type() != Int16 || count <= 1 << 15,
        "{positions} cannot number {count} elements"
    );
    Ok(positions.element_type().size())
}

pub(super) fn top_k(node: &mut Node) -> OpResult<Kernel> {
    let [input, wanted] = node.inputs()?;
    let key = sort_key(input)?;
    let size = input.element_type().size();
    let (&length, batch) = input
        .shape()
        .split_last()
        .ok_or_else(|| invalid!("{input} is a scalar"))?;
    let position_size = position_size(node, length)?;
    let k = wanted.integer()?;
    ensure!(
        (0..=length as i64).contains(&k),
        "{wanted} asks for {k} of the {length} elements in a row of {input}"
    );
    let k = k as usize;
    for output in 0..2 {
        node.set_output_shape(output, &[batch, &[k]].concat())?;
    }
    let kernel = Kernel::new(move |run| {
        let [values, positions] = run.outputs.split()?;
        let entries = bytemuck::cast_slice_mut(run.scratch);
        let rows = run.inputs.bytes(0)?.chunks_exact(length * size);
        let values = values.chunks_mut(k * size);
        let positions = positions.chunks_mut(k * position_size);
        for (row, values, positions) in izip!(rows, values, positions) {
            let best = smallest(row.chunks_exact(size).map(key), k, entries);
            for (value, &[_, position]) in values.chunks_exact_mut(size).zip(best) {
                value.copy_from_slice(&row[position as usize * size..][..size]);
            }
            write_integers(
                best.iter().map(|&[_, position]| position as i64),
                position_size,
                positions,
            );
        }
        Ok(())
    });
    let entries = k.saturating_mul(2).max(16);
    Ok(kernel.with_scratch(entries.saturating_mul(size_of::<Entry>())))
}

/// The `k` smallest of at least as many `keys`, in order. Whenever `entries` is full, all but `k`
/// are dropped.
fn smallest(keys: impl Iterator<Item = u64>, k: usize, entries: &mut [Entry]) -> &[Entry] {
    let mut count = 0;
    let mut threshold = None;
    for (position, key) in (0..).zip(keys) {
        if threshold.is_none_or(|threshold| key < threshold) {
            entries[count] = [key, position];
            count += 1;
            if count == entries.len() {
                count = k;
                threshold = Some(entries.select_nth_unstable(k - 1).1[0]);
            }
        }
    }
    entries[..count].select_nth_unstable(k - 1);
    entries[..k].sort_unstable();
    &entries[..k]
}

pub(super) fn unique(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let key = sort_key(input)?;
    let size = input.element_type().size();
    let [length] = input.dimensions()?;
    let position_size = position_size(node, length)?;
    node.defer_output_shape(0)?;
    node.set_output_shape(1, &[length])?;
    let kernel = Kernel::new(move |run| {
        let input = run.inputs.bytes(0)?;
        let (entries, labels) = run.scratch.split_at_mut(length * size_of::<Entry>());
        let entries: &mut [Entry] = bytemuck::cast_slice_mut(entries);
        let labels: &mut [u32] = bytemuck::cast_slice_mut(labels);
        for (entry, value, at) in izip!(&mut *entries, input.chunks_exact(size), 0..) {
            *entry = [key(value), at];
        }
        entries.sort_unstable();
        // An element's label is first the position where its value first appears, and then that
        // value's number.
        let groups = entries.chunk_by(|a, b| a[0] == b[0]);
        run.outputs.resize(0, &[groups.clone().count()])?;
        for group in groups {
            for &[_, at] in group.iter() {
                labels[at as usize] = group[0][1] as u32;
            }
        }
        let [values, positions] = run.outputs.split()?;
        let mut count = 0;
        for (at, value) in input.chunks_exact(size).enumerate() {
            if labels[at] as usize == at {
                values[count * size..][..size].copy_from_slice(value);
                labels[at] = count as u32;
                count += 1;
            } else {
                labels[at] = labels[labels[at] as usize];
            }
        }
        write_integers(
            labels.iter().map(|&label| label.into()),
            position_size,
            positions,
        );
        Ok(())
    });
    Ok(kernel.with_scratch(length.saturating_mul(size_of::<Entry>() + size_of::<u32>())))
}

/// The coordinates of the elements that are not zero.
pub(super) fn nonzero(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let key = sort_key(input)?;
    let size = input.element_type().size();
    ensure!(node.output_count() == 1, "it should have one output");
    node.output(0)?.of_type(Int64)?;
    node.defer_output_shape(0)?;
    let zero = key(&[0; 8][..size]);
    Ok(Kernel::new(move |run| {
        let input = run.inputs.operand(0)?;
        let is_set = |value: &[u8]| {
            if let [byte] = value {
                *byte != 0
            } else {
                key(value) != zero
            }
        };
        let found = (0u32..)
            .zip(input.bytes()?.chunks_exact(size))
            .filter(|(_, value)| is_set(value));
        run.outputs
            .resize(0, &[found.clone().count(), input.rank()])?;
        let rows = run.outputs.get::<i64>(0)?.chunks_mut(input.rank().max(1));
        for (coordinates, (mut rest, _)) in rows.zip(found) {
            for (coordinate, &size) in coordinates.iter_mut().zip(input.shape()).rev() {
                *coordinate = (rest % size as u32).into();
                rest /= size as u32;
            }
        }
        Ok(())
    }))
}
