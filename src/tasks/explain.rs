//! Which parts of a picture speak for a class: Grad-CAM (Selvaraju and others, 2017).

use runecoral_model::tensor::TensorInfo;

use super::{
    error::TaskError,
    numbers::best,
    picture::{frame::Frame, geometry::Placement},
    preprocess::Preprocessor,
    runner::Classifier,
};
use crate::{
    context::ContextBuilder,
    error::Error,
    gradients::{Differentiable, TensorRef},
    network::{Network, is_vector},
};

/// A map with shorter sides shows nothing, so an earlier one is taken.
const FEWEST_CELLS: usize = 3;

/// Finds which parts of a picture decided a [`Classifier`]'s answer, with Grad-CAM. It runs on the
/// CPU, and for a compiled model needs its twin.
///
/// ```no_run
/// use runecoral::{InferenceContext, tasks::*};
///
/// let builder = InferenceContext::builder();
/// let mut classifier = Classifier::new(builder.load_file("birds.tflite")?, Settings::new())?;
/// let mut explainer = Explainer::new(&classifier, &builder)?;
/// let photo = open_photo("parrot.jpg")?;
/// let class = classifier.classify(&photo)?[0].index;
/// println!("{} at the top left", explainer.explain(&photo, class)?.at(0, 0));
/// # Ok::<(), TaskError>(())
/// ```
#[derive(Debug)]
pub struct Explainer {
    /// From the picture to the last layer's output.
    network: Differentiable,
    preprocessor: Preprocessor,
    /// That of the network, for one picture.
    input: TensorInfo,
    features: TensorRef,
    logits_per_cell: usize,
    classes: usize,
}

/// How much each part of a picture speaks for a class.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct HeatMap {
    /// The number of columns.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
    /// Row by row over the model's input, from 0 to 1. All are 0 if nothing speaks for the class.
    pub cells: Vec<f32>,
    placement: Placement,
}

fn cannot(reason: &str) -> TaskError {
    Error::NotDifferentiable(reason.into()).into()
}

impl Explainer {
    /// For the model of `classifier`, as that reads it. `builder` gives the operators and threads.
    pub fn new(classifier: &Classifier, builder: &ContextBuilder) -> Result<Explainer, TaskError> {
        let model = classifier.context().model();
        let twin = model.twin()?;
        if model.is_compiled() && twin.is_none() {
            return Err(cannot(
                "it is compiled, so explaining it needs its twin; give the uncompiled model as the \
                 model or with `--twin`",
            ));
        }
        let network = Network::of(twin.as_ref().unwrap_or(model));
        let network = network.ok_or_else(|| cannot("it keeps state between inferences"))?;
        let logits_per_cell = network.info(network.output()).element_count();
        let logits = network
            .head()
            .map(|head| head.outputs[0])
            .filter(|&logits| network.info(logits).shape().last() == Some(&logits_per_cell));
        let logits =
            logits.ok_or_else(|| cannot("no one layer of it gives the scores of the classes"))?;
        let mut network = network.until(logits);
        let features = last_map(&network)
            .ok_or_else(|| cannot("it has no map of features, as a convolution gives"))?;

        // A clamped logit has no gradient, and the winner often is.
        let info = &mut network.graph.tensors[logits].info;
        if let Some(mut codes) = info.quantization()
            && let Some(range) = info.element_type().range()
        {
            codes.scale *= 8.0;
            codes.zero_point = range.start().midpoint(*range.end());
            info.channels = [codes].into();
        }
        let preprocessor = classifier.reading().preprocessor();
        let mut shape = preprocessor.input().shape().to_vec();
        if shape.len() == 4 {
            shape[0] = 1;
        }
        network.set_shape(network.input(), &shape)?;
        Ok(Explainer {
            input: network.info(network.input()).clone(),
            network: network.differentiable(builder)?,
            preprocessor,
            features: TensorRef::main(features),
            logits_per_cell,
            classes: classifier.reading().classes.unwrap_or(logits_per_cell),
        })
    }

    /// The heat map for the class with this index.
    pub fn explain<'a>(
        &mut self,
        frame: impl Into<Frame<'a>>,
        class: usize,
    ) -> Result<HeatMap, TaskError> {
        self.explain_frame(frame.into(), class)
    }

    fn explain_frame(&mut self, frame: Frame, class: usize) -> Result<HeatMap, TaskError> {
        if class >= self.classes {
            return Err(TaskError::Setting(format!(
                "there is no class {class} among {}",
                self.classes
            )));
        }
        let mut input = vec![0; self.preprocessor.input().byte_length()];
        let placement = self.preprocessor.run(frame, &mut input)?;
        let input = self.input.view(&input[..self.input.byte_length()]);
        let recording = self.network.forward(&[input], &[self.features])?;

        // A single logit speaks for the second of two classes, and against the first.
        let is_opposite = self.classes > self.logits_per_cell && class == 0;
        let sign = if is_opposite { -1.0 } else { 1.0 };
        let logits = recording.values(self.network.outputs()[0])?;
        let mut seed = vec![0.0; logits.len()];
        let mut score = 0.0;
        for index in (class % self.logits_per_cell..logits.len()).step_by(self.logits_per_cell) {
            seed[index] = sign;
            score += sign * logits[index];
        }
        let gradient = recording.backward(&[&seed])?.swap_remove(0);
        let features = recording.values(self.features)?;
        let sizes = recording.tensor(self.features)?.sizes().unwrap_or_default();
        let [1, height, width, channels] = sizes[..] else {
            return Err(cannot(
                "its map of features has another shape than it declares",
            ));
        };
        Ok(HeatMap {
            width,
            height,
            cells: weigh(&features, &gradient, channels.max(1), score),
            placement,
        })
    }
}

/// The last map of features that all of the answer passes through.
fn last_map(network: &Network) -> Option<usize> {
    let mut maps = network.cuts();
    maps.retain(|&tensor| {
        let info = network.info(tensor);
        // These may put the channels first.
        let is_rearranged = |operator: &str| matches!(operator, "RESHAPE" | "TRANSPOSE");
        let is_computed = network
            .producer(tensor)
            .is_some_and(|node| !is_rearranged(&node.operator));
        is_computed
            && tensor != network.output()
            && info.rank() == 4
            && info.is_real()
            && !is_vector(info)
    });
    let is_fine = |&&tensor: &&usize| {
        let info = network.info(tensor);
        info.free_axes().contains(&1) || info.shape()[1].min(info.shape()[2]) >= FEWEST_CELLS
    };
    maps.iter().rfind(is_fine).or(maps.last()).copied()
}

/// The positive part of each cell's features, when each channel is weighed by its mean gradient.
fn weigh(features: &[f32], gradient: &[f32], channels: usize, score: f32) -> Vec<f32> {
    let mut weights = vec![0.0; channels];
    for (index, slope) in gradient.iter().enumerate() {
        weights[index % channels] += slope;
    }
    let mut cells = vec![0.0; features.len() / channels];
    for (index, feature) in features.iter().enumerate() {
        cells[index / channels] += feature * weights[index % channels];
    }
    // The cells share what is left of the `score`. Otherwise a class with a large bias could win
    // with no cell that speaks for it.
    let rest = score - cells.iter().sum::<f32>() / cells.len() as f32;
    let hottest = best(cells.iter().copied()).1 + rest;
    for cell in &mut cells {
        *cell += rest;
        *cell = if *cell > 0.0 && hottest.is_finite() {
            *cell / hottest
        } else {
            0.0
        };
    }
    cells
}

impl HeatMap {
    /// The heat at a pixel of the upright frame, interpolated between the cells. It is 0 where the
    /// model did not look.
    pub fn at(&self, x: usize, y: usize) -> f32 {
        let (Some((columns, across)), Some((rows, down))) =
            (self.between(0, x), self.between(1, y))
        else {
            return 0.0;
        };
        let cell = |row: usize, column: usize| {
            self.cells
                .get(row * self.width + column)
                .copied()
                .unwrap_or(0.0)
        };
        let [upper, lower] =
            rows.map(|row| (1.0 - across) * cell(row, columns[0]) + across * cell(row, columns[1]));
        (1.0 - down) * upper + down * lower
    }

    /// The two cells around a pixel along `axis`, and how far it is from the first to the second.
    fn between(&self, axis: usize, pixel: usize) -> Option<([usize; 2], f32)> {
        let source = self.placement.source;
        let inside = pixel
            .checked_sub(source.corner()[axis])
            .filter(|&inside| inside < source.size()[axis])?;
        let count = [self.width, self.height][axis];
        let place = (self.placement.to_input(axis, inside) * count as f32 - 0.5).max(0.0);
        let last = count.checked_sub(1)?;
        let first = (place as usize).min(last);
        Some(([first, (first + 1).min(last)], place - first as f32))
    }
}
