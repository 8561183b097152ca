//! What a step of a prepared program computes.

use runecoral_kernels::{
    Cpu,
    indirect::{Depthwise, Product, Sources},
    look_up,
    simd::vectorize_narrow,
};

use super::compute::{
    pairwise::Pairwise,
    reduction::{Arguments, Formula},
    scalar::Tape,
};

/// A function of one byte.
pub type Table = [u8; 256];

/// The most streams that an operation reads.
pub const MAX_STREAMS: usize = 6;

/// Each yields a number of items that do not depend on each other. It reads streams of bytes that
/// were gathered for it, or through pointers.
pub enum Operation {
    /// An item is a byte of its stream.
    Copy,
    /// An item is a byte of its stream.
    Table(Box<Table>),
    /// An item is a pixel.
    Dense(Product),
    /// An item is a pixel, with a pointer for each tap.
    Depthwise(Depthwise),
    /// An item is a pixel, with a pointer for each tap.
    Maximum { channels: usize, taps: usize },
    /// An item is a byte of each of two streams.
    Pairwise(Pairwise),
    /// One item, with a stream for each argument.
    General(Formula),
    /// One item.
    Scalar(Tape),
}

/// What some of an operation's items are computed from.
pub struct Block<'a> {
    pub streams: [&'a [u8]; MAX_STREAMS],
    pub pointers: &'a [u32],
    pub sources: Sources<'a>,
}

impl Operation {
    /// The items that are best computed at once: enough to amortise a call, and few enough to stay
    /// in the cache.
    pub fn block_items(&self) -> usize {
        const BYTES: usize = 1 << 13;
        match self {
            Operation::General(_) | Operation::Scalar(_) => 1,
            Operation::Copy | Operation::Table(_) | Operation::Pairwise(_) => BYTES,
            Operation::Dense(product) => product.block_pixels(),
            Operation::Depthwise(depthwise) => BYTES.div_ceil(depthwise.channels()),
            Operation::Maximum { channels, .. } => BYTES.div_ceil(*channels),
        }
    }

    pub fn scratch_bytes(&self, items: usize) -> usize {
        match self {
            Operation::Dense(product) => product.scratch_len(items),
            _ => 0,
        }
    }

    pub fn multiply_adds_per_item(&self) -> usize {
        match self {
            Operation::Dense(product) => product.depth() * product.channels(),
            Operation::Depthwise(depthwise) => depthwise.taps() * depthwise.channels(),
            Operation::General(formula) => formula.classes.len() * formula.depth * formula.channels,
            _ => 0,
        }
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        let own = match self {
            Operation::Table(table) => table.len(),
            Operation::Dense(product) => product.size(),
            Operation::Depthwise(depthwise) => depthwise.size(),
            Operation::General(formula) => size_of_val(&formula.classes[..]),
            Operation::Scalar(tape) => size_of_val(&tape.entries[..]),
            _ => 0,
        };
        size_of::<Operation>() + own
    }

    pub fn run(&self, cpu: Cpu, block: &Block, scratch: &mut [u8], output: &mut [u8]) {
        let [first, second, ..] = block.streams;
        match self {
            Operation::Copy => output.copy_from_slice(first),
            Operation::Table(table) => look_up(cpu, table, first, output),
            Operation::Dense(product) => product.run(first, scratch, output),
            Operation::Depthwise(depthwise) => depthwise.run(block.sources, block.pointers, output),
            Operation::Maximum { channels, taps } => maximum(cpu, block, *channels, *taps, output),
            Operation::Pairwise(pairwise) => pairwise.run(cpu, first, second, output),
            Operation::General(formula) => {
                formula.evaluate(&Arguments::from_array(block.streams), output);
            }
            Operation::Scalar(tape) => tape.run(first, output),
        }
    }
}

fn maximum(cpu: Cpu, block: &Block, channels: usize, taps: usize, output: &mut [u8]) {
    const LANES: usize = 32;
    let pixels = output.chunks_mut(channels).zip(block.pointers.chunks(taps));
    vectorize_narrow(
        cpu,
        #[inline(always)]
        || {
            for (pixel, pointers) in pixels {
                for (index, part) in pixel.chunks_mut(LANES).enumerate() {
                    let mut largest = [0; LANES];
                    for &pointer in pointers {
                        let bytes = block.sources.get(pointer as usize + index * LANES, LANES);
                        for (largest, &byte) in largest.iter_mut().zip(bytes) {
                            *largest = byte.max(*largest);
                        }
                    }
                    part.copy_from_slice(&largest[..part.len()]);
                }
            }
        },
    );
}
