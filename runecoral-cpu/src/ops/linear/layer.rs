//! Packed weights in every number system, which all operators of the family come down to.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use itertools::Itertools;
use runecoral_kernels::{
    ConvShape, Cpu, ThreadPool, Window, float,
    mixed::{Conv16x8, Hybrid, HybridLayer, Requantizer, Rounding, Symmetry, sums_layer},
    quantized::{self, OutputStage, QuantizedType},
};
use runecoral_model::tensor::{ElementType, ElementType::*};

use crate::{
    error::OpResult,
    operator::{Node, Operand},
    ops::common::Activation,
};

const SYMMETRIC: QuantizedType = QuantizedType {
    signed: true,
    zero_point: 0,
};

/// How the weights connect channels.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Wiring {
    /// `[output channels, height, width, input channels / groups]`
    Groups(usize),
    /// `[height, width, output channels]`
    Depthwise,
}

/// The sizes of a layer.
#[derive(Debug, Clone, Copy)]
pub(super) struct Geometry {
    pub shape: ConvShape,
    pub wiring: Wiring,
    pub images: usize,
}

impl Geometry {
    /// A matrix product, in which each row counts as an image of one pixel.
    pub fn product(rows: usize, depth: usize, columns: usize) -> Geometry {
        Geometry {
            shape: ConvShape::of_row(depth, columns),
            wiring: Wiring::Groups(1),
            images: rows,
        }
    }

    /// About the most memory that a [`Layer`] holds, for weights of `weight_size` bytes. Odd shapes
    /// take far more than their weights do: each group fills whole vectors, and each pixel of a
    /// band has an entry in a table.
    pub fn packed_size(&self, weight_size: usize) -> usize {
        let product = |factors: &[usize]| {
            factors
                .iter()
                .fold(1usize, |product, &factor| product.saturating_mul(factor))
        };
        let ConvShape {
            window: Window { rows, columns },
            input_channels,
            output_channels,
        } = self.shape;
        let (groups, depth) = match self.wiring {
            Wiring::Groups(groups) => (groups, input_channels / groups),
            Wiring::Depthwise => (1, 1),
        };
        let lanes = product(&[groups, (output_channels / groups).next_multiple_of(16)]);
        let is_dense_bytes = (self.wiring, weight_size) == (Wiring::Groups(1), 1);
        let packed_weight = if is_dense_bytes {
            quantized::Conv::weight_growth(&self.shape)
        } else {
            2 * weight_size
        };
        let weights = product(&[
            lanes,
            rows.kernel,
            columns.kernel,
            depth.next_multiple_of(4),
            packed_weight,
        ]);
        let band_rows = product(&[8, rows.kernel, rows.dilation]).min(rows.output);
        let small_band = 300 + (48 << 10) / (input_channels + output_channels).max(1);
        let parts = [
            weights,
            product(&[lanes, 48]),
            product(&[band_rows, columns.output, 8]),
            8 * small_band,
        ];
        parts.into_iter().fold(0, usize::saturating_add)
    }

    pub fn multiply_adds(&self) -> u64 {
        let depth = match self.wiring {
            Wiring::Groups(groups) => self.shape.input_channels / groups,
            Wiring::Depthwise => 1,
        };
        let Window { rows, columns } = self.shape.window;
        let factors = [
            self.images,
            self.shape.output_len(),
            rows.kernel,
            columns.kernel,
            depth,
        ];
        factors.iter().fold(1u64, |product, &factor| {
            product.saturating_mul(factor as u64)
        })
    }
}

/// The tensors and options that decide a layer's arithmetic.
#[derive(Clone, Copy)]
pub(super) struct Numbers<'a> {
    pub input: Operand<'a>,
    pub weights: Operand<'a>,
    pub bias: Option<Operand<'a>>,
    pub output: Operand<'a>,
    pub activation: Activation,
    /// The number of biases and of weight scales. A layer with more output channels repeats them.
    pub channels: usize,
    /// How a hybrid layer quantizes its input.
    pub asymmetric: bool,
    /// Whether sums are rescaled in double precision, not in fixed point.
    pub rounds_once: bool,
}

/// The combinations of input, weight and output types.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum System {
    Float,
    Hybrid,
    Bytes,
    BytesToSums,
    BytesToWide,
    Wide,
    WideWeights,
}

impl<'a> Numbers<'a> {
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
        Ok(Numbers {
            input,
            weights,
            bias,
            output,
            activation,
            channels,
            asymmetric: true,
            rounds_once: false,
        })
    }

    pub fn system(&self) -> OpResult<System> {
        let types =
            [self.input, self.weights, self.output].map(|operand| operand.element_type().storage());
        let (system, bias_types): (_, &[ElementType]) = match types {
            [Float32, Float32, Float32] => (System::Float, &[Float32]),
            [Float32, Int8 | UInt8, Float32] => (System::Hybrid, &[Float32]),
            [UInt8 | Int8, UInt8 | Int8, UInt8 | Int8] => (System::Bytes, &[Int32]),
            [Int8, Int8, Int32] => (System::BytesToSums, &[Int32]),
            [UInt8 | Int8, UInt8 | Int8, Int16] => (System::BytesToWide, &[Int32]),
            [Int16, Int8, Int16] => (System::Wide, &[Int32, Int64]),
            [Int16, Int16, Int16] => (System::WideWeights, &[Int32, Int64]),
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
        Ok(system)
    }

    /// Whether the weights and the bias are known at load.
    pub fn is_constant(&self) -> bool {
        self.weights.is_constant() && self.bias.is_none_or(Operand::is_constant)
    }

    fn weight_scales(&self, count: usize) -> OpResult<impl Iterator<Item = f32> + use<'a>> {
        let all = self.weights.info().channel_quantization();
        ensure!(
            all.len() == 1 || all.len() == self.channels,
            "{} needs 1 or {} scales",
            self.weights,
            self.channels
        );
        Ok(all
            .iter()
            .map(|quantization| quantization.scale)
            .cycle()
            .take(count))
    }

    fn weight_code(&self) -> OpResult<QuantizedType> {
        let zero_points = self
            .weights
            .channel_quantization()
            .iter()
            .map(|quantization| quantization.zero_point);
        let zero_point = { zero_points }
            .all_equal_value()
            .map_err(|_| invalid!("{} needs one zero point", self.weights))?;
        Ok(QuantizedType {
            signed: self.weights.element_type() != UInt8,
            zero_point,
        })
    }

    fn factors(&self, count: usize) -> OpResult<Vec<f64>> {
        let (input, output) = (
            f64::from(self.input.quantized()?.scale),
            f64::from(self.output.quantized()?.scale),
        );
        Ok(self
            .weight_scales(count)?
            .map(|scale| input * f64::from(scale) / output)
            .collect())
    }

    fn float_bias(&self, count: usize) -> OpResult<Vec<f32>> {
        Ok(self
            .bias
            .map_or(Ok(&[0.0][..]), Operand::values)?
            .iter()
            .copied()
            .cycle()
            .take(count)
            .collect())
    }

    fn integer_bias(&self, count: usize) -> OpResult<Vec<i64>> {
        self.bias.map_or(Ok(vec![0; count]), |bias| {
            Ok(bias.integers()?.cycle().take(count).collect())
        })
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
        if self.system()? == System::BytesToSums {
            return Ok(pack(&quantized::Layer {
                bias: &bias,
                ..sums_layer(SYMMETRIC, SYMMETRIC)
            }));
        }
        let (factors, output) = (
            self.factors(count)?,
            self.activation.bytes_output(self.output)?,
        );
        let output_stage = if self.rounds_once {
            OutputStage::Float(&factors, output)
        } else {
            OutputStage::DoubleRounding(&factors, output)
        };
        Ok(pack(&quantized::Layer {
            input: self.input.code()?,
            weights: self.weight_code()?,
            bias: &bias,
            output_stage,
        }))
    }

    /// How `count` channels of sums become `i16`.
    pub fn rescale(&self, count: usize) -> OpResult<Requantizer> {
        let rounding = match self.bias.map(|bias| bias.element_type()) {
            _ if self.rounds_once => Rounding::Float,
            Some(Int32) => Rounding::Double,
            _ => Rounding::ReducedMultiplier,
        };
        let ((low, high), zero_point) = (
            self.activation.quantized_bounds(self.output)?,
            self.output.quantized()?.zero_point,
        );
        Ok(Requantizer::new(
            rounding,
            self.factors(count)?,
            self.integer_bias(count)?,
            zero_point,
            (low as i16, high as i16),
        ))
    }
}

/// Weights in the order that a kernel reads them.
pub(super) enum Layer {
    Float(float::Conv),
    Hybrid(Hybrid),
    Bytes(Arc<quantized::Conv>),
    BytesToWide(Conv16x8),
    /// With the zero point of the input.
    Wide(Conv16x8, i16),
}

impl Layer {
    /// `weights` are aligned for their type, and laid out as the geometry's wiring says.
    pub fn new(
        cpu: Cpu,
        geometry: &Geometry,
        numbers: &Numbers,
        weights: &[u8],
    ) -> OpResult<Layer> {
        let Geometry {
            shape,
            wiring,
            images,
        } = *geometry;
        let count = shape.output_channels;
        let pack = |images: usize, layer: &quantized::Layer| match wiring {
            Wiring::Groups(groups) => {
                quantized::Conv::batched(cpu, shape, groups, images, weights, layer)
            }
            Wiring::Depthwise => quantized::Conv::depthwise(cpu, shape, weights, layer),
        };
        Ok(match numbers.system()? {
            System::Float => {
                let (weights, bias) = (cast_slice(weights), numbers.float_bias(count)?);
                let activation = numbers.activation.for_floats()?;
                Layer::Float(match wiring {
                    Wiring::Groups(groups) => {
                        float::Conv::new(cpu, shape, groups, weights, &bias, activation)
                    }
                    Wiring::Depthwise => {
                        float::Conv::depthwise(cpu, shape, weights, &bias, activation)
                    }
                })
            }
            System::Hybrid => {
                let layer = HybridLayer {
                    scales: numbers.weight_scales(count)?.collect(),
                    bias: numbers.float_bias(count)?,
                    symmetry: if numbers.asymmetric {
                        Symmetry::Asymmetric
                    } else {
                        Symmetry::Symmetric
                    },
                    bounds: numbers.activation.bounds()?,
                };
                // Old converters declared these signed weights as `u8`.
                Layer::Hybrid(Hybrid::new(
                    cpu,
                    shape,
                    pack(images, &sums_layer(SYMMETRIC, SYMMETRIC)),
                    layer,
                ))
            }
            System::Bytes | System::BytesToSums => Layer::Bytes(
                numbers
                    .with_byte_layer(count, |layer| pack(images, layer))?
                    .into(),
            ),
            System::BytesToWide => {
                let sums = pack(
                    images,
                    &sums_layer(numbers.input.code()?, numbers.weight_code()?),
                );
                Layer::BytesToWide(Conv16x8::new(cpu, shape, sums, numbers.rescale(count)?))
            }
            System::Wide => {
                let sums = pack(
                    images.saturating_mul(2),
                    &sums_layer(SYMMETRIC, numbers.weight_code()?),
                );
                Layer::Wide(
                    Conv16x8::new(cpu, shape, sums, numbers.rescale(count)?),
                    numbers.input.quantized()?.zero_point as i16,
                )
            }
            System::WideWeights => return Err(unsupported!("the type of {}", numbers.weights)),
        })
    }

    pub fn scratch_len(&self, images: usize, threads: usize) -> usize {
        match self {
            Layer::Float(layer) => layer.scratch_len(threads),
            Layer::Bytes(layer) => layer.scratch_len(threads),
            Layer::Hybrid(layer) => layer.scratch_len(images, threads),
            Layer::BytesToWide(layer) | Layer::Wide(layer, _) => layer.scratch_len(images, threads),
        }
    }

    /// Computes as many images as `output` holds. Both tensors are aligned for their types.
    pub fn run(&self, input: &[u8], output: &mut [u8], scratch: &mut [u8], pool: &ThreadPool) {
        match self {
            Layer::Bytes(layer) => layer.run(input, output, scratch, pool),
            Layer::Float(layer) => {
                layer.run(elements(input), cast_slice_mut(output), scratch, pool)
            }
            Layer::Hybrid(layer) => {
                layer.run(elements(input), cast_slice_mut(output), scratch, pool)
            }
            Layer::BytesToWide(layer) => {
                layer.run_on_bytes(input, cast_slice_mut(output), scratch, pool)
            }
            Layer::Wide(layer, zero) => layer.run(
                elements(input),
                *zero,
                cast_slice_mut(output),
                scratch,
                pool,
            ),
        }
    }
}

/// An empty tensor need not be aligned.
pub(super) fn elements<T: bytemuck::Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() {
        &[]
    } else {
        cast_slice(bytes)
    }
}

/// Packs constant weights once for all contexts. Others are packed for each run, which prepares the
/// node again.
pub(super) fn packed<T: Send + Sync + 'static>(
    node: &Node,
    numbers: &Numbers,
    pack: impl FnOnce() -> OpResult<T>,
) -> OpResult<Arc<T>> {
    if numbers.is_constant() {
        node.shared(pack)
    } else {
        pack().map(Arc::new)
    }
}
