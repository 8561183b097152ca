//! Reads the FlexBuffers maps that hold custom operators' options. The flexbuffers crate panics on
//! bad input.

use super::{OptionValue, Options};

pub(super) const INT: u8 = 1;
const UINT: u8 = 2;
pub(super) const FLOAT: u8 = 3;
pub(super) const STRING: u8 = 5;
const INDIRECT_INT: u8 = 6;
const INDIRECT_FLOAT: u8 = 8;
pub(super) const MAP: u8 = 9;
const VECTOR: u8 = 10;
pub(super) const VECTOR_INT: u8 = 11;
pub(super) const VECTOR_FLOAT: u8 = 13;
const VECTOR_INT2: u8 = 16;
const VECTOR_FLOAT4: u8 = 24;
pub(super) const BLOB: u8 = 25;
pub(super) const BOOL: u8 = 26;

/// `None` when `bytes` are not a map.
pub(super) fn read_map(bytes: &[u8]) -> Option<Options> {
    let (mut reader, entries) = entries(bytes)?;
    let mut options = Options::new();
    for entry in entries {
        if let Some(value) = reader.value(entry.value, entry.packed_type)? {
            let name = String::from_utf8_lossy(entry.name).into_owned();
            options.0.push((name.into(), value));
        }
    }
    Some(options)
}

/// The string or blob `name` of a map, where it lies.
pub(super) fn read_bytes<'a>(bytes: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (mut reader, entries) = entries(bytes)?;
    let entry = entries.iter().find(|entry| entry.name == name.as_bytes())?;
    if !matches!(entry.packed_type >> 2, STRING | BLOB) {
        return None;
    }
    let first = reader.follow(entry.value, entry.packed_type)?;
    let length = reader.size(first.back(1)?)?;
    reader.take(first.at, length)
}

struct Entry<'a> {
    name: &'a [u8],
    value: Field,
    packed_type: u8,
}

fn entries(bytes: &[u8]) -> Option<(Reader<'_>, Vec<Entry<'_>>)> {
    let [.., root_type, root_width] = *bytes else {
        return None;
    };
    let width = usize::from(root_width);
    let mut reader = Reader {
        bytes,
        allowance: bytes.len().saturating_mul(8),
    };
    let map = reader.follow(
        Field {
            at: bytes.len().checked_sub(2 + width)?,
            width,
        },
        root_type,
    )?;
    if root_type >> 2 != MAP {
        return None;
    }
    let count = reader.size(map.back(1)?)?;
    let keys_offset = map.back(3)?;
    let keys = Field {
        at: keys_offset.at.checked_sub(reader.size(keys_offset)?)?,
        width: reader.size(map.back(2)?)?,
    };
    let types = reader.take(map.item(count)?.at, count)?;
    let mut entries = Vec::new();
    for (index, &packed_type) in types.iter().enumerate() {
        let key = reader.follow(keys.item(index)?, 0)?.at;
        let name = reader.take(key, bytes.get(key..)?.iter().position(|&byte| byte == 0)?)?;
        entries.push(Entry {
            name,
            value: map.item(index)?,
            packed_type,
        });
    }
    Some((reader, entries))
}

/// A number, or the first of a row of them.
#[derive(Clone, Copy)]
struct Field {
    at: usize,
    width: usize,
}

impl Field {
    fn item(self, index: usize) -> Option<Field> {
        Some(Field {
            at: self.at.checked_add(index.checked_mul(self.width)?)?,
            ..self
        })
    }

    fn back(self, count: usize) -> Option<Field> {
        Some(Field {
            at: self.at.checked_sub(count * self.width)?,
            ..self
        })
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    /// Many entries may point at one long value, so the work done is capped in proportion to the
    /// buffer.
    allowance: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, at: usize, length: usize) -> Option<&'a [u8]> {
        self.allowance = self.allowance.checked_sub(length)?;
        self.bytes.get(at..)?.get(..length)
    }

    fn unsigned(&mut self, field: Field) -> Option<u64> {
        let bytes = self
            .take(field.at, field.width)
            .filter(|bytes| matches!(bytes.len(), 1 | 2 | 4 | 8))?;
        Some(
            bytes
                .iter()
                .rev()
                .fold(0, |number, &byte| number << 8 | u64::from(byte)),
        )
    }

    fn size(&mut self, field: Field) -> Option<usize> {
        self.unsigned(field)?.try_into().ok()
    }

    fn follow(&mut self, offset: Field, packed_type: u8) -> Option<Field> {
        Some(Field {
            at: offset.at.checked_sub(self.size(offset)?)?,
            width: 1 << (packed_type & 3),
        })
    }

    /// `None` for damage, and `Some(None)` for a kind of value that options do not hold.
    fn value(&mut self, field: Field, packed_type: u8) -> Option<Option<OptionValue>> {
        let kind = packed_type >> 2;
        if kind <= FLOAT || kind == BOOL {
            return self.scalar(field, kind);
        }
        let first = self.follow(field, packed_type)?;
        match kind {
            INDIRECT_INT..=INDIRECT_FLOAT => self.scalar(first, kind - INDIRECT_INT + INT),
            STRING | BLOB => {
                let length = self.size(first.back(1)?)?;
                Some(Some(OptionValue::Bytes(
                    self.take(first.at, length)?.to_vec(),
                )))
            }
            VECTOR..=VECTOR_FLOAT => {
                let count = self.size(first.back(1)?)?;
                if kind != VECTOR {
                    return self.list(first, std::iter::repeat_n(kind - VECTOR_INT + INT, count));
                }
                let types = self.take(first.item(count)?.at, count)?;
                self.list(first, types.iter().map(|packed_type| packed_type >> 2))
            }
            VECTOR_INT2..=VECTOR_FLOAT4 => {
                let count = (kind - VECTOR_INT2) / 3 + 2;
                let item_kind = (kind - VECTOR_INT2) % 3 + INT;
                self.list(first, std::iter::repeat_n(item_kind, count.into()))
            }
            _ => Some(None),
        }
    }

    fn scalar(&mut self, field: Field, kind: u8) -> Option<Option<OptionValue>> {
        let bits = self.unsigned(field)?;
        let unused = 64 - 8 * field.width;
        Some(match (kind, field.width) {
            (INT, _) => Some(OptionValue::Int((bits << unused) as i64 >> unused)),
            (UINT, _) => Some(OptionValue::Int(bits as i64)),
            (FLOAT, 4) => Some(OptionValue::Float(f32::from_bits(bits as u32).into())),
            (FLOAT, 8) => Some(OptionValue::Float(f64::from_bits(bits))),
            (BOOL, _) => Some(OptionValue::Bool(bits != 0)),
            _ => None,
        })
    }

    fn list(
        &mut self,
        first: Field,
        kinds: impl Iterator<Item = u8>,
    ) -> Option<Option<OptionValue>> {
        let mut integers = Vec::new();
        let mut reals = Vec::new();
        for (index, kind) in kinds.enumerate() {
            match self.scalar(first.item(index)?, kind)? {
                Some(OptionValue::Int(number)) => {
                    integers.push(number);
                    reals.push(number as f32);
                }
                Some(OptionValue::Float(number)) => reals.push(number as f32),
                _ => return Some(None),
            }
        }
        Some(Some(if integers.len() == reals.len() {
            OptionValue::Ints(integers)
        } else {
            OptionValue::Floats(reals)
        }))
    }
}
