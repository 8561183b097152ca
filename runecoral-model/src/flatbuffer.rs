//! Reads FlatBuffers tables with every offset checked.
//!
//! The flatbuffers crate reads through `unsafe` accessors generated for each table, which would
//! also rule out reading operators' options from a list of their fields.

use std::{cell::Cell, ops::Range};

use bytemuck::Pod;

use crate::error::GraphError;

/// A buffer being read.
pub struct FlatBuffer<'a> {
    bytes: &'a [u8],
    /// Many tables may point at one long vector, so the work done is capped in proportion to the
    /// buffer.
    allowance: Cell<usize>,
}

impl<'a> FlatBuffer<'a> {
    /// Starts to read `bytes`.
    pub fn new(bytes: &'a [u8]) -> FlatBuffer<'a> {
        FlatBuffer {
            bytes,
            allowance: Cell::new(bytes.len().saturating_mul(8).saturating_add(1 << 20)),
        }
    }

    /// The table that holds all others.
    pub fn root(&'a self) -> Result<Table<'a>, GraphError> {
        self.table(self.follow(0)?)
    }

    fn range(&self, start: usize, length: usize) -> Result<Range<usize>, GraphError> {
        match start.checked_add(length) {
            Some(end) if end <= self.bytes.len() => Ok(start..end),
            _ => Err(truncated(self.bytes.len())),
        }
    }

    fn scalar<T: Pod>(&self, at: usize) -> Result<T, GraphError> {
        Ok(bytemuck::pod_read_unaligned(
            &self.bytes[self.range(at, size_of::<T>())?],
        ))
    }

    fn follow(&self, at: usize) -> Result<usize, GraphError> {
        Ok(at.saturating_add(self.scalar::<u32>(at)? as usize))
    }

    /// The items of the vector that the offset at `at` points to.
    fn items(&self, at: usize, item_size: usize) -> Result<Range<usize>, GraphError> {
        let start = self.follow(at)?;
        let count = self.scalar::<u32>(start)? as usize;
        self.range(start + 4, count.saturating_mul(item_size))
    }

    fn table(&'a self, at: usize) -> Result<Table<'a>, GraphError> {
        self.spend(16)?;
        let distance = i64::from(self.scalar::<i32>(at)?);
        let vtable = usize::try_from(at as i64 - distance).unwrap_or(usize::MAX);
        let entries = self.bytes[self.range(vtable, self.scalar::<u16>(vtable)?.into())?]
            .as_chunks()
            .0;
        Ok(Table {
            buffer: self,
            at,
            fields: entries.get(2..).unwrap_or_default(),
        })
    }

    fn spend(&self, bytes: usize) -> Result<(), GraphError> {
        let left = self.allowance.get().checked_sub(bytes);
        self.allowance
            .set(left.ok_or_else(|| invalid!("its tables repeat the same data endlessly"))?);
        Ok(())
    }
}

pub(super) fn truncated(length: usize) -> GraphError {
    invalid!("it is truncated or damaged: it refers to data outside its {length} bytes")
}

/// A table, whose fields are addressed by slot. Absent vectors are empty.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    buffer: &'a FlatBuffer<'a>,
    at: usize,
    fields: &'a [[u8; 2]],
}

impl<'a> Table<'a> {
    fn field(&self, slot: u16) -> Option<usize> {
        let offset = u16::from_le_bytes(*self.fields.get(usize::from(slot))?);
        (offset != 0).then(|| self.at + usize::from(offset))
    }

    /// The number in `slot`, or `default` if it is absent.
    pub fn scalar_or<T: Pod>(&self, slot: u16, default: T) -> Result<T, GraphError> {
        self.field(slot)
            .map_or(Ok(default), |at| self.buffer.scalar(at))
    }

    /// The number in `slot`, or zero if it is absent.
    pub fn scalar<T: Pod>(&self, slot: u16) -> Result<T, GraphError> {
        self.scalar_or(slot, T::zeroed())
    }

    /// The table in `slot`, if there is one.
    pub fn table(&self, slot: u16) -> Result<Option<Table<'a>>, GraphError> {
        self.field(slot)
            .map(|at| self.buffer.table(self.buffer.follow(at)?))
            .transpose()
    }

    /// Where the items of a vector lie in the buffer.
    pub fn range(&self, slot: u16, item_size: usize) -> Result<Range<usize>, GraphError> {
        self.field(slot)
            .map_or(Ok(0..0), |at| self.buffer.items(at, item_size))
    }

    /// Where each string of a vector of strings lies in the buffer.
    pub fn string_ranges(&self, slot: u16) -> Result<Vec<Range<usize>>, GraphError> {
        self.range(slot, 4)?
            .step_by(4)
            .map(|at| self.buffer.items(at, 1))
            .collect()
    }

    /// The numbers in `slot`; none if it is absent.
    pub fn vector<T: Pod>(&self, slot: u16) -> Result<Vec<T>, GraphError> {
        let bytes = &self.buffer.bytes[self.range(slot, size_of::<T>())?];
        self.buffer.spend(bytes.len())?;
        Ok(bytemuck::pod_collect_to_vec(bytes))
    }

    /// The string in `slot`, with any bytes that are not UTF-8 replaced.
    pub fn text(&self, slot: u16) -> Result<String, GraphError> {
        Ok(String::from_utf8_lossy(&self.vector(slot)?).into_owned())
    }

    /// The tables in `slot`; none if it is absent.
    pub fn tables(&self, slot: u16) -> Result<Vec<Table<'a>>, GraphError> {
        self.range(slot, 4)?
            .step_by(4)
            .map(|at| self.buffer.table(self.buffer.follow(at)?))
            .collect()
    }
}
