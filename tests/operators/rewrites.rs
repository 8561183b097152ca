//! Operators that are merged at load give what they give one at a time.

use std::rc::Rc;

use itertools::{Itertools, iproduct};
use runecoral::{
    ElementType::{self, *},
    GraphBuilder, InferenceContext, Isa, ModelBuilder, Quantization, Tensor, TensorId, TensorSpec,
    ops::Options,
};

type Constants = Rc<dyn Fn(&mut GraphBuilder) -> Vec<TensorId>>;

/// Numbered as in the schema.
#[derive(Clone, Copy)]
enum Padding {
    Same = 0,
    Valid = 1,
}

struct Layer {
    operator: &'static str,
    sources: Vec<usize>,
    constants: Constants,
    options: Options,
}

/// Tensor 0 is the input, and tensor `n + 1` the result of layer `n`.
struct Network {
    element_type: ElementType,
    shapes: Vec<[usize; 4]>,
    quantizations: Vec<Quantization>,
    layers: Vec<Layer>,
}

fn noise(count: usize, seed: usize) -> impl Iterator<Item = i8> {
    (0..count).map(move |at| {
        (((at + 977 * seed) as u32)
            .wrapping_mul(0x9E37_79B9)
            .wrapping_pow(3)
            >> 24) as i8
    })
}

impl Network {
    fn new(element_type: ElementType, shape: [usize; 4]) -> Network {
        let quantizations = vec![Quantization {
            scale: 0.03,
            zero_point: -7,
        }];
        Network {
            element_type,
            shapes: vec![shape],
            quantizations,
            layers: Vec::new(),
        }
    }

    fn add(&mut self, layer: Layer, shape: [usize; 4]) -> usize {
        self.quantizations.push(match layer.operator {
            "PAD" => self.quantizations[layer.sources[0]],
            "LOGISTIC" => Quantization {
                scale: 1.0 / 256.0,
                zero_point: -128,
            },
            _ => Quantization {
                scale: 0.03,
                zero_point: 11 - 9 * self.layers.len() as i32,
            },
        });
        self.layers.push(layer);
        self.shapes.push(shape);
        self.layers.len()
    }

    fn elementwise(&mut self, operator: &'static str, sources: &[usize]) -> usize {
        let layer = Layer {
            operator,
            sources: sources.into(),
            constants: Rc::new(|_| vec![]),
            options: Options::new(),
        };
        self.add(layer, self.shapes[sources[0]])
    }

    fn pad(&mut self, source: usize, margins: [[usize; 2]; 4]) -> usize {
        let shape = std::array::from_fn(|axis| {
            self.shapes[source][axis] + margins[axis][0] + margins[axis][1]
        });
        let margins = margins
            .as_flattened()
            .iter()
            .map(|&margin| margin as i32)
            .collect_vec();
        let constants: Constants = Rc::new(move |graph| vec![graph.constant(&margins, &[4, 2])]);
        self.add(
            Layer {
                operator: "PAD",
                sources: vec![source],
                constants,
                options: Options::new(),
            },
            shape,
        )
    }

    /// Depthwise without `filters`.
    fn conv(
        &mut self,
        source: usize,
        filters: Option<usize>,
        kernel: usize,
        stride: usize,
        padding: Padding,
    ) -> usize {
        let [images, height, width, depth] = self.shapes[source];
        let seed = self.layers.len();
        let (operator, weights, channels) = match filters {
            Some(filters) => ("CONV_2D", [filters, kernel, kernel, depth], filters),
            None => ("DEPTHWISE_CONV_2D", [1, kernel, kernel, depth], depth),
        };
        let count = weights.iter().product::<usize>();
        let element_type = self.element_type;
        let scale = 0.013 / ((count / channels) as f32).sqrt();
        let constants: Constants = Rc::new(move |graph| match element_type {
            Float32 => [&weights[..], &[channels]]
                .map(|shape| {
                    let values =
                        noise(shape.iter().product(), seed).map(|value| scale * f32::from(value));
                    graph.constant(&values.collect_vec(), shape)
                })
                .into(),
            _ => {
                let spec = TensorSpec::new("w", Int8, &weights).with_quantization(Quantization {
                    scale,
                    zero_point: 0,
                });
                let bias = noise(channels, seed).map(i32::from).collect_vec();
                vec![
                    graph.constant_as(spec, &noise(count, seed).collect_vec()),
                    graph.constant(&bias, &[channels]),
                ]
            }
        });
        let options = Options::new()
            .with("padding", padding as i32)
            .with("stride_w", stride as i32)
            .with("stride_h", stride as i32);
        let lost = match padding {
            Padding::Same => 0,
            Padding::Valid => kernel - 1,
        };
        let [height, width] = [height, width].map(|size| (size - lost).div_ceil(stride));
        self.add(
            Layer {
                operator,
                sources: vec![source],
                constants,
                options,
            },
            [images, height, width, channels],
        )
    }

    fn spec(&self, tensor: usize) -> TensorSpec {
        let spec = TensorSpec::new("t", self.element_type, &self.shapes[tensor]);
        if self.element_type == Int8 {
            spec.with_quantization(self.quantizations[tensor])
        } else {
            spec
        }
    }

    /// A model of the layers that compute `results`, with one output.
    fn model(&self, inputs: &[usize], results: impl Iterator<Item = usize>) -> Vec<u8> {
        let mut graph = GraphBuilder::new();
        let mut ids = vec![TensorId::OMITTED; self.shapes.len()];
        for &input in inputs {
            ids[input] = graph.input(self.spec(input));
        }
        let last = results.map(|result| {
            let layer = &self.layers[result - 1];
            let inputs = layer
                .sources
                .iter()
                .map(|&source| ids[source])
                .chain((layer.constants)(&mut graph))
                .collect_vec();
            ids[result] = graph.tensor(self.spec(result));
            graph.operator(
                layer.operator,
                &inputs,
                &[ids[result]],
                layer.options.clone(),
            );
            ids[result]
        });
        let last = last.fold(TensorId::OMITTED, |_, id| id);
        graph.output(last);
        ModelBuilder::new(graph).to_bytes().unwrap()
    }

    fn run(&self, context: &mut InferenceContext, inputs: &[usize], values: &[Vec<u8>]) -> Vec<u8> {
        let tensor = |&input: &usize| Tensor {
            element_type: self.element_type,
            buffer: &values[input],
            shape: self.shapes[input].iter().map(|&size| size as i32).collect(),
        };
        context
            .run(&inputs.iter().map(tensor).collect_vec())
            .unwrap();
        context.output(0).unwrap().buffer.to_vec()
    }

    /// Checks that the whole network takes so many `steps`, and gives what its layers give as
    /// models of their own.
    #[track_caller]
    fn assert_merges_into(&self, steps: usize) {
        let input = noise(self.shapes[0].iter().product(), 99);
        let mut values: Vec<Vec<u8>> = vec![match self.element_type {
            Float32 => input
                .flat_map(|value| (f32::from(value) / 40.0).to_ne_bytes())
                .collect(),
            _ => input.map(|value| value as u8).collect(),
        }];
        for (result, layer) in (1..).zip(&self.layers) {
            let inputs = layer.sources.iter().copied().unique().collect_vec();
            let mut context = InferenceContext::builder()
                .load_bytes(&self.model(&inputs, result..=result))
                .unwrap();
            values.push(self.run(&mut context, &inputs, &values));
        }
        let whole = self.model(&[0], 1..self.shapes.len());
        let expected = values.last().unwrap();
        assert!(
            expected.iter().unique().count() > 20,
            "the results are too alike to show anything"
        );
        let fast = Isa::available().filter(|&isa| isa != Isa::Scalar);
        for (isa, threads) in iproduct!(fast, 1..=3) {
            let mut context = InferenceContext::builder()
                .isa(isa)
                .threads(threads)
                .load_bytes(&whole)
                .unwrap();
            let got = self.run(&mut context, &[0], &values);
            let floats = |bytes| bytemuck::pod_collect_to_vec::<u8, f32>(bytes).into_iter();
            let agrees = match self.element_type {
                Float32 => floats(&got)
                    .zip_eq(floats(expected))
                    .all(|(a, b)| (a - b).abs() < 1e-4),
                _ => got == *expected,
            };
            assert!(agrees, "{isa} on {threads} threads");
            assert_eq!(
                context.profile().unwrap().len(),
                steps,
                "{isa} on {threads} threads"
            );
        }
    }
}

#[test]
fn convolutions_do_their_own_padding() {
    for (element_type, filters, padding) in iproduct!(
        [Int8, Float32],
        [None, Some(9)],
        [Padding::Same, Padding::Valid]
    ) {
        let mut network = Network::new(element_type, [2, 11, 9, 5]);
        let padded = network.pad(0, [[0, 0], [2, 1], [0, 4], [0, 0]]);
        network.conv(padded, filters, 3, 2, padding);
        network.assert_merges_into(1);
    }
}

#[test]
fn functions_of_one_byte_become_one_table() {
    let mut network = Network::new(Int8, [1, 16, 16, 4]);
    let gate = network.elementwise("LOGISTIC", &[0]);
    let swish = network.elementwise("MUL", &[0, gate]);
    network.elementwise("HARD_SWISH", &[swish]);
    network.assert_merges_into(1);
}

#[test]
fn a_convolution_looks_its_results_up() {
    let mut network = Network::new(Int8, [1, 13, 10, 6]);
    let sums = network.conv(0, Some(21), 3, 1, Padding::Same);
    let gate = network.elementwise("LOGISTIC", &[sums]);
    network.elementwise("MUL", &[gate, sums]);
    network.assert_merges_into(1);
}

#[test]
fn a_result_with_a_second_reader_is_kept() {
    for (element_type, steps) in [(Int8, 4), (Float32, 3)] {
        let mut network = Network::new(element_type, [1, 8, 8, 6]);
        let sums = network.conv(0, Some(6), 1, 1, Padding::Same);
        let rectified = network.elementwise("RELU", &[sums]);
        let other = network.conv(sums, None, 3, 1, Padding::Same);
        network.elementwise("ADD", &[other, rectified]);
        network.assert_merges_into(steps);
    }
}

#[test]
fn a_float_convolution_adds_a_narrower_shortcut_and_activates() {
    for activation in ["RELU", "RELU6", "HARD_SWISH"] {
        let mut network = Network::new(Float32, [1, 9, 7, 20]);
        let sums = network.conv(0, Some(27), 1, 1, Padding::Same);
        let shortcut = network.pad(0, [[0, 0], [0, 0], [0, 0], [0, 7]]);
        let sum = network.elementwise("ADD", &[shortcut, sums]);
        network.elementwise(activation, &[sum]);
        network.assert_merges_into(1);
    }
}

#[test]
fn layers_of_one_pixel_run_in_turn() {
    for (images, steps) in [(1, 1), (3, 3)] {
        let mut network = Network::new(Int8, [images, 1, 1, 70]);
        let wide = network.conv(0, Some(130), 1, 1, Padding::Same);
        let activated = network.elementwise("HARD_SWISH", &[wide]);
        let narrow = network.conv(activated, Some(9), 1, 1, Padding::Same);
        network.conv(narrow, Some(200), 3, 1, Padding::Same);
        network.assert_merges_into(steps);
    }
}

#[test]
fn large_neighbouring_layers_run_together() {
    let mut network = Network::new(Int8, [2, 151, 77, 4]);
    let wide = network.conv(0, Some(96), 1, 1, Padding::Same);
    let activated = network.elementwise("HARD_SWISH", &[wide]);
    let padded = network.pad(activated, [[0, 0], [1, 1], [1, 1], [0, 0]]);
    let filtered = network.conv(padded, None, 3, 2, Padding::Valid);
    network.conv(filtered, Some(10), 1, 1, Padding::Same);
    network.assert_merges_into(1);
}

#[test]
fn bytes_that_are_cast_and_quantized_are_looked_up() {
    let bytes = (0..=255).collect_vec();
    for (element_type, sign_flip) in [(UInt8, 0), (Int8, 0x80)] {
        let mut graph = GraphBuilder::new();
        let x = graph.input(TensorSpec::new("x", element_type, &[256]));
        let reals = graph.tensor(crate::floats("reals", &[256]));
        let result = graph.tensor(crate::quantized(Int8, &[256], 0.8, -100));
        graph.operator("CAST", &[x], &[reals], Options::new());
        graph.operator("QUANTIZE", &[reals], &[result], Options::new());
        graph.output(result);
        let mut context = crate::load(graph);
        let input = Tensor {
            element_type,
            buffer: &bytes,
            shape: vec![256].into(),
        };
        let expected = bytes.iter().map(|byte| {
            let real = f32::from(byte ^ sign_flip) - f32::from(sign_flip);
            ((real / 0.8).round() - 100.0) as i8
        });
        assert_eq!(
            crate::first_output::<i8>(&mut context, &[input]),
            expected.collect_vec()
        );
        assert_eq!(context.profile().unwrap().len(), 1);
    }
}
