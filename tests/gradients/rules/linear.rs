//! Convolutions and matrix products.

use runecoral::ops::Options;

use crate::case::{Case, Recipe};

pub const RECIPES: &[Recipe] = &[
    ("BATCH_MATMUL", batch_matmul),
    ("CONV_2D", conv_2d),
    ("CONV_3D", |case| conv_3d(case, false)),
    ("CONV_3D_TRANSPOSE", |case| conv_3d(case, true)),
    ("Convolution2DTransposeBias", mediapipe),
    ("DEPTHWISE_CONV_2D", depthwise_conv_2d),
    ("FULLY_CONNECTED", fully_connected),
    ("TRANSPOSE_CONV", transpose_conv),
];

/// A kernel that slides along some axes.
pub struct Sliding {
    pub options: Options,
    pub input: Vec<usize>,
    pub kernel: Vec<usize>,
    pub output: Vec<usize>,
}

impl Sliding {
    /// `axes` has the letter that options give each axis.
    pub fn new(case: &mut Case, axes: &str, max_dilation: usize) -> Sliding {
        let is_valid = case.flag();
        let mut sliding = Sliding {
            options: case.activation().with("padding", i32::from(is_valid)),
            input: Vec::new(),
            kernel: Vec::new(),
            output: Vec::new(),
        };
        let is_pointwise = case.size(0..=5) == 0;
        for axis in axes.chars() {
            let [kernel, stride] = case.sizes(1..=if is_pointwise { 1 } else { 3 });
            let dilation = case.size(1..=max_dilation);
            let span = (kernel - 1) * dilation + 1;
            let least = if is_valid { span } else { 1 };
            let input = least + case.size(0..=4);
            let options = sliding.options;
            sliding.options = options.with(format!("stride_{axis}"), stride as i32);
            if dilation > 1 {
                let options = sliding.options;
                sliding.options = options.with(format!("dilation_{axis}_factor"), dilation as i32);
            }
            sliding.input.push(input);
            sliding.kernel.push(kernel);
            sliding.output.push((input + 1 - least).div_ceil(stride));
        }
        sliding
    }
}

pub fn between(first: usize, middle: &[usize], last: usize) -> Vec<usize> {
    [&[first], middle, &[last]].concat()
}

fn fully_connected(case: &mut Case) {
    let [depth, units] = case.sizes(1..=20);
    let mut shape = case.shape(1..=2);
    shape.push(depth);
    let inputs = [
        case.real(&shape),
        case.real(&[units, depth]),
        case.optional(&[units]),
    ];
    let options = case.activation().with("keep_num_dims", case.flag());
    case.finish(&inputs, options);
}

fn batch_matmul(case: &mut Case) {
    let [rows, depth, columns] = case.sizes(1..=6);
    let batch = case.shape(0..=2);
    let mut options = Options::new();
    let mut inputs = Vec::new();
    for (name, mut matrix) in [("adj_x", [rows, depth]), ("adj_y", [depth, columns])] {
        if case.flag() {
            matrix.reverse();
            options = options.with(name, true);
        }
        let shape = [&case.narrowed(&batch)[..], &matrix].concat();
        inputs.push(case.real(&shape));
    }
    case.finish(&inputs, options);
}

fn conv_2d(case: &mut Case) {
    let sliding = Sliding::new(case, "hw", 2);
    let [images, groups] = case.sizes(1..=2);
    let [depth, filters] = case.sizes(1..=4);
    let inputs = [
        case.real(&between(images, &sliding.input, groups * depth)),
        case.real(&between(groups * filters, &sliding.kernel, depth)),
        case.optional(&[groups * filters]),
    ];
    case.finish(&inputs, sliding.options);
}

fn depthwise_conv_2d(case: &mut Case) {
    let sliding = Sliding::new(case, "hw", 2);
    let [images, multiplier] = case.sizes(1..=2);
    let channels = case.size(1..=10);
    let inputs = [
        case.real(&between(images, &sliding.input, channels)),
        case.real(&between(1, &sliding.kernel, channels * multiplier)),
        case.optional(&[channels * multiplier]),
    ];
    case.finish(&inputs, sliding.options);
}

fn conv_3d(case: &mut Case, is_transposed: bool) {
    let sliding = Sliding::new(case, "dhw", 2);
    let [images, channels, filters] = case.sizes(1..=2);
    let volumes = between(images, &sliding.input, channels);
    let weights = case.real(&[&sliding.kernel[..], &[channels, filters]].concat());
    let inputs = if is_transposed {
        vec![
            case.list(&volumes),
            weights,
            case.real(&between(images, &sliding.output, filters)),
            case.optional(&[channels]),
        ]
    } else {
        vec![case.real(&volumes), weights, case.optional(&[filters])]
    };
    case.finish(&inputs, sliding.options);
}

fn transpose_conv(case: &mut Case) {
    let sliding = Sliding::new(case, "hw", 1);
    let [images, channels, filters] = case.sizes(1..=3);
    let inputs = [
        case.list(&between(images, &sliding.input, channels)),
        case.real(&between(channels, &sliding.kernel, filters)),
        case.real(&between(images, &sliding.output, filters)),
        case.optional(&[channels]),
    ];
    case.finish(&inputs, sliding.options);
}

fn mediapipe(case: &mut Case) {
    let [images, height, width, channels, filters] = case.sizes(1..=3);
    let kernel: [usize; 2] = case.sizes(2..=4);
    let inputs = [
        case.real(&[images, height, width, filters]),
        case.real(&between(channels, &kernel, filters)),
        case.real(&[channels]),
    ];
    let padding_and_strides: [usize; 3] = case.sizes(1..=2);
    let words = padding_and_strides.map(|number| (number as u32).to_le_bytes());
    let outputs = case.results(1);
    case.graph
        .custom_operator(case.operator, &inputs, &outputs, words.as_flattened());
}
