//! An operator's options, by name.

mod read_flexbuffer;
mod write_flexbuffer;

use std::borrow::Cow;

use crate::error::GraphError;

/// The value of one option.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum OptionValue {
    /// A flag.
    Bool(bool),
    /// An integer, or the number of an enumeration's member.
    Int(i64),
    /// A real number.
    Float(f64),
    /// Text or other bytes.
    Bytes(Vec<u8>),
    /// A list of integers.
    Ints(Vec<i64>),
    /// A list of real numbers.
    Floats(Vec<f32>),
}

/// An operator's options. Built-in operators have the field names of the `.tflite` schema.
///
/// ```
/// let options = runecoral::ops::Options::new().with("stride_w", 2);
/// assert_eq!(options.get::<usize>("stride_w")?, 2);
/// assert_eq!(options.get_or("beta", 1.0f32)?, 1.0);
/// # Ok::<(), runecoral::ops::OpError>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Options(pub(crate) Vec<(Cow<'static, str>, OptionValue)>);

impl Options {
    /// No options.
    pub fn new() -> Options {
        Options::default()
    }

    /// Sets the option `name`.
    #[must_use]
    pub fn with(
        mut self,
        name: impl Into<Cow<'static, str>>,
        value: impl Into<OptionValue>,
    ) -> Options {
        let name = name.into();
        self.0.retain(|(existing, _)| *existing != name);
        self.0.push((name, value.into()));
        self
    }

    /// Reads a FlexBuffers map, the usual form of a custom operator's options. No bytes are no
    /// options, and values that [`OptionValue`] cannot hold are left out.
    pub fn from_flexbuffer(bytes: &[u8]) -> Result<Options, GraphError> {
        let options = if bytes.is_empty() {
            Some(Options::new())
        } else {
            read_flexbuffer::read_map(bytes)
        };
        options.ok_or_else(|| invalid!("its custom options are not a valid FlexBuffers map"))
    }

    /// Borrows the string or blob `name` from a FlexBuffers map, for values too long to copy.
    #[doc(hidden)]
    pub fn bytes_in_flexbuffer<'a>(bytes: &'a [u8], name: &str) -> Option<&'a [u8]> {
        read_flexbuffer::read_bytes(bytes, name)
    }

    #[doc(hidden)]
    pub fn to_flexbuffer(&self) -> Vec<u8> {
        write_flexbuffer::map(self)
    }

    /// The memory that a clone takes.
    #[doc(hidden)]
    pub fn byte_length(&self) -> usize {
        let mut length = size_of_val(&self.0[..]);
        for (name, value) in &self.0 {
            length += name.len();
            length += match value {
                OptionValue::Bytes(bytes) => bytes.len(),
                OptionValue::Ints(numbers) => size_of_val(&numbers[..]),
                OptionValue::Floats(numbers) => size_of_val(&numbers[..]),
                _ => 0,
            };
        }
        length
    }

    /// The option `name`, which must be present and fit in a `T`.
    pub fn get<T: FromOption>(&self, name: &str) -> Result<T, GraphError> {
        let value = self
            .value(name)
            .ok_or_else(|| invalid!("the option {name} is missing"))?;
        T::from_option(value).ok_or_else(|| invalid!("the option {name} cannot be {value:?}"))
    }

    /// The option `name`, or `default` when it is absent.
    pub fn get_or<T: FromOption>(&self, name: &str, default: T) -> Result<T, GraphError> {
        if self.value(name).is_some() {
            self.get(name)
        } else {
            Ok(default)
        }
    }

    pub(crate) fn value(&self, name: &str) -> Option<&OptionValue> {
        self.0
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, value)| value)
    }
}

/// A type that [`Options::get`] can give.
pub trait FromOption: Sized {
    /// Converts `value`, unless it is of another kind or out of range.
    fn from_option(value: &OptionValue) -> Option<Self>;
}

macro_rules! from_option {
    ($($type:ty: $($pattern:pat => $result:expr),+;)*) => {$(
        impl FromOption for $type {
            fn from_option(value: &OptionValue) -> Option<Self> {
                match value {
                    $($pattern => $result,)+
                    _ => None,
                }
            }
        }
    )*};
}

use OptionValue::{Bool, Bytes, Float, Floats, Int, Ints};

from_option! {
    bool: Bool(flag) => Some(*flag), Int(number) => Some(*number != 0);
    i64: Int(number) => Some(*number), Bool(flag) => Some((*flag).into());
    i32: Int(number) => (*number).try_into().ok();
    usize: Int(number) => size(*number);
    f32: Float(number) => Some(*number as f32), Int(number) => Some(*number as f32);
    f64: Float(number) => Some(*number), Int(number) => Some(*number as f64);
    Vec<u8>: Bytes(bytes) => Some(bytes.clone());
    String: Bytes(bytes) => Some(String::from_utf8_lossy(bytes).into_owned());
    Vec<i64>: Ints(numbers) => Some(numbers.clone());
    Vec<usize>: Ints(numbers) => numbers.iter().copied().map(size).collect();
    Vec<f32>: Floats(numbers) => Some(numbers.clone()),
        Ints(numbers) => Some(numbers.iter().map(|&n| n as f32).collect());
}

/// Sizes stay under 2³¹, like dimensions, on every target.
fn size(number: i64) -> Option<usize> {
    i32::try_from(number).ok()?.try_into().ok()
}

macro_rules! into_option {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for OptionValue {
            fn from(value: $type) -> OptionValue {
                $variant(value.into())
            }
        }
    )*};
}

into_option!(bool => Bool, i32 => Int, i64 => Int, f32 => Float, f64 => Float);
into_option!(&str => Bytes, &[u8] => Bytes, Vec<i64> => Ints, Vec<f32> => Floats);
