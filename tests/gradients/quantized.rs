//! Quantized layers pass gradients straight through their dequantized weights.

use runecoral::{Quantization, TensorId, f16, num_traits::PrimInt};

use super::*;

const IMAGE: [usize; 4] = [2, 5, 5, 4];
const RELU6: i32 = 3;

/// How a model stores its numbers.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Storage {
    Float,
    HalfWeights,
    /// Floats, with weights of 8 bits.
    Hybrid,
    /// The same, from converters that declared the signed weights as `u8`.
    OldHybrid,
    Unsigned,
    /// With a scale for each channel of the weights.
    Signed,
    Wide,
}

/// Every number is a multiple of this, so that each storage holds the same network.
const UNIT: f32 = 1.0 / 16.0;

fn steps(count: usize, seed: u64) -> Vec<f32> {
    let units = noise(count, seed).into_iter();
    units.map(|number| (number * 8.0).round() * UNIT).collect()
}

fn codes<T: PrimInt>(values: &[f32], scale: impl Fn(usize) -> f32, zero_point: i32) -> Vec<T> {
    let code = |(index, &value): (usize, &f32)| {
        let scale = scale(index);
        Quantization { scale, zero_point }.quantize(value)
    };
    values.iter().enumerate().map(code).collect()
}

impl Storage {
    fn activation(self, name: &str, shape: &[usize], scale: f32) -> TensorSpec {
        let (element_type, zero_point) = match self {
            Storage::Unsigned => (ElementType::UInt8, 120),
            Storage::Signed => (ElementType::Int8, -8),
            Storage::Wide => (ElementType::Int16, 0),
            _ => return floats(name, shape),
        };
        let spec = TensorSpec::new(name, element_type, shape);
        spec.with_quantization(Quantization { scale, zero_point })
    }

    /// The weights and the bias of a layer whose input has a scale of [`UNIT`].
    fn layer(self, graph: &mut GraphBuilder, shape: &[usize], axis: usize) -> [TensorId; 2] {
        let channels = shape[axis];
        let weights = steps(shape.iter().product(), 1);
        let bias = steps(channels, 2);
        let per_channel = matches!(self, Storage::Signed | Storage::Wide);
        let scale = |channel: usize| UNIT / (1 + channel % 2 * usize::from(per_channel)) as f32;
        let run: usize = shape[axis + 1..].iter().product();
        let weight_scale = |index: usize| scale(index / run % channels);
        let spec = |name, element_type, shape: &[usize], axis, factor: f32, zero_point| {
            let own = |channel| Quantization {
                scale: scale(channel) * factor,
                zero_point,
            };
            let all: Vec<_> = (0..if per_channel { channels } else { 1 })
                .map(own)
                .collect();
            TensorSpec::new(name, element_type, shape).with_channel_quantization(axis, &all)
        };
        let bytes = |element_type, zero| spec("weights", element_type, shape, axis, 1.0, zero);
        let signed = codes::<i8>(&weights, weight_scale, 0);
        let weights = match self {
            Storage::Float => graph.constant_as(floats("weights", shape), &weights),
            Storage::HalfWeights => {
                let halves: Vec<_> = weights.into_iter().map(f16::from_f32).collect();
                let spec = TensorSpec::new("weights", ElementType::Float16, shape);
                let stored = graph.constant_as(spec, &halves);
                let widened = graph.tensor(floats("widened", shape));
                graph.operator("DEQUANTIZE", &[stored], &[widened], Options::new());
                widened
            }
            Storage::OldHybrid => {
                let unsigned: &[u8] = bytemuck::cast_slice(&signed);
                graph.constant_as(bytes(ElementType::UInt8, 0), unsigned)
            }
            Storage::Unsigned => {
                let unsigned = codes::<u8>(&weights, weight_scale, 131);
                graph.constant_as(bytes(ElementType::UInt8, 131), &unsigned)
            }
            _ => graph.constant_as(bytes(ElementType::Int8, 0), &signed),
        };
        if !per_channel && self != Storage::Unsigned {
            return [
                weights,
                graph.constant_as(floats("bias", &[channels]), &bias),
            ];
        }
        let sums = codes::<i32>(&bias, |channel| scale(channel) * UNIT, 0);
        let spec = spec("bias", ElementType::Int32, &[channels], 0, UNIT, 0);
        [weights, graph.constant_as(spec, &sums)]
    }

    /// One layer between conversions from and to `f32`.
    fn model(self, operator: &str) -> Model {
        let sliding = Options::new().with("stride_h", 2).with("stride_w", 1);
        let (shape, axis, options): (&[usize], _, _) = match operator {
            "CONV_2D" => (&[6, 3, 3, 4], 0, sliding),
            "DEPTHWISE_CONV_2D" => (&[1, 3, 3, 8], 3, sliding),
            _ => (&[6, 20], 0, Options::new()),
        };
        let mut graph = GraphBuilder::new();
        let x = graph.input(floats("x", &IMAGE));
        let [weights, bias] = self.layer(&mut graph, shape, axis);
        let is_integer = self.activation("", &[], UNIT) != floats("", &[]);
        let conversions = if is_integer {
            ["QUANTIZE", "DEQUANTIZE"]
        } else {
            ["CAST", "CAST"]
        };
        let input = graph.tensor(self.activation("input", &[], UNIT));
        let sums = graph.tensor(self.activation("sums", &[], UNIT));
        let y = graph.tensor(floats("y", &[]));
        graph.operator(conversions[0], &[x], &[input], Options::new());
        graph.operator(operator, &[input, weights, bias], &[sums], options);
        graph.operator(conversions[1], &[sums], &[y], Options::new());
        graph.output(y);
        finish(graph)
    }
}

const STORAGES: [Storage; 6] = [
    Storage::HalfWeights,
    Storage::Hybrid,
    Storage::OldHybrid,
    Storage::Unsigned,
    Storage::Signed,
    Storage::Wide,
];

fn image() -> Vec<f32> {
    steps(IMAGE.iter().product(), 3)
}

fn gradients(model: &Model) -> Vec<Vec<f32>> {
    let model = load(model);
    let wanted = ["x", "weights", "bias"].map(|name| model.find(name).unwrap());
    let image = image();
    let recording = model.forward(&[Tensor::from_slice(&image, &IMAGE)], &wanted);
    let recording = recording.unwrap();
    let count = recording.values(model.outputs()[0]).unwrap().len();
    recording.backward(&[&noise(count, 4)]).unwrap()
}

#[test]
fn every_storage_gives_the_gradients_of_the_float_layer() {
    for operator in ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"] {
        let expected = gradients(&Storage::Float.model(operator));
        for storage in STORAGES {
            println!("{operator} {storage:?}");
            for (got, expected) in gradients(&storage.model(operator)).iter().zip(&expected) {
                assert_close(got, expected, 1e-5);
            }
        }
    }
}

#[test]
fn a_saved_model_gives_what_the_trained_one_did() {
    let image = image();
    let inputs = [Tensor::from_slice(&image, &IMAGE)];
    for storage in STORAGES {
        let mut model = load(&storage.model("CONV_2D"));
        let before = model.forward(&inputs, &[]).unwrap();
        for (weight, seed) in model.weights().into_iter().zip(5..) {
            let count = model.info(weight).unwrap().element_count();
            model.set_weight(weight, &steps(count, seed)).unwrap();
        }
        let after = model.forward(&inputs, &[]).unwrap();
        assert_ne!(after.output(0), before.output(0), "{storage:?}");

        let saved = Model::from_bytes(&model.to_bytes().unwrap()).unwrap();
        let mut context = InferenceContext::builder().load(&saved).unwrap();
        context.run(&inputs).unwrap();
        assert_eq!(after.output(0), context.output(0), "{storage:?}");
        let weights = model.find("weights").unwrap();
        assert_eq!(load(&saved).weight(weights), model.weight(weights));
    }
}

#[test]
fn steps_smaller_than_the_quantization_add_up() {
    let mut model = load(&Storage::Unsigned.model("FULLY_CONNECTED"));
    let weights = model.find("weights").unwrap();
    let first = model.weight(weights).unwrap();
    for _ in 0..10 {
        let mut values = model.weight(weights).unwrap();
        values[0] += UNIT / 10.0;
        values[1] += 100.0;
        model.set_weight(weights, &values).unwrap();
    }
    let saved = load(&Model::from_bytes(&model.to_bytes().unwrap()).unwrap());
    let largest = f32::from(255 - 131u8) * UNIT;
    let expected = [first[0] + UNIT, largest, first[2]];
    assert_eq!(saved.weight(weights).unwrap()[..3], expected);

    let error = model.set_weight(weights, &vec![f32::NAN; first.len()]);
    assert_mentions(error.unwrap_err(), &["weights: u8[6,20]", "NaN"]);
}

/// Converters often drop a ReLU6 and give the output its range instead.
#[test]
fn no_gradient_passes_where_an_output_is_clamped() {
    let quantized = |name, scale, zero_point| {
        let spec = TensorSpec::new(name, ElementType::UInt8, &[3]);
        spec.with_quantization(Quantization { scale, zero_point })
    };
    for (activation, scale, zero_point) in [(0, 6.0 / 255.0, 0), (RELU6, 0.1, 100)] {
        let mut graph = GraphBuilder::new();
        let x = graph.input(quantized("x", 0.1, 100));
        let y = graph.tensor(quantized("y", scale, zero_point));
        let options = Options::new().with("fused_activation_function", activation);
        graph.operator("ADD", &[x, x], &[y], options);
        graph.output(y);
        let model = load(&finish(graph));
        let input = Tensor::from_slice(&[90u8, 110, 140], &[3]);
        let recording = model.forward(&[input], &model.inputs()).unwrap();
        assert_eq!(recording.backward(&[&[1.0; 3]]).unwrap(), [[0.0, 2.0, 0.0]]);
    }
}

/// The gradient of two `codes` of `scales[0]`, through a pool of each alone to `scales[1]`.
fn pooled(operator: &str, activation: i32, scales: [f32; 2], codes: [u8; 2]) -> Vec<f32> {
    let shape = [1, 1, 2, 1];
    let [x, y] = scales.map(|scale| {
        let zero_point = 0;
        TensorSpec::new("", ElementType::UInt8, &shape)
            .with_quantization(Quantization { scale, zero_point })
    });
    let mut graph = GraphBuilder::new();
    let x = graph.input(x);
    let y = graph.tensor(y);
    let mut options = Options::new().with("fused_activation_function", activation);
    for name in ["stride_h", "stride_w", "filter_height", "filter_width"] {
        options = options.with(name, 1);
    }
    graph.operator(operator, &[x], &[y], options);
    graph.output(y);
    let model = load(&finish(graph));
    let recording = model.forward(&[Tensor::from_slice(&codes, &shape)], &model.inputs());
    recording.unwrap().backward(&[&[1.0; 2]]).unwrap().remove(0)
}

#[test]
fn a_pool_passes_no_gradient_where_its_activation_clamps() {
    for operator in ["AVERAGE_POOL_2D", "MAX_POOL_2D"] {
        // The nearest to 6 that this scale has is 5.98.
        assert_eq!(pooled(operator, RELU6, [0.13; 2], [45, 99]), [1.0, 0.0]);
        assert_eq!(pooled(operator, 0, [0.13; 2], [0, 255]), [1.0, 1.0]);
    }
}

#[test]
fn a_max_pool_passes_gradients_between_scales_that_differ_slightly() {
    let scales = [0.125, 0.125f32.next_up()];
    assert_eq!(pooled("MAX_POOL_2D", 0, scales, [32, 64]), [1.0, 1.0]);
}
