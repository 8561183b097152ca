//! A tensor as an operator sees it.

use std::{
    fmt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use bytemuck::{Pod, pod_read_unaligned};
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
    #[inline(never)]
    pub fn dimensions<const N: usize>(self) -> OpResult<[usize; N]> {
        self.shape()
            .try_into()
            .map_err(|_| invalid!("{self} should have {N} dimensions"))
    }

    /// Itself, if its elements are of type `wanted`.
    #[inline(never)]
    pub fn of_type(self, wanted: ElementType) -> OpResult<Self> {
        self.of_types(&[wanted])
    }

    /// Itself, if its element type is one of `wanted`.
    #[inline(never)]
    pub fn of_types(self, wanted: &[ElementType]) -> OpResult<Self> {
        if wanted.contains(&self.element_type()) {
            return Ok(self);
        }
        let wanted = wanted.iter().format(" or ");
        Err(unsupported!("the type of {self}, in place of {wanted},"))
    }

    /// Itself, if its elements are stored as `wanted`, as 4-bit ones are as bytes.
    #[inline(never)]
    pub(crate) fn stored_as(self, wanted: ElementType) -> OpResult<Self> {
        if self.element_type().storage() == wanted {
            return Ok(self);
        }
        self.of_type(wanted)
    }

    /// Its quantization, which must be one for all elements, with a scale above zero.
    #[inline(never)]
    pub fn quantized(self) -> OpResult<Quantization> {
        let quantization = self
            .quantization()
            .filter(|quantization| quantization.scale > 0.0 || self.is_constant);
        quantization.ok_or_else(|| invalid!("{self} needs one scale and one zero point"))
    }

    /// Whether it holds 8-bit or 16-bit integers that stand for real numbers.
    #[inline(never)]
    pub(crate) fn is_quantized(self) -> bool {
        use ElementType::*;
        matches!(self.element_type(), UInt8 | Int8 | Int16) && self.quantization().is_some()
    }

    /// How the 8-bit kernels read it.
    pub(crate) fn quantized_type(self) -> OpResult<QuantizedType> {
        let zero_point = self.quantized()?.zero_point;
        let signed = with_type!(self, T in [u8, i8] => Ok(T::MIN != 0))?;
        Ok(QuantizedType { signed, zero_point })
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
    #[inline(never)]
    pub fn values<T: TensorElement + Pod>(self) -> OpResult<&'a [T]> {
        tensor::elements(self.element_type(), self.bytes()?)
            .map_err(|error| invalid!("{self}: {error}"))
    }

    /// The elements of a string tensor.
    #[inline(never)]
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
        let (bytes, storage) = self.integer_bytes()?;
        let decode = move |bytes: &[u8]| match bytes.first_chunk() {
            Some(&word) if storage == ElementType::Int32 => i32::from_ne_bytes(word).into(),
            _ => decode_integer(bytes, storage),
        };
        Ok(bytes.chunks_exact(storage.size()).map(decode))
    }

    #[inline(never)]
    fn integer_bytes(self) -> OpResult<(&'a [u8], ElementType)> {
        use ElementType::*;
        match self.element_type().storage() {
            storage @ (Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | UInt64) => {
                Ok((self.bytes()?, storage))
            }
            _ => Err(unsupported!("the type of {self}, in place of integers,")),
        }
    }

    /// The one element of a tensor of any integer type.
    #[inline(never)]
    pub fn integer(self) -> OpResult<i64> {
        let (bytes, storage) = self.integer_bytes()?;
        ensure!(
            bytes.len() == storage.size(),
            "{self} should hold one number"
        );
        Ok(decode_integer(bytes, storage))
    }

    /// The elements of an integer tensor that holds sizes, which are from 0 to under 2³¹. It may
    /// hold up to 4,096.
    #[inline(never)]
    pub fn sizes(self) -> OpResult<Vec<usize>> {
        ensure!(
            self.element_count() <= 4096,
            "{self} is too long to be a list of sizes"
        );
        let mut sizes = vec![0; self.element_count()];
        for (size, number) in sizes.iter_mut().zip(self.integers()?) {
            ensure!(
                (0..=i32::MAX.into()).contains(&number),
                "{self} holds {number}, which cannot be a size"
            );
            *size = number as usize;
        }
        Ok(sizes)
    }
}

/// One integer. A `u64` saturates.
#[inline(never)]
fn decode_integer(bytes: &[u8], storage: ElementType) -> i64 {
    match storage {
        ElementType::Int8 => (bytes[0] as i8).into(),
        ElementType::UInt8 => bytes[0].into(),
        ElementType::Int16 => pod_read_unaligned::<i16>(bytes).into(),
        ElementType::UInt16 => pod_read_unaligned::<u16>(bytes).into(),
        ElementType::Int32 => pod_read_unaligned::<i32>(bytes).into(),
        ElementType::UInt32 => pod_read_unaligned::<u32>(bytes).into(),
        ElementType::UInt64 => pod_read_unaligned::<u64>(bytes)
            .try_into()
            .unwrap_or(i64::MAX),
        _ => pod_read_unaligned(bytes),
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
