//! Writes `TFLITE_METADATA`.

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};

/// A field of a table in the metadata's schema.
enum Field<'a> {
    Byte(u8),
    Count(u32),
    Real(f32),
    Reals(&'a [f32]),
    Text(&'a str),
    Table(Fields<'a>),
    /// A list of one table.
    List(Fields<'a>),
}

/// Each with its slot.
type Fields<'a> = Vec<(u16, Field<'a>)>;

use Field::*;

const INPUTS: u16 = 2;
const OUTPUTS: u16 = 3;
const CONTENT: u16 = 3;
const PROCESS_UNITS: u16 = 4;
const FILES: u16 = 6;

fn table(file: &mut FlatBufferBuilder, fields: &Fields) -> WIPOffset<UnionWIPOffset> {
    let mut offset = |(_, field): &(u16, Field)| match field {
        Byte(_) | Count(_) | Real(_) => None,
        Reals(values) => Some(file.create_vector(values).as_union_value()),
        Text(text) => Some(file.create_string(text).as_union_value()),
        Table(fields) => Some(table(file, fields)),
        List(fields) => {
            let only = table(file, fields);
            Some(file.create_vector(&[only]).as_union_value())
        }
    };
    let offsets: Vec<_> = fields.iter().map(&mut offset).collect();
    let start = file.start_table();
    for ((slot, field), offset) in fields.iter().zip(offsets) {
        let slot = 4 + 2 * slot;
        match *field {
            Byte(value) => file.push_slot_always(slot, value),
            Count(value) => file.push_slot_always(slot, value),
            Real(value) => file.push_slot_always(slot, value),
            _ => file.push_slot_always(slot, offset.unwrap()),
        }
    }
    file.end_table(start).as_union_value()
}

fn of_tensor(side: u16, tensor: Fields) -> Vec<u8> {
    let mut file = FlatBufferBuilder::new();
    let root = table(&mut file, &vec![(3, List(vec![(side, List(tensor))]))]);
    file.finish(root, Some("M001"));
    file.finished_data().to_vec()
}

fn union(kind: u8, value: Fields) -> Fields {
    vec![(0, Byte(kind)), (1, Table(value))]
}

pub fn normalizing(mean: &[f32], std: &[f32]) -> Vec<u8> {
    let unit = union(1, vec![(0, Reals(mean)), (1, Reals(std))]);
    of_tensor(INPUTS, vec![(PROCESS_UNITS, List(unit))])
}

pub fn of_size(width: u32, height: u32) -> Vec<u8> {
    let size = vec![(0, Count(width)), (1, Count(height))];
    of_tensor(
        INPUTS,
        vec![(CONTENT, Table(union(2, vec![(1, Table(size))])))],
    )
}

pub fn of_audio() -> Vec<u8> {
    of_tensor(
        INPUTS,
        vec![(CONTENT, Table(union(4, vec![(0, Count(16_000))])))],
    )
}

pub fn calibrating(transformation: u8, default_score: f32, file: &str) -> Vec<u8> {
    let unit = union(2, vec![(0, Byte(transformation)), (1, Real(default_score))]);
    let file = vec![(0, Text(file)), (2, Byte(4))];
    of_tensor(
        OUTPUTS,
        vec![(PROCESS_UNITS, List(unit)), (FILES, List(file))],
    )
}
