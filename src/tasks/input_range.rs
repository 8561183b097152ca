//! Decides which real numbers a model wants for its pixels.

use runecoral_model::tensor::{ElementType, TensorInfo};

use super::{
    error::TaskError,
    evidence::{decision::Decided, outline::Outline, stem::Arithmetic},
    normalization::Normalization,
    numbers::quantized_span,
    settings::Settings,
};

/// A first layer that scales its input by less than this was made for pixels of up to 255. Layers
/// for inputs of about ±1 start at 0.25.
const SMALL_GAIN: f32 = 0.1;

/// The settings decide first, then the metadata, the family's `convention`, the quantization and
/// the graph.
pub fn decide(
    outline: &Outline,
    convention: Option<Decided<Normalization>>,
    settings: &Settings,
) -> Result<Decided<Normalization>, TaskError> {
    let given = match (settings.mean, settings.std) {
        (None, None) => return from_file(outline, convention),
        (Some(mean), Some(std)) => Normalization { mean, std },
        (mean, std) => {
            let rest = from_file(outline, convention)?.value;
            Normalization {
                mean: mean.unwrap_or(rest.mean),
                std: std.unwrap_or(rest.std),
            }
        }
    };
    if !given.is_usable() {
        let cause = "the mean and std must be finite, and the std not zero";
        return Err(TaskError::Setting(cause.to_owned()));
    }
    Ok(Decided::given(given))
}

fn from_file(
    outline: &Outline,
    convention: Option<Decided<Normalization>>,
) -> Result<Decided<Normalization>, TaskError> {
    let input = &outline.input;
    let quantized = outline
        .stem
        .quantized
        .map(|tensor| outline.front.info(tensor));
    // Some files state a range that the model was not quantized for.
    let is_plausible = |stated: &Decided<Normalization>| {
        quantized.is_none_or(|tensor| stated.value.keeps_contrast(tensor))
    };
    let stated = outline.metadata.normalization;
    let stated = stated.map(|stated| Decided::new(stated, "from the model's metadata"));
    if outline.metadata.retrained_with.is_some()
        && let Some(stated) = stated
    {
        return Ok(stated);
    }
    let holds_pixels = outline.holds_pixels();
    let fits_input =
        |stated: &Decided<Normalization>| !holds_pixels || stated.value.keeps_contrast(input);
    let mut claims = stated.into_iter().chain(convention);
    if let Some(claim) = claims.find(|claim| is_plausible(claim) && fits_input(claim)) {
        return Ok(claim);
    }
    if holds_pixels {
        return Ok(Decided::new(
            codes_as_pixels(input),
            "the input is integers without a scale",
        ));
    }
    if !outline.stem.is_read {
        let any = quantized.map_or(Normalization::SIGNED, codes_as_pixels);
        return Ok(Decided::new(any, "no operator reads the input"));
    }
    let found = quantized
        .and_then(from_quantization)
        .or_else(|| from_graph(outline));
    found.ok_or_else(|| undecided(outline))
}

/// The normalization under which a byte's code is the pixel, less 128 if it is signed.
fn codes_as_pixels(input: &TensorInfo) -> Normalization {
    let offset = match input.element_type() {
        ElementType::Int8 => 128.0,
        _ => 0.0,
    };
    match input.quantization() {
        Some(codes) => Normalization::uniform(codes.zero_point as f32 + offset, 1.0 / codes.scale),
        None => Normalization::uniform(offset, 1.0),
    }
}

/// The converter chose the span from sample inputs, so it shows their range.
fn from_quantization(tensor: &TensorInfo) -> Option<Decided<Normalization>> {
    /// Each with the least part of it that the span must cover. Dim samples span less.
    const KNOWN: [(Normalization, &str, f32); 6] = [
        (Normalization::UNIT, "0 to 1", 0.6),
        (Normalization::SIGNED, "-1 to 1", 0.6),
        (Normalization::RAW, "0 to 255", 0.7),
        (Normalization::uniform(128.0, 1.0), "-128 to 127", 0.95),
        (
            Normalization::TORCHVISION,
            "torchvision's range for ImageNet",
            0.85,
        ),
        (Normalization::CAFFE, "Caffe's range for ImageNet", 0.9),
    ];
    let [low, high] = quantized_span(tensor)?;
    let seen = format!("the quantized input spans {low:.2} to {high:.2}");
    if tensor.element_type() == ElementType::Int16 {
        // Its span is symmetric, so 0 to 1 looks like -1 to 1.
        let is_raw = (200.0..300.0).contains(&high);
        return is_raw.then(|| Decided::new(Normalization::RAW, seen));
    }
    for (known, name, least) in KNOWN {
        let [bottom, top] = known.span();
        let width = top - bottom;
        let is_inside = low >= bottom - 0.06 * width && high <= top + 0.06 * width;
        if !is_inside || high - low < least * width {
            continue;
        }
        let is_whole = (low - bottom).abs().max((high - top).abs()) < 0.006 * width;
        let as_they_are = is_whole && known.is_uniform();
        let value = if as_they_are {
            codes_as_pixels(tensor)
        } else {
            known
        };
        return Some(Decided::new(value, format!("{seen}, as for {name}")));
    }
    let holds_signed = (-4.0..-0.9).contains(&low) && (0.9..4.0).contains(&high);
    let evidence = format!("{seen}, for which pycoral quantizes -1 to 1");
    holds_signed.then(|| Decided::new(Normalization::uniform(128.0, 128.0), evidence))
}

fn from_graph(outline: &Outline) -> Option<Decided<Normalization>> {
    let raw = |evidence: String| Some(Decided::new(Normalization::RAW, evidence));
    let is_near = |value: f32, wanted: f32| (value - wanted).abs() < 0.05 * wanted;
    let stem = &outline.stem;
    let mut steps = stem
        .arithmetic
        .iter()
        .copied()
        .filter(|&step| step != Arithmetic::Multiply(1.0) && step != Arithmetic::Subtract(0.0));
    match (steps.next(), steps.next()) {
        (Some(Arithmetic::Multiply(factor)), _) if (0.003..0.02).contains(&factor) => {
            return raw(format!("the graph first divides by {:.1}", 1.0 / factor));
        }
        (Some(Arithmetic::Subtract(mean)), _) if (64.0..192.0).contains(&mean) => {
            return raw(format!("the graph first subtracts {mean:.1}"));
        }
        (Some(Arithmetic::Multiply(factor)), next)
            if is_near(factor, 255.0)
                || (is_near(factor, 2.0) && next == Some(Arithmetic::Subtract(1.0))) =>
        {
            let evidence = format!("the graph first multiplies by {factor}");
            return Some(Decided::new(Normalization::UNIT, evidence));
        }
        (Some(Arithmetic::Subtract(mean)), _) if (0.3..0.6).contains(&mean) => {
            let evidence = format!("the graph first subtracts {mean:.2}");
            return Some(Decided::new(Normalization::UNIT, evidence));
        }
        _ => {}
    }
    if let Some(layer) = &stem.first_layer
        && layer.weight_size * (layer.fan_in as f32).sqrt() < SMALL_GAIN
        && !has_resnet_stem(outline)
    {
        let size = layer.weight_size;
        return raw(format!(
            "the first layer's weights are as small as {size:.4}"
        ));
    }
    stem.resized_to?;
    raw("the graph starts with Keras's resizing".into())
}

/// Small weights do not tell whether a mean was subtracted, as it is for Keras's ResNets.
fn has_resnet_stem(outline: &Outline) -> bool {
    let layer = outline.stem.first_layer.as_ref();
    layer.is_some_and(|layer| layer.filter_shape == [64, 7, 7, 3])
}

fn undecided(outline: &Outline) -> TaskError {
    const UNIT: &str = "`--mean 0 --std 255` for 0 to 1";
    const SIGNED: &str = "`--mean 127.5 --std 127.5` for -1 to 1, as Keras's MobileNets take";
    const RAW: &str = "`--mean 0 --std 1` for 0 to 255";
    const TORCH: &str =
        "`--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375` for a model from PyTorch";
    const CAFFE: &str =
        "`--mean 123.68,116.779,103.939 --std 1 --channels bgr` for Keras's ResNet50 and VGG";
    let likely: &[&str] = if outline.layout.is_grey() {
        &[UNIT, "`--mean 127.5 --std 127.5` for -1 to 1", RAW]
    } else if outline.layout.channels_first {
        &[TORCH, UNIT, RAW]
    } else if has_resnet_stem(outline) {
        &[CAFFE, TORCH, UNIT, RAW]
    } else {
        &[UNIT, SIGNED, RAW, TORCH, CAFFE]
    };
    TaskError::Undecided(format!(
        "the file does not say which range of pixel values the model was trained on, and each \
         gives other answers. Give --mean and --std, or `Settings::mean` and `Settings::std`, \
         most likely:\n  {}",
        likely.join("\n  ")
    ))
}
