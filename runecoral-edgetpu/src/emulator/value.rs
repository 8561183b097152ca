//! What the chip's memories hold while a program is traced: not bytes, but where they come from.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    rc::Rc,
};

/// Numbers the buffers that exist when the prepared program runs.
pub type BufferId = usize;

/// One byte: unwritten, a constant, or a place in a buffer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Byte(u64);

/// Four bytes, least significant first.
pub type Word = [Byte; 4];

impl Byte {
    /// Nothing was stored here, or it was computed from such a byte.
    pub const UNWRITTEN: Byte = Byte(0);
    pub const ZERO: Byte = Byte::constant(0);
    const CONSTANTS: u64 = 1 << 32;
    const VARIABLES: u64 = 2 << 32;

    pub const fn constant(value: u8) -> Byte {
        Byte(Self::CONSTANTS | value as u64)
    }

    /// Buffers are smaller than 2 GiB.
    pub fn variable(buffer: BufferId, offset: usize) -> Byte {
        Byte(Self::VARIABLES + ((buffer as u64) << 32) + offset as u64)
    }

    pub fn word(value: u32) -> Word {
        value.to_le_bytes().map(Byte::constant)
    }

    pub fn is_unwritten(self) -> bool {
        self == Byte::UNWRITTEN
    }

    pub fn is_variable(self) -> bool {
        self.0 >= Self::VARIABLES
    }

    pub fn value(self) -> Option<u8> {
        (self.0 >> 32 == 1).then_some(self.0 as u8)
    }

    /// Of a variable.
    pub fn buffer(self) -> BufferId {
        ((self.0 - Self::VARIABLES) >> 32) as BufferId
    }

    /// Of a variable.
    pub fn offset(self) -> usize {
        self.0 as u32 as usize
    }

    /// The variable that lies `distance` after this one.
    pub fn plus(self, distance: usize) -> Byte {
        Byte(self.0 + distance as u64)
    }
}

/// The little-endian number in up to four bytes, if all are constants.
pub fn number(bytes: &[Byte]) -> Option<u32> {
    let mut values = bytes.iter().rev();
    values.try_fold(0, |number, byte| {
        Some(number << 8 | u32::from(byte.value()?))
    })
}

/// A row of wide memory or a packet on the ring: 64 columns of 4 bytes. Cheap to clone.
#[derive(Debug, Clone, Default)]
pub struct Row {
    /// Those past the end are unwritten.
    bytes: Contents,
    /// Stands for the contents, so that equal weights are found quickly. Variables have none.
    digest: Option<u64>,
}

#[derive(Debug, Clone, Default)]
enum Contents {
    #[default]
    Empty,
    Constant(Rc<[u8]>),
    Mixed(Rc<[Byte]>),
}

impl Row {
    pub const BYTES: usize = 256;

    pub fn constant(bytes: &[u8]) -> Row {
        Row {
            bytes: Contents::Constant(bytes.into()),
            digest: Some(digest(bytes)),
        }
    }

    pub fn new(bytes: &[Byte]) -> Row {
        let has_variables = bytes.iter().any(|byte| byte.is_variable());
        Row {
            bytes: Contents::Mixed(bytes.into()),
            digest: (!has_variables).then(|| digest(bytes)),
        }
    }

    #[inline]
    pub fn byte(&self, index: usize) -> Byte {
        let byte = match &self.bytes {
            Contents::Empty => None,
            Contents::Constant(bytes) => bytes.get(index).copied().map(Byte::constant),
            Contents::Mixed(bytes) => bytes.get(index).copied(),
        };
        byte.unwrap_or(Byte::UNWRITTEN)
    }

    #[inline]
    pub fn column(&self, column: usize) -> Word {
        std::array::from_fn(|byte| self.byte(4 * column + byte))
    }

    /// The number of columns that may have been written.
    pub fn columns(&self) -> usize {
        match &self.bytes {
            Contents::Empty => 0,
            Contents::Constant(bytes) => bytes.len().div_ceil(4),
            Contents::Mixed(bytes) => bytes.len().div_ceil(4),
        }
    }

    pub fn has_variables(&self) -> bool {
        self.digest.is_none() && self.columns() > 0
    }

    /// The memory that it keeps alive.
    pub fn size(&self) -> usize {
        let column = match self.bytes {
            Contents::Mixed(_) => size_of::<Word>(),
            _ => 4,
        };
        2 * size_of::<Row>() + column * self.columns()
    }
}

fn digest<T: Hash>(items: &[T]) -> u64 {
    let mut hasher = DefaultHasher::new();
    items.hash(&mut hasher);
    hasher.finish()
}

impl PartialEq for Row {
    fn eq(&self, other: &Row) -> bool {
        match (&self.bytes, &other.bytes) {
            (Contents::Empty, Contents::Empty) => true,
            (Contents::Constant(a), Contents::Constant(b)) => Rc::ptr_eq(a, b) || a == b,
            (Contents::Mixed(a), Contents::Mixed(b)) => Rc::ptr_eq(a, b) || a == b,
            _ => false,
        }
    }
}

impl Eq for Row {}

impl Hash for Row {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.digest.unwrap_or(0));
    }
}
