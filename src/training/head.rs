//! Appends a learned layer and its softmax to a network that ends in an embedding.

use runecoral_model::{
    options::Options,
    tensor::{ElementType, Quantization, TensorInfo},
};

use super::{
    linear::Linear,
    quantize::{add_dequantized, add_reals, affine, span, symmetric},
};
use crate::{
    error::Error,
    network::{Network, declare},
};

/// A logit so far below the highest has no part in an 8-bit probability.
const NEGLIGIBLE: f32 = 8.0;
/// For photos that go further than any that was seen.
const HEADROOM: f32 = 1.25;

/// The logits that a quantized head must tell apart.
#[derive(Debug, Clone, Copy, Default)]
pub struct LogitRange {
    low: f32,
    high: f32,
}

impl LogitRange {
    /// Widens it for these rows of logits.
    #[inline(never)]
    pub fn include(&mut self, logits: &[f32], classes: usize) {
        for row in logits.chunks(classes) {
            let highest = row.iter().copied().fold(f32::MIN, f32::max);
            self.high = self.high.max(highest);
            self.low = self
                .low
                .min(span(row)[0].max(highest.min(0.0) - NEGLIGIBLE));
        }
    }

    fn span(self) -> [f32; 2] {
        [HEADROOM * self.low.min(-1.0), HEADROOM * self.high.max(1.0)]
    }
}

/// The operators of a head.
#[derive(Clone, Copy)]
pub enum Form {
    /// `FULLY_CONNECTED` and `SOFTMAX`.
    Dense(LogitRange),
    /// What pycoral imprints: a `CONV_2D` that gives cosines, a `MUL` by this gain, `RESHAPE` and
    /// `SOFTMAX`.
    Cosines(f32),
}

/// The head computes in the embedding's type, which is float or 8 bits. Its probabilities are
/// converted to `output_type` if that is one of the three.
pub fn append(
    network: &mut Network,
    layer: &Linear,
    form: Form,
    output_type: ElementType,
) -> Result<(), Error> {
    let mut head = Head {
        element_type: network.info(network.output()).element_type(),
        network,
    };
    let classes = layer.classes();
    let width = layer.width();
    match form {
        Form::Dense(range) => {
            let operands = head.parameters(layer, &[classes, width])?;
            let logits = head.values("logits", &[1, classes], range.span())?;
            head.network
                .append("FULLY_CONNECTED", Options::new(), &operands, logits)?;
        }
        Form::Cosines(gain) => {
            head.reshape("embedding", &[1, 1, 1, width])?;
            let operands = head.parameters(layer, &[classes, 1, 1, width])?;
            let cosines = head.values("cosines", &[1, 1, 1, classes], [-1.0, 1.0])?;
            let strides = Options::new().with("stride_w", 1).with("stride_h", 1);
            head.network
                .append("CONV_2D", strides, &operands, cosines)?;
            let factor = head.values("gain", &[1], [0.0, gain])?;
            let factor = add_reals(head.network, factor, &[gain])?;
            let logits = head.values("scaled", &[1, 1, 1, classes], [-gain, gain])?;
            head.network
                .append("MUL", Options::new(), &[factor], logits)?;
            head.reshape("logits", &[1, classes])?;
        }
    }
    head.softmax(classes, output_type)
}

struct Head<'a> {
    network: &'a mut Network,
    element_type: ElementType,
}

impl Head<'_> {
    fn last(&self) -> &TensorInfo {
        self.network.info(self.network.output())
    }

    #[inline(never)]
    fn values(&self, name: &str, shape: &[usize], span: [f32; 2]) -> Result<TensorInfo, Error> {
        let is_quantized = self.element_type != ElementType::Float32;
        let quantization = is_quantized.then(|| affine(self.element_type, span));
        declare(name, self.element_type, shape, quantization)
    }

    fn reshape(&mut self, name: &str, shape: &[usize]) -> Result<(), Error> {
        if self.last().shape() == shape {
            return Ok(());
        }
        let output = declare(name, self.element_type, shape, self.last().quantization())?;
        let mut sizes: Vec<i32> = shape.iter().map(|&size| size as i32).collect();
        sizes[0] = -1;
        let sizes = self
            .network
            .add_integers(&format!("{name}_shape"), &sizes)?;
        self.network
            .append("RESHAPE", Options::new(), &[sizes], output)
    }

    /// Adds the weights and the bias.
    fn parameters(&mut self, layer: &Linear, shape: &[usize]) -> Result<[usize; 2], Error> {
        let Some(input) = self.last().quantization() else {
            let end = self.network.graph.nodes.len();
            let weights = add_dequantized(self.network, end, shape, &layer.weights)?;
            let bias = declare("bias", ElementType::Float32, &shape[..1], None)?;
            return Ok([weights, add_reals(self.network, bias, &layer.bias)?]);
        };
        let mut codes = match self.element_type {
            ElementType::Int8 => symmetric(span(&layer.weights)),
            other => affine(other, span(&layer.weights)),
        };
        // The bias is counted in steps of both scales, and must leave room in 32 bits for the sum.
        let [low, high] = span(&layer.bias);
        codes.scale = codes.scale.max(high.max(-low).max(1.0) / input.scale / 1e9);
        let sums = Quantization {
            scale: input.scale * codes.scale,
            zero_point: 0,
        };
        let weights = declare("weights", self.element_type, shape, Some(codes))?;
        let bias = declare("bias", ElementType::Int32, &shape[..1], Some(sums))?;
        let weights = add_reals(self.network, weights, &layer.weights)?;
        Ok([weights, add_reals(self.network, bias, &layer.bias)?])
    }

    fn softmax(&mut self, classes: usize, output_type: ElementType) -> Result<(), Error> {
        use ElementType::{Float32, Int8, UInt8};

        /// The quantization that TensorFlow Lite demands: steps of 1/256.
        const SPAN: [f32; 2] = [0.0, 255.0 / 256.0];
        let converts =
            output_type != self.element_type && matches!(output_type, Float32 | Int8 | UInt8);
        let name = if converts { "softmax" } else { "probabilities" };
        let output = self.values(name, &[1, classes], SPAN)?;
        self.network
            .append("SOFTMAX", Options::new().with("beta", 1.0), &[], output)?;
        if !converts {
            return Ok(());
        }
        self.element_type = output_type;
        let output = self.values("probabilities", &[1, classes], SPAN)?;
        let operator = if output_type == Float32 {
            "DEQUANTIZE"
        } else {
            "QUANTIZE"
        };
        self.network.append(operator, Options::new(), &[], output)
    }
}
