//! One step of a prepared program: a layer whose addresses are all known.

use std::{ops::Range, sync::Arc};

use runecoral_kernels::{Cpu, ThreadPool, indirect::Sources, look_up_in_place};

use super::{
    gather::{CHUNK, Gather},
    operation::{Block, MAX_STREAMS, Operation, Table},
};

/// Below so many multiply-adds, more threads would only wait for each other.
const WORTH_SHARING: usize = 1 << 18;

pub struct Step {
    pub operation: Arc<Operation>,
    /// Never zero. Each has an equal share of the output, of each gather and of the pointers.
    pub items: usize,
    /// A part of the arena.
    pub output: Range<usize>,
    pub gathers: Vec<Gather>,
    pub pointers: Vec<u32>,
    /// Applied to the output while it is still in the cache.
    pub epilogue: Option<Box<Table>>,
}

/// What every step of one inference runs with.
pub struct Workers<'a> {
    pub cpu: Cpu,
    pub threads: &'a ThreadPool,
    pub scratch: &'a mut [u8],
}

impl Step {
    pub fn multiply_adds(&self) -> usize {
        (self.items).saturating_mul(self.operation.multiply_adds_per_item())
    }

    /// The items in a block. A few that would be left over are not worth one of their own.
    fn block_items(&self) -> usize {
        let best = self.operation.block_items();
        if self.items < 2 * best {
            self.items
        } else {
            best
        }
    }

    fn room(&self, gather: &Gather, items: usize) -> usize {
        gather.bytes() / self.items * items + CHUNK
    }

    /// For one thread.
    pub fn scratch_bytes(&self) -> usize {
        let items = self.block_items();
        let rooms = self.gathers.iter().map(|gather| self.room(gather, items));
        rooms.fold(self.operation.scratch_bytes(items), usize::saturating_add)
    }

    /// The memory that it holds, besides its operation.
    pub fn size(&self) -> usize {
        let gathers: usize = self.gathers.iter().map(Gather::size).sum();
        size_of::<Step>() + size_of::<Table>() + gathers + size_of_val(&self.pointers[..])
    }

    /// An interrupt leaves the output unfinished.
    pub fn run(&self, arena: &mut [u8], workers: &mut Workers) {
        let (sources, output) = Sources::around(arena, self.output.clone());
        let mut items = self.block_items();
        if self.multiply_adds() > WORTH_SHARING {
            items = items.min(self.items.div_ceil(workers.threads.threads()));
        }
        let item_bytes = output.len() / self.items;
        let blocks = output.chunks_mut(items * item_bytes).enumerate();
        let cpu = workers.cpu;
        let compute = |(index, output): (usize, &mut [u8]), scratch: &mut [u8]| {
            let first = index * items;
            let range = first..first + output.len() / item_bytes;
            let (block, scratch) = self.fetch(range, sources, scratch);
            self.operation.run(cpu, &block, scratch, output);
            if let Some(table) = &self.epilogue {
                look_up_in_place(cpu, table, output);
            }
        };
        workers.threads.for_each(blocks, workers.scratch, compute);
    }

    /// The operands of some items, and what is left of `scratch`.
    fn fetch<'a>(
        &'a self,
        items: Range<usize>,
        sources: Sources<'a>,
        mut scratch: &'a mut [u8],
    ) -> (Block<'a>, &'a mut [u8]) {
        let share = |whole: usize| {
            let each = whole / self.items;
            each * items.start..each * items.end
        };
        let mut streams: [&[u8]; MAX_STREAMS] = Default::default();
        for (stream, gather) in streams.iter_mut().zip(&self.gathers) {
            let (room, rest) = scratch.split_at_mut(self.room(gather, items.len()));
            *stream = gather.read(share(gather.bytes()), sources, room);
            scratch = rest;
        }
        let block = Block {
            streams,
            pointers: &self.pointers[share(self.pointers.len())],
            sources,
        };
        (block, scratch)
    }
}
