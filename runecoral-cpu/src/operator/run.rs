//! An operator's tensors, while it runs.

use std::{fmt, ops::Range, sync::atomic::AtomicBool};

use bytemuck::Pod;
use runecoral_kernels::ThreadPool;
use runecoral_model::{
    graph::TensorDef,
    memory::Budget,
    tensor,
    tensor::{ElementType, TensorElement, TensorInfo, strings},
};

use super::{
    Operand, Session,
    environment::Environment,
    store::{Place, StoreView},
};
use crate::error::{OpError, OpResult};

/// What a [`Kernel`](super::Kernel) works on. Its fields can be borrowed at the same time.
#[non_exhaustive]
pub struct Run<'a> {
    /// The tensors to read.
    pub inputs: Inputs<'a>,
    /// The tensors to write.
    pub outputs: Outputs<'a>,
    /// As many bytes as the kernel asked for, 64-aligned, holding whatever the last operator left.
    pub scratch: &'a mut [u8],
    pub(crate) threads: &'a ThreadPool,
    pub(crate) session: &'a mut Session,
}

impl<'a> Run<'a> {
    /// The context's threads.
    #[doc(hidden)]
    pub fn threads(&self) -> &'a ThreadPool {
        self.threads
    }

    /// Fails once the inference is cancelled or out of time. A kernel that can take long should ask
    /// now and then.
    pub fn check_interrupt(&self) -> OpResult {
        self.session.check_interrupt()
    }

    /// What the memory that a kernel takes while it runs counts against.
    pub(crate) fn budget(&self) -> &'a Budget {
        &self.outputs.environment.budget
    }
}

/// Where an operator's inputs come from.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// Before any inference, when only constants have values.
    Graph(&'a [TensorDef]),
    /// While preparing just before a run, with a flag for each input that is raised when it is
    /// read.
    Watched(StoreView<'a>, &'a [AtomicBool]),
    /// While running.
    Store(StoreView<'a>),
}

impl<'a> Source<'a> {
    pub fn info(&self, id: usize) -> &'a TensorInfo {
        match *self {
            Source::Graph(tensors) => &tensors[id].info,
            Source::Watched(store, _) | Source::Store(store) => &store.infos[id],
        }
    }
}

/// An operator's inputs.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub(crate) ids: &'a [Option<usize>],
    pub(crate) source: Source<'a>,
}

impl<'a> Inputs<'a> {
    pub(crate) fn len(&self) -> usize {
        self.ids.len()
    }

    /// An input that may be left out.
    pub fn optional(&self, index: usize) -> Option<Operand<'a>> {
        let id = (*self.ids.get(index)?)?;
        let mut operand = Operand::without_value(self.source.info(id));
        match self.source {
            Source::Graph(tensors) => {
                operand.bytes = tensors[id].constant().map(|values| &values[..]);
                operand.is_constant = operand.bytes.is_some();
            }
            Source::Watched(store, _) | Source::Store(store) => {
                operand.bytes = store.bytes(id);
                operand.is_constant = matches!(store.places[id], Place::Constant(_));
            }
        }
        if let Source::Watched(_, flags) = self.source
            && !operand.is_constant
        {
            operand.was_read = flags.get(index);
        }
        Some(operand)
    }

    /// An input that must be there.
    #[inline(never)]
    pub fn operand(&self, index: usize) -> OpResult<Operand<'a>> {
        self.optional(index)
            .ok_or_else(|| invalid!("its input {index} is missing"))
    }

    /// An input's elements, which must be `T`s.
    #[inline(never)]
    pub fn get<T: TensorElement + Pod>(&self, index: usize) -> OpResult<&'a [T]> {
        self.operand(index)?.values()
    }

    /// An input's bytes, aligned for its element type.
    #[inline]
    pub fn bytes(&self, index: usize) -> OpResult<&'a [u8]> {
        // Nearly every kernel asks this in every run.
        if let Source::Store(store) = &self.source
            && let Some(&Some(id)) = self.ids.get(index)
            && let Some(bytes) = store.bytes(id)
        {
            return Ok(bytes);
        }
        self.bytes_slowly(index)
    }

    #[cold]
    fn bytes_slowly(&self, index: usize) -> OpResult<&'a [u8]> {
        self.operand(index)?.bytes()
    }
}

/// A tensor taken out of the store for an operator to write.
pub(crate) struct Target {
    pub id: usize,
    pub place: Place,
    pub new_shape: Option<Vec<usize>>,
    pub is_resizable: bool,
}

/// An operator's outputs, aligned for their element types. Until written, they hold arbitrary
/// values.
pub struct Outputs<'a> {
    pub(crate) infos: &'a [TensorInfo],
    pub(crate) targets: &'a mut [Target],
    /// The part of the arena that holds the targets, in order.
    pub(crate) block: &'a mut [u8],
    pub(crate) block_start: usize,
    pub(crate) environment: &'a Environment,
}

impl Outputs<'_> {
    /// Every output's bytes, in order.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let mut rest = &mut *self.block;
        let mut position = self.block_start;
        self.targets
            .iter_mut()
            .map(move |target| match &mut target.place {
                Place::Heap(bytes) => &mut **bytes,
                Place::Arena(Range { start, end }) => {
                    let (own, after) =
                        std::mem::take(&mut rest)[*start - position..].split_at_mut(*end - *start);
                    rest = after;
                    position = *end;
                    own
                }
                _ => &mut [],
            })
    }

    /// The bytes of the first `N` outputs at once.
    pub fn split<const N: usize>(&mut self) -> OpResult<[&mut [u8]; N]> {
        ensure!(N <= self.targets.len(), "it should have {N} outputs");
        let mut outputs = self.iter_mut();
        Ok(std::array::from_fn(|_| outputs.next().unwrap_or_default()))
    }

    /// An output's bytes.
    #[inline]
    pub fn bytes(&mut self, index: usize) -> OpResult<&mut [u8]> {
        Ok(
            match &mut self
                .targets
                .get_mut(index)
                .ok_or_else(|| no_output(index))?
                .place
            {
                Place::Heap(bytes) => bytes,
                Place::Arena(range) => {
                    &mut self.block[range.start - self.block_start..range.end - self.block_start]
                }
                _ => &mut [],
            },
        )
    }

    /// An output's elements, which must be `T`s.
    #[inline(never)]
    pub fn get<T: TensorElement + Pod>(&mut self, index: usize) -> OpResult<&mut [T]> {
        let element_type = self.info(index)?.element_type();
        tensor::elements_mut(element_type, self.bytes(index)?)
            .map_err(|error| invalid!("output {index}: {error}"))
    }

    /// Copies `bytes`, which must be the whole of a tensor of its type and shape, to an output.
    /// Works for strings too.
    pub fn set_bytes(&mut self, index: usize, bytes: &[u8]) -> OpResult {
        if self.info(index)?.element_type() == ElementType::String {
            self.set_length(index, bytes.len())?;
        }
        let output = self.bytes(index)?;
        ensure!(
            output.len() == bytes.len(),
            "its output {index} takes {} bytes, not {}",
            output.len(),
            bytes.len()
        );
        output.copy_from_slice(bytes);
        Ok(())
    }

    /// Writes all the elements of a string output.
    pub fn set_strings<'s>(
        &mut self,
        index: usize,
        strings: impl Iterator<Item = &'s [u8]> + Clone,
    ) -> OpResult {
        let info = Operand::without_value(self.info(index)?).of_type(ElementType::String)?;
        let count = self.targets[index]
            .new_shape
            .as_deref()
            .unwrap_or(info.shape())
            .iter()
            .product::<usize>();
        ensure!(
            strings.clone().count() == count,
            "its output {index} takes {count} strings"
        );
        self.set_length(index, strings::packed_length(strings.clone()))?;
        strings::pack(strings, self.bytes(index)?);
        Ok(())
    }

    /// Sets the shape of an output that
    /// [`Node::defer_output_shape`](super::Node::defer_output_shape) left open.
    pub fn resize(&mut self, index: usize, shape: &[usize]) -> OpResult {
        let info = self.info(index)?;
        ensure!(
            self.targets[index].is_resizable,
            "its output {index} has a fixed shape"
        );
        let length = self
            .environment
            .check_shape(shape)?
            .saturating_mul(info.element_type().size());
        let new_shape = (info.shape() != shape).then(|| shape.to_vec());
        self.set_length(index, length)?;
        self.targets[index].new_shape = new_shape;
        Ok(())
    }

    fn info(&self, index: usize) -> OpResult<&TensorInfo> {
        self.targets
            .get(index)
            .map(|target| &self.infos[target.id])
            .ok_or_else(|| no_output(index))
    }

    fn set_length(&mut self, index: usize, length: usize) -> OpResult {
        match &mut self.targets[index].place {
            Place::Heap(bytes) => bytes.set_length(length, &self.environment.budget),
            _ => Err(invalid!("its output {index} has a fixed size")),
        }
    }
}

#[cold]
fn no_output(index: usize) -> OpError {
    invalid!("it has no output {index}")
}

macro_rules! opaque_debug {
    ($($type:ident),*) => {$(
        impl fmt::Debug for $type<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($type)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque_debug!(Run, Inputs, Outputs);
