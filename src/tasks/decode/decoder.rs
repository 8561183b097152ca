//! What the decoders of all tasks share.

use runecoral_model::tensor::Tensor;

use crate::{
    context::InferenceContext,
    device::Answer,
    tasks::{
        error::TaskError,
        labels::Labels,
        numbers::dequantize,
        picture::geometry::Placement,
        reading::{Output, Reading, Selection},
        settings::fraction,
        task::Task,
    },
};

/// Turns a model's outputs into results. [`Reading`] has an example.
pub trait Decoder: Sized {
    /// What it gives for one frame.
    type Results: ?Sized;

    /// The task that it serves.
    const TASK: Task;

    /// Fails if the model does not fit the task.
    fn new(reading: &Reading) -> Result<Self, TaskError>;

    /// The results for the frame that lay at `placement`.
    fn decode(
        &mut self,
        outputs: &dyn OutputTensors,
        placement: Placement,
    ) -> Result<&Self::Results, TaskError>;

    /// Changes the lowest score of a result, from 0 to 1.
    fn set_threshold(&mut self, score: f32) -> Result<(), TaskError>;
}

/// The outputs of one inference: a context after it ran, the answer of a pool or a pipeline, or
/// tensors from elsewhere.
pub trait OutputTensors {
    /// The output at `index`, in the model's order.
    fn tensor(&self, index: usize) -> Option<Tensor<'_>>;
}

impl OutputTensors for InferenceContext {
    fn tensor(&self, index: usize) -> Option<Tensor<'_>> {
        self.output(index).ok()
    }
}

impl OutputTensors for Answer {
    fn tensor(&self, index: usize) -> Option<Tensor<'_>> {
        self.output(index).ok()
    }
}

impl OutputTensors for &[Tensor<'_>] {
    fn tensor(&self, index: usize) -> Option<Tensor<'_>> {
        let tensor = self.get(index)?;
        Some(Tensor {
            element_type: tensor.element_type,
            buffer: tensor.buffer,
            shape: tensor.shape[..].into(),
        })
    }
}

/// The outputs as real numbers, and what selects and names results.
#[derive(Debug)]
pub struct Shared {
    expected: Vec<Output>,
    pub reals: Vec<Vec<f32>>,
    pub labels: Labels,
    pub(in crate::tasks) selection: Selection,
}

impl Shared {
    pub fn new(reading: &Reading) -> Shared {
        Shared {
            expected: reading.outputs.clone(),
            reals: vec![Vec::new(); reading.outputs.len()],
            labels: reading.labels.clone(),
            selection: reading.selection,
        }
    }

    /// Dequantizes the outputs for the first picture of the batch.
    pub fn load(&mut self, outputs: &dyn OutputTensors) -> Result<(), TaskError> {
        for (index, (expected, reals)) in self.expected.iter().zip(&mut self.reals).enumerate() {
            let info = &expected.info;
            let wrong = |given: &str| {
                TaskError::WrongTensor(format!("output {index} should be {info}, but {given}"))
            };
            let tensor = outputs
                .tensor(index)
                .ok_or_else(|| wrong("there is none"))?;
            let has_length = expected.length.is_none() || tensor.buffer.len() == info.byte_length();
            if tensor.element_type != info.element_type() || !has_length {
                let bytes = tensor.buffer.len();
                return Err(wrong(&format!(
                    "it is {bytes} bytes of {}",
                    tensor.element_type
                )));
            }
            reals.clear();
            dequantize(
                tensor.element_type,
                tensor.buffer,
                info.quantization(),
                reals,
            );
            if let Some(length) = expected.length {
                if reals.len() < length {
                    return Err(wrong("its elements are not real numbers"));
                }
                reals.truncate(length);
            }
        }
        Ok(())
    }

    pub fn set_threshold(&mut self, score: f32) -> Result<(), TaskError> {
        self.selection.threshold = fraction(score)?;
        Ok(())
    }
}
