//! Strings instructions together, with the transfers that every program needs.

use std::ops::Range;

use runecoral::{ElementType, GraphBuilder, Model, Quantization, TensorSpec, ops::Options};

use super::{
    instruction::{
        CONSUMER, HALT, INFEED, Instruction, MOVE, OUTFEED, POP, PRODUCER, TO_NARROW, TO_WIDE,
    },
    package::{Executable, HostBuffer, Layer},
};
use crate::fixtures::{EDGETPU_OP, finish};

pub const ROW_BYTES: usize = 256;
/// The input of this name is a model's state, and this output its next value.
pub const STATE: &str = "state";
pub const NEXT_STATE: &str = "state_variable_output";
/// Transfers pass through the rows of wide memory from this one on.
const PASSAGE: usize = 2048;

/// Narrow memory is addressed in bytes, and transfers are multiples of eight.
#[derive(Clone)]
pub struct Assembler {
    executable: Executable,
    element_type: ElementType,
}

impl Assembler {
    pub fn new(element_type: ElementType) -> Assembler {
        Assembler {
            executable: Executable::default(),
            element_type,
        }
    }

    fn layer(&self, name: &str, length: usize) -> Layer {
        Layer {
            name: name.to_owned(),
            element_type: self.element_type,
            length,
        }
    }

    pub fn input(&mut self, name: &str, length: usize) {
        self.executable.inputs.push(self.layer(name, length));
    }

    pub fn output(&mut self, name: &str, length: usize) {
        self.executable.outputs.push(self.layer(name, length));
    }

    pub fn push(&mut self, instruction: Instruction) {
        self.executable.code.extend(instruction.0);
    }

    /// The instructions so far, for a test to damage.
    pub fn code(&mut self) -> &mut Vec<u8> {
        &mut self.executable.code
    }

    fn transfer(&mut self, buffer: HostBuffer, part: Range<usize>, tag: usize) {
        let operand = 8 * (self.executable.code.len() + 32) + 70;
        self.executable.relocations.push((operand, buffer));
        for (index, word) in [part.start, 0, part.len(), tag].into_iter().enumerate() {
            self.push(Instruction::scalar(MOVE, 1, 0, word));
            self.push(Instruction::store(10, index, 1));
        }
        self.push(Instruction::store(12, 0, 0));
    }

    /// Sends a part of an input over the ring, where nothing takes it yet.
    pub fn feed(&mut self, name: &str, part: Range<usize>, tiles: usize) {
        let units = [(1, part.len() / 8)];
        self.transfer(HostBuffer(1, name.to_owned()), part, 1);
        self.push(Instruction::new(POP).flag(12).walk(13, 15, 0, &units));
        self.push(infeed(tiles).with(12, 2, 1).walk(14, 20, 0, &units));
    }

    /// Copies a part of an input to narrow memory.
    pub fn receive(&mut self, name: &str, part: Range<usize>, tiles: usize, address: usize) {
        let rows = [(1, part.len().div_ceil(ROW_BYTES))];
        let words = [(1, part.len() / 4)];
        self.feed(name, part, tiles);
        self.push(Instruction::on(CONSUMER, tiles).dma(60, PASSAGE, &rows));
        let to_narrow = Instruction::on(TO_NARROW, tiles).dma(60, PASSAGE, &rows);
        self.push(to_narrow.dma(265, address / 4, &words).with(870, 3, 1));
    }

    /// Asks the host to take a part of an output.
    pub fn open_output(&mut self, name: &str, part: Range<usize>) {
        self.transfer(HostBuffer(0, name.to_owned()), part, 3);
    }

    /// Sends narrow memory over the ring, to the scalar core.
    pub fn produce(&mut self, tile: usize, address: usize, length: usize) {
        let rows = [(1, length.div_ceil(ROW_BYTES))];
        let to_wide = Instruction::on(TO_WIDE, tile).dma(60, address / 4, &[(1, length / 4)]);
        self.push(to_wide.dma(335, PASSAGE, &rows).with(801, 3, 1));
        let producer = Instruction::on(PRODUCER, tile).dma(60, PASSAGE, &rows);
        self.push(producer.flag(483));
    }

    /// Copies narrow memory to a part of an output.
    pub fn send(&mut self, name: &str, part: Range<usize>, tile: usize, address: usize) {
        let units = [(1, part.len() / 8)];
        self.produce(tile, address, part.len());
        self.open_output(name, part);
        self.push(Instruction::new(OUTFEED).walk(12, 15, 0, &units).flag(228));
    }

    /// Sends whole rows of parameters over the ring, where nothing takes them yet.
    pub fn feed_parameters(&mut self, bytes: &[u8], tiles: usize) {
        let start = self.executable.parameters.len();
        self.executable.parameters.extend(bytes);
        self.transfer(HostBuffer(2, String::new()), start..start + bytes.len(), 2);
        self.push(infeed(tiles).walk(14, 20, start / 64 % 0x800, &[(1, bytes.len() / 64)]));
    }

    /// Puts whole rows of parameters in wide memory.
    pub fn load_rows(&mut self, bytes: &[u8], tiles: usize, row: usize) {
        self.feed_parameters(bytes, tiles);
        self.push(Instruction::on(CONSUMER, tiles).dma(60, row, &[(1, bytes.len() / ROW_BYTES)]));
    }

    /// Fills the scaling store for each `group` of channels.
    pub fn load_scaling(&mut self, scales: &[f32], biases: &[i32], group: usize, tiles: usize) {
        let mut rows = Vec::new();
        for (scales, biases) in scales.chunks(group).zip(biases.chunks(group)) {
            rows.extend(row(bytemuck::cast_slice(scales)));
            rows.extend(row(bytemuck::cast_slice(biases)));
        }
        self.load_rows(&rows, tiles, PASSAGE);
        let groups = scales.len() / group;
        let load = Instruction::on(TO_NARROW, tiles).dma(60, PASSAGE, &[(1, 2 * groups)]);
        self.push(load.dma(265, 0, &[(1, 64), (64, 2), (0, groups)]).flag(867));
    }

    pub fn package(&self) -> Vec<u8> {
        let mut executable = self.executable.clone();
        executable.code.extend(Instruction::new(HALT).0);
        executable.to_package()
    }

    /// The custom options of the compiled node.
    pub fn options(&self) -> Options {
        Options::new().with("4", &self.package()[..])
    }

    /// A model that is this one node.
    pub fn model(&self) -> Model {
        let spec = |layer: &Layer| {
            let spec = TensorSpec::new(&layer.name, layer.element_type, &[1, layer.length]);
            spec.with_quantization(Quantization {
                scale: 1.0 / 256.0,
                zero_point: 0,
            })
        };
        let mut graph = GraphBuilder::new();
        let mut inputs = Vec::new();
        for layer in &self.executable.inputs {
            inputs.push(match &*layer.name {
                STATE => graph.variable(spec(layer)),
                _ => graph.input(spec(layer)),
            });
        }
        let outputs = self.executable.outputs.iter();
        let outputs = outputs.filter(|layer| layer.name != NEXT_STATE);
        let outputs: Vec<_> = outputs.map(|layer| graph.tensor(spec(layer))).collect();
        graph.operator(EDGETPU_OP, &inputs, &outputs, self.options());
        for output in outputs {
            graph.output(output);
        }
        finish(graph)
    }
}

fn infeed(tiles: usize) -> Instruction {
    Instruction::new(INFEED)
        .with(409, 16, tiles)
        .with(434, 6, 63)
}

/// A row of wide memory that starts with `bytes`.
pub fn row(bytes: &[u8]) -> Vec<u8> {
    let mut row = bytes.to_vec();
    row.resize(ROW_BYTES, 0);
    row
}

/// A row that multiplies each of four channels by its own weight. The rest is `zero`.
pub fn diagonal(weights: &[u8], zero: u8) -> Vec<u8> {
    let mut row = row(&[zero; 16]);
    for (channel, &weight) in weights.iter().enumerate() {
        row[5 * channel] = weight;
    }
    row
}
