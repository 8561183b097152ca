//! The tensors that a backward rule computes with.

use std::{
    fmt,
    ops::{Add, Deref, Div, Mul, Sub},
    sync::Arc,
};

use runecoral_model::{
    graph::{Graph, NodeDef, TensorDef},
    memory::{AlignedBytes, SharedBytes},
    options::Options,
    tensor::{ElementType, TensorInfo},
};

use super::tape::{Frame, Tape, floats};
use crate::error::OpResult;

/// A tensor in a [backward rule](super::Backward). Its methods compute at once, on the operators of
/// the context's registry. `+`, `-`, `*` and `/` broadcast, and take an `f32` on the right too.
///
/// Arithmetic does not fail: the first mistake is reported when the rule returns, or by
/// [`floats`](Self::floats).
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub(crate) tape: &'a Tape,
    /// `None` after a mistake.
    slot: Option<usize>,
}

/// Writes a result for each pair of elements.
type ZipLoop<'a> = dyn Fn(&mut [f32], &[f32], &[f32]) + 'a;

/// The elements of a [`Value`].
#[derive(Debug, Clone)]
pub struct Floats(pub(super) SharedBytes);

impl Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        floats(&self.0)
    }
}

impl Tape {
    /// The value in a slot, or a stand-in that notes why there is none.
    #[inline(never)]
    pub(crate) fn value(&self, slot: OpResult<usize>) -> Value<'_> {
        let slot = slot.map_err(|error| _ = self.mistake.borrow_mut().get_or_insert(error));
        Value {
            tape: self,
            slot: slot.ok(),
        }
    }

    /// A new tensor, whose bytes are zero until `fill` writes them.
    pub(crate) fn filled(
        &self,
        element_type: ElementType,
        shape: &[usize],
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> OpResult<usize> {
        let info = TensorInfo::new(b"", element_type, shape)?;
        let mut bytes = AlignedBytes::zeroed(info.byte_length(), self.budget())?;
        if !bytes.is_empty() {
            fill(&mut bytes);
        }
        Ok(self.add_bytes(info, bytes.into()))
    }

    #[inline(never)]
    pub(crate) fn computed(&self, shape: &[usize], fill: &mut dyn FnMut(&mut [f32])) -> Value<'_> {
        let mut fill = |bytes: &mut [u8]| fill(bytemuck::cast_slice_mut(bytes));
        self.value(self.filled(ElementType::Float32, shape, &mut fill))
    }

    /// A vector of `i32`, such as a shape or axes.
    #[inline(never)]
    pub(crate) fn sizes(&self, sizes: &[usize]) -> Value<'_> {
        self.value(
            self.filled(ElementType::Int32, &[sizes.len()], &mut |bytes| {
                for (word, &size) in bytes.as_chunks_mut().0.iter_mut().zip(sizes) {
                    *word = (size as i32).to_ne_bytes();
                }
            }),
        )
    }

    /// Runs the operator `name`, which gives `count` outputs of `element_type`.
    #[inline(never)]
    pub(crate) fn apply(
        &self,
        name: &str,
        inputs: &[Option<usize>],
        options: Options,
        element_type: ElementType,
        count: usize,
    ) -> OpResult<Vec<usize>> {
        let mut graph = Graph::default();
        graph.tensors.push(TensorDef {
            info: TensorInfo::new(b"", element_type, &[])?,
            data: None,
            is_variable: false,
        });
        let node = NodeDef {
            outputs: vec![0; count],
            ..NodeDef::of(name, options)?
        };
        Frame::new(self, &graph)
            .call(&node, inputs)
            .map_err(|error| self.blame(error, &node, inputs))
    }
}

impl<'a> Value<'a> {
    #[inline(never)]
    pub(crate) fn slot(self) -> OpResult<usize> {
        match &*self.tape.mistake.borrow() {
            Some(mistake) => Err(mistake.clone()),
            None => self.slot.ok_or_else(|| invalid!("a value is missing")),
        }
    }

    fn tensor(self) -> OpResult<Arc<TensorDef>> {
        Ok(self.tape.tensor(self.slot()?))
    }

    /// The size of each dimension.
    #[inline(never)]
    pub fn shape(self) -> Vec<usize> {
        let tensor = self.tensor();
        tensor.map_or(Vec::new(), |tensor| tensor.info.shape().to_vec())
    }

    /// The elements, which must be `f32`.
    #[inline(never)]
    pub fn floats(self) -> OpResult<Floats> {
        let TensorDef { info, data, .. } = &*self.tensor()?;
        ensure!(
            info.element_type() == ElementType::Float32,
            "{info} should hold f32"
        );
        Ok(Floats(data.clone().unwrap_or_default()))
    }

    /// As `f32`, if it is quantized or another type of float. Gradients pass straight through.
    #[inline(never)]
    pub(crate) fn dequantized(self) -> Value<'a> {
        let Some(slot) = self.slot else {
            return self;
        };
        let TensorDef { info, data, .. } = &*self.tape.tensor(slot);
        if info.element_type() == ElementType::Float32 || !info.is_real() {
            return self;
        }
        let bytes = data.as_deref().unwrap_or_default();
        let reals = self
            .tape
            .computed(info.shape(), &mut |reals| info.read_reals(bytes, reals));
        if let Some(converted) = reals.slot {
            self.tape.link(slot, converted);
        }
        reals
    }

    /// The one `f32` output of the operator `name`, whose inputs are this value and then `others`.
    /// Options are as for `GraphBuilder::operator`.
    #[inline(never)]
    pub fn apply(self, name: &str, others: &[Value], options: Options) -> Value<'a> {
        let outputs = self.apply_to_many(name, others, options, 1);
        self.tape.value(outputs.map(|slots| slots[0]))
    }

    pub(crate) fn apply_to_many(
        self,
        name: &str,
        others: &[Value],
        options: Options,
        count: usize,
    ) -> OpResult<Vec<usize>> {
        let mut inputs = vec![Some(self.slot()?)];
        for other in others {
            inputs.push(Some(other.slot()?));
        }
        self.tape
            .apply(name, &inputs, options, ElementType::Float32, count)
    }

    /// [`apply`](Self::apply) with no options.
    #[inline(never)]
    pub(crate) fn with(self, name: &str, others: &[Value]) -> Value<'a> {
        self.apply(name, others, Options::new())
    }

    #[inline(never)]
    pub(crate) fn with_scalar(self, name: &str, scalar: f32) -> Value<'a> {
        self.with(name, &[self.tape.computed(&[], &mut |all| all[0] = scalar)])
    }

    /// The same elements in another shape.
    #[inline(never)]
    pub fn reshape(self, shape: &[usize]) -> Value<'a> {
        self.tape.value(self.reshaped(shape))
    }

    fn reshaped(self, shape: &[usize]) -> OpResult<usize> {
        let slot = self.slot()?;
        let old = &self.tape.tensor(slot).info;
        if old.shape() == shape {
            return Ok(slot);
        }
        let mut new = old.clone();
        new.set_shape(shape)?;
        ensure!(
            new.element_count() == old.element_count(),
            "the shape {shape:?} does not fit {old}"
        );
        Ok(self.tape.alias(slot, new))
    }

    /// Repeats dimensions of 1, and adds leading ones, to reach `shape`.
    #[inline(never)]
    pub fn broadcast_to(self, shape: &[usize]) -> Value<'a> {
        if self.shape() == shape {
            return self;
        }
        self.with("BROADCAST_TO", &[self.tape.sizes(shape)])
    }

    /// Sums over the axes that a tensor of `shape` was broadcast along to reach this one's.
    #[inline(never)]
    pub fn sum_to(self, shape: &[usize]) -> Value<'a> {
        let own = self.shape();
        let added = own.len().saturating_sub(shape.len());
        let mut axes = Vec::new();
        for (axis, &size) in own.iter().enumerate() {
            if size != 1 && (axis < added || shape[axis - added] == 1) {
                axes.push(axis);
            }
        }
        let sums = if axes.is_empty() {
            self
        } else {
            self.reduce("SUM", &axes)
        };
        sums.reshape(shape)
    }

    /// Reduces `axes` to a size of 1 with an operator such as `SUM`.
    #[inline(never)]
    pub(crate) fn reduce(self, name: &str, axes: &[usize]) -> Value<'a> {
        let options = Options::new().with("keep_dims", true);
        self.apply(name, &[self.tape.sizes(axes)], options)
    }

    /// Makes axis `order[n]` the `n`th.
    #[inline(never)]
    pub fn transpose(self, order: &[usize]) -> Value<'a> {
        let shape = self.shape();
        let mut new_shape = Vec::new();
        let mut moved = Vec::new();
        for &axis in order {
            new_shape.extend(shape.get(axis));
            if shape.get(axis) != Some(&1) {
                moved.push(axis);
            }
        }
        let is_permutation =
            order.len() == shape.len() && (0..shape.len()).all(|axis| order.contains(&axis));
        // Axes of one element can move without the elements.
        if is_permutation && moved.is_sorted() {
            return self.reshape(&new_shape);
        }
        self.with("TRANSPOSE", &[self.tape.sizes(order)])
    }

    /// The matrix product over the last two axes.
    pub fn matmul(self, right: Value) -> Value<'a> {
        self.product(right, [false, false])
    }

    /// The product of this matrix and the transpose of `right`.
    pub fn matmul_transposed(self, right: Value) -> Value<'a> {
        self.product(right, [false, true])
    }

    /// The product of this matrix's transpose and `right`.
    pub fn transposed_matmul(self, right: Value) -> Value<'a> {
        self.product(right, [true, false])
    }

    #[inline(never)]
    pub(crate) fn product(self, right: Value, is_transposed: [bool; 2]) -> Value<'a> {
        let options = Options::new()
            .with("adj_x", is_transposed[0])
            .with("adj_y", is_transposed[1]);
        self.apply("BATCH_MATMUL", &[right], options)
    }

    /// Applies `function` to each element.
    #[inline(never)]
    pub fn map(self, function: &dyn Fn(f32) -> f32) -> Value<'a> {
        self.zip(self, &|value, _| function(value))
    }

    /// Applies `function` to each element and the same one of `other`, which is broadcast to this
    /// value's shape.
    #[inline(never)]
    pub fn zip(self, other: Value, function: &dyn Fn(f32, f32) -> f32) -> Value<'a> {
        self.zip_slices(other, &|results, left, right| {
            for ((result, &left), &right) in results.iter_mut().zip(left).zip(right) {
                *result = function(left, right);
            }
        })
    }

    /// [`zip`](Self::zip) with a loop of the caller's, which can be vectorized.
    #[inline(never)]
    pub(crate) fn zip_slices(self, other: Value, fill: &ZipLoop) -> Value<'a> {
        let is_watched = |value: Value| value.slot.is_some_and(|slot| self.tape.is_watched(slot));
        if is_watched(self) || is_watched(other) {
            let mistake = invalid!("no gradient can pass through Value::map or Value::zip");
            return self.tape.value(Err(mistake));
        }
        let shape = self.shape();
        match (self.floats(), other.broadcast_to(&shape).floats()) {
            (Ok(left), Ok(right)) => self
                .tape
                .computed(&shape, &mut |results| fill(results, &left, &right)),
            (Err(error), _) | (_, Err(error)) => self.tape.value(Err(error)),
        }
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $operator:literal),*) => {$(
        impl<'a> $trait for Value<'a> {
            type Output = Value<'a>;

            fn $method(self, right: Value<'a>) -> Value<'a> {
                self.with($operator, &[right])
            }
        }

        impl<'a> $trait<f32> for Value<'a> {
            type Output = Value<'a>;

            fn $method(self, right: f32) -> Value<'a> {
                self.with_scalar($operator, right)
            }
        }
    )*};
}

arithmetic!(Add add "ADD", Sub sub "SUB", Mul mul "MUL", Div div "DIV");

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Value").field(&self.shape()).finish()
    }
}
