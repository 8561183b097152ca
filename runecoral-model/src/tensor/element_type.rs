//! The types of a tensor's elements, and the Rust types that hold them.

use std::{fmt, ops::RangeInclusive};

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use num_complex::Complex;
use runecoral_sys::ffi;

macro_rules! element_types {
    ($($(#[$doc:meta])* $variant:ident = $code:literal, $name:literal, $size:literal;)*) => {
        /// The type of a tensor's elements. The values are those of `TfLiteType`.
        #[derive(Debug, Copy, Clone, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $($(#[$doc])* $variant = $code,)*
        }

        impl ElementType {
            /// The bytes that one element takes in memory; 0 for strings and other types of no
            /// fixed size.
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => $size,)* }
            }
        }

        impl fmt::Display for ElementType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name,)* })
            }
        }

        impl From<ffi::RuneCoralElementType> for ElementType {
            fn from(code: ffi::RuneCoralElementType) -> Self {
                match code { $($code => Self::$variant,)* _ => Self::NoType }
            }
        }
    };
}

element_types! {
    /// A type that this crate does not know.
    NoType = 0, "?", 0;
    /// [`f32`]
    Float32 = 1, "f32", 4;
    /// [`i32`]
    Int32 = 2, "i32", 4;
    /// [`u8`]
    UInt8 = 3, "u8", 1;
    /// [`i64`]
    Int64 = 4, "i64", 8;
    /// Byte strings: see [`StringBuffer`](super::StringBuffer).
    String = 5, "string", 0;
    /// [`Bool`]
    Bool = 6, "b", 1;
    /// [`i16`]
    Int16 = 7, "i16", 2;
    /// [`Complex<f32>`]
    Complex64 = 8, "c64", 8;
    /// [`i8`]
    Int8 = 9, "i8", 1;
    /// [`f16`](struct@f16)
    Float16 = 10, "f16", 2;
    /// [`f64`]
    Float64 = 11, "f64", 8;
    /// [`Complex<f64>`]
    Complex128 = 12, "c128", 16;
    /// [`u64`]
    UInt64 = 13, "u64", 8;
    /// The handle of a variable or hash table, held as an [`i32`].
    Resource = 14, "resource", 4;
    /// An object that only TensorFlow itself understands.
    Variant = 15, "variant", 0;
    /// [`u32`]
    UInt32 = 16, "u32", 4;
    /// [`u16`]
    UInt16 = 17, "u16", 2;
    /// Packed in files, but held as one [`i8`] each.
    Int4 = 18, "i4", 1;
    /// [`bf16`]
    BFloat16 = 19, "bf16", 2;
    /// Packed in files, but held as one [`i8`] each.
    Int2 = 20, "i2", 1;
    /// Packed in files, but held as one [`u8`] each.
    UInt4 = 21, "u4", 1;
}

impl ElementType {
    /// The type that holds this one in memory.
    #[doc(hidden)]
    pub fn storage(self) -> ElementType {
        match self {
            Self::Int4 | Self::Int2 => Self::Int8,
            Self::UInt4 => Self::UInt8,
            Self::Resource => Self::Int32,
            other => other,
        }
    }

    /// The values of an integer type that fits in an `i32`.
    #[doc(hidden)]
    pub fn range(self) -> Option<RangeInclusive<i32>> {
        Some(match self {
            Self::Int2 => -2..=1,
            Self::Int4 => -8..=7,
            Self::UInt4 => 0..=15,
            Self::Int8 => -128..=127,
            Self::UInt8 => 0..=255,
            Self::Int16 => -32768..=32767,
            Self::UInt16 => 0..=65535,
            Self::Int32 => i32::MIN..=i32::MAX,
            _ => return None,
        })
    }
}

impl From<ElementType> for ffi::RuneCoralElementType {
    fn from(element_type: ElementType) -> Self {
        element_type as Self
    }
}

/// A boolean element: one byte, true unless zero. Unlike [`bool`], every byte is valid.
#[derive(Copy, Clone, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(u8);

impl From<bool> for Bool {
    #[inline]
    fn from(value: bool) -> Bool {
        Bool(value.into())
    }
}

impl From<Bool> for bool {
    #[inline]
    fn from(value: Bool) -> bool {
        value.0 != 0
    }
}

impl PartialEq for Bool {
    #[inline]
    fn eq(&self, other: &Bool) -> bool {
        bool::from(*self) == bool::from(*other)
    }
}

impl Eq for Bool {}

impl fmt::Debug for Bool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bool::from(*self).fmt(f)
    }
}

/// A Rust type that a tensor can hold.
pub trait TensorElement: Sized {
    /// The matching element type.
    const ELEMENT_TYPE: ElementType;

    /// The bytes of `slice`.
    fn byte_buffer(slice: &[Self]) -> &[u8];

    /// The bytes of `slice`, for writing.
    fn byte_buffer_mut(slice: &mut [Self]) -> &mut [u8];
}

macro_rules! tensor_elements {
    ($($type:ty => $variant:ident),* $(,)?) => {$(
        impl TensorElement for $type {
            const ELEMENT_TYPE: ElementType = ElementType::$variant;

            fn byte_buffer(slice: &[Self]) -> &[u8] {
                bytemuck::cast_slice(slice)
            }

            fn byte_buffer_mut(slice: &mut [Self]) -> &mut [u8] {
                bytemuck::cast_slice_mut(slice)
            }
        }
    )*};
}

tensor_elements! {
    u8 => UInt8, u16 => UInt16, u32 => UInt32, u64 => UInt64,
    i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64,
    f16 => Float16, bf16 => BFloat16, f32 => Float32, f64 => Float64,
    Complex<f32> => Complex64, Complex<f64> => Complex128, Bool => Bool,
}
