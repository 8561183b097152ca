//! Where the tensors of one graph live.

use std::ops::Range;

use crate::{
    ElementType, TensorInfo,
    model::TensorDef,
    ops::{OpError, OpResult},
    tensor::{AlignedBytes, Budget, SharedBytes, strings},
};

/// The memory of one tensor.
#[derive(Default)]
pub(crate) enum Place {
    /// None yet, none needed, or lent to the operator that is writing it.
    #[default]
    Nowhere,
    Constant(SharedBytes),
    /// A part of the arena, which other tensors use before and after it.
    Arena(Range<usize>),
    /// Memory of its own: inputs, variables, strings, and tensors whose shape depends on data.
    Heap(AlignedBytes),
    /// The memory of another tensor, which is not itself an alias.
    Alias(usize),
}

#[derive(Default)]
pub(super) struct Store {
    pub infos: Vec<TensorInfo>,
    pub places: Vec<Place>,
    pub arena: AlignedBytes,
    pub scratch: AlignedBytes,
}

impl Store {
    pub fn view(&self) -> StoreView<'_> {
        StoreView {
            infos: &self.infos,
            places: &self.places,
            below: &self.arena,
            above: &[],
            above_start: 0,
        }
    }

    /// Whether a tensor has `shape`, and memory to match.
    pub fn is_ready(&self, id: usize, shape: &[usize]) -> bool {
        let info = &self.infos[id];
        let fits = |bytes: &[u8]| {
            info.element_type() == ElementType::String || bytes.len() == info.byte_length()
        };
        info.shape().iter().eq(shape) && self.view().bytes(id).is_some_and(fits)
    }
}

/// Reads tensors, while a part of the arena between `below` and `above` may be being written.
#[derive(Clone, Copy)]
pub(crate) struct StoreView<'a> {
    pub infos: &'a [TensorInfo],
    pub places: &'a [Place],
    pub(super) below: &'a [u8],
    pub(super) above: &'a [u8],
    pub(super) above_start: usize,
}

impl<'a> StoreView<'a> {
    #[inline]
    pub fn bytes(&self, id: usize) -> Option<&'a [u8]> {
        let original = if let Place::Alias(original) = self.places[id] {
            original
        } else {
            id
        };
        match &self.places[original] {
            Place::Nowhere | Place::Alias(_) => None,
            Place::Constant(bytes) => Some(bytes),
            Place::Heap(bytes) => Some(bytes),
            Place::Arena(range) if range.is_empty() => Some(&[]),
            Place::Arena(range) => self.below.get(range.clone()).or_else(|| {
                self.above
                    .get(range.start.checked_sub(self.above_start)?..range.end - self.above_start)
            }),
        }
    }
}

/// Memory for a tensor that holds zeros or empty strings.
pub(super) fn blank(info: &TensorInfo, budget: &Budget) -> OpResult<AlignedBytes> {
    if info.element_type() != ElementType::String {
        return AlignedBytes::zeroed(info.byte_length(), budget).map_err(OpError::TooLarge);
    }
    let length = info.element_count().saturating_add(2).saturating_mul(4);
    let mut bytes = AlignedBytes::zeroed(length, budget).map_err(OpError::TooLarge)?;
    strings::pack(
        std::iter::repeat_n(&[][..], info.element_count()),
        &mut bytes,
    );
    Ok(bytes)
}

/// The first value of a variable tensor: real zero, unless the model gives one.
pub(super) fn initial_state(
    tensor: &TensorDef,
    info: &TensorInfo,
    budget: &Budget,
) -> OpResult<AlignedBytes> {
    if let Some(data) = &tensor.data {
        return AlignedBytes::copy_of(data, budget).map_err(OpError::TooLarge);
    }
    let mut bytes = blank(info, budget)?;
    if let (ElementType::Int8, Some(quantization)) = (info.element_type(), info.quantization()) {
        bytes.fill(quantization.zero_point as u8);
    }
    Ok(bytes)
}
