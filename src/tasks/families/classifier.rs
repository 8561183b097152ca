//! Models whose one output has a number for each class.

use runecoral_model::tensor::ElementType;

use super::family::{ClassHead, Convention, Family, Head, Question};
use crate::tasks::{
    error::TaskError,
    evidence::{calibration::Calibration, decision::Decision, outline::Outline},
    labels::FirstClass,
    normalization::Normalization,
    numbers::quantized_span,
    picture::geometry::Fit,
    settings::{Scores, Settings},
};

/// Pooled features are at least this many.
const FEWEST_FEATURES: usize = 256;

pub fn recognise(question: &Question) -> Result<Option<Family>, TaskError> {
    let Question {
        outline, settings, ..
    } = question;
    let Some(shape) = outline.only_shape() else {
        return Ok(None);
    };
    let classes = shape.iter().product::<usize>();
    if classes == 0 || !shape.contains(&classes) || outline.comes_from(0, "ARG_MAX") {
        return Ok(None);
    }
    refuse_other_kinds(question, classes)?;
    let calibration = match settings.scores {
        None => Calibration::of(outline)?,
        Some(_) => None,
    };
    let (head, decision) = if let Some(calibration) = calibration {
        let decision = Decision::made("scores", "calibrated", "from the model's metadata");
        (ClassHead::Calibrated(calibration), decision)
    } else {
        let scores = outline.scores(0, settings)?;
        let decision = Decision::made("scores", scores.value, &scores.evidence);
        (ClassHead::Plain(scores.value), decision)
    };
    Ok(Some(Family {
        classes: Some(classes),
        first_class: FirstClass::Either,
        threshold: outline.metadata.threshold.unwrap_or(0.0),
        decisions: vec![decision],
        ..family(outline, head)
    }))
}

/// What the model is as a classifier, whatever its outputs are.
pub fn family(outline: &Outline, head: ClassHead) -> Family {
    let (name, evidence, convention) = maker(outline);
    Family {
        convention,
        ..Family::new(name, evidence, Head::Classes(head))
    }
}

/// The tool that made the classifier, how that shows, and how it prepares pictures.
fn maker(outline: &Outline) -> (&'static str, &'static str, Convention) {
    if let Some((fit, channel_order)) = outline.metadata.retrained_with {
        let convention = Convention {
            fit: Some(fit),
            channel_order,
            ..Convention::NONE
        };
        return ("retrained classifier", "from its metadata", convention);
    }
    if outline.export.is_some() {
        let convention = Convention::new(Normalization::UNIT, Fit::Crop);
        return ("Ultralytics classifier", "from its description", convention);
    }
    // Its last layers are trained in TensorFlow.js, which names them so.
    let mut names = outline
        .back
        .graph
        .tensors
        .iter()
        .map(|tensor| tensor.info.name());
    if outline.layout.size == [224, 224] && names.any(|name| name.contains("dense_Dense")) {
        let convention = Convention::new(Normalization::SIGNED, Fit::Crop);
        return (
            "Teachable Machine classifier",
            "from the names of its layers",
            convention,
        );
    }
    (
        "classifier",
        "one output with a number for each class",
        Convention::NONE,
    )
}

/// A setting that only a classifier of pictures needs says that the model is one.
fn refuse_other_kinds(question: &Question, classes: usize) -> Result<(), TaskError> {
    let Question {
        outline, settings, ..
    } = question;
    if settings.mean.is_none() && takes_spectrogram(outline) {
        return Err(TaskError::OtherKind(format!(
            "most likely for audio or a sensor: its input {} is like a spectrogram. If it does \
             take pictures, give --mean and --std",
            outline.input
        )));
    }
    let embedding = embedding_evidence(outline, classes).map(|why| ("an embedding extractor", why));
    let regression = || regression_evidence(outline, classes).map(|why| ("a regression", why));
    match embedding.or_else(regression) {
        Some((kind, evidence)) if !question.is_told_classes(classes) => {
            Err(TaskError::OtherKind(format!(
                "{kind}, not a classifier: {evidence}. If it does give scores of classes, give \
                 `--scores logits`"
            )))
        }
        _ => Ok(()),
    }
}

/// An oblong of one channel, which has no axis for channels or no range of pixels.
fn takes_spectrogram(outline: &Outline) -> bool {
    let [width, height] = outline.layout.size;
    if !outline.layout.is_grey() || width == height || outline.metadata.normalization.is_some() {
        return false;
    }
    let quantized = outline
        .stem
        .quantized
        .map(|tensor| outline.front.info(tensor));
    let is_of_bytes = quantized.is_some_and(|tensor| tensor.element_type() != ElementType::Int16);
    let is_of_pixels =
        |[low, high]: [f32; 2]| (low > -4.0 && high < 4.0) || (low == 0.0 && high > 200.0);
    let span = quantized.and_then(quantized_span).filter(|_| is_of_bytes);
    let lacks_channel_axis = outline.input.rank() == 3 && outline.layout.channels_first;
    lacks_channel_axis || span.is_some_and(|span| !is_of_pixels(span))
}

fn embedding_evidence(outline: &Outline, count: usize) -> Option<&'static str> {
    let back = &outline.back;
    let output = outline.tensor(0)?;
    let last = back.source(output);
    let divides_by_length = last.is_some_and(|node| {
        let is_length = |input| back.comes_from(input, "RSQRT") || back.comes_from(input, "SQRT");
        matches!(&*node.operator, "MUL" | "DIV") && node.present_inputs().any(is_length)
    });
    if divides_by_length || back.comes_from(output, "L2_NORMALIZATION") {
        return Some("the graph ends by scaling its output to length 1");
    }
    let before_pooling = outline.before_pooling(0)?;
    let comes_from = |operator| back.comes_from(before_pooling, operator);
    if comes_from("SOFTMAX") || comes_from("LOGISTIC") {
        return None;
    }
    if !gives_probabilities(outline) {
        if is_named(outline, &["embed", "feature", "bottleneck", "descriptor"]) {
            return Some("its output is named as one");
        }
        // Those of ArcFace and MobileFaceNet, and of FaceNet.
        let takes_face = matches!(outline.layout.size, [112 | 96, 112] | [160, 160]);
        if takes_face && matches!(count, 128 | 192 | 256 | 512) {
            return Some("its input and output have the sizes of a face recogniser");
        }
    }
    // SqueezeNet pools rectified logits, for ImageNet.
    let is_many = count >= FEWEST_FEATURES && !matches!(count, 1000 | 1001);
    let is_pooled = before_pooling != back.origin(output);
    let is_activated =
        outline.is_rectified(0) || comes_from("HARD_SWISH") || (is_pooled && comes_from("MUL"));
    (is_many && is_activated).then_some("it ends in activations, with no layer for classes")
}

fn regression_evidence(outline: &Outline, count: usize) -> Option<&'static str> {
    const NAMES: [&str; 6] = ["regress", "steering", "angle", "bbox", "coord", "keypoint"];
    if gives_probabilities(outline) {
        return None;
    }
    if outline.comes_from(0, "TANH") {
        return Some("the graph ends in TANH");
    }
    // As a logit, it would say yes to every picture.
    let is_positive = |[low, high]: [f32; 2]| low == 0.0 && high > 2.0;
    if count == 1 && (outline.is_rectified(0) || outline.span(0).is_some_and(is_positive)) {
        return Some("its one number is never negative, and not limited to 1");
    }
    is_named(outline, &NAMES).then_some("its output is named as one")
}

fn gives_probabilities(outline: &Outline) -> bool {
    let scores = outline.scores(0, &Settings::new());
    scores.is_ok_and(|scores| scores.value == Scores::Probabilities)
}

/// Whether a word in a name of the output starts so, and none speaks of classes. Converters rename
/// the tensor, but the signature and the metadata keep the author's name.
fn is_named(outline: &Outline, starts: &[&str]) -> bool {
    let tensor = outline.outputs[0].name();
    // The scopes before the layer and its operation name the whole network.
    let layer = tensor.split(';').next().unwrap_or_default().rsplit('/');
    let signatures = outline.model.signatures().iter();
    let names = layer
        .take(2)
        .chain(signatures.flat_map(|signature| signature.outputs().map(|(name, _)| name)))
        .chain(outline.metadata.output_name.as_deref());
    let names = names.collect::<Vec<_>>().join(" ").to_lowercase();
    let has = |starts: &[&str]| {
        let mut words = names.split(|letter: char| !letter.is_alphabetic());
        words.any(|word| starts.iter().any(|start| word.starts_with(start)))
    };
    has(starts) && !has(&["class", "logi", "prob", "score"])
}
