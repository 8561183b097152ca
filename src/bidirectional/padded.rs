//! A padded batch of sequences, and where its steps lie in a model's tensors.

use runecoral_model::tensor::{
    ElementType,
    ElementType::{Float32, Int8, Int16, UInt8},
    Quantization, Tensor, TensorInfo, element_count,
};

use crate::error::InferError;

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Forward,
    Backward,
}

/// The input and the output of a sequence model.
#[derive(Clone, Copy)]
pub(super) struct Ports<'a> {
    pub input: &'a TensorInfo,
    pub output: &'a TensorInfo,
    pub batch: usize,
    pub steps: usize,
    pub width: usize,
}

impl<'a> Ports<'a> {
    /// For a model that has `count` inputs.
    pub fn new(
        input: &'a TensorInfo,
        output: &'a TensorInfo,
        count: usize,
    ) -> Result<Ports<'a>, InferError> {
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

    /// Checks that the model still gives `width` features.
    pub fn check_width(self, width: usize) -> Result<(), InferError> {
        if self.width != width {
            let refusal = "the model's number of features has changed";
            return Err(InferError::Refused(refusal.into()));
        }
        Ok(())
    }
}

/// One step of one sequence.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub in_model: usize,
    pub in_batch: usize,
}

/// Sequences, `[count, steps, ...]`, of which only the first `lengths` steps count.
pub(super) struct PaddedBatch<'a> {
    sequences: &'a Tensor<'a>,
    pub lengths: &'a [usize],
    shape: Vec<usize>,
    longest: usize,
}

impl<'a> PaddedBatch<'a> {
    pub fn new(sequences: &'a Tensor<'a>, lengths: &'a [usize]) -> Result<Self, InferError> {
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
        Ok(PaddedBatch {
            sequences,
            lengths,
            shape,
            longest,
        })
    }

    /// Checks that both models can take its steps.
    pub fn check_fit(&self, [first, second]: [&TensorInfo; 2]) -> Result<(), InferError> {
        let element_type = self.sequences.element_type;
        for input in [first, second] {
            let is_own_type = element_type == input.element_type()
                && input.quantization() == first.quantization();
            let can_be_quantized = element_type == Float32 && is_real(input);
            if input.shape().get(2..) != self.shape.get(2..) || !(is_own_type || can_be_quantized) {
                let given = self.sequences.descriptor().layout();
                return Err(InferError::Refused(format!(
                    "the sequences {given} do not fit both {first} and {second}"
                )));
            }
        }
        Ok(())
    }

    /// The shape that `input` needs for the longest sequence, if that is not the one it has.
    pub fn longer_shape(&self, input: &TensorInfo) -> Result<Option<Vec<usize>>, InferError> {
        if self.longest <= input.shape()[1] {
            return Ok(None);
        }
        if !input.free_axes().contains(&1) {
            return Err(InferError::Refused(format!(
                "{input} cannot take a sequence of {} steps",
                self.longest
            )));
        }
        let mut shape = input.shape().to_vec();
        shape[1] = self.longest;
        Ok(Some(shape))
    }

    /// The shape of `width` features for each step.
    pub fn shape_with(&self, width: usize) -> [usize; 3] {
        [self.shape[0], self.shape[1], width]
    }

    /// The elements of one step.
    pub fn depth(&self) -> usize {
        self.shape[2..].iter().product()
    }

    /// The steps that count, for run number `group` of a model that takes `batch` sequences of
    /// `steps`.
    pub fn rows(
        &self,
        direction: Direction,
        group: usize,
        [batch, steps]: [usize; 2],
    ) -> impl Iterator<Item = Row> + Clone {
        let first = group * batch;
        let lengths = self.lengths[first..].iter().take(batch);
        lengths.enumerate().flat_map(move |(slot, &length)| {
            (0..length).map(move |step| {
                let own = match direction {
                    Direction::Forward => step,
                    Direction::Backward => length - 1 - step,
                };
                Row {
                    in_model: slot * steps + step,
                    in_batch: (first + slot) * self.shape[1] + own,
                }
            })
        })
    }

    /// Copies one step to a model's `input`, whose elements are of `element_type`.
    pub fn copy_step(
        &self,
        row: Row,
        element_type: ElementType,
        quantization: Option<Quantization>,
        input: &mut [u8],
    ) {
        let given_type = self.sequences.element_type;
        let given_bytes = self.depth() * given_type.size();
        let step_bytes = self.depth() * element_type.size();
        let from = &self.sequences.buffer[row.in_batch * given_bytes..][..given_bytes];
        let to = &mut input[row.in_model * step_bytes..][..step_bytes];
        match quantization.filter(|_| element_type != given_type) {
            Some(quantization) => quantize(from, element_type, quantization, to),
            None => to.copy_from_slice(from),
        }
    }
}

/// Makes `values` the zeros of `shape`.
pub(super) fn fill_with_zeros(values: &mut Vec<f32>, shape: &[usize]) -> Result<(), InferError> {
    let too_large = || InferError::TooLarge(format!("the features {shape:?} do not fit in memory"));
    let length = element_count(shape).map_err(|_| too_large())?;
    values.clear();
    values.try_reserve_exact(length).map_err(|_| too_large())?;
    values.resize(length, 0.0);
    Ok(())
}

/// Whether a tensor holds floats, or integers that stand for them.
fn is_real(info: &TensorInfo) -> bool {
    info.element_type() == Float32
        || matches!(info.element_type(), UInt8 | Int8 | Int16) && info.quantization().is_some()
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
