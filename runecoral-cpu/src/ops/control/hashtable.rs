//! Hash tables that are filled once, and look-ups in sorted keys.

use std::collections::HashMap;

use itertools::Either;
use runecoral_model::{
    memory::Lease,
    tensor::{
        ElementType,
        ElementType::{Int32, Int64, UInt8},
    },
};

use super::variables::{BOOKKEEPING, constant_handle, resource};
use crate::{
    error::OpResult,
    operator::{Kernel, Node, Operand},
    ops::common::{SortedMap, element_size},
};

/// A rough count of the bytes that an entry takes besides its key and its value.
const ENTRY_BYTES: usize = 128;

struct Table {
    /// Of the keys and of the values.
    types: [ElementType; 2],
    entries: HashMap<Box<[u8]>, Box<[u8]>>,
    _memory: Lease,
}

#[derive(Default)]
struct Tables(SortedMap<i64, Table>);

/// The bytes of each element.
fn elements(operand: Operand<'_>) -> OpResult<impl Iterator<Item = &[u8]> + Clone> {
    Ok(match operand.element_type() {
        ElementType::String => Either::Left(operand.strings()?.iter()),
        _ => Either::Right(operand.bytes()?.chunks_exact(element_size(operand)?)),
    })
}

pub(super) fn handle(node: &mut Node) -> OpResult<Kernel> {
    constant_handle(node, node.option("table_id")?)
}

/// Only the first import into a table counts, and only the first value of a key.
pub(super) fn import(node: &mut Node) -> OpResult<Kernel> {
    let [handle, keys, values] = node.inputs()?;
    resource(handle)?;
    ensure!(
        keys.shape() == values.shape(),
        "{keys} and {values} differ in shape"
    );
    ensure!(node.output_count() == 0, "it should have no outputs");
    let kernel = Kernel::new(|run| {
        let handle = run.inputs.operand(0)?.integer()?;
        let keys = run.inputs.operand(1)?;
        let values = run.inputs.operand(2)?;
        if run.session.resource::<Tables>().0.get(handle).is_some() {
            return Ok(());
        }
        let sizes = [
            keys.bytes()?.len(),
            values.bytes()?.len(),
            keys.element_count().saturating_mul(ENTRY_BYTES),
        ];
        let size = sizes.into_iter().fold(BOOKKEEPING, usize::saturating_add);
        let _memory = run.budget().lease(size)?;
        let mut entries = HashMap::with_capacity(keys.element_count());
        for (key, value) in elements(keys)?.zip(elements(values)?) {
            entries.entry(key.into()).or_insert_with(|| value.into());
        }
        let types = [keys.element_type(), values.element_type()];
        let table = Table {
            types,
            entries,
            _memory,
        };
        let tables = run.session.resource::<Tables>();
        tables.0.get_or_insert_with(handle, || table);
        Ok(())
    });
    Ok(kernel.stateful())
}

pub(super) fn find(node: &mut Node) -> OpResult<Kernel> {
    let [handle, keys, fallback] = node.inputs()?;
    resource(handle)?;
    node.output_like(fallback, keys.shape())?;
    let kernel = Kernel::new(|run| {
        let handle = run.inputs.operand(0)?.integer()?;
        let keys = run.inputs.operand(1)?;
        let fallback = run.inputs.operand(2)?;
        let table = run.session.resource::<Tables>().0.get(handle);
        let table = &*table.ok_or_else(|| invalid!("its table has not been filled"))?;
        let [key, value] = table.types;
        ensure!(
            table.types == [keys.element_type(), fallback.element_type()],
            "its table maps {key} to {value}"
        );
        let missing = elements(fallback)?
            .next()
            .ok_or_else(|| invalid!("{fallback} is empty"))?;
        let found =
            elements(keys)?.map(|key| table.entries.get(key).map_or(missing, |value| value));
        if value == ElementType::String {
            return run.outputs.set_strings(0, found);
        }
        let results = run.outputs.bytes(0)?.chunks_exact_mut(missing.len());
        for (to, from) in results.zip(found) {
            to.copy_from_slice(from);
        }
        Ok(())
    });
    Ok(kernel.stateful())
}

pub(super) fn size(node: &mut Node) -> OpResult<Kernel> {
    resource(node.input(0)?)?;
    node.output_like(node.output(0)?.of_type(Int64)?, &[1])?;
    let kernel = Kernel::new(|run| {
        let handle = run.inputs.operand(0)?.integer()?;
        let table = run.session.resource::<Tables>().0.get(handle);
        let size = table.map_or(0, |table| table.entries.len()) as i64;
        run.outputs.set_bytes(0, &size.to_ne_bytes())
    });
    Ok(kernel.stateful())
}

/// Gives the row of the values for each wanted key, or zeros, and whether the key was there.
pub(super) fn look_up(node: &mut Node) -> OpResult<Kernel> {
    let [wanted, keys, values] = node.inputs()?;
    let [count] = wanted.of_type(Int32)?.dimensions()?;
    let [rows] = keys.of_type(Int32)?.dimensions()?;
    let is_text = values.element_type() == ElementType::String;
    ensure!(
        values.shape().first() == Some(&rows) && (!is_text || values.rank() == 1),
        "{values} does not fit {keys}"
    );
    ensure!(node.output_count() == 2, "it should have two outputs");
    node.output(0)?.of_type(values.element_type())?;
    node.output(1)?.of_type(UInt8)?;
    node.set_output_shape(0, &[&[count], &values.shape()[1..]].concat())?;
    node.set_output_shape(1, &[count])?;
    let row_bytes = if is_text {
        0
    } else {
        values.shape()[1..]
            .iter()
            .fold(element_size(values)?, |size, &n| size.saturating_mul(n))
    };
    Ok(Kernel::new(move |run| {
        let keys = run.inputs.get::<i32>(1)?;
        let values = run.inputs.operand(2)?;
        let rows = run
            .inputs
            .get::<i32>(0)?
            .iter()
            .map(|key| keys.binary_search(key).ok());
        for (hit, row) in run.outputs.bytes(1)?.iter_mut().zip(rows.clone()) {
            *hit = row.is_some().into();
        }
        if is_text {
            let strings = values.strings()?;
            return run.outputs.set_strings(
                0,
                rows.map(|row| row.and_then(|row| strings.get(row)).unwrap_or_default()),
            );
        }
        let results = run.outputs.bytes(0)?.chunks_exact_mut(row_bytes.max(1));
        for (to, row) in results.zip(rows) {
            match row {
                Some(row) => to.copy_from_slice(&values.bytes()?[row * row_bytes..][..row_bytes]),
                None => to.fill(0),
            }
        }
        Ok(())
    }))
}
