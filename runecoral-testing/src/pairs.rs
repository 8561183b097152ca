//! Compiled models that hold weights as the compiler stores them, and their twins.

use std::io::{Cursor, Write};

use flatbuffers::FlatBufferBuilder;
use runecoral::{GraphBuilder, Model, Quantization, TensorSpec, ops::Options};
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::fixtures::{EDGETPU_OP, SHAPE, bytes, finish};

/// The zero point of every filter here, as the compiler stores it.
pub const ZERO_POINT: u8 = 128;

/// Bytes that differ for each `seed`.
pub fn noise(seed: u8, length: usize) -> Vec<u8> {
    crate::fixtures::device_bytes(&[&[seed]], length)
}

/// The cells of a matrix with a row of `columns` for each channel. Runs start anew after every
/// `depth` columns, and missing rows are `padding`.
pub fn cells(matrix: &[u8], columns: usize, depth: usize, padding: u8) -> Vec<u8> {
    let mut cells = Vec::new();
    for rows in matrix.chunks(4 * columns) {
        let places = (0..columns).filter(|column| (column % depth).is_multiple_of(4));
        for column in places {
            let length = (depth - column % depth).min(4);
            let mut cell = [padding; 16];
            for (run, row) in cell.chunks_mut(4).zip(rows.chunks(columns)) {
                run.fill(ZERO_POINT);
                run[..length].copy_from_slice(&row[column..column + length]);
            }
            cells.extend(cell);
        }
    }
    cells
}

/// The custom options of a compiled node whose one executable has these parameters.
pub fn package(parameters: &[u8]) -> Options {
    let slot = |index: u16| 4 + 2 * index;
    let table_of = |index, bytes: &[u8]| {
        let mut file = FlatBufferBuilder::new();
        let vector = file.create_vector(bytes);
        let start = file.start_table();
        file.push_slot_always(slot(index), vector);
        let table = file.end_table(start);
        file.finish_minimal(table);
        file.finished_data().to_vec()
    };
    let mut several = FlatBufferBuilder::new();
    let executable = several.create_vector(&table_of(6, parameters));
    let executables = several.create_vector(&[executable]);
    let start = several.start_table();
    several.push_slot_always(slot(0), executables);
    let table = several.end_table(start);
    several.finish_minimal(table);
    Options::new().with("4", &table_of(1, several.finished_data())[..])
}

/// A model of one node, from `x` to `y`, that also takes `constants`.
pub fn layer(operator: &str, options: Options, constants: &[(TensorSpec, &[u8])]) -> GraphBuilder {
    let mut graph = GraphBuilder::new();
    let mut inputs = vec![graph.input(bytes("x", &SHAPE))];
    for (spec, values) in constants {
        inputs.push(graph.constant_bytes(spec.clone(), values));
    }
    let output = graph.tensor(bytes("y", &SHAPE));
    graph.operator(operator, &inputs, &[output], options);
    graph.output(output);
    graph
}

pub fn compiled_with(parameters: &[u8]) -> Model {
    finish(layer(EDGETPU_OP, package(parameters), &[]))
}

pub fn filter(shape: &[usize]) -> TensorSpec {
    bytes("filter", shape).with_quantization(Quantization {
        scale: 1.0 / 512.0,
        zero_point: ZERO_POINT.into(),
    })
}

/// A dense layer with a matrix of 12 by 12.
pub fn dense(matrix: &[u8]) -> Model {
    let constants = [(filter(&[12, 12]), matrix)];
    finish(layer("FULLY_CONNECTED", Options::new(), &constants))
}

/// The dense layer that training number `seed` gave.
pub fn trained(seed: u8) -> Model {
    dense(&noise(seed, 144))
}

/// What the compiler makes of [`trained`].
pub fn compiled_from(seed: u8) -> Model {
    compiled_with(&cells(&noise(seed, 144), 12, 12, ZERO_POINT))
}

/// `model`, with these embedded files.
pub fn with_files(model: &Model, files: &[(&str, &[u8])]) -> Model {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in files {
        archive
            .start_file(name, SimpleFileOptions::default())
            .unwrap();
        archive.write_all(contents).unwrap();
    }
    let archive = archive.finish().unwrap().into_inner();
    Model::from_bytes(&[model.bytes(), &archive].concat()).unwrap()
}
