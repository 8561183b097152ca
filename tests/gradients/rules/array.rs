//! Operators that move elements.

use runecoral::{Bool, TensorId, ops::Options};

use super::math::{any_axis, flat, unary};
use crate::case::{Case, Recipe};

pub const RECIPES: &[Recipe] = &[
    ("BATCH_TO_SPACE_ND", batch_to_space),
    ("BROADCAST_TO", broadcast_to),
    ("CONCATENATION", concatenation),
    ("DENSIFY", unary),
    ("DEPTH_TO_SPACE", |case| blocks(case, [1, 1, 1, 4])),
    ("DILATE", dilate),
    ("DYNAMIC_UPDATE_SLICE", dynamic_update_slice),
    ("EMBEDDING_LOOKUP", embedding_lookup),
    ("EXPAND_DIMS", expand_dims),
    ("FILL", fill),
    ("GATHER", gather),
    ("GATHER_ND", gather_nd),
    ("MATRIX_DIAG", matrix_diag),
    ("MATRIX_SET_DIAG", matrix_set_diag),
    ("MIRROR_PAD", mirror_pad),
    ("PACK", pack),
    ("PAD", |case| pad(case, false)),
    ("PADV2", |case| pad(case, true)),
    ("RESHAPE", reshape),
    ("REVERSE_SEQUENCE", reverse_sequence),
    ("REVERSE_V2", reverse),
    ("SCATTER_ND", scatter_nd),
    ("SEGMENT_SUM", segment_sum),
    ("SELECT", |case| select(case, false)),
    ("SELECT_V2", |case| select(case, true)),
    ("SLICE", slice),
    ("SPACE_TO_BATCH_ND", space_to_batch),
    ("SPACE_TO_DEPTH", |case| blocks(case, [1, 2, 2, 1])),
    ("SPLIT", split),
    ("SPLIT_V", split_v),
    ("SQUEEZE", unary),
    ("STRIDED_SLICE", strided_slice),
    ("TILE", tile),
    ("TRANSPOSE", transpose),
    ("UNPACK", unpack),
    ("ZEROS_LIKE", flat),
];

/// A tensor of any shape.
fn any(case: &mut Case) -> (TensorId, Vec<usize>) {
    let shape = case.shape(1..=4);
    (case.real(&shape), shape)
}

/// A number for each axis of `shape`, within the bounds for its size.
fn each(case: &mut Case, shape: &[usize], bounds: fn(usize) -> [usize; 2]) -> Vec<usize> {
    let bounds = shape.iter().map(|&size| bounds(size));
    bounds.map(|[low, high]| case.size(low..=high)).collect()
}

fn batch_to_space(case: &mut Case) {
    let [images, height, width, channels] = case.sizes(2..=3);
    let inputs = [
        case.real(&[images * 6, height, width, channels]),
        case.list(&[2, 3]),
        case.indices(&[2, 2], 2),
    ];
    case.finish(&inputs, Options::new());
}

fn space_to_batch(case: &mut Case) {
    let [images, rows, columns, channels] = case.sizes(1..=3);
    let inputs = [
        case.real(&[images, 2 * rows - 1, 3 * columns - 2, channels]),
        case.list(&[2, 3]),
        case.integers(&[0, 1, 1, 1], &[2, 2]),
    ];
    case.finish(&inputs, Options::new());
}

fn blocks(case: &mut Case, multiples: [usize; 4]) {
    let shape = multiples.map(|multiple| multiple * case.size(1..=3));
    let input = case.real(&shape);
    case.finish(&[input], Options::new().with("block_size", 2));
}

fn broadcast_to(case: &mut Case) {
    let shape = case.shape(1..=4);
    let narrow = case.narrowed(&shape);
    let inputs = [case.real(&narrow), case.list(&shape)];
    case.finish(&inputs, Options::new());
}

fn concatenation(case: &mut Case) {
    let (first, mut shape) = any(case);
    let (axis, number) = any_axis(case, &shape);
    shape[axis] = case.size(1..=3);
    let inputs = [first, case.real(&shape), first];
    case.finish(&inputs, Options::new().with("axis", number));
}

fn pack(case: &mut Case) {
    let shape = case.shape(0..=3);
    let inputs = [case.real(&shape), case.real(&shape)];
    let axis = case.size(0..=shape.len()) as i32;
    let options = Options::new().with("axis", axis).with("values_count", 2);
    case.finish(&inputs, options);
}

fn unpack(case: &mut Case) {
    let (input, shape) = any(case);
    let (axis, number) = any_axis(case, &shape);
    let options = Options::new().with("num", shape[axis] as i32);
    case.finish_with(&[input], shape[axis], options.with("axis", number));
}

/// Only the first part goes on.
fn split(case: &mut Case) {
    let mut shape = case.shape(1..=3);
    let (axis, number) = any_axis(case, &shape);
    shape[axis] *= 2;
    let inputs = [case.graph.constant(&[number], &[]), case.real(&shape)];
    let unused = case.graph.tensor(crate::floats("unused", &[]));
    let outputs = [case.results(1)[0], unused];
    let options = Options::new().with("num_splits", 2);
    case.graph.operator("SPLIT", &inputs, &outputs, options);
}

fn split_v(case: &mut Case) {
    let mut shape = case.shape(1..=3);
    let (axis, number) = any_axis(case, &shape);
    let sizes = [case.size(0..=2), case.size(1..=3), case.size(1..=3)];
    shape[axis] = sizes.iter().sum();
    let inputs = [
        case.real(&shape),
        case.list(&sizes),
        case.graph.constant(&[number], &[]),
    ];
    case.finish_with(&inputs, 3, Options::new().with("num_splits", 3));
}

fn dilate(case: &mut Case) {
    let (input, shape) = any(case);
    let dilations = each(case, &shape, |_| [1, 2]);
    let inputs = [input, case.list(&dilations), case.real(&[])];
    case.finish(&inputs, Options::new());
}

fn dynamic_update_slice(case: &mut Case) {
    let (input, shape) = any(case);
    let size = each(case, &shape, |size| [1, size]);
    let start = each(case, &shape, |size| [0, size]);
    let inputs = [input, case.real(&size), case.list(&start)];
    case.finish(&inputs, Options::new());
}

fn embedding_lookup(case: &mut Case) {
    let [rows, width, count] = case.sizes(1..=6);
    let inputs = [case.indices(&[count], rows), case.real(&[rows, width])];
    case.finish(&inputs, Options::new());
}

fn expand_dims(case: &mut Case) {
    let (input, shape) = any(case);
    let axis = case.indices(&[], shape.len() + 1);
    case.finish(&[input, axis], Options::new());
}

fn fill(case: &mut Case) {
    let shape = case.shape(1..=3);
    let inputs = [case.list(&shape), case.real(&[])];
    case.finish(&inputs, Options::new());
}

fn gather(case: &mut Case) {
    let (input, shape) = any(case);
    let (axis, number) = any_axis(case, &shape);
    let batch_dims = case.size(0..=axis);
    let positions = [&shape[..batch_dims], &case.shape(0..=2)].concat();
    let indices = case.indices(&positions, shape[axis]);
    let options = Options::new().with("batch_dims", batch_dims as i32);
    case.finish(&[input, indices], options.with("axis", number));
}

/// Five places in the leading axes of `shape`, and the number of those axes.
fn places(case: &mut Case, shape: &[usize]) -> (TensorId, usize) {
    let depth = case.size(1..=shape.len());
    let indices = each(case, &shape[..depth].repeat(5), |size| [0, size - 1]);
    (case.integers(&indices, &[5, depth]), depth)
}

fn gather_nd(case: &mut Case) {
    let (input, shape) = any(case);
    let (indices, _) = places(case, &shape);
    case.finish(&[input, indices], Options::new());
}

fn scatter_nd(case: &mut Case) {
    let shape = case.shape(1..=3);
    let (indices, depth) = places(case, &shape);
    let updates = case.real(&[&[5], &shape[depth..]].concat());
    let inputs = [indices, updates, case.list(&shape)];
    case.finish(&inputs, Options::new());
}

fn segment_sum(case: &mut Case) {
    let (input, shape) = any(case);
    let mut segments = vec![0];
    for row in 1..shape[0] {
        segments.push(segments[row - 1] + case.size(0..=1));
    }
    let inputs = [input, case.list(&segments)];
    case.finish(&inputs, Options::new());
}

fn matrix_diag(case: &mut Case) {
    let (input, _) = any(case);
    case.finish(&[input], Options::new());
}

fn matrix_set_diag(case: &mut Case) {
    let [batch, rows, columns] = case.sizes(1..=4);
    let inputs = [
        case.real(&[batch, rows, columns]),
        case.real(&[batch, rows.min(columns)]),
    ];
    case.finish(&inputs, Options::new());
}

fn mirror_pad(case: &mut Case) {
    let shape: [usize; 3] = case.sizes(3..=4);
    let inputs = [case.real(&shape), case.indices(&[3, 2], 3)];
    let options = Options::new().with("mode", i32::from(case.flag()));
    case.finish(&inputs, options);
}

fn pad(case: &mut Case, has_value: bool) {
    let (input, shape) = any(case);
    let mut inputs = vec![input, case.indices(&[shape.len(), 2], 2)];
    if has_value {
        inputs.push(case.real(&[]));
    }
    case.finish(&inputs, Options::new());
}

fn reshape(case: &mut Case) {
    let (input, mut shape) = any(case);
    shape.reverse();
    let inputs = [input, case.list(&shape)];
    case.finish(&inputs, Options::new());
}

fn reverse(case: &mut Case) {
    let (input, shape) = any(case);
    let axes = case.indices(&[1], shape.len());
    case.finish(&[input, axes], Options::new());
}

fn reverse_sequence(case: &mut Case) {
    let shape: [usize; 3] = case.sizes(1..=4);
    let inputs = [case.real(&shape), case.indices(&shape[..1], shape[1] + 1)];
    case.finish(&inputs, Options::new().with("seq_dim", 1));
}

fn select(case: &mut Case, broadcasts: bool) {
    let shape = case.shape(1..=3);
    let [mask, left, right] = [(); 3].map(|()| match broadcasts {
        true => case.narrowed(&shape),
        false => shape.clone(),
    });
    let signs = case.values(&mask, [-1.0, 1.0]);
    let conditions: Vec<Bool> = signs.iter().map(|&sign| (sign > 0.0).into()).collect();
    let conditions = case.graph.constant(&conditions, &mask);
    let inputs = [conditions, case.real(&left), case.real(&right)];
    case.finish(&inputs, Options::new());
}

fn slice(case: &mut Case) {
    let (input, shape) = any(case);
    let start = each(case, &shape, |size| [0, size / 2]);
    let size = each(case, &shape, |size| [1, size.div_ceil(2)]);
    let inputs = [input, case.list(&start), case.list(&size)];
    case.finish(&inputs, Options::new());
}

fn strided_slice(case: &mut Case) {
    let shape: [usize; 3] = case.sizes(2..=4);
    let strides = [1, [-2, -1, 1, 2][case.size(0..=3)], 1];
    let inputs = [
        case.real(&shape),
        case.indices(&[3], 2),
        case.list(&shape),
        case.graph.constant(&strides, &[3]),
    ];
    let options = Options::new()
        .with("begin_mask", 0b010)
        .with("end_mask", 0b010)
        .with("shrink_axis_mask", i32::from(case.flag()));
    case.finish(&inputs, options);
}

fn tile(case: &mut Case) {
    let (input, shape) = any(case);
    let multiples = each(case, &shape, |_| [1, 2]);
    let inputs = [input, case.list(&multiples)];
    case.finish(&inputs, Options::new());
}

fn transpose(case: &mut Case) {
    let (input, shape) = any(case);
    let mut order: Vec<_> = (0..shape.len()).collect();
    for index in 1..order.len() {
        order.swap(index, case.size(0..=index));
    }
    let inputs = [input, case.list(&order)];
    case.finish(&inputs, Options::new());
}
