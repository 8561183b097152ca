//! Placing values in a tensor that is otherwise constant.

use super::{
    operands::{check_scalar, indices, locate},
    segment::Reducer,
};
use crate::{
    elementwise::Layout,
    error::OpResult,
    operator::{Kernel, Node, Operand},
    ops::common::{BinaryOp, StridedCopy, around, axis, element_size, fill},
};

pub(super) fn scatter_nd(node: &mut Node) -> OpResult<Kernel> {
    let [sparse_indices, updates, sizes] = node.inputs()?;
    let adder = Reducer::new(updates, BinaryOp::Add)?;
    let size = element_size(updates)?;
    let shape = sizes.sizes()?;
    let (&depth, entries) = (indices(sparse_indices)?.shape().split_last())
        .filter(|&(&depth, _)| depth <= shape.len())
        .ok_or_else(|| {
            invalid!("the last size of {sparse_indices} should be at most the length of {sizes}")
        })?;
    let wanted = [entries, &shape[depth..]].concat();
    ensure!(
        updates.shape() == wanted,
        "{updates} should have the shape {wanted:?}, to fit {sparse_indices} and {sizes}"
    );
    node.output_like(updates, &shape)?;
    let width = shape[depth..]
        .iter()
        .product::<usize>()
        .saturating_mul(size);
    Ok(Kernel::new(move |run| {
        let sparse_indices = run.inputs.operand(0)?;
        let output = run.outputs.bytes(0)?;
        let mut coordinates = sparse_indices.integers()?;
        adder.start(output);
        for update in run.inputs.bytes(1)?.chunks_exact(width) {
            let position = locate(&mut coordinates, &shape[..depth], sparse_indices)?;
            adder.combine(update, &mut output[position * width..][..width]);
        }
        Ok(())
    }))
}

pub(super) fn sparse_to_dense(node: &mut Node) -> OpResult<Kernel> {
    let [sparse_indices, sizes, values] = node.inputs()?;
    let size = element_size(values)?;
    check_scalar(node, 3, values)?;
    let (count, rank) = match *indices(sparse_indices)?.shape() {
        [] => (1, 1),
        [count] => (count, 1),
        [count, rank] => (count, rank),
        _ => {
            return Err(invalid!(
                "{sparse_indices} should have at most 2 dimensions"
            ));
        }
    };
    ensure!(
        sizes.element_count() == rank,
        "{sizes} should hold {rank} sizes, to fit {sparse_indices}"
    );
    ensure!(
        values.rank() == 0 || values.shape() == [count],
        "{values} should be a scalar or hold {count} values"
    );
    let shape = sizes.sizes()?;
    node.output_like(values, &shape)?;
    Ok(Kernel::new(move |run| {
        let sparse_indices = run.inputs.operand(0)?;
        let output = run.outputs.bytes(0)?;
        let mut coordinates = sparse_indices.integers()?;
        fill(run.inputs.bytes(3)?, output);
        for value in run.inputs.bytes(2)?.chunks_exact(size).cycle().take(count) {
            let position = locate(&mut coordinates, &shape, sparse_indices)?;
            output[position * size..][..size].copy_from_slice(value);
        }
        Ok(())
    }))
}

pub(super) fn one_hot(node: &mut Node) -> OpResult<Kernel> {
    let [classes, depth, on] = node.inputs()?;
    let size = element_size(on)?;
    check_scalar(node, 2, on)?;
    check_scalar(node, 3, on)?;
    let axis = axis(node.option("axis")?, indices(classes)?.rank() + 1)?;
    ensure!(depth.element_count() == 1, "{depth} should hold one number");
    let shape = [
        &classes.shape()[..axis],
        &depth.sizes()?,
        &classes.shape()[axis..],
    ]
    .concat();
    node.output_like(on, &shape)?;
    let [_, depth, inner] = around(&shape, axis);
    Ok(Kernel::new(move |run| {
        let mut classes = run.inputs.operand(0)?.integers()?;
        let on = run.inputs.bytes(2)?;
        let output = run.outputs.bytes(0)?;
        fill(run.inputs.bytes(3)?, output);
        for block in output.chunks_exact_mut(depth * inner * size) {
            for (place, class) in (0..inner).zip(&mut classes) {
                if !(0..depth as i64).contains(&class) {
                    continue;
                }
                let position = class as usize * inner + place;
                block[position * size..][..size].copy_from_slice(on);
            }
        }
        Ok(())
    }))
}

pub(super) fn matrix_diag(node: &mut Node) -> OpResult<Kernel> {
    let diagonal = node.input(0)?;
    let size = element_size(diagonal)?;
    let len = diagonal
        .shape()
        .last()
        .ok_or_else(|| invalid!("{diagonal} is a scalar"))?;
    let shape = [diagonal.shape(), &[*len]].concat();
    node.output_like(diagonal, &shape)?;
    let copy = onto_diagonal(diagonal, &shape)?;
    Ok(Kernel::new(move |run| {
        let output = run.outputs.bytes(0)?;
        output.fill(0);
        copy.run(size, run.inputs.bytes(0)?, output)
    }))
}

pub(super) fn matrix_set_diag(node: &mut Node) -> OpResult<Kernel> {
    let [input, diagonal] = node.inputs()?;
    let size = element_size(diagonal.of_type(input.element_type())?)?;
    node.output_like(input, input.shape())?;
    let copy = onto_diagonal(diagonal, input.shape())?;
    Ok(Kernel::new(move |run| {
        run.outputs.set_bytes(0, run.inputs.bytes(0)?)?;
        copy.run(size, run.inputs.bytes(1)?, run.outputs.bytes(0)?)
    }))
}

fn onto_diagonal(diagonal: Operand, matrices: &[usize]) -> OpResult<StridedCopy> {
    let &[ref batch @ .., rows, columns] = matrices else {
        return Err(invalid!("{matrices:?} is not a matrix"));
    };
    let shape = [batch.iter().product(), rows.min(columns)];
    ensure!(
        diagonal.element_count() == shape[0] * shape[1],
        "{diagonal} does not fit the diagonal of {matrices:?}"
    );
    let strides = [(rows * columns) as isize, (columns + 1) as isize];
    StridedCopy::scatter(Layout::new(&shape, &strides, 0)?)
}
