//! A model without its head, and the same part of its twin.

use itertools::Itertools;
use runecoral_edgetpu::twin::Verdict;
use runecoral_model::{
    options::Options,
    schema::EDGETPU_OP,
    tensor::{ElementType, TensorInfo},
};

use super::{
    describe::describe,
    error::{Result, TrainError, require},
    head::{self, Form},
    linear::Linear,
};
use crate::{
    backend::Backend,
    context::{ContextBuilder, InferenceContext},
    model::Model,
    network::{Network, declare, is_vector},
    tasks::{Preprocessor, Settings, Task, quantized_span},
};

/// Where a head begins.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    /// At the embedding that suits new classes best.
    Widest,
    /// At the last layer, so that the old classes still apply.
    LastLayer,
}

#[derive(Clone)]
pub struct Backbone {
    pub network: Network,
    pub twin: Option<Network>,
    is_twin_trusted: bool,
    /// That of the model's own output, which programs that use it expect.
    pub output_type: ElementType,
}

impl Backbone {
    /// The whole of a model whose output is an embedding, scores or a map of features.
    pub fn whole(model: &Model) -> Result<Backbone> {
        let gives_features = |network: &Network| {
            let output = network.info(network.output());
            is_vector(output) || is_feature_map(output, network.info(network.input()))
        };
        let Some(network) = Network::of(model).filter(gives_features) else {
            return Err(unsuitable(model));
        };
        let check = model
            .twin_checks()
            .iter()
            .find(|check| check.model.is_some());
        Ok(Backbone {
            output_type: network.info(network.output()).element_type(),
            network,
            twin: check.and_then(|check| Network::of(check.model.as_ref()?)),
            is_twin_trusted: check.is_some_and(|check| check.verdict == Verdict::Mismatch),
        })
    }

    pub fn is_compiled(&self) -> bool {
        let mut nodes = self.network.graph.nodes.iter();
        nodes.any(|node| &*node.operator == EDGETPU_OP)
    }

    /// Does the same to the network and to its twin.
    #[inline(never)]
    pub fn edit(&mut self, edit: &dyn Fn(&mut Network) -> Result<()>) -> Result<()> {
        edit(&mut self.network)?;
        self.twin.as_mut().map_or(Ok(()), edit)
    }

    /// Goes on with the twin alone, and says `why`. Returns whether there is one.
    pub fn leave_device(&mut self, why: &str) -> bool {
        let Some(twin) = self.twin.take() else {
            return false;
        };
        log::warn!(
            "{why}, so embeddings come from its twin on the CPU. The result will run on the CPU \
             too, until you compile it with edgetpu_compiler"
        );
        self.network = twin;
        true
    }

    /// Cuts off the head, if there is one. The output is then an embedding in floats or 8 bits.
    pub fn cut_head(&mut self, cut: Cut) -> Result<()> {
        let hides_head = self.is_compiled() && self.network.head().is_none();
        if hides_head
            && self
                .twin
                .as_ref()
                .is_some_and(|twin| needs_cutting(twin, cut))
        {
            self.leave_device(
                "the Edge TPU gives only this classifier's scores, not its embedding",
            );
        }
        let network = &self.network;
        let head = network.head();
        let embedding = match head {
            Some(head) if cut == Cut::Widest => network.widest_embedding(head),
            Some(head) => head.input(0).unwrap_or(network.output()),
            None => last_features(network),
        };
        let scores_pixels = head.is_some_and(|head| !is_vector(network.info(head.outputs[0])));
        let info = network.info(embedding).clone();
        let is_map = scores_pixels || (head.is_none() && !is_vector(&info));
        let are_scores = (head.is_none() && network.comes_from(network.output(), "SOFTMAX"))
            || quantized_span(&info).is_some_and(|span| span == [0.0, 255.0 / 256.0]);
        if are_scores && self.is_compiled() && self.twin.is_none() {
            log::warn!(
                "the Edge TPU gives only this classifier's scores, and without its twin the \
                 embedding cannot be had on the CPU either. The new classes are learned from the \
                 scores, which is far less accurate; the result runs on the Edge TPU. For a better \
                 one, give the uncompiled model as the model or with `--twin`"
            );
        }
        self.network = network.until(embedding);
        if let Some(twin) = self.twin.take() {
            self.twin = counterpart(&twin, &info).map(|tensor| twin.until(tensor));
            if self.twin.is_none() {
                log::warn!("the twin has no tensor like {info}, so the result gets no twin");
            }
        }
        self.edit(&|network| {
            convert_output(network)?;
            if is_map { pool_output(network) } else { Ok(()) }
        })
    }

    /// One file, with the twin packed into it.
    pub fn to_model(&self, files: &[(String, Vec<u8>)]) -> Result<Model> {
        let model = self.network.to_model(files)?;
        let Some(twin) = &self.twin else {
            return Ok(model);
        };
        let twin = twin.to_model(files)?;
        let packed = if self.is_twin_trusted {
            model.pack_trusted(&twin)
        } else {
            model.pack(&twin)
        };
        Ok(Model::from_bytes_within(&packed?, model.file.limits)?)
    }

    /// The file with this head, which says how to prepare a picture if the `original` tells.
    pub fn with_unnamed_classes(
        mut self,
        original: &Model,
        layer: &Linear,
        form: Form,
    ) -> Result<Model> {
        let candidates = Preprocessor::candidates(original, &Settings::new()).unwrap_or_default();
        let output_type = self.output_type;
        self.edit(&|network| {
            head::append(network, layer, form, output_type)?;
            match &candidates[..] {
                [only] => describe(network, original, only.plan(), false),
                _ => Ok(()),
            }
        })?;
        self.to_model(&[])
    }

    pub fn load(&self, builder: &ContextBuilder) -> Result<InferenceContext> {
        require!(
            self.is_compiled() || builder.chosen_backend()? != Some(Backend::EdgeTpu),
            Model,
            "the Edge TPU is required, but these embeddings can only be had on the CPU"
        );
        let mut builder = builder.clone();
        builder.device.twin.given = None;
        Ok(builder.load(&self.to_model(&[])?)?)
    }
}

/// Whether the embedding is worth leaving the device for. Many linear outputs are one themselves.
fn needs_cutting(twin: &Network, cut: Cut) -> bool {
    const FEWEST_FEATURES: usize = 128;
    let Some(head) = twin.head() else {
        return false;
    };
    let is_linear = twin.origin(twin.output()) == head.outputs[0];
    let is_wide = twin.info(twin.output()).element_count() >= FEWEST_FEATURES;
    cut == Cut::LastLayer || !is_linear || !is_wide
}

/// Maps of features are coarse and deep, unlike masks.
fn is_feature_map(output: &TensorInfo, input: &TensorInfo) -> bool {
    let side = input.shape().get(2).copied().unwrap_or(0);
    let is_coarse = |width: usize| width <= side.div_ceil(16);
    matches!(*output.shape(), [1, _, width, depth] if depth >= 32 && is_coarse(width))
}

fn unsuitable(model: &Model) -> TrainError {
    if model.file.has_state() {
        return TrainError::Model(
            "a model that keeps state between inferences cannot be retrained".into(),
        );
    }
    let reason = match Task::of(model) {
        Some(task) => format!("it is a model for `runecoral {task}`"),
        None => format!(
            "its inputs are {} and its outputs are {}",
            model.inputs().join("; "),
            model.outputs().join("; ")
        ),
    };
    TrainError::Model(format!(
        "the model is neither a classifier nor an embedding extractor with one input and one output: {reason}"
    ))
}

/// The output before its last conversions, or the logits that a device leaves to the CPU.
fn last_features(network: &Network) -> usize {
    let mut tensor = network.output();
    for node in network.graph.nodes.iter().rev() {
        let only_presents = matches!(&*node.operator, "DEQUANTIZE" | "QUANTIZE" | "SOFTMAX");
        if only_presents && node.outputs == [tensor] {
            tensor = node.input(0).unwrap_or(tensor);
        }
    }
    tensor
}

/// The twin's tensor for one of the compiled model's: that of the same name, or the last like it.
fn counterpart(twin: &Network, wanted: &TensorInfo) -> Option<usize> {
    let mut found = None;
    for &tensor in twin.graph.nodes.iter().flat_map(|node| &node.outputs) {
        let info = twin.info(tensor);
        let is_alike = info.element_type() == wanted.element_type()
            && info.shape() == wanted.shape()
            && info.quantization() == wanted.quantization();
        if is_alike && info.name() == wanted.name() && !wanted.name().is_empty() {
            return Some(tensor);
        }
        found = is_alike.then_some(tensor).or(found);
    }
    found
}

/// Makes the output float, unless a head can compute in its 8 bits.
pub fn convert_output(network: &mut Network) -> Result<()> {
    use ElementType::{Float16, Float32, Int8, UInt8};

    let info = network.info(network.output());
    let is_quantized = info.quantization().is_some_and(|codes| codes.scale > 0.0);
    let operator = match info.element_type() {
        Float32 => return Ok(()),
        Int8 | UInt8 if is_quantized => return Ok(()),
        other if is_quantized || other == Float16 => "DEQUANTIZE",
        _ => "CAST",
    };
    let floats = declare("floats", Float32, info.shape(), None)?;
    Ok(network.append(operator, Options::new(), &[], floats)?)
}

/// Averages a map of features over its pixels.
fn pool_output(network: &mut Network) -> Result<()> {
    let info = network.info(network.output());
    let &[_, _, _, channels] = info.shape() else {
        return Err(TrainError::Model(format!(
            "{info} is neither an embedding nor a map of features"
        )));
    };
    let pooled = declare(
        "pooled",
        info.element_type(),
        &[1, channels],
        info.quantization(),
    )?;
    let axes = network.add_integers("axes", &[1, 2])?;
    Ok(network.append("MEAN", Options::new(), &[axes], pooled)?)
}
