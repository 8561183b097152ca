//! Reading sequences in both directions, with models that read in only one.

mod gradients;
mod padded;

pub use gradients::{BidirectionalGradients, BidirectionalRecording};
use padded::{Direction, PaddedBatch, Ports, fill_with_zeros};
use runecoral_model::tensor::{
    ElementType,
    ElementType::{Int8, Int16, UInt8},
    Quantization, Tensor,
};

use crate::{
    context::InferenceContext,
    error::{Error, InferError},
};

/// Makes a bidirectional layer of two one-way sequence models, which are all that an Edge TPU runs.
///
/// Each model takes `[batch, steps, ...]` and gives `[batch, steps, features]`. The second reads
/// each sequence from its last step to its first, and its features follow those of the first. To
/// train it, make it [`differentiable`](Bidirectional::differentiable).
///
/// ```no_run
/// use runecoral::{Bidirectional, InferenceContext, Tensor};
///
/// let builder = InferenceContext::builder();
/// let forward = builder.load_file("forward.tflite")?;
/// let backward = builder.load_file("backward.tflite")?;
/// let mut layer = Bidirectional::with_backward(forward, backward)?;
/// // Two sequences of 5 and 3 steps with 8 features, padded to 5 steps.
/// let features = layer.run(&Tensor::from_slice(&[0.0f32; 80], &[2, 5, 8]), &[5, 3])?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Bidirectional<M = InferenceContext> {
    forward: M,
    backward: M,
    features: Vec<f32>,
}

impl Bidirectional {
    /// Runs one model both ways: the backward context is a [fresh
    /// copy](InferenceContext::fresh_copy).
    pub fn new(forward: InferenceContext) -> Result<Bidirectional, Error> {
        let backward = forward.fresh_copy()?;
        Bidirectional::with_backward(forward, backward)
    }

    /// Runs a model of its own each way. They may differ in batch size, steps, features and
    /// quantization.
    pub fn with_backward(
        forward: InferenceContext,
        backward: InferenceContext,
    ) -> Result<Bidirectional, Error> {
        for context in [&forward, &backward] {
            ports(context).map_err(|error| Error::NotASequenceModel(error.to_string()))?;
        }
        Ok(Bidirectional {
            forward,
            backward,
            features: Vec::new(),
        })
    }

    /// The forward and the backward context, which tell where they run.
    pub fn contexts(&self) -> [&InferenceContext; 2] {
        [&self.forward, &self.backward]
    }

    /// Runs any number of `sequences`, `[count, steps, ...]`, of which only the first `lengths`
    /// steps count.
    ///
    /// They are `f32`, which is quantized for a model that needs it, or of the models' own type.
    /// The result is `f32[count, steps, features of both]`, with zeros past each length. Each
    /// sequence starts from a reset state. A length may be beyond a model's steps only if the
    /// model leaves that axis free.
    pub fn run(
        &mut self,
        sequences: &Tensor<'_>,
        lengths: &[usize],
    ) -> Result<Tensor<'_>, InferError> {
        let padded = PaddedBatch::new(sequences, lengths)?;
        let [first, second] = [ports(&self.forward)?, ports(&self.backward)?];
        padded.check_fit([first.input, second.input])?;
        let first_width = first.width;
        let shape = padded.shape_with(first.width + second.width);
        fill_with_zeros(&mut self.features, &shape)?;

        let pass = Pass {
            padded: &padded,
            row: shape[2],
            first: 0,
            direction: Direction::Forward,
        };
        pass.run(&mut self.forward, &mut self.features)?;
        Pass {
            first: first_width,
            direction: Direction::Backward,
            ..pass
        }
        .run(&mut self.backward, &mut self.features)?;
        Ok(Tensor::from_slice(&self.features, &shape))
    }
}

fn ports(context: &InferenceContext) -> Result<Ports<'_>, InferError> {
    let count = context.inputs().count();
    Ports::new(context.input_info(0)?, context.output_info(0)?, count)
}

/// One direction over all the sequences.
#[derive(Clone, Copy)]
struct Pass<'a> {
    padded: &'a PaddedBatch<'a>,
    /// The features of both directions, and the first that is this one's.
    row: usize,
    first: usize,
    direction: Direction,
}

impl Pass<'_> {
    fn run(self, context: &mut InferenceContext, features: &mut [f32]) -> Result<(), InferError> {
        if let Some(shape) = self.padded.longer_shape(ports(context)?.input)? {
            context.resize_inputs(&[&shape])?;
        }
        let Ports {
            input,
            output,
            batch,
            steps,
            width,
        } = ports(context)?;
        let input_quantization = input.quantization();
        let output_quantization = output.quantization();

        for group in 0..self.padded.lengths.len().div_ceil(batch) {
            let rows = self.padded.rows(self.direction, group, [batch, steps]);
            context.reset_state()?;
            let input = context.input_mut(0)?;
            input.buffer.fill(0);
            for row in rows.clone() {
                self.padded
                    .copy_step(row, input.element_type, input_quantization, input.buffer);
            }
            context.invoke()?;
            ports(context)?.check_width(width)?;
            let output = context.output(0)?;
            for row in rows {
                let from = &output.buffer[row.in_model * width * output.element_type.size()..];
                dequantize(
                    from,
                    output.element_type,
                    output_quantization,
                    &mut features[row.in_batch * self.row + self.first..][..width],
                );
            }
        }
        Ok(())
    }
}

fn dequantize(
    bytes: &[u8],
    element_type: ElementType,
    quantization: Option<Quantization>,
    reals: &mut [f32],
) {
    for (real, bytes) in reals
        .iter_mut()
        .zip(bytes.chunks_exact(element_type.size()))
    {
        *real = match (element_type, quantization) {
            (UInt8, Some(quantization)) => quantization.dequantize(bytes[0]),
            (Int8, Some(quantization)) => quantization.dequantize(bytes[0].cast_signed()),
            (Int16, Some(quantization)) => {
                quantization.dequantize(bytemuck::pod_read_unaligned::<i16>(bytes))
            }
            _ => bytemuck::pod_read_unaligned(bytes),
        };
    }
}
