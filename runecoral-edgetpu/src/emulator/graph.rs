//! The arithmetic that tracing leaves to be done, as whole layers that read each other's results.
//!
//! Nothing in it moves data: a layer names the bytes that it reads, wherever they were computed.

use std::{collections::HashMap, sync::Arc};

use runecoral_model::error::GraphError;

use super::{
    allowance::Allowance,
    compute::scalar::{Entry, Function, Source, Tape},
    operation::{Operation, Table},
    value::{self, BufferId, Byte, Word},
};

/// The buffer of the constants that layers read.
pub const CONSTANTS: BufferId = 0;

/// No buffer or stream is as long.
const MAX_BYTES: usize = 1 << 31;

/// Consecutive bytes of a buffer, or repeats of a constant.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub first: Byte,
    pub length: usize,
}

impl Span {
    #[inline]
    fn is_continued_by(&self, byte: Byte) -> bool {
        let step = usize::from(self.first.is_variable());
        byte == self.first.plus(step * self.length)
    }
}

/// A sequence of bytes from anywhere.
#[derive(Debug, Clone, Default)]
pub struct Stream {
    pub spans: Vec<Span>,
}

impl Stream {
    /// An unwritten byte is read as zero. The caller marks what that would spoil.
    #[inline]
    pub fn push(&mut self, byte: Byte) {
        let first = if byte.is_unwritten() {
            Byte::ZERO
        } else {
            byte
        };
        self.push_span(Span { first, length: 1 });
    }

    #[inline]
    fn push_span(&mut self, span: Span) {
        match self.spans.last_mut() {
            Some(last) if last.is_continued_by(span.first) => last.length += span.length,
            _ => self.spans.push(span),
        }
    }

    pub fn of(bytes: &[Byte]) -> Stream {
        let mut stream = Stream::default();
        for &byte in bytes {
            stream.push(byte);
        }
        stream
    }

    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        let variables = self.spans.iter().filter(|span| span.first.is_variable());
        variables.map(|span| span.first.buffer())
    }
}

/// Some items of an operation.
#[derive(Default)]
pub struct Piece {
    pub items: usize,
    pub streams: Vec<Stream>,
    pub pointers: Vec<Byte>,
}

impl Piece {
    /// The buffers that it reads, with repeats.
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        let pointed = self.pointers.iter().map(|pointer| pointer.buffer());
        self.streams.iter().flat_map(Stream::buffers).chain(pointed)
    }

    fn size(&self) -> usize {
        let spans = self.streams.iter().map(|its| size_of_val(&its.spans[..]));
        2 * (spans.sum::<usize>() + size_of_val(&self.pointers[..]))
    }
}

/// The pieces of an operation that were joined, from any tiles and instructions.
pub struct Layer {
    pub operation: Arc<Operation>,
    pub whole: Piece,
    /// What it writes.
    pub buffer: BufferId,
}

pub struct Buffer {
    /// How many layers must have run before it is read.
    pub rank: usize,
    /// Itself, or the buffer that it is a function of, byte for byte.
    pub root: BufferId,
    /// That function.
    pub table: Option<Box<Table>>,
    /// Of a root.
    pub bytes: usize,
}

impl Buffer {
    fn new(root: BufferId, rank: usize, bytes: usize) -> Buffer {
        Buffer {
            rank,
            root,
            table: None,
            bytes,
        }
    }

    /// Lengthens a root, and returns the first of the new bytes.
    fn grow(&mut self, bytes: usize) -> Result<Byte, GraphError> {
        let first = Byte::variable(self.root, self.bytes);
        self.bytes += bytes;
        ensure!(self.bytes < MAX_BYTES, "one of its layers is too large");
        Ok(first)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct OperationId(usize);

pub struct Graph {
    pub allowance: Allowance,
    /// Each reads only what earlier ones wrote.
    pub layers: Vec<Layer>,
    pub buffers: Vec<Buffer>,
    pub inputs: Vec<BufferId>,
    pub constants: Vec<u8>,
    constant_offsets: HashMap<Vec<u8>, usize>,
    /// Each with its layers, in order.
    operations: Vec<(Arc<Operation>, Vec<usize>)>,
    mapped: HashMap<(BufferId, Table), BufferId>,
    /// The layer that takes the scalar core's operations.
    tape: Option<usize>,
}

impl Graph {
    pub fn new(allowance: Allowance) -> Graph {
        Graph {
            allowance,
            layers: Vec::new(),
            buffers: vec![Buffer::new(CONSTANTS, 0, 0)],
            inputs: Vec::new(),
            constants: Vec::new(),
            constant_offsets: HashMap::new(),
            operations: Vec::new(),
            mapped: HashMap::new(),
            tape: None,
        }
    }

    /// Adds the next of the program's inputs, before any layer. Returns its bytes.
    pub fn add_input(&mut self, bytes: usize) -> Result<Vec<Byte>, GraphError> {
        self.allowance
            .spend(bytes.saturating_mul(size_of::<Byte>()))?;
        let buffer = self.buffers.len();
        self.inputs.push(buffer);
        self.buffers.push(Buffer::new(buffer, 0, bytes));
        Ok((0..bytes).map(|at| Byte::variable(buffer, at)).collect())
    }

    /// Gives constants a place that a pointer can name.
    pub fn constant(&mut self, bytes: &[u8]) -> Result<Byte, GraphError> {
        if let Some(&offset) = self.constant_offsets.get(bytes) {
            return Ok(Byte::variable(CONSTANTS, offset));
        }
        self.allowance.spend(2 * bytes.len() + 64)?;
        let offset = self.constants.len();
        ensure!(
            offset + bytes.len() < MAX_BYTES,
            "its constants are too large"
        );
        self.constants.extend_from_slice(bytes);
        self.constant_offsets.insert(bytes.to_vec(), offset);
        Ok(Byte::variable(CONSTANTS, offset))
    }

    pub fn register(&mut self, operation: Operation) -> Result<OperationId, GraphError> {
        self.allowance.spend(operation.size())?;
        self.operations.push((Arc::new(operation), Vec::new()));
        Ok(OperationId(self.operations.len() - 1))
    }

    /// Adds `piece` to the operation's earliest layer that comes after all that the piece reads.
    /// Returns the first of the `bytes` that it writes.
    pub fn append(
        &mut self,
        operation: OperationId,
        piece: Piece,
        bytes: usize,
    ) -> Result<Byte, GraphError> {
        self.allowance.spend(piece.size())?;
        let ranks = piece.buffers().map(|buffer| self.buffers[buffer].rank);
        let rank = ranks.max().unwrap_or(0);
        let (shared, layers) = &mut self.operations[operation.0];
        let index = match layers.get(layers.partition_point(|&index| index < rank)) {
            Some(&index) => index,
            None => {
                layers.push(self.layers.len());
                let shared = Arc::clone(shared);
                self.add_layer(shared, piece.streams.len())?
            }
        };
        let Layer { whole, buffer, .. } = &mut self.layers[index];
        let first = self.buffers[*buffer].grow(bytes)?;
        whole.items += piece.items;
        whole.pointers.extend(piece.pointers);
        for (joined, stream) in whole.streams.iter_mut().zip(piece.streams) {
            for span in stream.spans {
                joined.push_span(span);
            }
        }
        Ok(first)
    }

    fn add_layer(
        &mut self,
        operation: Arc<Operation>,
        streams: usize,
    ) -> Result<usize, GraphError> {
        self.allowance.spend(1 << 10)?;
        let buffer = self.buffers.len();
        self.layers.push(Layer {
            operation,
            whole: Piece {
                streams: vec![Stream::default(); streams],
                ..Piece::default()
            },
            buffer,
        });
        self.buffers.push(Buffer::new(buffer, self.layers.len(), 0));
        Ok(self.layers.len() - 1)
    }

    pub fn bytes(&self, buffer: BufferId) -> usize {
        self.buffers[self.buffers[buffer].root].bytes
    }

    /// What `buffer` holds where its root holds `byte`.
    pub fn seen(&self, buffer: BufferId, byte: u8) -> u8 {
        let table = self.buffers[buffer].table.as_ref();
        table.map_or(byte, |table| table[usize::from(byte)])
    }

    /// The buffer that holds `table` of each byte of `root`. It costs nothing unless it is read.
    pub fn mapped(&mut self, root: BufferId, table: Table) -> Result<BufferId, GraphError> {
        if (0..=255).eq(table) {
            return Ok(root);
        }
        if let Some(&known) = self.mapped.get(&(root, table)) {
            return Ok(known);
        }
        self.allowance.spend(4 * size_of::<Table>())?;
        self.mapped.insert((root, table), self.buffers.len());
        self.buffers.push(Buffer {
            table: Some(Box::new(table)),
            ..self.buffers[root]
        });
        Ok(self.buffers.len() - 1)
    }

    /// Adds an operation of the scalar core.
    pub fn scalar(&mut self, function: Function, operands: [Word; 2]) -> Result<Word, GraphError> {
        self.allowance
            .spend(2 * size_of::<Entry>() + 8 * size_of::<Span>())?;
        let index = match self.tape {
            Some(index) if operands.iter().all(|word| self.can_read(index, word)) => index,
            _ => self.add_layer(Arc::new(Operation::Scalar(Tape::default())), 1)?,
        };
        self.tape = Some(index);
        let layer = &mut self.layers[index];
        let Some(Operation::Scalar(tape)) = Arc::get_mut(&mut layer.operation) else {
            unreachable!("only its layer holds a tape");
        };
        let operands = operands.map(|word| {
            if let Some(value) = value::number(&word) {
                return Source::Constant(value);
            }
            if is_entry(&word, layer.buffer) {
                return Source::Entry(word[0].offset() as u32 / 4);
            }
            for byte in word {
                layer.whole.streams[0].push(byte);
            }
            tape.inputs += 1;
            Source::Input(tape.inputs - 1)
        });
        tape.entries.push(Entry { function, operands });
        layer.whole.items = 1;
        let first = self.buffers[layer.buffer].grow(4)?;
        Ok(std::array::from_fn(|byte| first.plus(byte)))
    }

    /// Whether the tape of the layer at `index` can read `word`.
    fn can_read(&self, index: usize, word: &Word) -> bool {
        let mut variables = word.iter().filter(|byte| byte.is_variable());
        is_entry(word, self.layers[index].buffer)
            || variables.all(|byte| self.buffers[byte.buffer()].rank <= index)
    }
}

fn is_entry(word: &Word, tape: BufferId) -> bool {
    let start = word[0].offset() / 4 * 4;
    (0..4).all(|byte| word[byte] == Byte::variable(tape, start + byte))
}
