//! A tensor as an operator sees it.

use std::{
    fmt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use bytemuck::Pod;
use itertools::Itertools;
use runecoral_kernels::quantized::QuantizedType;
use runecoral_model::{
    tensor,
    tensor::{ElementType, Quantization, Strings, TensorElement, TensorInfo},
};

use crate::error::{OpError, OpResult};

/// One of an operator's tensors.
///
/// While preparing, reading the values of one that is not constant gives [`OpError::ValueNeeded`].
/// Do that only when they decide an output's shape.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub(crate) info: &'a TensorInfo,
    pub(crate) bytes: Option<&'a [u8]>,
    pub(crate) is_constant: bool,
    /// Raised when the values are read.
    pub(crate) was_read: Option<&'a AtomicBool>,
}

impl<'a> Operand<'a> {
    pub(crate) fn without_value(info: &'a TensorInfo) -> Operand<'a> {
        Operand {
            info,
            bytes: None,
            is_constant: false,
            was_read: None,
        }
    }

    /// Its name, type, shape and quantization.
    pub fn info(self) -> &'a TensorInfo {
        self.info
    }

    /// The size of each dimension. Any of them multiply to under 2³¹.
    pub fn shape(self) -> &'a [usize] {
        self.info.shape()
    }

    /// The shape, which must have `N` dimensions.
    pub fn dimensions<const N: usize>(self) -> OpResult<[usize; N]> {
        self.shape()
            .try_into()
            .map_err(|_| invalid!("{self} should have {N} dimensions"))
    }

    /// Itself, if its elements are of type `wanted`.
    pub fn of_type(self, wanted: ElementType) -> OpResult<Self> {
        self.of_types(&[wanted])
    }

    /// Itself, if its element type is one of `wanted`.
    pub fn of_types(self, wanted: &[ElementType]) -> OpResult<Self> {
        match wanted.contains(&self.element_type()) {
            true => Ok(self),
            false => Err(unsupported!(
                "the type of {self}, in place of {},",
                wanted.iter().format(" or ")
            )),
        }
    }

    /// Its quantization, which must be one for all elements, with a scale above zero.
    pub fn quantized(self) -> OpResult<Quantization> {
        let quantization = self
            .quantization()
            .filter(|quantization| quantization.scale > 0.0 || self.is_constant);
        quantization.ok_or_else(|| invalid!("{self} needs one scale and one zero point"))
    }

    /// Whether it holds 8-bit or 16-bit codes that stand for real numbers.
    pub(crate) fn is_quantized(self) -> bool {
        use ElementType::*;
        matches!(self.element_type(), UInt8 | Int8 | Int16) && self.quantization().is_some()
    }

    /// How the 8-bit kernels read it.
    pub(crate) fn code(self) -> OpResult<QuantizedType> {
        let zero_point = self.quantized()?.zero_point;
        with_type!(self, T in [u8, i8] => Ok(QuantizedType { signed: T::MIN != 0, zero_point }))
    }

    /// Whether its values are the same in every run, and so can be read while preparing.
    pub fn is_constant(self) -> bool {
        self.is_constant
    }

    /// The elements' bytes.
    #[inline]
    pub fn bytes(self) -> OpResult<&'a [u8]> {
        if let Some(was_read) = self.was_read {
            was_read.store(true, Relaxed);
        }
        self.bytes.ok_or(OpError::ValueNeeded)
    }

    /// The elements, which must be `T`s.
    pub fn values<T: TensorElement + Pod>(self) -> OpResult<&'a [T]> {
        tensor::elements(self.element_type(), self.bytes()?)
            .map_err(|error| invalid!("{self}: {error}"))
    }

    /// The elements of a string tensor.
    pub fn strings(self) -> OpResult<Strings<'a>> {
        Ok(Strings::parse(
            self.of_type(ElementType::String)?.bytes()?,
            self.element_count(),
        )?)
    }

    /// The elements of a tensor of any integer type, such as a shape, axes or indices. It allocates
    /// nothing.
    pub fn integers(
        self,
    ) -> OpResult<impl ExactSizeIterator<Item = i64> + DoubleEndedIterator + Clone + use<'a>> {
        use ElementType::*;
        let signed = match self.element_type().storage() {
            Int8 | Int16 | Int32 | Int64 => true,
            UInt8 | UInt16 | UInt32 | UInt64 => false,
            _ => return Err(unsupported!("the type of {self}, in place of integers,")),
        };
        Ok(self
            .bytes()?
            .chunks_exact(self.element_type().size())
            .map(move |bytes| match (bytes, signed) {
                (&[a, b, c, d], true) => i32::from_ne_bytes([a, b, c, d]).into(),
                (&[a, b, c, d], false) => u32::from_ne_bytes([a, b, c, d]).into(),
                (&[a, b], true) => i16::from_ne_bytes([a, b]).into(),
                (&[a, b], false) => u16::from_ne_bytes([a, b]).into(),
                (&[a], true) => (a as i8).into(),
                (&[a], false) => a.into(),
                (_, true) => bytemuck::pod_read_unaligned(bytes),
                (_, false) => bytemuck::pod_read_unaligned::<u64>(bytes)
                    .try_into()
                    .unwrap_or(i64::MAX),
            }))
    }

    /// The one element of a tensor of any integer type.
    pub fn integer(self) -> OpResult<i64> {
        self.integers()?
            .exactly_one()
            .map_err(|_| invalid!("{self} should hold one number"))
    }

    /// The elements of an integer tensor that holds sizes, which are from 0 to under 2³¹. It may
    /// hold up to 4,096.
    pub fn sizes(self) -> OpResult<Vec<usize>> {
        ensure!(
            self.element_count() <= 4096,
            "{self} is too long to be a list of sizes"
        );
        let size = |number: i64| match i32::try_from(number) {
            Ok(size @ 0..) => Ok(size as usize),
            _ => Err(invalid!("{self} holds {number}, which cannot be a size")),
        };
        self.integers()?.map(size).collect()
    }
}

impl std::ops::Deref for Operand<'_> {
    type Target = TensorInfo;

    fn deref(&self) -> &TensorInfo {
        self.info
    }
}

impl fmt::Display for Operand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info.fmt(f)
    }
}

impl fmt::Debug for Operand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Operand").field(self.info).finish()
    }
}
