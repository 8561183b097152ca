//! Runs a compiled model's batch one item at a time, on a device and on the CPU alike.
//!
//! Most models that were made for the Edge TPU have the batch size in their constants, so they
//! cannot be resized.

use itertools::Itertools;
use runecoral_cpu::interpreter::OperatorProfile;
use runecoral_edgetpu::operator::{batched, growth};
use runecoral_model::{
    limits::Limits,
    memory::{AlignedBytes, Budget},
    tensor::{ElementType, TensorInfo},
};

use super::{Backend, Engine, Fallback, interpreted::Interpreted};
use crate::{error::InferError, model::Model};

/// `engine`, taking batches unless `model` has state.
pub(super) fn around(engine: Interpreted, model: &Model, limits: Limits) -> Box<dyn Engine> {
    if model.file.has_state() {
        Box::new(engine)
    } else {
        Box::new(Batching::new(engine, limits))
    }
}

/// An engine without state. While it has a batch, the engine inside has the shapes of one item.
struct Batching {
    engine: Interpreted,
    /// Empty if the model can take no batch.
    item_shapes: Vec<Vec<usize>>,
    limits: Limits,
    batch: Option<Batch>,
}

struct Batch {
    items: usize,
    inputs: Vec<BatchTensor>,
    outputs: Vec<BatchTensor>,
}

struct BatchTensor {
    info: TensorInfo,
    bytes: AlignedBytes,
}

impl BatchTensor {
    fn new(item: &TensorInfo, items: usize, budget: &Budget) -> Result<Self, InferError> {
        let mut info = item.clone();
        info.set_shape(&batched(item.shape(), items))
            .map_err(|error| InferError::TooLarge(format!("a batch of {item}: {error}")))?;
        let bytes = AlignedBytes::zeroed(info.byte_length(), budget)?;
        Ok(Self { info, bytes })
    }

    fn item(&mut self, item: usize, items: usize) -> &mut [u8] {
        let size = self.bytes.len() / items;
        &mut self.bytes[item * size..][..size]
    }
}

fn inputs_of(engine: &Interpreted) -> impl Iterator<Item = &TensorInfo> {
    (0..engine.input_count()).filter_map(|index| Some(engine.input(index)?.0))
}

fn outputs_of(engine: &Interpreted) -> impl Iterator<Item = &TensorInfo> {
    (0..engine.output_count()).filter_map(|index| Some(engine.output(index)?.0))
}

impl Batching {
    fn new(engine: Interpreted, limits: Limits) -> Self {
        let stacks =
            |info: &TensorInfo| info.rank() > 0 && info.element_type() != ElementType::String;
        let takes_batches = inputs_of(&engine).chain(outputs_of(&engine)).all(stacks)
            && !(0..engine.output_count()).any(|index| engine.output_is_dynamic(index));
        let items = inputs_of(&engine).filter(|_| takes_batches);
        Self {
            item_shapes: items.map(|info| info.shape().to_vec()).collect(),
            engine,
            limits,
            batch: None,
        }
    }

    /// The number of items, if `shapes` are those of more than one.
    fn batch_size(&self, shapes: &[&[usize]]) -> Option<usize> {
        let items = growth(shapes.first()?, self.item_shapes.first()?);
        let expected = self.item_shapes.iter().map(|item| batched(item, items));
        (items > 1 && expected.eq(shapes.iter().copied())).then_some(items)
    }

    fn resize_to_batch(&mut self, items: usize) -> Result<(), InferError> {
        let previous = inputs_of(&self.engine).map(|info| info.shape().to_vec());
        let previous = previous.collect_vec();
        self.engine.resize(&as_slices(&self.item_shapes))?;
        match self.allocate(items) {
            Ok(batch) => self.batch = Some(batch),
            Err(error) => return self.engine.resize(&as_slices(&previous)).and(Err(error)),
        }
        Ok(())
    }

    fn allocate(&self, items: usize) -> Result<Batch, InferError> {
        let budget = Budget::new(self.limits.tensor_bytes);
        let allocate = |item| BatchTensor::new(item, items, &budget);
        Ok(Batch {
            items,
            inputs: inputs_of(&self.engine).map(allocate).try_collect()?,
            outputs: outputs_of(&self.engine).map(allocate).try_collect()?,
        })
    }

    fn run_each_item(
        &mut self,
        mut run: impl FnMut(&mut Interpreted) -> Result<(), InferError>,
    ) -> Result<(), InferError> {
        let Some(batch) = &mut self.batch else {
            return run(&mut self.engine);
        };
        for item in 0..batch.items {
            for (index, input) in batch.inputs.iter_mut().enumerate() {
                self.engine
                    .set_input(index, input.item(item, batch.items))?;
            }
            run(&mut self.engine)?;
            for (index, output) in batch.outputs.iter_mut().enumerate() {
                if let Some((_, bytes)) = self.engine.output(index) {
                    output.item(item, batch.items).copy_from_slice(bytes);
                }
            }
        }
        Ok(())
    }
}

fn as_slices(shapes: &[Vec<usize>]) -> Vec<&[usize]> {
    shapes.iter().map(Vec::as_slice).collect()
}

impl Engine for Batching {
    fn backend(&self) -> Backend {
        self.engine.backend()
    }

    fn fallback(&self) -> Option<Fallback> {
        self.engine.fallback()
    }

    fn input_count(&self) -> usize {
        self.engine.input_count()
    }

    fn output_count(&self) -> usize {
        self.engine.output_count()
    }

    fn input(&self, index: usize) -> Option<(&TensorInfo, &[u8])> {
        let Some(batch) = &self.batch else {
            return self.engine.input(index);
        };
        let input = batch.inputs.get(index)?;
        Some((&input.info, &input.bytes))
    }

    fn output(&self, index: usize) -> Option<(&TensorInfo, &[u8])> {
        let Some(batch) = &self.batch else {
            return self.engine.output(index);
        };
        let output = batch.outputs.get(index)?;
        Some((&output.info, &output.bytes))
    }

    fn output_is_dynamic(&self, index: usize) -> bool {
        self.engine.output_is_dynamic(index)
    }

    fn input_mut(&mut self, index: usize) -> Option<(&TensorInfo, &mut [u8])> {
        let Some(batch) = &mut self.batch else {
            return self.engine.input_mut(index);
        };
        let input = batch.inputs.get_mut(index)?;
        Some((&input.info, &mut input.bytes))
    }

    fn set_input(&mut self, index: usize, bytes: &[u8]) -> Result<(), InferError> {
        let Some(batch) = &mut self.batch else {
            return self.engine.set_input(index, bytes);
        };
        match batch.inputs.get_mut(index) {
            Some(input) if input.bytes.len() == bytes.len() => input.bytes.copy_from_slice(bytes),
            _ => return Err(InferError::Refused(format!("input {index} does not fit"))),
        }
        Ok(())
    }

    fn resize(&mut self, shapes: &[&[usize]]) -> Result<(), InferError> {
        let current = self.batch.as_ref().map(|batch| batch.items);
        match self.batch_size(shapes) {
            Some(items) if current == Some(items) => Ok(()),
            Some(items) => self.resize_to_batch(items),
            None => {
                self.engine.resize(shapes)?;
                self.batch = None;
                Ok(())
            }
        }
    }

    fn invoke(&mut self) -> Result<(), InferError> {
        self.run_each_item(Interpreted::invoke)
    }

    fn profile(&mut self) -> Result<Vec<OperatorProfile>, InferError> {
        let mut totals: Vec<OperatorProfile> = Vec::new();
        self.run_each_item(|engine| {
            let mut profile = engine.profile()?;
            for (step, earlier) in profile.iter_mut().zip(&totals) {
                step.elapsed += earlier.elapsed;
                step.multiply_adds = step.multiply_adds.saturating_add(earlier.multiply_adds);
            }
            totals = profile;
            Ok(())
        })?;
        Ok(totals)
    }

    fn reset(&mut self) -> Result<(), InferError> {
        self.engine.reset()
    }

    fn select_graph(&mut self, graph: usize) -> Result<(), InferError> {
        self.engine.select_graph(graph)
    }
}
