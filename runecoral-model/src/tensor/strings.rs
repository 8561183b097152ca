//! String tensors: a count, one offset more than that, then the bytes, as TensorFlow Lite lays them
//! out.

use super::{ElementType, Tensor, TensorError, view::dimensions};

/// The strings of a string tensor, in row-major order. They are bytes, not always UTF-8.
#[derive(Debug, Clone, Copy)]
pub struct Strings<'a> {
    buffer: &'a [u8],
    offsets: &'a [[u8; 4]],
}

fn number(bytes: [u8; 4]) -> usize {
    u32::from_le_bytes(bytes) as usize
}

impl<'a> Strings<'a> {
    #[doc(hidden)]
    pub fn parse(buffer: &'a [u8], count: usize) -> Result<Strings<'a>, TensorError> {
        let words = buffer.as_chunks().0;
        if count == 0 {
            return Ok(Strings {
                buffer,
                offsets: &[[0; 4]],
            });
        }
        let offsets = words.get(1..count + 2).filter(|offsets| {
            let in_order = offsets
                .iter()
                .map(|&offset| number(offset))
                .chain([buffer.len()])
                .is_sorted();
            number(words[0]) == count && in_order
        });
        Ok(Strings {
            buffer,
            offsets: offsets.ok_or(TensorError::InvalidStrings)?,
        })
    }

    /// The number of strings.
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Whether there are no strings.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The string at `index`.
    pub fn get(&self, index: usize) -> Option<&'a [u8]> {
        self.offsets
            .windows(2)
            .nth(index)
            .map(|ends| &self.buffer[number(ends[0])..number(ends[1])])
    }

    /// All the strings.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone + use<'a> {
        let buffer = self.buffer;
        self.offsets
            .windows(2)
            .map(move |ends| &buffer[number(ends[0])..number(ends[1])])
    }
}

/// Owns the buffer of a string tensor.
///
/// ```
/// let words = runecoral::StringBuffer::new(["a", "coral"]);
/// let tensor = words.tensor(&[2]);
/// assert_eq!(tensor.strings()?.get(1), Some(&b"coral"[..]));
/// # Ok::<(), runecoral::TensorError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StringBuffer(Vec<u8>);

impl StringBuffer {
    /// Packs `strings`, given in row-major order.
    pub fn new(strings: impl IntoIterator<Item = impl AsRef<[u8]>>) -> StringBuffer {
        let strings: Vec<_> = strings.into_iter().collect();
        let strings = strings.iter().map(AsRef::as_ref);
        let mut buffer = vec![0; packed_length(strings.clone())];
        pack(strings, &mut buffer);
        StringBuffer(buffer)
    }

    /// A view of the strings with the given shape.
    pub fn tensor(&self, shape: &[usize]) -> Tensor<'_> {
        Tensor {
            element_type: ElementType::String,
            buffer: &self.0,
            shape: dimensions(shape).into(),
        }
    }
}

/// The bytes that a tensor of `strings` takes.
pub fn packed_length<'a>(strings: impl Iterator<Item = &'a [u8]>) -> usize {
    strings.fold(8, |length, string| length.saturating_add(4 + string.len()))
}

/// Fills `buffer`, which is [`packed_length`] long.
pub fn pack<'a>(strings: impl Iterator<Item = &'a [u8]> + Clone, buffer: &mut [u8]) {
    let count = strings.clone().count();
    let mut end = 4 * (count + 2);
    let (header, mut text) = buffer.split_at_mut(end);
    let header = header.as_chunks_mut().0;
    header[0] = (count as u32).to_le_bytes();
    header[1] = (end as u32).to_le_bytes();
    for (offset, string) in header[2..].iter_mut().zip(strings) {
        let (own, rest) = text.split_at_mut(string.len());
        own.copy_from_slice(string);
        text = rest;
        end += string.len();
        *offset = (end as u32).to_le_bytes();
    }
}
