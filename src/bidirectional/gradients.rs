//! The backward pass: split the gradient, run each direction, reverse the second, and sum.

use std::fmt;

use runecoral_model::{
    memory::AlignedBytes,
    tensor::{Tensor, TensorInfo},
};

use super::{
    Bidirectional,
    padded::{Direction, PaddedBatch, Ports, Row, fill_with_zeros},
};
use crate::{
    error::{Error, InferError},
    gradients::{Differentiable, Recording, TensorRef},
};

/// A [forward pass](Bidirectional::forward) of a [`Bidirectional`] layer.
pub struct BidirectionalRecording {
    directions: [Recorded; 2],
    features: Vec<f32>,
    shape: [usize; 3],
    /// The elements of one step of the sequences, or 0 if they have no gradient.
    depth: usize,
}

/// What the [backward pass](BidirectionalRecording::backward) of a [`Bidirectional`] layer gives.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct BidirectionalGradients {
    /// That of the sequences, with zeros past each length. It is empty for plain integers, such as
    /// tokens.
    pub sequences: Vec<f32>,
    /// Those of the wanted weights of each direction, summed over the sequences.
    pub weights: [Vec<Vec<f32>>; 2],
}

/// One direction over all the sequences.
struct Recorded {
    /// At least one run of the model, each with the steps that it read.
    groups: Vec<(Recording, Vec<Row>)>,
    output: TensorRef,
    /// The shape of the output.
    rows: usize,
    width: usize,
}

impl Bidirectional<Differentiable> {
    /// A layer that can be trained. To share weights between the directions, pass a model and its
    /// clone, and give both the sum of their gradients.
    pub fn differentiable(
        forward: Differentiable,
        backward: Differentiable,
    ) -> Result<Bidirectional<Differentiable>, Error> {
        // Only a run tells the shape of an output.
        let nothing = Tensor::from_slice::<f32>(&[], &[0, 0]);
        for model in [&forward, &backward] {
            PaddedBatch::new(&nothing, &[])
                .and_then(|padded| Recorded::new(model, &padded, Direction::Forward, &[]))
                .map_err(|error| Error::NotASequenceModel(error.to_string()))?;
        }
        Ok(Bidirectional {
            forward,
            backward,
            features: Vec::new(),
        })
    }

    /// The forward and the backward model.
    pub fn models(&self) -> [&Differentiable; 2] {
        [&self.forward, &self.backward]
    }

    /// The same, for changing their weights.
    pub fn models_mut(&mut self) -> [&mut Differentiable; 2] {
        [&mut self.forward, &mut self.backward]
    }

    /// Like [`run`](Bidirectional::run), and records what the gradients of the sequences and of
    /// each model's `weights` need.
    pub fn forward(
        &self,
        sequences: &Tensor<'_>,
        lengths: &[usize],
        weights: [&[TensorRef]; 2],
    ) -> Result<BidirectionalRecording, InferError> {
        let padded = PaddedBatch::new(sequences, lengths)?;
        let inputs = [input_of(&self.forward)?, input_of(&self.backward)?];
        padded.check_fit(inputs)?;
        let has_gradient = inputs[0].is_real();
        let record = |model: &Differentiable, direction, weights: &[TensorRef]| {
            let mut wanted = weights.to_vec();
            for &weight in weights {
                model.weight_info(weight)?;
            }
            if has_gradient {
                wanted.push(model.inputs()[0]);
            }
            Recorded::new(model, &padded, direction, &wanted)
        };
        let directions = [
            record(&self.forward, Direction::Forward, weights[0])?,
            record(&self.backward, Direction::Backward, weights[1])?,
        ];

        let shape = padded.shape_with(directions[0].width + directions[1].width);
        let mut features = Vec::new();
        fill_with_zeros(&mut features, &shape)?;
        let mut first = 0;
        for Recorded {
            groups,
            output,
            width,
            ..
        } in &directions
        {
            for (recording, rows) in groups {
                let own = recording.values(*output)?;
                for row in rows {
                    features[row.in_batch * shape[2] + first..][..*width]
                        .copy_from_slice(&own[row.in_model * width..][..*width]);
                }
            }
            first += width;
        }
        Ok(BidirectionalRecording {
            directions,
            features,
            shape,
            depth: if has_gradient { padded.depth() } else { 0 },
        })
    }
}

/// The input of a model that takes one of `[batch, steps, ...]`, and has an output.
fn input_of(model: &Differentiable) -> Result<&TensorInfo, InferError> {
    let graph = model.model().file.main();
    let refusal = match graph.inputs[..] {
        _ if graph.outputs.is_empty() => "it has no output".to_owned(),
        [id] => {
            let input = &graph.tensors[id].info;
            if input.rank() >= 2 && input.byte_length() > 0 {
                return Ok(input);
            }
            format!("it takes {input}")
        }
        _ => format!("it takes {} inputs", graph.inputs.len()),
    };
    Err(InferError::Refused(refusal))
}

impl Recorded {
    fn new(
        model: &Differentiable,
        padded: &PaddedBatch,
        direction: Direction,
        wanted: &[TensorRef],
    ) -> Result<Recorded, InferError> {
        let mut input = input_of(model)?.clone();
        if let Some(shape) = padded.longer_shape(&input)? {
            let resized = input.set_shape(&shape);
            resized
                .map_err(|error| InferError::Refused(format!("{input} as {shape:?}: {error}")))?;
        }
        let batch = input.shape()[0];
        let steps = input.shape()[1];
        let mut bytes = AlignedBytes::zeroed(input.byte_length(), model.budget())?;
        let mut recorded = Recorded {
            groups: Vec::new(),
            output: model.outputs()[0],
            rows: batch * steps,
            width: 0,
        };
        for group in 0..padded.lengths.len().div_ceil(batch).max(1) {
            let mut rows = Vec::new();
            bytes.fill(0);
            for row in padded.rows(direction, group, [batch, steps]) {
                padded.copy_step(row, input.element_type(), input.quantization(), &mut bytes);
                rows.push(row);
            }
            let recording = model.forward(&[input.view(&bytes)], wanted)?;
            let ports = Ports::new(&input, recording.0.tensor(recorded.output)?.0, 1)?;
            if group == 0 {
                recorded.width = ports.width;
            }
            ports.check_width(recorded.width)?;
            recorded.groups.push((recording, rows));
        }
        Ok(recorded)
    }
}

impl BidirectionalRecording {
    /// `f32[count, steps, features of both]`, with zeros past each length.
    pub fn features(&self) -> Tensor<'_> {
        Tensor::from_slice(&self.features, &self.shape)
    }

    /// Carries back the `gradient` of the features. What it holds past each length is not read.
    pub fn backward(&self, gradient: &[f32]) -> Result<BidirectionalGradients, InferError> {
        if gradient.len() != self.features.len() {
            return Err(InferError::Refused(format!(
                "a gradient of {} numbers does not fit the features {:?}",
                gradient.len(),
                self.shape
            )));
        }
        let [count, steps, both_widths] = self.shape;
        let depth = self.depth;
        let mut sequences = Vec::new();
        fill_with_zeros(&mut sequences, &[count, steps, depth])?;
        let mut weights = [Vec::new(), Vec::new()];
        let mut first = 0;
        for (direction, totals) in self.directions.iter().zip(&mut weights) {
            let width = direction.width;
            for (recording, rows) in &direction.groups {
                let mut own = vec![0.0; direction.rows * width];
                for row in rows {
                    own[row.in_model * width..][..width]
                        .copy_from_slice(&gradient[row.in_batch * both_widths + first..][..width]);
                }
                let mut found = recording.backward_from(&[(direction.output, &own)])?;
                if let Some(of_input) = found.pop_if(|_| depth > 0) {
                    for row in rows {
                        let terms = &of_input[row.in_model * depth..][..depth];
                        add(&mut sequences[row.in_batch * depth..], terms);
                    }
                }
                if totals.is_empty() {
                    *totals = found;
                    continue;
                }
                for (total, terms) in totals.iter_mut().zip(&found) {
                    add(total, terms);
                }
            }
            first += width;
        }
        Ok(BidirectionalGradients { sequences, weights })
    }
}

#[inline(never)]
fn add(sums: &mut [f32], terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}

impl fmt::Debug for BidirectionalRecording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BidirectionalRecording")
            .field("shape", &self.shape)
            .finish_non_exhaustive()
    }
}
