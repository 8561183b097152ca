//! All the evidence about one image model.

use itertools::Itertools;
use runecoral_model::{
    graph::{Graph, NodeDef},
    tensor::{ElementType, TensorInfo},
};

use super::{
    decision::Decided,
    layout::{Layout, lacks_size, resized_shape},
    metadata::Metadata,
    stem::Stem,
    trace::{Trace, is_opaque},
    ultralytics::Export,
};
use crate::{
    context::InferenceContext,
    model::Model,
    tasks::{
        error::TaskError,
        numbers::quantized_span,
        settings::{Scores, Settings},
    },
};

/// Operators that keep probabilities probabilities, and logits logits.
const SELECTING: [&str; 7] = [
    "AVERAGE_POOL_2D",
    "CONCATENATION",
    "MAX_POOL_2D",
    "MEAN",
    "REDUCE_MAX",
    "SLICE",
    "STRIDED_SLICE",
];

/// A model's inputs and outputs, and the models that hold their operators. These differ only for a
/// pipeline.
pub struct Ends<'a> {
    pub first: &'a Model,
    last: &'a Model,
    pub inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
}

impl<'a> Ends<'a> {
    pub fn declared(model: &'a Model) -> Ends<'a> {
        Ends {
            first: model,
            last: model,
            inputs: model.inputs().cloned().collect(),
            outputs: model.outputs().cloned().collect(),
        }
    }

    pub fn loaded(context: &'a InferenceContext) -> Ends<'a> {
        let inputs = (0..).map_while(|index| context.input_info(index).ok());
        let outputs = (0..).map_while(|index| context.output_info(index).ok());
        Ends {
            first: context.model(),
            last: context.model(),
            inputs: inputs.cloned().collect(),
            outputs: outputs.cloned().collect(),
        }
    }

    /// As a [`Pipeline`](crate::device::Pipeline) has them.
    pub fn of_segments(segments: &'a [Model]) -> Option<Ends<'a>> {
        let (last, earlier) = segments.split_last()?;
        let read = segments
            .iter()
            .flat_map(Model::inputs)
            .map(TensorInfo::name)
            .collect_vec();
        let given = earlier.iter().flat_map(Model::outputs);
        let unread = given.filter(|output| !read.contains(&output.name()));
        Some(Ends {
            last,
            outputs: last.outputs().chain(unread).cloned().collect(),
            ..Ends::declared(&segments[0])
        })
    }

    /// The shape that the only input should get, if the model leaves its size free and there is a
    /// size to give it.
    pub fn wanted_shape(
        &self,
        settings: &Settings,
    ) -> Result<Option<Decided<[usize; 4]>>, TaskError> {
        let [input] = &self.inputs[..] else {
            return Ok(None);
        };
        let size = match settings.size {
            Some(size) if Layout::of(input).is_some_and(|layout| layout.size == size) => {
                return Ok(None);
            }
            Some(size) => Decided::given(size),
            None if lacks_size(input) => self.stated_size(input)?,
            None => return Ok(None),
        };
        if !size.value.iter().all(|length| (2..=8192).contains(length)) {
            return Err(TaskError::Setting(
                "each side of the size must be from 2 to 8192".into(),
            ));
        }
        let shape = resized_shape(input, size.value)
            .ok_or_else(|| TaskError::Setting(format!("the size of {input} is not free")))?;
        Ok(Some(Decided::new(shape, size.evidence)))
    }

    fn stated_size(&self, input: &TensorInfo) -> Result<Decided<[usize; 2]>, TaskError> {
        let stated = Metadata::of(self.first).size;
        let resized = Stem::of(&Trace::new(readable_graph(self.first))).resized_to;
        let stated = stated.map(|size| Decided::new(size, "from the model's metadata"));
        let resized = resized.map(|size| Decided::new(size, "the graph resizes its input to it"));
        stated
            .or(resized)
            .ok_or_else(|| TaskError::NoPictureSize(input.clone().into()))
    }
}

/// The graph of a twin that agrees and orders its outputs alike, or else the model's own.
fn readable_graph(model: &Model) -> &Graph {
    let twins = model
        .twin_checks()
        .iter()
        .filter_map(|check| check.model.as_ref());
    let names = |model: &Model| {
        model
            .outputs()
            .map(|output| output.name().into_owned())
            .collect_vec()
    };
    let mut alike = twins.filter(|twin| model.outputs().len() == 1 || names(twin) == names(model));
    alike.next().unwrap_or(model).file.main()
}

/// An image model as its file describes it.
pub struct Outline<'a> {
    pub model: &'a Model,
    pub input: TensorInfo,
    pub layout: Layout,
    pub outputs: Vec<TensorInfo>,
    /// Those of the outputs for one picture of the batch.
    pub shapes: Vec<Vec<usize>>,
    pub metadata: Metadata,
    pub export: Option<Export>,
    pub stem: Stem,
    /// The graph that reads the input.
    pub front: Trace<'a>,
    /// The graph that writes the outputs.
    pub back: Trace<'a>,
}

impl<'a> Outline<'a> {
    pub fn new(ends: Ends<'a>) -> Result<Outline<'a>, TaskError> {
        let metadata = Metadata::of(ends.first);
        if metadata.takes_audio {
            return Err(TaskError::OtherKind(
                "an audio model, as its metadata says".into(),
            ));
        }
        let front = Trace::new(readable_graph(ends.first));
        // Only MediaPipe's hair segmenter is known to take a fourth channel: its last mask.
        let is_known =
            |layout: &Layout| layout.channels < 4 || front.has_operator("MaxUnpooling2D");
        let picture = ends.inputs.iter().exactly_one().ok();
        let Some((input, layout)) = picture.zip(picture.and_then(Layout::of).filter(is_known))
        else {
            return Err(TaskError::NotAnImageModel(ends.inputs));
        };
        let shape_of_one = |output: &TensorInfo| {
            let mut shape = output.shape().to_vec();
            if let Some(first) = shape.first_mut().filter(|first| **first == layout.batch) {
                *first = 1;
            }
            shape
        };
        Ok(Outline {
            model: ends.first,
            input: input.clone(),
            layout,
            shapes: ends.outputs.iter().map(shape_of_one).collect(),
            outputs: ends.outputs,
            metadata,
            export: Export::of(ends.first).ok().flatten(),
            stem: Stem::of(&front),
            front,
            back: Trace::new(readable_graph(ends.last)),
        })
    }

    /// Whether the input is integers without a scale.
    pub fn holds_pixels(&self) -> bool {
        let is_float = matches!(
            self.input.element_type(),
            ElementType::Float16 | ElementType::Float32
        );
        !is_float && self.input.quantization().is_none()
    }

    /// The shape of the only output.
    pub fn only_shape(&self) -> Option<&[usize]> {
        self.shapes.iter().exactly_one().ok().map(Vec::as_slice)
    }

    /// The tensor of [`back`](Self::back) that is output `index`.
    pub fn tensor(&self, index: usize) -> Option<usize> {
        self.back.graph.outputs.get(index).copied()
    }

    /// The operator that computes output `index`, and which of that operator's outputs it is.
    pub fn source(&self, index: usize) -> Option<(&'a NodeDef, usize)> {
        let origin = self.back.origin(self.tensor(index)?);
        let node = self.back.source(origin)?;
        Some((
            node,
            node.outputs.iter().position(|&output| output == origin)?,
        ))
    }

    pub fn comes_from(&self, index: usize, operator: &str) -> bool {
        self.source(index)
            .is_some_and(|(node, _)| &*node.operator == operator)
    }

    /// The tensor whose numbers output `index` only picks from or pools.
    pub fn before_pooling(&self, index: usize) -> Option<usize> {
        Some(self.back.origin_past(self.tensor(index)?, &SELECTING))
    }

    /// The real numbers that output `index` can hold, if it is quantized.
    pub fn span(&self, index: usize) -> Option<[f32; 2]> {
        let inner = || quantized_span(self.back.info(self.before_pooling(index)?));
        let last = || self.back.span(self.tensor(index)?);
        quantized_span(self.outputs.get(index)?)
            .or_else(last)
            .or_else(inner)
    }

    /// Whether an operator after which no number is negative or capped at 1 computes output
    /// `index`.
    pub fn is_rectified(&self, index: usize) -> bool {
        const RELU: i64 = 1;
        const RELU6: i64 = 3;
        let node = self
            .before_pooling(index)
            .and_then(|tensor| self.back.source(tensor));
        match node {
            Some(node) if !is_opaque(node) => {
                let fused = node.options.get("fused_activation_function");
                matches!(&*node.operator, "RELU" | "RELU6") || matches!(fused, Ok(RELU | RELU6))
            }
            _ => self
                .span(index)
                .is_some_and(|[low, high]| low == 0.0 && high > 2.0),
        }
    }

    /// What the numbers of output `index` are.
    pub fn scores(&self, index: usize, settings: &Settings) -> Result<Decided<Scores>, TaskError> {
        if let Some(scores) = settings.scores {
            return Ok(Decided::given(scores));
        }
        let tensor = self.before_pooling(index);
        let pools_input = tensor.is_some_and(|tensor| self.back.graph.inputs.contains(&tensor));
        let last = if pools_input {
            self.tensor(index)
        } else {
            tensor
        };
        let node = last.and_then(|tensor| self.back.source(tensor));
        if let Some(node) = node.filter(|node| !is_opaque(node)) {
            let last = &node.operator;
            let divides_powers = node
                .input(0)
                .is_some_and(|top| self.back.comes_from(top, "EXP"));
            let is_sigmoid = |factor| {
                let factor = self.back.origin_past(factor, &SELECTING);
                self.back.comes_from(factor, "LOGISTIC")
            };
            return Ok(if matches!(&**last, "SOFTMAX" | "LOGISTIC") {
                Decided::new(Scores::Probabilities, format!("the graph ends in {last}"))
            } else if &**last == "MUL" && node.present_inputs().all(is_sigmoid) {
                Decided::new(
                    Scores::Probabilities,
                    "the graph ends in a product of sigmoids",
                )
            } else if divides_powers && matches!(&**last, "DIV" | "MUL") {
                Decided::new(Scores::Probabilities, "the graph ends in a softmax's steps")
            } else {
                let evidence = format!("the graph ends in {last}, not in a softmax or a sigmoid");
                Decided::new(Scores::Logits, evidence)
            });
        }
        let stored = || {
            let values = self.back.constant(tensor?)?;
            values
                .into_iter()
                .minmax()
                .into_option()
                .map(<[f32; 2]>::from)
        };
        let Some([low, high]) = self.span(index).or_else(stored) else {
            return Err(TaskError::Undecided(
                "the file does not say whether the model gives probabilities or logits; give \
                 `--scores probabilities` or `--scores logits`, or `Settings::scores`"
                    .into(),
            ));
        };
        let evidence = format!("the output spans {low:.2} to {high:.2}");
        let is_unit = low >= -0.01 && high <= 1.01;
        let scores = if is_unit {
            Scores::Probabilities
        } else {
            Scores::Logits
        };
        Ok(Decided::new(scores, evidence))
    }
}
