//! Turns a graph into steps: drops what no output needs, and places the rest in one arena.

use std::{ops::Range, sync::Arc};

use runecoral_cpu::operator::check_interrupt;
use runecoral_kernels::indirect::OVERREAD;
use runecoral_model::error::GraphError;

use super::{
    gather::{CHUNK, Gather},
    graph::{CONSTANTS, Graph, Layer, Piece, Span, Stream},
    operation::{Operation, Table},
    step::Step,
    value::{BufferId, Byte},
};

/// What a prepared program consists of.
pub struct Linked {
    /// They start the arena.
    pub constants: Vec<u8>,
    /// Parts of the arena.
    pub inputs: Vec<Range<usize>>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Gather>,
    pub arena_bytes: usize,
}

/// A layer that is needed.
struct Needed {
    layer: Layer,
    epilogue: Option<Box<Table>>,
}

pub fn link(mut graph: Graph, mut outputs: Vec<Stream>) -> Result<Linked, GraphError> {
    let mut needed = select(&mut graph, &outputs);
    let streams = needed
        .iter_mut()
        .flat_map(|its| &mut its.layer.whole.streams);
    for stream in streams.chain(&mut outputs) {
        pool_constants(stream, &mut graph)?;
    }
    let places = Places::new(&graph, &needed, &outputs)?;
    let place = |buffer: BufferId| {
        let start = places.addresses[buffer];
        start..start + graph.bytes(buffer)
    };
    let mut steps = Vec::new();
    for Needed { layer, epilogue } in needed {
        check_interrupt()?;
        let pointers = layer.whole.pointers.iter();
        steps.push(Step {
            operation: layer.operation,
            items: layer.whole.items,
            output: place(layer.buffer),
            gathers: places.gathers(&layer.whole.streams)?,
            pointers: pointers.map(|&pointer| places.of(pointer)).collect(),
            epilogue,
        });
    }
    Ok(Linked {
        inputs: graph.inputs.iter().copied().map(place).collect(),
        outputs: places.gathers(&outputs)?,
        constants: graph.constants,
        steps,
        arena_bytes: places.end,
    })
}

/// The layers that the outputs depend on, each followed by the tables of it that are read.
fn select(graph: &mut Graph, outputs: &[Stream]) -> Vec<Needed> {
    let mut is_read = vec![false; graph.buffers.len()];
    for buffer in outputs.iter().flat_map(Stream::buffers) {
        is_read[buffer] = true;
    }
    let mut functions: Vec<Vec<BufferId>> = vec![Vec::new(); graph.buffers.len()];
    for (index, buffer) in graph.buffers.iter().enumerate() {
        if buffer.root != index {
            functions[buffer.root].push(index);
        }
    }
    let mut needed = Vec::new();
    for mut layer in std::mem::take(&mut graph.layers).into_iter().rev() {
        let functions = &mut functions[layer.buffer];
        functions.retain(|&buffer| is_read[buffer]);
        if functions.is_empty() && !is_read[layer.buffer] {
            continue;
        }
        let mut epilogue = None;
        if let [only] = functions[..]
            && !is_read[layer.buffer]
        {
            layer.buffer = only;
            epilogue = graph.buffers[only].table.take();
        }
        needed.extend(functions.iter().filter_map(|&its| look_up(graph, its)));
        for buffer in layer.whole.buffers() {
            is_read[buffer] = true;
        }
        needed.push(Needed { layer, epilogue });
    }
    for input in graph.inputs.clone() {
        let read = functions[input].iter().filter(|&&buffer| is_read[buffer]);
        needed.extend(read.filter_map(|&buffer| look_up(graph, buffer)));
    }
    needed.reverse();
    needed
}

/// Fills `buffer` from its root, unless an epilogue has taken its table.
fn look_up(graph: &mut Graph, buffer: BufferId) -> Option<Needed> {
    let table = graph.buffers[buffer].table.take()?;
    let all = Span {
        first: Byte::variable(graph.buffers[buffer].root, 0),
        length: graph.bytes(buffer),
    };
    let layer = Layer {
        operation: Arc::new(Operation::Table(table)),
        whole: Piece {
            items: all.length,
            streams: vec![Stream { spans: vec![all] }],
            pointers: Vec::new(),
        },
        buffer,
    };
    let epilogue = None;
    Some(Needed { layer, epilogue })
}

/// Moves each stretch of constants to their buffer.
fn pool_constants(stream: &mut Stream, graph: &mut Graph) -> Result<(), GraphError> {
    check_interrupt()?;
    let are_constants = |a: &Span, b: &Span| !a.first.is_variable() && !b.first.is_variable();
    let mut spans = Vec::new();
    let mut bytes = Vec::new();
    for stretch in stream.spans.chunk_by(are_constants) {
        if stretch[0].first.is_variable() {
            spans.push(stretch[0]);
            continue;
        }
        let length = stretch.iter().map(|span| span.length).sum();
        let _bytes = graph.allowance.reserve(length)?;
        bytes.clear();
        for span in stretch {
            bytes.resize(bytes.len() + span.length, span.first.value().unwrap_or(0));
        }
        let first = graph.constant(&bytes)?;
        spans.push(Span { first, length });
    }
    stream.spans = spans;
    Ok(())
}

/// Where each buffer lies in the arena.
struct Places {
    addresses: Vec<usize>,
    end: usize,
}

impl Places {
    /// Gives each buffer the first gap that is free from its layer to its last reader.
    fn new(graph: &Graph, needed: &[Needed], outputs: &[Stream]) -> Result<Places, GraphError> {
        let mut last_reader = vec![0; graph.buffers.len()];
        for (index, its) in needed.iter().enumerate() {
            for buffer in its.layer.whole.buffers() {
                last_reader[buffer] = index;
            }
        }
        for buffer in outputs.iter().flat_map(Stream::buffers).chain([CONSTANTS]) {
            last_reader[buffer] = needed.len();
        }
        let mut places = Places {
            addresses: vec![0; graph.buffers.len()],
            end: footprint(graph.constants.len()),
        };
        let mut live: Vec<(Range<usize>, BufferId)> = vec![(0..places.end, CONSTANTS)];
        let inputs = graph.inputs.iter().map(|&buffer| (0, buffer));
        let written = needed.iter().map(|its| its.layer.buffer).enumerate();
        for (index, new) in inputs.chain(written) {
            check_interrupt()?;
            live.retain(|&(_, buffer)| last_reader[buffer] >= index);
            let bytes = footprint(graph.bytes(new));
            let is_wide = |pair: &[(Range<usize>, _)]| pair[1].0.start - pair[0].0.end >= bytes;
            let before = live.windows(2).position(is_wide).unwrap_or(live.len() - 1);
            let start = live[before].0.end;
            let end = start.checked_add(bytes).filter(|&end| end < 1 << 31);
            let end = end.ok_or_else(|| invalid!("its tensors take 2 GiB or more"))?;
            live.insert(before + 1, (start..end, new));
            places.addresses[new] = start;
            places.end = places.end.max(end);
        }
        Ok(places)
    }

    fn of(&self, byte: Byte) -> u32 {
        (self.addresses[byte.buffer()] + byte.offset()) as u32
    }

    fn gathers(&self, streams: &[Stream]) -> Result<Vec<Gather>, GraphError> {
        let mut gathers = Vec::new();
        for stream in streams {
            let mut gather = Gather::default();
            for span in &stream.spans {
                let pushed = gather.push(self.of(span.first), span.length);
                pushed.ok_or_else(|| invalid!("one of its layers reads 4 GiB or more"))?;
            }
            gathers.push(gather);
        }
        Ok(gathers)
    }
}

/// A buffer with the bytes after it that whole vectors may read. A pointer's last word may reach
/// past the end too.
fn footprint(bytes: usize) -> usize {
    (bytes + 4 + OVERREAD.max(CHUNK)).next_multiple_of(64)
}
