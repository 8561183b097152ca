//! The types, scales, biases and options of a convolution or a matrix product.

use itertools::Itertools;
use runecoral_kernels::{
    mixed::{Requantizer, Rounding, Symmetry, sums_layer},
    quantized::{self, OutputStage, QuantizedType},
};
use runecoral_model::tensor::{ElementType, ElementType::*};

use crate::{
    error::OpResult,
    operator::{Node, Operand},
    ops::common::Activation,
};

/// Signed bytes with a zero point of 0.
pub(in crate::ops) const SYMMETRIC: QuantizedType = QuantizedType {
    signed: true,
    zero_point: 0,
};

/// How the options of a matrix product say that a hybrid one quantizes its input.
pub(in crate::ops) fn input_symmetry(node: &Node) -> OpResult<Symmetry> {
    let is_asymmetric = node.option("asymmetric_quantize_inputs")?;
    Ok(if is_asymmetric {
        Symmetry::Asymmetric
    } else {
        Symmetry::Symmetric
    })
}

/// How sums are requantized.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Requantization {
    FixedPoint,
    /// In double precision, with one rounding.
    Float,
}

/// The tensors and options that decide a layer's arithmetic.
#[derive(Clone, Copy)]
pub(super) struct LayerParams<'a> {
    pub input: Operand<'a>,
    pub weights: Operand<'a>,
    pub bias: Option<Operand<'a>>,
    pub output: Operand<'a>,
    pub activation: Activation,
    /// The number of biases and of weight scales. A layer with more output channels repeats them.
    pub channels: usize,
    /// How a hybrid layer quantizes its input.
    pub symmetry: Symmetry,
    pub requantization: Requantization,
}

/// The combinations of input, weight and output types.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ComputeType {
    Float,
    /// Floats with 8-bit weights.
    Hybrid,
    /// Signed or unsigned, like the other 8-bit ones.
    Int8,
    Int8ToInt32,
    Int8ToInt16,
    /// 16-bit input and output, with 8-bit weights.
    Int16x8,
    /// 16-bit weights too.
    Int16,
}

impl<'a> LayerParams<'a> {
    /// With the options of a convolution.
    pub fn new(
        node: &Node<'a>,
        [input, weights]: [Operand<'a>; 2],
        bias: usize,
        channels: usize,
    ) -> OpResult<Self> {
        let bias = node
            .optional_input(bias)
            .filter(|bias| bias.element_count() > 0);
        let activation = node
            .options()
            .get_or(Activation::OPTION, Activation::None)?;
        let output = node.output(0)?;
        Ok(LayerParams {
            input,
            weights,
            bias,
            output,
            activation,
            channels,
            symmetry: Symmetry::Asymmetric,
            requantization: Requantization::FixedPoint,
        })
    }

    pub fn compute_type(&self) -> OpResult<ComputeType> {
        let types =
            [self.input, self.weights, self.output].map(|operand| operand.element_type().storage());
        let (compute_type, bias_types): (_, &[ElementType]) = match types {
            [Float32, Float32, Float32] => (ComputeType::Float, &[Float32]),
            [Float32, Int8 | UInt8, Float32] => (ComputeType::Hybrid, &[Float32]),
            [UInt8 | Int8, UInt8 | Int8, UInt8 | Int8] => (ComputeType::Int8, &[Int32]),
            [Int8, Int8, Int32] => (ComputeType::Int8ToInt32, &[Int32]),
            [UInt8 | Int8, UInt8 | Int8, Int16] => (ComputeType::Int8ToInt16, &[Int32]),
            [Int16, Int8, Int16] => (ComputeType::Int16x8, &[Int32, Int64]),
            [Int16, Int16, Int16] => (ComputeType::Int16, &[Int32, Int64]),
            _ => {
                return Err(unsupported!(
                    "taking {} by way of {} to {}",
                    self.input,
                    self.weights,
                    self.output
                ));
            }
        };
        self.activation.bounds()?;
        if let Some(bias) = self.bias {
            ensure!(
                bias.of_types(bias_types)?.element_count() == self.channels,
                "{bias} should have {} elements",
                self.channels
            );
        }
        Ok(compute_type)
    }

    /// Whether the weights and the bias are known at load.
    pub fn is_constant(&self) -> bool {
        self.weights.is_constant() && self.bias.is_none_or(Operand::is_constant)
    }

    pub fn weight_scales(&self, count: usize) -> OpResult<Vec<f32>> {
        let all = self.weights.info().channel_quantization();
        ensure!(
            all.len() == 1 || all.len() == self.channels,
            "{} needs 1 or {} scales",
            self.weights,
            self.channels
        );
        let scales = all.iter().map(|channel| channel.scale).collect_vec();
        Ok(repeated(&scales, count))
    }

    pub fn weight_type(&self) -> OpResult<QuantizedType> {
        let mut zero_points = self
            .weights
            .channel_quantization()
            .iter()
            .map(|quantization| quantization.zero_point);
        let zero_point = zero_points
            .all_equal_value()
            .map_err(|_| invalid!("{} needs one zero point", self.weights))?;
        Ok(QuantizedType {
            signed: self.weights.element_type() != UInt8,
            zero_point,
        })
    }

    fn factors(&self, count: usize) -> OpResult<Vec<f64>> {
        let input = f64::from(self.input.quantized()?.scale);
        let output = f64::from(self.output.quantized()?.scale);
        let factor = |&scale: &f32| input * f64::from(scale) / output;
        Ok(self.weight_scales(count)?.iter().map(factor).collect())
    }

    pub fn float_bias(&self, count: usize) -> OpResult<Vec<f32>> {
        let values = self.bias.map_or(Ok(&[0.0][..]), Operand::values)?;
        Ok(repeated(values, count))
    }

    fn integer_bias(&self, count: usize) -> OpResult<Vec<i64>> {
        let Some(bias) = self.bias else {
            return Ok(vec![0; count]);
        };
        Ok(repeated(&bias.integers()?.collect_vec(), count))
    }

    /// Calls `pack` with the arithmetic of an 8-bit layer that has `count` output channels.
    pub fn with_byte_layer<T>(
        &self,
        count: usize,
        pack: impl FnOnce(&quantized::Layer) -> T,
    ) -> OpResult<T> {
        let bias = self
            .integer_bias(count)?
            .into_iter()
            .map(|bias| bias as i32)
            .collect_vec();
        if self.compute_type()? == ComputeType::Int8ToInt32 {
            return Ok(pack(&quantized::Layer {
                bias: &bias,
                ..sums_layer(SYMMETRIC, SYMMETRIC)
            }));
        }
        let factors = self.factors(count)?;
        let output = self.activation.bytes_output(self.output)?;
        let output_stage = match self.requantization {
            Requantization::Float => OutputStage::Float(&factors, output),
            Requantization::FixedPoint => OutputStage::DoubleRounding(&factors, output),
        };
        Ok(pack(&quantized::Layer {
            input: self.input.quantized_type()?,
            weights: self.weight_type()?,
            bias: &bias,
            output_stage,
        }))
    }

    /// How `count` channels of sums become `i16`.
    pub fn requantizer(&self, count: usize) -> OpResult<Requantizer> {
        let has_narrow_bias = self.bias.is_some_and(|bias| bias.element_type() == Int32);
        let rounding = match self.requantization {
            Requantization::Float => Rounding::Float,
            Requantization::FixedPoint if has_narrow_bias => Rounding::Double,
            Requantization::FixedPoint => Rounding::ReducedMultiplier,
        };
        let (low, high) = self.activation.quantized_bounds(self.output)?;
        let zero_point = self.output.quantized()?.zero_point;
        Ok(Requantizer::new(
            rounding,
            self.factors(count)?,
            self.integer_bias(count)?,
            zero_point,
            (low as i16, high as i16),
        ))
    }
}

/// `count` elements, which go through `values` again and again.
fn repeated<T: Copy>(values: &[T], count: usize) -> Vec<T> {
    let mut all = values.repeat(count.div_ceil(values.len().max(1)));
    all.truncate(count);
    all
}
