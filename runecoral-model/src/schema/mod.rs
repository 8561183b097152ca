//! The parts of the `.tflite` schema that we read and write: the slots of its tables, and its type
//! codes.

use crate::options::{FromOption, OptionValue};
mod builtins;
pub mod description;

pub(crate) use builtins::BUILTINS;

use crate::tensor::{ElementType, ElementType::*};

/// The custom operator that the Edge TPU compiler puts in place of all that it could map.
pub const EDGETPU_OP: &str = "edgetpu-custom-op";
/// The custom operator that Arm's compiler Vela makes for an Ethos-U.
pub const ETHOS_U_OP: &str = "ethos-u";

pub(crate) const IDENTIFIER: &str = "TFL3";
pub(crate) const VERSION: u32 = 3;
pub(crate) const CUSTOM_CODE: i32 = 32;
/// A member of the union `QuantizationDetails`.
pub(crate) const BLOCKWISE: u8 = 2;

macro_rules! slots {
    ($($table:ident { $($field:ident = $slot:literal),* })*) => {$(
        pub(crate) mod $table {
            $(pub const $field: u16 = $slot;)*
        }
    )*};
}

slots! {
    model {
        VERSION = 0, OPERATOR_CODES = 1, SUBGRAPHS = 2, DESCRIPTION = 3, BUFFERS = 4, METADATA = 6,
        SIGNATURES = 7
    }
    operator_code { SHORT_CODE = 0, CUSTOM_NAME = 1, VERSION = 2, CODE = 3 }
    buffer { DATA = 0, OFFSET = 1, SIZE = 2 }
    metadata { NAME = 0, BUFFER = 1 }
    signature { INPUTS = 0, OUTPUTS = 1, KEY = 2, SUBGRAPH = 4 }
    tensor_map { NAME = 0, TENSOR = 1 }
    subgraph { TENSORS = 0, INPUTS = 1, OUTPUTS = 2, OPERATORS = 3 }
    tensor {
        SHAPE = 0, TYPE = 1, BUFFER = 2, NAME = 3, QUANTIZATION = 4, IS_VARIABLE = 5, SPARSITY = 6,
        SHAPE_SIGNATURE = 7, EXTERNAL_BUFFER = 10
    }
    quantization { SCALE = 2, ZERO_POINT = 3, DETAILS_TYPE = 4, DETAILS = 5, AXIS = 6 }
    blockwise { SCALES = 0, ZERO_POINTS = 1, BLOCK_SIZE = 2 }
    sparsity { TRAVERSAL_ORDER = 0, BLOCK_MAP = 1, LEVELS = 2 }
    sparse_level { IS_COMPRESSED = 0, DENSE_SIZE = 1, SEGMENTS_TYPE = 2, INDICES_TYPE = 4 }
    operator {
        CODE_INDEX = 0, INPUTS = 1, OUTPUTS = 2, FIRST_OPTIONS_TYPE = 3, CUSTOM_OPTIONS = 5,
        INTERMEDIATES = 8, CUSTOM_OPTIONS_OFFSET = 9, CUSTOM_OPTIONS_SIZE = 10,
        SECOND_OPTIONS_TYPE = 11
    }
}

/// Indexed by the schema's `TensorType`.
#[rustfmt::skip]
const TENSOR_TYPES: [ElementType; 21] = [
    Float32, Float16, Int32, UInt8, Int64, String, Bool, Int16, Complex64, Int8, Float64,
    Complex128, UInt64, Resource, Variant, UInt32, UInt16, Int4, BFloat16, Int2, UInt4,
];

pub(crate) fn element_type(code: i64) -> ElementType {
    usize::try_from(code)
        .ok()
        .and_then(|code| TENSOR_TYPES.get(code))
        .copied()
        .unwrap_or(NoType)
}

pub(crate) fn type_code(element_type: ElementType) -> Option<u8> {
    TENSOR_TYPES
        .iter()
        .position(|&known| known == element_type)
        .map(|code| code as u8)
}

impl FromOption for ElementType {
    fn from_option(value: &OptionValue) -> Option<ElementType> {
        match value {
            OptionValue::Int(code) => Some(element_type(*code)),
            _ => None,
        }
    }
}

impl From<ElementType> for OptionValue {
    fn from(element_type: ElementType) -> OptionValue {
        OptionValue::Int(type_code(element_type).map_or(-1, i64::from))
    }
}

/// The bits of an element of a type that files pack several to a byte.
pub(crate) fn packed_bits(element_type: ElementType) -> Option<usize> {
    match element_type {
        Int4 | UInt4 => Some(4),
        Int2 => Some(2),
        _ => None,
    }
}

/// A built-in operator.
pub(crate) struct Builtin {
    pub name: &'static str,
    /// The operator table's slot that holds the type of its options; the options are in the next.
    pub union_slot: u16,
    /// The type of its options in that union, or 0.
    pub options_type: u8,
    pub fields: &'static [Field],
}

impl Builtin {
    /// The operator with this name, and its code.
    pub fn named(name: &str) -> Option<(i32, &'static Builtin)> {
        (0..)
            .zip(BUILTINS)
            .find(|&(code, builtin)| builtin.name == name && code != CUSTOM_CODE)
    }
}

/// An operator without options.
pub(crate) const fn bare(name: &'static str) -> Builtin {
    first(name, 0, &[])
}

/// An operator with options in the union `BuiltinOptions`.
pub(crate) const fn first(
    name: &'static str,
    options_type: u8,
    fields: &'static [Field],
) -> Builtin {
    Builtin {
        name,
        union_slot: operator::FIRST_OPTIONS_TYPE,
        options_type,
        fields,
    }
}

/// An operator with options in the union `BuiltinOptions2`.
pub(crate) const fn second(
    name: &'static str,
    options_type: u8,
    fields: &'static [Field],
) -> Builtin {
    Builtin {
        name,
        union_slot: operator::SECOND_OPTIONS_TYPE,
        options_type,
        fields,
    }
}

/// One option of a built-in operator.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub name: &'static str,
    pub kind: FieldKind,
    pub default: i8,
}

impl Field {
    pub const fn or(self, default: i8) -> Field {
        Field { default, ..self }
    }

    pub fn default_value(self) -> OptionValue {
        match self.kind {
            FieldKind::Flag => OptionValue::Bool(self.default != 0),
            FieldKind::Byte | FieldKind::Int | FieldKind::Long => {
                OptionValue::Int(self.default.into())
            }
            FieldKind::Float => OptionValue::Float(self.default.into()),
            FieldKind::Text | FieldKind::Bytes => OptionValue::Bytes(Vec::new()),
            FieldKind::Ints | FieldKind::Longs => OptionValue::Ints(Vec::new()),
            FieldKind::Floats => OptionValue::Floats(Vec::new()),
        }
    }
}

macro_rules! field_kinds {
    ($($constructor:ident $kind:ident),*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum FieldKind { $($kind),* }

        $(pub(crate) const fn $constructor(name: &'static str) -> Field {
            Field { name, kind: FieldKind::$kind, default: 0 }
        })*
    };
}

field_kinds! {
    flag Flag, byte Byte, int Int, long Long, float Float,
    text Text, bytes Bytes, ints Ints, longs Longs, floats Floats
}
