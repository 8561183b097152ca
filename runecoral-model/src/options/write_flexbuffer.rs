//! Writes the options of a custom operator as a FlexBuffers map, with every number 8 bytes wide.

use itertools::Itertools;

use super::{
    OptionValue, Options,
    read_flexbuffer::{BLOB, BOOL, FLOAT, INT, MAP, STRING, VECTOR_FLOAT, VECTOR_INT},
};

const WIDTH: usize = 8;

/// A number, or the position of something that was written earlier.
#[derive(Clone, Copy)]
enum Word {
    Bits(u64),
    Earlier(usize),
}

pub(super) fn map(options: &Options) -> Vec<u8> {
    if options.0.is_empty() {
        return Vec::new();
    }
    let mut file = Vec::new();
    // Readers search the keys by bisection.
    let entries = options
        .0
        .iter()
        .sorted_by_key(|(name, _)| name)
        .collect_vec();
    let keys = entries
        .iter()
        .map(|(name, _)| text(&mut file, name.as_bytes()))
        .collect_vec();
    let keys = vector(&mut file, keys);
    let (values, kinds): (Vec<_>, Vec<_>) = entries
        .iter()
        .map(|(_, option)| value(&mut file, option))
        .unzip();
    words(&mut file, [keys, Word::Bits(WIDTH as u64)]);
    let root = vector(&mut file, values);
    file.extend(kinds.into_iter().map(packed_type));
    words(&mut file, [root]);
    file.extend([packed_type(MAP), WIDTH as u8]);
    file
}

fn packed_type(kind: u8) -> u8 {
    kind << 2 | WIDTH.ilog2() as u8
}

fn value(file: &mut Vec<u8>, value: &OptionValue) -> (Word, u8) {
    let integer = |&number: &i64| Word::Bits(number as u64);
    let real = |number: f64| Word::Bits(number.to_bits());
    match value {
        OptionValue::Bool(flag) => (Word::Bits((*flag).into()), BOOL),
        OptionValue::Int(number) => (integer(number), INT),
        OptionValue::Float(number) => (real(*number), FLOAT),
        OptionValue::Ints(numbers) => (
            vector(file, numbers.iter().map(integer).collect()),
            VECTOR_INT,
        ),
        OptionValue::Floats(numbers) => (
            vector(file, numbers.iter().map(|&n| real(n.into())).collect()),
            VECTOR_FLOAT,
        ),
        OptionValue::Bytes(bytes) => {
            words(file, [Word::Bits(bytes.len() as u64)]);
            (
                text(file, bytes),
                if str::from_utf8(bytes).is_ok() {
                    STRING
                } else {
                    BLOB
                },
            )
        }
    }
}

fn text(file: &mut Vec<u8>, bytes: &[u8]) -> Word {
    let start = file.len();
    file.extend(bytes.iter().chain(&[0]));
    Word::Earlier(start)
}

fn vector(file: &mut Vec<u8>, items: Vec<Word>) -> Word {
    words(file, [Word::Bits(items.len() as u64)]);
    let start = file.len();
    words(file, items);
    Word::Earlier(start)
}

fn words(file: &mut Vec<u8>, words: impl IntoIterator<Item = Word>) {
    file.resize(file.len().next_multiple_of(WIDTH), 0);
    for word in words {
        let bits = match word {
            Word::Bits(bits) => bits,
            Word::Earlier(position) => (file.len() - position) as u64,
        };
        file.extend(bits.to_le_bytes());
    }
}
