//! Random stacks of image layers with odd shapes, strides, dilations and scales.
//!
//! Damage to a small model rarely reaches the fusion passes or the fast kernels' edges. These
//! graphs do, and each must give what its operators give one at a time.

use runecoral::{
    ElementType::{self, Float32, Int8, Int16, Int32, UInt8},
    GraphBuilder, InferenceContext, Isa, Limits, ModelBuilder, Quantization, Tensor, TensorId,
    TensorSpec,
    ops::Options,
};

/// Bytes that decide a graph. Once they run out, every choice is the first.
struct Choices<'a>(&'a [u8]);

impl Choices<'_> {
    fn below(&mut self, bound: usize) -> usize {
        self.0
            .split_off_first()
            .map_or(0, |&byte| usize::from(byte) % bound)
    }

    fn of<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.below(all.len())]
    }

    /// Mostly one of `usual`.
    fn rarely<T: Copy>(&mut self, usual: &[T], odd: &[T]) -> T {
        if self.below(12) == 11 {
            self.of(odd)
        } else {
            self.of(usual)
        }
    }

    fn spec(&mut self, element_type: ElementType, shape: &[usize], scale: f32) -> TensorSpec {
        let spec = TensorSpec::new("x", element_type, shape);
        let zero_point = match element_type {
            UInt8 => self.of(&[128, 0, 255, 121]),
            Int8 => self.of(&[0, -128, 127, -7]),
            Int16 => 0,
            _ => return spec,
        };
        let scale = self.rarely(&[scale], &[1e-45, 1e-12, 1e-4, 1.0, 300.0, 1e12, f32::MAX]);
        spec.with_quantization(Quantization { scale, zero_point })
    }

    /// Floats are -1, 0 or 1, so that the order of a sum hardly matters.
    fn noise(&mut self, element_type: ElementType, shape: &[usize]) -> Vec<u8> {
        let mut state = self.below(256) as u32;
        let count = shape.iter().product::<usize>();
        let mut bytes = vec![0; count * element_type.size()];
        let pattern = (0..4 * 251).step_by(4).flat_map(|_| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            match element_type {
                Float32 => (((state >> 24) % 3) as f32 - 1.0).to_ne_bytes(),
                Int32 => (state.cast_signed() >> 20).to_ne_bytes(),
                _ => (state ^ state >> 16).to_ne_bytes(),
            }
        });
        let pattern: Vec<_> = pattern.collect();
        for part in bytes.chunks_mut(pattern.len()) {
            part.copy_from_slice(&pattern[..part.len()]);
        }
        bytes
    }

    fn constant(&mut self, element_type: ElementType, shape: &[usize], scale: f32) -> Operand {
        Operand::Constant(
            self.spec(element_type, shape, scale),
            element_type,
            self.noise(element_type, shape),
        )
    }

    /// The options of a convolution.
    fn dilated(&mut self) -> Options {
        self.sliding(&[
            "stride_h",
            "stride_w",
            "dilation_h_factor",
            "dilation_w_factor",
        ])
    }

    /// The options of a sliding window, with a step for each of `names`.
    fn sliding(&mut self, names: &[&'static str]) -> Options {
        let step = |options: Options, &name| {
            options.with(
                name,
                self.rarely(&[1, 1, 1, 1, 2], &[3, 7, 70, 1 << 20, i32::MAX]),
            )
        };
        let options = names.iter().fold(Options::new(), step);
        options
            .with("padding", self.of(&[0, 0, 1]))
            .with("fused_activation_function", self.of(&[0, 0, 1, 3]))
    }
}

enum Operand {
    Earlier(usize),
    Constant(TensorSpec, ElementType, Vec<u8>),
}

fn sizes(values: &[usize], shape: &[usize]) -> Operand {
    let bytes = values
        .iter()
        .flat_map(|&size| (size as i32).to_ne_bytes())
        .collect();
    Operand::Constant(TensorSpec::new("sizes", Int32, shape), Int32, bytes)
}

struct Layer {
    operator: &'static str,
    inputs: Vec<Operand>,
    options: Options,
    output: TensorSpec,
    /// If the input is split, to run the operator on each part with constants of its own: how the
    /// parts are described.
    parts: Vec<TensorSpec>,
}

/// Whether the parts of a split layer can become one grouped convolution.
#[derive(PartialEq)]
enum Fusion {
    Allowed,
    Prevented,
}

impl Layer {
    fn add_to(
        &self,
        graph: &mut GraphBuilder,
        fusion: Fusion,
        mut earlier: impl FnMut(&mut GraphBuilder, usize) -> TensorId,
    ) -> TensorId {
        let input = |operand: &Operand| match *operand {
            Operand::Earlier(index) => earlier(graph, index),
            Operand::Constant(ref spec, element_type, ref bytes) => match element_type {
                Float32 => {
                    graph.constant_as::<f32>(spec.clone(), &bytemuck::pod_collect_to_vec(bytes))
                }
                Int32 => {
                    graph.constant_as::<i32>(spec.clone(), &bytemuck::pod_collect_to_vec(bytes))
                }
                Int16 => {
                    graph.constant_as::<i16>(spec.clone(), &bytemuck::pod_collect_to_vec(bytes))
                }
                Int8 => graph.constant_as::<i8>(spec.clone(), bytemuck::cast_slice(bytes)),
                _ => graph.constant_as(spec.clone(), bytes),
            },
        };
        let inputs: Vec<_> = self.inputs.iter().map(input).collect();
        let output = graph.tensor(self.output.clone());
        if self.parts.is_empty() {
            graph.operator(self.operator, &inputs, &[output], self.options.clone());
            return output;
        }
        let parts: Vec<_> = self
            .parts
            .iter()
            .map(|spec| graph.tensor(spec.clone()))
            .collect();
        let results: Vec<_> = self
            .parts
            .iter()
            .map(|_| graph.tensor(self.output.clone()))
            .collect();
        let axis = graph.constant(&[3], &[]);
        graph.operator(
            "SPLIT",
            &[axis, inputs[0]],
            &parts,
            Options::new().with("num_splits", parts.len() as i32),
        );
        for ((&part, &result), constants) in parts.iter().zip(&results).zip(inputs[1..].chunks(2)) {
            graph.operator(
                self.operator,
                &[&[part], constants].concat(),
                &[result],
                self.options.clone(),
            );
        }
        graph.operator(
            "CONCATENATION",
            &results,
            &[output],
            Options::new().with("axis", 3),
        );
        if fusion == Fusion::Prevented {
            graph.apply("ZEROS_LIKE", &results[..1], Options::new());
        }
        output
    }
}

struct Value {
    spec: TensorSpec,
    shape: [usize; 4],
    bytes: Vec<u8>,
}

/// What all layers of a graph have in common.
#[derive(Clone, Copy)]
struct Style {
    element_type: ElementType,
    /// Whether images are large enough for convolutions to be chained, and for threads to share
    /// them.
    is_large: bool,
}

impl Style {
    fn layer(self, choices: &mut Choices, values: &[Value]) -> Layer {
        let Style {
            element_type,
            is_large,
        } = self;
        let from = values.len() - 1 - choices.rarely(&[0], &[1, 2]).min(values.len() - 1);
        let Value {
            shape: shape @ [images, height, width, channels],
            ref spec,
            ..
        } = values[from];
        let mut inputs = vec![Operand::Earlier(from)];
        let mut output = choices.spec(element_type, &[], 0.05);
        let weight_type = match element_type {
            Float32 => choices.rarely(&[Float32], &[Int8]),
            Int16 => Int8,
            other => other,
        };
        let weighted = |choices: &mut Choices, shape: &[usize], filters: usize| {
            let bias = choices.constant(
                if element_type == Float32 {
                    Float32
                } else {
                    Int32
                },
                &[filters],
                0.0,
            );
            [choices.constant(weight_type, shape, 0.002), bias]
        };
        let [rows, columns] = [(); 2].map(|()| {
            if is_large {
                choices.of(&[1, 3, 2])
            } else {
                choices.of(&[3, 1, 3, 2, 5, 7])
            }
        });
        let filters = if is_large {
            choices.of(&[32, 24, 40])
        } else {
            choices.of(&[channels, 1, 2, 3, 8, 16, 17, 35, 70])
        };
        let mut parts = Vec::new();
        let (operator, options) = match choices.below(if is_large { 9 } else { 16 }) {
            0..=2 => {
                let divisors: Vec<_> = (1..=channels.max(1))
                    .filter(|&n| channels % n == 0 && filters % n == 0)
                    .collect();
                let groups = choices.rarely(&[1], &divisors);
                inputs.extend(weighted(
                    choices,
                    &[filters, rows, columns, channels / groups],
                    filters,
                ));
                ("CONV_2D", choices.dilated())
            }
            3 | 4 => {
                let filters = channels * choices.rarely(&[1], &[2, 3]);
                inputs.extend(weighted(choices, &[1, rows, columns, filters], filters));
                ("DEPTHWISE_CONV_2D", choices.dilated())
            }
            5 | 6 => {
                let mut margins = [0; 8];
                match choices.below(4) {
                    3 => margins[7] = filters.saturating_sub(channels),
                    _ => margins[2..6].fill_with(|| choices.of(&[1, 0, 2, 9, 30])),
                }
                inputs.push(sizes(&margins, &[4, 2]));
                output = spec.clone();
                ("PAD", Options::new())
            }
            7 => {
                let partners: Vec<_> = (0..values.len())
                    .filter(|&index| values[index].shape == shape)
                    .collect();
                inputs.insert(choices.below(2), Operand::Earlier(choices.of(&partners)));
                (choices.of(&["ADD", "MUL", "ADD", "SUB"]), Options::new())
            }
            8 => (
                choices.of(&["RELU", "HARD_SWISH", "RELU6", "LEAKY_RELU"]),
                Options::new(),
            ),
            9 => {
                inputs.push(choices.constant(element_type, &[1, 1, channels], 0.01));
                ("PRELU", Options::new())
            }
            10 => {
                let [down, across] = [rows, columns]
                    .map(|size| choices.rarely(&[size as i32], &[100, i32::MAX / 2]));
                let options = choices
                    .sliding(&["stride_h", "stride_w"])
                    .with("filter_height", down)
                    .with("filter_width", across);
                output = spec.clone();
                (choices.of(&["MAX_POOL_2D", "AVERAGE_POOL_2D"]), options)
            }
            11 => {
                inputs.extend(weighted(choices, &[filters, channels], filters));
                (
                    "FULLY_CONNECTED",
                    Options::new().with("keep_num_dims", true),
                )
            }
            12 => {
                let [weights, bias] =
                    weighted(choices, &[filters, rows, columns, channels], filters);
                let stride = choices.of(&[2, 1, 3]);
                let size = [
                    images,
                    height * stride + choices.below(2),
                    width * stride,
                    filters,
                ];
                inputs = vec![sizes(&size, &[4]), weights, Operand::Earlier(from), bias];
                (
                    "TRANSPOSE_CONV",
                    Options::new()
                        .with("stride_h", stride as i32)
                        .with("stride_w", stride as i32),
                )
            }
            13 => {
                let count = (2..=channels.min(8))
                    .rfind(|count| channels % count == 0)
                    .unwrap_or(1);
                let filters = choices.of(&[1, 2, 5, 15]);
                let depth = channels / count;
                for _ in 0..count {
                    inputs.extend(weighted(choices, &[filters, rows, columns, depth], filters));
                    parts.push(spec.clone());
                }
                ("CONV_2D", choices.dilated())
            }
            // What Winograd's method takes, given enough channels.
            14 => {
                inputs.extend(weighted(choices, &[filters, 3, 3, channels], filters));
                let options = Options::new().with("stride_h", 1).with("stride_w", 1);
                ("CONV_2D", options.with("padding", choices.of(&[0, 1])))
            }
            _ => {
                inputs.push(sizes(&[1 + choices.below(20), 1 + choices.below(40)], &[2]));
                output = spec.clone();
                (
                    "RESIZE_BILINEAR",
                    Options::new().with(choices.of(&["align_corners", "half_pixel_centers"]), true),
                )
            }
        };
        Layer {
            operator,
            inputs,
            options,
            output,
            parts,
        }
    }

    fn run(
        self,
        graph: GraphBuilder,
        inputs: &[&Value],
        isa: Isa,
        threads: usize,
        limits: Limits,
    ) -> Result<Value, String> {
        let bytes = ModelBuilder::new(graph).to_bytes().unwrap();
        let builder = InferenceContext::builder()
            .isa(isa)
            .threads(threads)
            .limits(limits);
        let mut context = builder
            .load_bytes(&bytes)
            .map_err(|error| error.to_string())?;
        let element_type = self.element_type;
        let inputs = inputs.iter().map(|value| Tensor {
            element_type,
            buffer: &value.bytes,
            shape: value.shape.map(|size| size as i32).to_vec().into(),
        });
        context
            .run(&inputs.collect::<Vec<_>>())
            .map_err(|error| error.to_string())?;
        let info = context.output_info(0).unwrap();
        Ok(Value {
            spec: info.into(),
            shape: info.shape().try_into().unwrap(),
            bytes: context.output(0).unwrap().buffer.to_vec(),
        })
    }
}

fn reals(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| f32::from_ne_bytes(bytes))
}

/// Checks the graph that `choices` stand for, and returns its number of layers.
pub fn check(choices: &[u8]) -> usize {
    let choices = &mut Choices(choices);
    let sets = Isa::available().collect::<Vec<_>>();
    let isa = sets[sets.len() - 1 - choices.below(sets.len())];
    let threads = choices.of(&[1, 2, 3]);
    let is_large = choices.below(16) == 15 && isa != Isa::Scalar;
    let element_type = choices.of(if is_large {
        &[Int8, UInt8]
    } else {
        &[Int8, Float32, UInt8, Float32, Int16]
    });
    let shape = if is_large {
        [
            choices.rarely(&[1], &[2]),
            90 + choices.below(20),
            92 + choices.below(20),
            choices.of(&[3, 32, 8]),
        ]
    } else {
        [
            choices.rarely(&[1], &[0, 2, 3]),
            choices.below(14),
            choices.below(36),
            choices.of(&[3, 1, 2, 8, 16, 19, 33]),
        ]
    };
    let style = Style {
        element_type,
        is_large,
    };
    let mut graph = GraphBuilder::new();
    let mut limits = Limits::default();
    limits.tensor_bytes = if is_large { 4 << 20 } else { 400_000 };
    let input = Value {
        spec: choices.spec(element_type, &shape, 0.05),
        shape,
        bytes: choices.noise(element_type, &shape),
    };
    let mut ids = vec![graph.input(input.spec.clone())];
    let mut values = vec![input];
    let mut names = Vec::new();
    let mut is_hybrid = false;

    for _ in 0..1 + choices.below(7) {
        let layer = style.layer(choices, &values);
        let mut alone = GraphBuilder::new();
        let mut inputs = Vec::new();
        let output = layer.add_to(&mut alone, Fusion::Prevented, |graph, index| {
            inputs.push(&values[index]);
            graph.input(values[index].spec.clone())
        });
        alone.output(output);
        match style.run(
            alone,
            &inputs,
            if is_large { isa } else { Isa::Scalar },
            1,
            limits,
        ) {
            Ok(value) => values.push(value),
            Err(reason) if reason.contains("panicked") => panic!("{reason}"),
            Err(_) => continue,
        }
        ids.push(layer.add_to(&mut graph, Fusion::Allowed, |_, index| ids[index]));
        names.push(layer.operator);
        is_hybrid |= element_type == Float32
            && layer
                .inputs
                .iter()
                .any(|input| matches!(input, Operand::Constant(_, Int8, _)));
    }

    graph.output(ids[ids.len() - 1]);
    let described =
        format!("{names:?} on {element_type}{shape:?} with {isa} and {threads} thread(s)");
    let got = style
        .run(graph, &[&values[0]], isa, threads, Limits::default())
        .unwrap_or_else(|error| panic!("{described}: {error}"));
    let expected = &values[values.len() - 1];
    assert_eq!(got.shape, expected.shape, "{described}");
    if element_type != Float32 {
        assert!(got.bytes == expected.bytes, "{described}");
    } else if !is_hybrid {
        // A hybrid layer rounds its input, which magnifies the last bit of the layer before.
        let largest = values
            .iter()
            .flat_map(|value| reals(&value.bytes))
            .fold(1.0, |most, real| real.abs().max(most));
        let differs = |(got, expected): (f32, f32)| {
            (got - expected).abs() > 1e-4 * largest || got.is_nan() != expected.is_nan()
        };
        assert!(
            !reals(&got.bytes).zip(reals(&expected.bytes)).any(differs),
            "{described}"
        );
    }
    names.len()
}
