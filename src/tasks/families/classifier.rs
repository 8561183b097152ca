//! Models whose one output has a number for each class.

use runecoral_model::tensor::ElementType;

use super::family::{ClassHead, Convention, Family, Head, Question};
use crate::tasks::{
    error::TaskError,
    evidence::{calibration::Calibration, decision::Decision, outline::Outline},
    labels::{FirstClass, Labels},
    normalization::Normalization,
    numbers::quantized_span,
    picture::geometry::Fit,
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
    let (name, evidence, convention) = maker(outline);
    Ok(Some(Family {
        convention,
        classes: Some(classes),
        first_class: FirstClass::Either,
        threshold: outline.metadata.threshold.unwrap_or(0.0),
        decisions: vec![decision],
        ..Family::new(name, evidence, Head::Classes(head))
    }))
}

/// The tool that made the classifier, how that shows, and how it prepares pictures.
fn maker(outline: &Outline) -> (&'static str, &'static str, Convention) {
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
    if outline.layout.size == [224, 224] && names.any(|name| name.contains("/dense_Dense")) {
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
    let embedded = || Labels::from_model(outline.model).ok().flatten();
    if settings.scores.is_none()
        && let Some(evidence) = embedding_evidence(outline, classes)
        && settings
            .labels
            .clone()
            .or_else(embedded)
            .is_none_or(|labels| labels.len() != classes)
    {
        return Err(TaskError::OtherKind(format!(
            "an embedding extractor, not a classifier: {evidence}. If its {classes} numbers are \
             classes, give `--scores logits`"
        )));
    }
    Ok(())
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
    let name = outline.outputs[0].name().to_lowercase();
    if ["embedding", "feature_vector"]
        .iter()
        .any(|word| name.contains(word))
    {
        return Some("its output is named as one");
    }
    // SqueezeNet pools rectified logits, for ImageNet.
    let is_many = count >= FEWEST_FEATURES && !matches!(count, 1000 | 1001);
    let is_pooled = before_pooling != back.origin(output);
    let is_activated =
        outline.is_rectified(0) || comes_from("HARD_SWISH") || (is_pooled && comes_from("MUL"));
    (is_many && is_activated).then_some("it ends in activations, with no layer for classes")
}
