//! Reading sequences in both directions, with models that read in only one.

use runecoral_model::tensor::{
    ElementType,
    ElementType::{Float32, Int8, Int16, UInt8},
    Quantization, Tensor, TensorInfo, element_count,
};

use crate::{
    context::InferenceContext,
    error::{Error, InferError},
};

/// Makes a bidirectional layer of two one-way sequence models, which are all that an Edge TPU runs.
///
/// Each model takes `[batch, steps, ...]` and gives `[batch, steps, features]`. The second reads
/// each sequence from its last step to its first, and its features follow those of the first. This
/// is for inference only.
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
pub struct Bidirectional {
    forward: InferenceContext,
    backward: InferenceContext,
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
            Ports::of(context).map_err(|error| Error::NotASequenceModel(error.to_string()))?;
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
        let given = || sequences.descriptor().layout();
        let shape = sequences.check().and_then(|()| sequences.sizes());
        let shape = shape
            .map_err(|cause| InferError::Refused(format!("the sequences {}: {cause}", given())))?;
        let longest = lengths.iter().copied().max().unwrap_or(0);
        if !matches!(shape[..], [count, steps, ..] if count == lengths.len() && steps >= longest) {
            let count = lengths.len();
            return Err(InferError::Refused(format!(
                "{} is not {count} sequences of up to {longest} steps",
                given()
            )));
        }
        let [first, second] = [Ports::of(&self.forward)?, Ports::of(&self.backward)?];
        for Ports { input, .. } in [first, second] {
            let is_own_type = sequences.element_type == input.element_type()
                && input.quantization() == first.input.quantization();
            let can_be_quantized = sequences.element_type == Float32 && is_real(input);
            if input.shape()[2..] != shape[2..] || !(is_own_type || can_be_quantized) {
                return Err(InferError::Refused(format!(
                    "the sequences {} do not fit both {} and {}",
                    given(),
                    first.input,
                    second.input
                )));
            }
        }
        let first_width = first.width;
        let shape = [shape[0], shape[1], first.width + second.width];
        let too_large =
            || InferError::TooLarge(format!("the features {shape:?} do not fit in memory"));
        let length = element_count(&shape).map_err(|_| too_large())?;
        self.features.clear();
        self.features
            .try_reserve_exact(length)
            .map_err(|_| too_large())?;
        self.features.resize(length, 0.0);

        let pass = Pass {
            sequences,
            lengths,
            longest,
            steps: shape[1],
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

/// Whether a tensor holds floats, or integers that stand for them.
fn is_real(info: &TensorInfo) -> bool {
    info.element_type() == Float32
        || matches!(info.element_type(), UInt8 | Int8 | Int16) && info.quantization().is_some()
}

/// The input and the output of a sequence model.
#[derive(Clone, Copy)]
struct Ports<'a> {
    input: &'a TensorInfo,
    output: &'a TensorInfo,
    batch: usize,
    steps: usize,
    width: usize,
}

impl Ports<'_> {
    fn of(context: &InferenceContext) -> Result<Ports<'_>, InferError> {
        let input = context.input_info(0)?;
        let output = context.output_info(0)?;
        let count = context.inputs().count();
        let is_plain = count == 1 && input.byte_length() > 0 && is_real(output);
        match *output.shape() {
            [batch, steps, width] if is_plain && input.shape().starts_with(&[batch, steps]) => {
                Ok(Ports {
                    input,
                    output,
                    batch,
                    steps,
                    width,
                })
            }
            _ => Err(InferError::Refused(format!(
                "it takes {count} input(s), first {input}, and gives {output}"
            ))),
        }
    }
}

/// One direction over all the sequences.
#[derive(Clone, Copy)]
struct Pass<'a> {
    sequences: &'a Tensor<'a>,
    lengths: &'a [usize],
    longest: usize,
    steps: usize,
    /// The features of both directions, and the first that is this one's.
    row: usize,
    first: usize,
    direction: Direction,
}

#[derive(Clone, Copy)]
enum Direction {
    Forward,
    Backward,
}

impl Pass<'_> {
    fn run(self, context: &mut InferenceContext, features: &mut [f32]) -> Result<(), InferError> {
        let Ports { input, steps, .. } = Ports::of(context)?;
        if self.longest > steps {
            if !input.free_axes().contains(&1) {
                return Err(InferError::Refused(format!(
                    "{input} cannot take a sequence of {} steps",
                    self.longest
                )));
            }
            let mut shape = input.shape().to_vec();
            shape[1] = self.longest;
            context.resize_inputs(&[&shape])?;
        }
        let Ports {
            input,
            output,
            batch,
            steps,
            width,
        } = Ports::of(context)?;
        let input_quantization = input.quantization();
        let output_quantization = output.quantization();
        let depth = input.element_count() / (batch * steps);
        let given_bytes = depth * self.sequences.element_type.size();

        for (group, lengths) in self.lengths.chunks(batch).enumerate() {
            // Each step that counts, as its row in the model's tensors and in the caller's.
            let rows = lengths.iter().enumerate().flat_map(|(slot, &length)| {
                let own = move |step| match self.direction {
                    Direction::Forward => step,
                    Direction::Backward => length - 1 - step,
                };
                (0..length).map(move |step| {
                    (
                        slot * steps + step,
                        (group * batch + slot) * self.steps + own(step),
                    )
                })
            });
            context.reset_state()?;
            let input = context.input_mut(0)?;
            let step_bytes = depth * input.element_type.size();
            input.buffer.fill(0);
            for (inner, outer) in rows.clone() {
                let from = &self.sequences.buffer[outer * given_bytes..][..given_bytes];
                let to = &mut input.buffer[inner * step_bytes..][..step_bytes];
                match input_quantization
                    .filter(|_| input.element_type != self.sequences.element_type)
                {
                    Some(quantization) => quantize(from, input.element_type, quantization, to),
                    None => to.copy_from_slice(from),
                }
            }
            context.invoke()?;
            if Ports::of(context)?.width != width {
                return Err(InferError::Refused(
                    "the model's number of features has changed".into(),
                ));
            }
            let output = context.output(0)?;
            for (inner, outer) in rows {
                let from = &output.buffer[inner * width * output.element_type.size()..];
                dequantize(
                    from,
                    output.element_type,
                    output_quantization,
                    &mut features[outer * self.row + self.first..][..width],
                );
            }
        }
        Ok(())
    }
}

fn quantize(
    floats: &[u8],
    element_type: ElementType,
    quantization: Quantization,
    quantized: &mut [u8],
) {
    for (&real, element) in floats
        .as_chunks()
        .0
        .iter()
        .zip(quantized.chunks_exact_mut(element_type.size()))
    {
        let real = f32::from_ne_bytes(real);
        match element_type {
            UInt8 => element[0] = quantization.quantize(real),
            Int8 => element[0] = quantization.quantize::<i8>(real).cast_unsigned(),
            _ => element.copy_from_slice(&quantization.quantize::<i16>(real).to_ne_bytes()),
        }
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
