//! Where the tensors of one graph live.

use std::ops::Range;

use runecoral_model::{
    memory::{AlignedBytes, SharedBytes},
    tensor::{ElementType, TensorInfo},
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
    /// The memory of another tensor, which is not itself an alias, or only some of its bytes.
    Alias(usize, Option<Range<usize>>),
}

#[derive(Default)]
pub(crate) struct Store {
    pub infos: Vec<TensorInfo>,
    pub places: Vec<Place>,
    pub arena: AlignedBytes,
    pub scratch: AlignedBytes,
}

impl Store {
    /// Adds a tensor, and returns its id.
    pub fn add(&mut self, info: TensorInfo, place: Place) -> usize {
        self.infos.push(info);
        self.places.push(place);
        self.infos.len() - 1
    }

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
    pub below: &'a [u8],
    pub above: &'a [u8],
    pub above_start: usize,
}

impl<'a> StoreView<'a> {
    /// The tensor that owns the memory of `id`.
    #[inline]
    pub fn original(&self, id: usize) -> usize {
        match self.places[id] {
            Place::Alias(original, _) => original,
            _ => id,
        }
    }

    #[inline]
    pub fn bytes(&self, id: usize) -> Option<&'a [u8]> {
        let whole = self.own_bytes(self.original(id))?;
        match &self.places[id] {
            Place::Alias(_, Some(part)) => whole.get(part.clone()),
            _ => Some(whole),
        }
    }

    #[inline(always)]
    fn own_bytes(&self, id: usize) -> Option<&'a [u8]> {
        match &self.places[id] {
            Place::Nowhere | Place::Alias(..) => None,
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
