//! Small networks with random weights, and folders of made-up photos for them to learn.

use std::{fs, path::Path};

use runecoral::{
    Distribution, Element, ElementType, GraphBuilder, Model, Quantization, TensorId, TensorSpec,
    f16, ops::Options,
};

use crate::fixtures::finish;

/// Of a network's input, and of a photo.
pub const SIDE: usize = 16;
/// The numbers in an embedding.
pub const WIDTH: usize = 32;
/// The classes that a head comes with.
pub const OLD_CLASSES: usize = 7;

/// What a network computes in. `Float16` computes in floats, and stores its weights in half of
/// that.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Numbers {
    UInt8,
    Int8,
    Float,
    Float16,
}

/// What follows a network's two convolutions.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum End {
    Pooled,
    Normalized,
    /// A dense layer to an embedding of four times the width.
    Projected,
    DenseLogits,
    DenseSoftmax,
    /// A narrow dense layer before the last.
    TwoDense,
    /// A convolution of the pooled features, as in MobileNet.
    ConvSoftmax,
    /// A convolution before the pooling, as in SqueezeNet.
    PooledConv,
    /// What pycoral can imprint.
    Cosines,
}

pub fn uniform(seed: u64, count: usize, bound: f32) -> Vec<f32> {
    let mut values = vec![0.0; count];
    let [low, high] = [-bound, bound].map(f64::from);
    f32::fill_random(&mut values, Distribution::Uniform { low, high }, seed);
    values
}

struct Builder {
    graph: GraphBuilder,
    numbers: Numbers,
    last: TensorId,
    shape: Vec<usize>,
    span: [f32; 2],
    tensors: u64,
}

impl Builder {
    fn spec(&mut self, shape: &[usize], [low, high]: [f32; 2]) -> (TensorSpec, Quantization) {
        self.tensors += 1;
        let (element_type, first) = match self.numbers {
            Numbers::UInt8 => (ElementType::UInt8, 0),
            Numbers::Int8 => (ElementType::Int8, -128),
            _ => (ElementType::Float32, 0),
        };
        let scale = (high - low) / 256.0;
        let zero_point = first - (low / scale) as i32;
        let codes = Quantization { scale, zero_point };
        let spec = TensorSpec::new(&format!("t{}", self.tensors), element_type, shape);
        match element_type {
            ElementType::Float32 => (spec, codes),
            _ => (spec.with_quantization(codes), codes),
        }
    }

    fn apply(
        &mut self,
        name: &str,
        operands: &[TensorId],
        options: Options,
        shape: &[usize],
        span: [f32; 2],
    ) {
        let spec = self.spec(shape, span).0;
        let output = self.graph.tensor(spec);
        self.graph
            .operator(name, &[&[self.last], operands].concat(), &[output], options);
        self.last = output;
        self.shape = shape.to_vec();
        self.span = span;
    }

    fn constant(&mut self, shape: &[usize], values: &[f32], span: [f32; 2]) -> TensorId {
        let (spec, codes) = self.spec(shape, span);
        let values = values.iter();
        match self.numbers {
            Numbers::UInt8 => self.graph.constant_as(
                spec,
                &Vec::<u8>::from_iter(values.map(|&real| codes.quantize(real))),
            ),
            Numbers::Int8 => self.graph.constant_as(
                spec,
                &Vec::<i8>::from_iter(values.map(|&real| codes.quantize(real))),
            ),
            Numbers::Float => self.graph.constant_as(spec, values.as_slice()),
            Numbers::Float16 => {
                let halves = self.graph.constant(
                    &Vec::from_iter(values.map(|&real| f16::from_f32(real))),
                    shape,
                );
                let floats = self.graph.tensor(spec);
                self.graph
                    .operator("DEQUANTIZE", &[halves], &[floats], Options::new());
                floats
            }
        }
    }

    /// A convolution for a `filter` of four axes, or else a dense layer. It is rectified if `span`
    /// starts at zero.
    fn layer(&mut self, filter: &[usize], stride: usize, span: [f32; 2]) {
        let count: usize = filter.iter().product();
        let bound = (6.0 * filter[0] as f32 / count as f32).sqrt();
        let values = uniform(self.tensors, count, bound);
        let weights = self.constant(filter, &values, [-2.0 * bound, 2.0 * bound]);
        let bias = if matches!(self.numbers, Numbers::Float | Numbers::Float16) {
            self.graph.constant(&vec![0.0f32; filter[0]], &filter[..1])
        } else {
            let scale = (self.span[1] - self.span[0]) / 256.0 * (4.0 * bound / 256.0);
            let spec = TensorSpec::new("bias", ElementType::Int32, &filter[..1]);
            let spec = spec.with_quantization(Quantization {
                scale,
                zero_point: 0,
            });
            self.graph.constant_as(spec, &vec![0; filter[0]])
        };
        let options = Options::new().with("fused_activation_function", i32::from(span[0] == 0.0));
        let batch = self.shape[0];
        if filter.len() == 2 {
            return self.apply(
                "FULLY_CONNECTED",
                &[weights, bias],
                options,
                &[batch, filter[0]],
                span,
            );
        }
        let side = self.shape[1] / stride;
        let options = options
            .with("stride_w", stride as i32)
            .with("stride_h", stride as i32);
        self.apply(
            "CONV_2D",
            &[weights, bias],
            options,
            &[batch, side, side, filter[0]],
            span,
        );
    }

    fn pool(&mut self) {
        let axes = self.graph.constant(&[1, 2], &[2]);
        let shape = [self.shape[0], 1, 1, self.shape[3]];
        self.apply(
            "MEAN",
            &[axes],
            Options::new().with("keep_dims", true),
            &shape,
            self.span,
        );
    }

    fn flatten(&mut self) {
        let shape = [self.shape[0], self.shape[1..].iter().product()];
        let sizes = self.graph.constant(&shape.map(|size| size as i32), &[2]);
        self.apply("RESHAPE", &[sizes], Options::new(), &shape, self.span);
    }

    fn same_shape(&mut self, name: &str, operands: &[TensorId], options: Options, span: [f32; 2]) {
        self.apply(name, operands, options, &self.shape.clone(), span);
    }
}

/// A network for a fixed `batch` of pictures from -1 to 1. A float one does not tell that range.
pub fn network_for(batch: usize, numbers: Numbers, end: End) -> Model {
    const RECTIFIED: [f32; 2] = [0.0, 4.0];
    const LOGITS: [f32; 2] = [-8.0, 8.0];
    const UNIT: [f32; 2] = [-1.0, 1.0];
    let mut net = Builder {
        graph: GraphBuilder::new(),
        numbers,
        last: TensorId::OMITTED,
        shape: vec![batch, SIDE, SIDE, 3],
        span: UNIT,
        tensors: 0,
    };
    let input = net.spec(&[batch, SIDE, SIDE, 3], UNIT).0;
    net.last = net.graph.input(input);
    net.layer(&[8, 3, 3, 3], 2, RECTIFIED);
    net.layer(&[WIDTH, 3, 3, 8], 2, RECTIFIED);
    let scores = [OLD_CLASSES, 1, 1, WIDTH];
    if end == End::PooledConv {
        net.layer(&scores, 1, LOGITS);
    }
    net.pool();
    match end {
        End::Pooled => {}
        End::Projected => net.layer(&[4 * WIDTH, WIDTH], 1, LOGITS),
        End::Normalized => net.same_shape("L2_NORMALIZATION", &[], Options::new(), UNIT),
        End::DenseLogits | End::DenseSoftmax => {
            net.flatten();
            net.layer(&[OLD_CLASSES, WIDTH], 1, LOGITS);
        }
        End::TwoDense => {
            net.layer(&[2, WIDTH], 1, RECTIFIED);
            net.layer(&[OLD_CLASSES, 2], 1, LOGITS);
        }
        End::ConvSoftmax => {
            net.layer(&scores, 1, LOGITS);
            net.flatten();
        }
        End::PooledConv => net.flatten(),
        End::Cosines => {
            net.same_shape("L2_NORMALIZATION", &[], Options::new(), UNIT);
            net.layer(&scores, 1, UNIT);
            let gain = net.constant(&[1], &[20.0], [0.0, 32.0]);
            net.same_shape("MUL", &[gain], Options::new(), [-20.0, 20.0]);
            net.flatten();
        }
    }
    if !matches!(
        end,
        End::Pooled | End::Normalized | End::Projected | End::DenseLogits
    ) {
        net.same_shape("SOFTMAX", &[], Options::new().with("beta", 1.0), [0.0, 1.0]);
    }
    net.graph.output(net.last);
    finish(net.graph)
}

pub fn network(numbers: Numbers, end: End) -> Model {
    network_for(1, numbers, end)
}

pub const RED: [u8; 3] = [210, 50, 50];
pub const GREEN: [u8; 3] = [50, 210, 50];
pub const BLUE: [u8; 3] = [50, 50, 210];

/// A BMP file of what `paint` gives for each x and y, with noise that `seed` decides.
pub fn photo(seed: u64, paint: &dyn Fn(usize, usize) -> [u8; 3]) -> Vec<u8> {
    let size = 3 * SIDE * SIDE;
    let mut file = b"BM".to_vec();
    // One plane of 24 bits, without compression.
    for word in [
        54 + size,
        0,
        54,
        40,
        SIDE,
        SIDE,
        24 << 16 | 1,
        0,
        size,
        0,
        0,
        0,
        0,
    ] {
        file.extend((word as u32).to_le_bytes());
    }
    for (index, noise) in uniform(seed, size, 25.0).into_iter().enumerate() {
        let pixel = index / 3;
        let value = paint(pixel % SIDE, SIDE - 1 - pixel / SIDE)[2 - index % 3];
        file.push((f32::from(value) + noise) as u8);
    }
    file
}

/// Fills `folder` with `count` different photos of about this colour, from `0.bmp` on.
pub fn write_class(folder: &Path, colour: [u8; 3], count: usize) {
    fs::create_dir_all(folder).unwrap();
    for number in 0..count {
        let file = folder.join(format!("{number}.bmp"));
        fs::write(file, photo(number as u64, &|_, _| colour)).unwrap();
    }
}

/// Writes the classes `blue`, `green` and `red`.
pub fn write_colours(folder: &Path, count: usize) {
    for (name, colour) in [("blue", BLUE), ("green", GREEN), ("red", RED)] {
        write_class(&folder.join(name), colour, count);
    }
}
