//! One call of an operator, as its backward rule sees it.

use std::{cell::RefCell, fmt};

use runecoral_model::{
    memory::SharedBytes,
    tensor::{ElementType, TensorInfo},
};

use super::{
    Floats, Inputs, Node, Source, Stage, Value,
    environment::Scope,
    tape::{Gradients, Record, Tape},
};
use crate::error::OpResult;

/// What a backward rule gets: a call's inputs and outputs, and the gradients of its outputs. The
/// rule [gives](Self::give) those of the inputs.
///
/// Real numbers are `f32` here, however the model stores them, so one rule serves float and
/// quantized tensors. See [`Registry::with_backward`](super::Registry::with_backward).
pub struct Backward<'a> {
    pub(crate) tape: Tape,
    scope: &'a Scope,
    inputs: Vec<Option<usize>>,
    is_wanted: Vec<bool>,
    /// The node's outputs, and then the variables that it has updated.
    outputs: Vec<usize>,
    gradients: Vec<Option<usize>>,
    output_shapes: Vec<Vec<usize>>,
    results: RefCell<Vec<(usize, SharedBytes)>>,
}

impl<'a> Backward<'a> {
    /// Takes the gradients of the outputs of `record`, which is on the tape `outer`.
    pub(super) fn new(
        outer: &Tape,
        scope: &'a Scope,
        record: &Record,
        gradients: &mut Gradients,
    ) -> OpResult<Backward<'a>> {
        let mut call = Backward {
            tape: Tape::new(&outer.program),
            scope,
            inputs: Vec::new(),
            is_wanted: Vec::new(),
            outputs: Vec::new(),
            gradients: Vec::new(),
            output_shapes: Vec::new(),
            results: RefCell::default(),
        };
        for slot in &record.inputs {
            let is_wanted =
                |slot| outer.is_watched(slot) && outer.tensor(slot).info.element_count() > 0;
            call.is_wanted.push(slot.is_some_and(is_wanted));
            call.inputs
                .push(slot.map(|slot| call.tape.add(outer.tensor(slot))));
        }
        for &slot in &record.outputs {
            let output = outer.tensor(slot);
            let info = TensorInfo::new(b"gradient", ElementType::Float32, output.info.shape())?;
            let gradient = gradients.take(slot);
            call.gradients
                .push(gradient.map(|bytes| call.tape.add_bytes(info, bytes)));
            call.output_shapes.push(output.info.shape().to_vec());
            call.outputs.push(call.tape.add(output));
        }
        Ok(call)
    }

    /// The gradients that were given, each with the position of its input.
    pub(super) fn finish(self, outcome: OpResult) -> OpResult<Vec<(usize, SharedBytes)>> {
        // A mistake comes first, since it may be why the rule failed.
        match self.tape.mistake.into_inner() {
            Some(mistake) => Err(mistake),
            None => outcome.map(|()| self.results.into_inner()),
        }
    }

    /// The node as it was prepared, for its options and its inputs as they are stored.
    #[inline(never)]
    pub fn node(&self) -> Node<'a> {
        let definition = &self.scope.graph.nodes[0];
        Node {
            definition,
            scope: self.scope,
            inputs: Inputs {
                ids: &definition.inputs,
                source: Source::Graph(&self.scope.graph.tensors),
            },
            stage: Stage::Execution,
            output_shapes: Vec::new(),
        }
    }

    /// An input that must be there.
    #[inline(never)]
    pub fn input(&self, index: usize) -> Value<'_> {
        self.stored_input(index).dequantized()
    }

    /// An input that may be left out.
    #[inline(never)]
    pub fn optional_input(&self, index: usize) -> Option<Value<'_>> {
        self.input_slot(index).map(|_| self.input(index))
    }

    /// An input in the type that the operator read.
    #[inline(never)]
    pub(crate) fn stored_input(&self, index: usize) -> Value<'_> {
        let slot = self.input_slot(index);
        self.tape
            .value(slot.ok_or_else(|| invalid!("its input {index} is missing")))
    }

    pub(crate) fn input_slot(&self, index: usize) -> Option<usize> {
        *self.inputs.get(index)?
    }

    /// The shape of an input. One that is left out has no dimensions.
    #[inline(never)]
    pub fn input_shape(&self, index: usize) -> &'a [usize] {
        let graph = &self.scope.graph;
        let id = graph.nodes[0].input(index);
        id.map_or(&[], |id| graph.tensors[id].info.shape())
    }

    /// What the call gave.
    #[inline(never)]
    pub fn output(&self, index: usize) -> Value<'_> {
        let slot = self.outputs.get(index).copied();
        let slot = slot.ok_or_else(|| invalid!("it has no output {index}"));
        self.tape.value(slot).dequantized()
    }

    /// The shape of an output.
    pub fn output_shape(&self, index: usize) -> &[usize] {
        self.output_shapes.get(index).map_or(&[], |shape| shape)
    }

    /// The gradient of an output, in its shape.
    #[inline(never)]
    pub fn gradient(&self, index: usize) -> Value<'_> {
        match self.gradients.get(index) {
            Some(&Some(slot)) => self.tape.value(Ok(slot)),
            Some(None) => self.computed(self.output_shape(index), &mut |_| {}),
            None => self.output(index),
        }
    }

    /// A new tensor, whose elements are zero until `fill` writes them.
    pub fn computed(&self, shape: &[usize], fill: &mut dyn FnMut(&mut [f32])) -> Value<'_> {
        self.tape.computed(shape, fill)
    }

    /// Whether the gradient of an input is needed.
    #[inline(never)]
    pub fn wants(&self, index: usize) -> bool {
        self.is_wanted.get(index) == Some(&true)
    }

    /// Adds to the gradient of an input, if that is needed. It must have as many elements as the
    /// input.
    #[inline]
    pub fn give<'s>(&'s self, index: usize, gradient: impl FnOnce() -> Value<'s>) {
        if self.wants(index) {
            self.keep(index, gradient());
        }
    }

    #[inline(never)]
    fn keep(&self, index: usize, gradient: Value) {
        match gradient.floats() {
            Ok(Floats(bytes)) => self.results.borrow_mut().push((index, bytes)),
            Err(error) => _ = self.tape.value(Err(error)),
        }
    }

    /// The whole rule of a function of each element, from its `derivative` at an input and the
    /// output there.
    #[inline(never)]
    pub fn pointwise(&self, derivative: &dyn Fn(f32, f32) -> f32) -> OpResult {
        self.give(0, || {
            let slopes = self.input(0).zip(self.output(0), derivative);
            chain(self.gradient(0), slopes)
        });
        Ok(())
    }

    /// The whole rule of a function of two inputs that broadcast, from its partial `derivatives` at
    /// a pair of elements.
    #[inline(never)]
    pub fn pairwise(&self, derivatives: &dyn Fn(f32, f32) -> [f32; 2]) -> OpResult {
        self.pairwise_from(self.gradient(0), derivatives)
    }

    #[inline(never)]
    pub(crate) fn pairwise_from(
        &self,
        gradient: Value,
        derivatives: &dyn Fn(f32, f32) -> [f32; 2],
    ) -> OpResult {
        let left = self.input(0).broadcast_to(self.output_shape(0));
        for side in (0..2).filter(|&side| self.wants(side)) {
            let slopes = left.zip(self.input(1), &|left, right| derivatives(left, right)[side]);
            self.keep(side, chain(gradient, slopes).sum_to(self.input_shape(side)));
        }
        Ok(())
    }

    /// The whole rule of an operator that others can stand for. `compute` works out its outputs
    /// from [`input`](Self::input)s, and then the new values of any variables that it updates, and
    /// the gradients go back through the operators that it used. They cannot pass
    /// [`Value::map`] or [`Value::zip`], and what is [`computed`](Self::computed) is a constant.
    pub fn through<'s>(&'s self, compute: &dyn Fn() -> OpResult<Vec<Value<'s>>>) -> OpResult {
        let mut positions = Vec::new();
        let mut wanted = Vec::new();
        for (index, &slot) in self.inputs.iter().enumerate() {
            if let Some(slot) = slot.filter(|_| self.wants(index)) {
                self.tape.watch(slot);
                positions.push(index);
                wanted.push(slot);
            }
        }
        let outputs = compute()?;
        ensure!(
            outputs.len() == self.outputs.len(),
            "its backward rule computes {} results, not {}",
            outputs.len(),
            self.outputs.len()
        );
        let mut seeds = Vec::new();
        for (output, gradient) in outputs.into_iter().zip(&self.gradients) {
            if let &Some(gradient) = gradient {
                seeds.push((output.slot()?, self.tape.bytes(gradient)));
            }
        }
        let gradients = self.tape.pull_back(&seeds, &wanted)?;
        for (&index, gradient) in positions.iter().zip(&gradients) {
            if let Some(gradient) = gradient {
                self.results.borrow_mut().push((index, gradient.clone()));
            }
        }
        Ok(())
    }
}

/// Where no gradient arrives none goes on, even if the slope there is infinite.
fn chain<'a>(gradient: Value<'a>, slopes: Value) -> Value<'a> {
    gradient.zip(slopes, &|gradient, slope| {
        if gradient == 0.0 {
            0.0
        } else {
            gradient * slope
        }
    })
}

impl fmt::Debug for Backward<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backward").field(&self.node()).finish()
    }
}
