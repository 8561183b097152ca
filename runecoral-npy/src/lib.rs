//! Tensors as numpy's `.npy` files, for the `runecoral` command and the conformance tests.
//!
//! This interface may change in any release.
#![forbid(unsafe_code)]

mod header;
#[cfg(test)]
mod tests;

use std::io::{Error, Result};

use runecoral::{ElementType, StringBuffer, Tensor, bf16};

use crate::header::{ByteOrder, Dtype, Header, Order};

/// numpy's name for each type that it shares with TensorFlow Lite. The first row for a name is its
/// plain meaning.
const TYPES: [(&str, ElementType); 18] = [
    ("b1", ElementType::Bool),
    ("i1", ElementType::Int8),
    ("i2", ElementType::Int16),
    ("i4", ElementType::Int32),
    ("i8", ElementType::Int64),
    ("u1", ElementType::UInt8),
    ("u2", ElementType::UInt16),
    ("u4", ElementType::UInt32),
    ("u8", ElementType::UInt64),
    ("f2", ElementType::Float16),
    ("f4", ElementType::Float32),
    ("f8", ElementType::Float64),
    ("c8", ElementType::Complex64),
    ("c16", ElementType::Complex128),
    ("i1", ElementType::Int4),
    ("i1", ElementType::Int2),
    ("u1", ElementType::UInt4),
    ("i4", ElementType::Resource),
];

/// The contents of a file, in row-major order and this machine's byte order.
pub struct Array {
    /// The size of each dimension.
    pub shape: Vec<usize>,
    elements: Elements,
}

enum Elements {
    Numbers(ElementType, Vec<u8>),
    Strings(StringBuffer),
}

impl Array {
    /// Numbers, from their bytes.
    pub fn of_numbers(shape: &[usize], element_type: ElementType, bytes: Vec<u8>) -> Array {
        Array {
            shape: shape.to_vec(),
            elements: Elements::Numbers(element_type, bytes),
        }
    }

    /// Strings, one for each element of `shape`.
    pub fn of_strings(shape: &[usize], strings: StringBuffer) -> Array {
        Array {
            shape: shape.to_vec(),
            elements: Elements::Strings(strings),
        }
    }

    /// Reads the bytes of a file.
    pub fn parse(file: &[u8]) -> Result<Array> {
        if file.starts_with(b"PK") {
            return Err(Error::other(
                "it is an .npz archive; save each array with numpy.save",
            ));
        }
        let (
            Header {
                dtype,
                order,
                shape,
            },
            data,
        ) = Header::parse(file)?;
        let size = dtype.size().ok_or_else(|| unsupported(&dtype))?;
        let extent = shape.iter().try_fold(1i32, |count, &size| {
            count.checked_mul(size.max(1).try_into().ok()?)
        });
        if extent.is_none() {
            return Err(Error::other(format!(
                "a tensor cannot have the shape {shape:?}"
            )));
        }
        let needed = shape.iter().product::<usize>().saturating_mul(size);
        if data.len() != needed {
            return Err(Error::other(format!(
                "its shape needs {needed} bytes of data, but it has {}",
                data.len()
            )));
        }

        let mut bytes = match order {
            Order::RowMajor => data.to_vec(),
            Order::ColumnMajor => to_row_major(data, &shape, size),
        };
        if dtype.is_byte_swapped() {
            let word_size = match dtype.letter() {
                Some('c') => size.div_ceil(2),
                Some('U') => 4,
                Some('S') => 1,
                _ => size,
            };
            for word in bytes.chunks_mut(word_size) {
                word.reverse();
            }
        }
        let elements = Elements::new(&dtype, size, bytes)?;
        Ok(Array { shape, elements })
    }

    /// Turns the numbers into those of a type that numpy lacks, if they are how [`save`] writes
    /// that type.
    pub fn adapted_to(mut self, wanted: ElementType) -> Array {
        if let Elements::Numbers(found, bytes) = &mut self.elements {
            if *found == ElementType::Float32 && wanted == ElementType::BFloat16 {
                let floats = bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&float| bf16::from_f32(f32::from_ne_bytes(float)));
                *bytes = floats.flat_map(bf16::to_ne_bytes).collect();
                *found = wanted;
            } else if numpy_name(*found) == numpy_name(wanted) {
                *found = wanted;
            }
        }
        self
    }

    /// A view of the elements.
    pub fn tensor(&self) -> Tensor<'_> {
        match &self.elements {
            Elements::Numbers(kind, bytes) => Tensor {
                element_type: *kind,
                ..Tensor::from_slice(bytes, &self.shape)
            },
            Elements::Strings(strings) => strings.tensor(&self.shape),
        }
    }
}

impl Elements {
    fn new(dtype: &Dtype, size: usize, bytes: Vec<u8>) -> Result<Elements> {
        let strings = |items: Vec<Vec<u8>>| {
            Elements::Strings(StringBuffer::new(items.iter().map(|item| unpadded(item))))
        };
        match dtype.letter() {
            Some('S') => Ok(strings(bytes.chunks(size).map(Vec::from).collect())),
            Some('U') => {
                let letter = |code: &[u8; 4]| char::from_u32(u32::from_ne_bytes(*code));
                let text = |item: &[u8]| {
                    item.as_chunks()
                        .0
                        .iter()
                        .map(letter)
                        .collect::<Option<String>>()
                };
                let items = bytes
                    .chunks(size)
                    .map(|item| text(item).map(String::into_bytes))
                    .collect::<Option<_>>();
                items
                    .map(strings)
                    .ok_or_else(|| Error::other("one of its strings is not Unicode"))
            }
            // How numpy saves the bfloat16 of ml_dtypes.
            Some('V') if size == 2 => Ok(Elements::Numbers(ElementType::BFloat16, bytes)),
            _ => match TYPES.iter().find(|(name, _)| *name == dtype.name) {
                Some(&(_, element_type)) => Ok(Elements::Numbers(element_type, bytes)),
                None => Err(unsupported(dtype)),
            },
        }
    }
}

fn unsupported(dtype: &Dtype) -> Error {
    Error::other(format!("no tensor has the element type {dtype}"))
}

fn numpy_name(element_type: ElementType) -> Option<&'static str> {
    TYPES
        .iter()
        .find(|row| row.1 == element_type)
        .map(|row| row.0)
}

fn unpadded(string: &[u8]) -> &[u8] {
    &string[..string
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1)]
}

fn to_row_major(column_major: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let element = |index: usize| {
        // The row-major digits of the index, last axis first, are those of the offset from the most
        // significant.
        let (_, at) = shape.iter().rev().fold((index, 0), |(rest, at), &size| {
            (rest / size, at * size + rest % size)
        });
        &column_major[at * size..][..size]
    };
    (0..column_major.len() / size)
        .flat_map(element)
        .copied()
        .collect()
}

/// The bytes of an `.npy` file. bfloat16 becomes float32, and integers of under 8 bits become
/// bytes.
pub fn save(tensor: &Tensor) -> Result<Vec<u8>> {
    let (name, data) = match tensor.element_type {
        ElementType::String => {
            let strings = tensor.strings().map_err(Error::other)?;
            let width = strings.iter().map(<[u8]>::len).fold(1, usize::max);
            let padded = strings.iter().flat_map(|string| {
                string
                    .iter()
                    .copied()
                    .chain(std::iter::repeat(0))
                    .take(width)
            });
            (format!("S{width}"), padded.collect())
        }
        ElementType::BFloat16 => {
            let floats = tensor
                .buffer
                .as_chunks()
                .0
                .iter()
                .map(|&float| bf16::from_ne_bytes(float).to_f32());
            ("f4".to_owned(), floats.flat_map(f32::to_ne_bytes).collect())
        }
        other => {
            let name = numpy_name(other)
                .ok_or_else(|| Error::other(format!("numpy has no type for {other}")))?;
            (name.to_owned(), tensor.buffer.to_vec())
        }
    };
    let byte_order = if tensor.element_type.size() > 1 {
        ByteOrder::NATIVE
    } else {
        ByteOrder::Irrelevant
    };
    let header = Header {
        dtype: Dtype { byte_order, name },
        order: Order::RowMajor,
        shape: tensor.shape.iter().map(|&size| size as usize).collect(),
    };
    Ok([header.to_bytes()?, data].concat())
}
