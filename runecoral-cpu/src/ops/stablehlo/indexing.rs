//! Gathering and scattering slices, with StableHLO's general numbering of dimensions.

use itertools::Itertools;
use runecoral_kernels::interrupt;
use runecoral_model::tensor::ElementType::{Int32, Int64};

use super::combine::op_of_subgraph;
use crate::{
    elementwise::Layout,
    error::OpResult,
    operator::{Inputs, Kernel, Node},
    ops::common::{copy_kernel, element_size, has_duplicates},
};

/// What one axis of the slices, which are a gather's result or a scatter's updates, runs along.
#[derive(Clone, Copy)]
enum Along {
    /// This axis of the operand.
    Operand(usize),
    /// This axis of the indices.
    Indices(usize),
}

/// One axis of the operand.
struct Axis {
    size: usize,
    stride: usize,
    /// Which number of an index vector is the start of a slice here.
    component: Option<usize>,
    /// The size of the slices' axis that runs along it, and that axis's stride.
    window: (usize, usize),
}

/// Finds the element of the operand that an element of the slices stands for.
struct Indexing {
    axes: Vec<Axis>,
    /// For each axis of the slices that runs along the indices: its size, its stride and the
    /// stride of the indices.
    batch: Vec<[usize; 3]>,
    component_stride: usize,
}

struct DimensionNumbers {
    along: Vec<Along>,
    components: Vec<usize>,
    vector_axis: usize,
}

impl DimensionNumbers {
    /// Reads the options that list the slices' window axes, the operand's axes that have none, and
    /// those indexed.
    fn of(node: &Node, names: [&str; 3]) -> OpResult<DimensionNumbers> {
        let operand = node.input(0)?;
        let indices = node.input(1)?.of_types(&[Int32, Int64])?;
        let windows: Vec<usize> = node.option(names[0])?;
        let collapsed: Vec<usize> = node.option(names[1])?;
        let components: Vec<usize> = node.option(names[2])?;
        let vector_axis = node.option("index_vector_dim")?;
        let kept = (0..operand.rank())
            .filter(|axis| !collapsed.contains(axis))
            .collect_vec();
        let batch = (0..indices.rank())
            .filter(|&axis| axis != vector_axis)
            .collect_vec();
        let rank = kept.len() + batch.len();
        let are_axes =
            |list: &[usize], rank| list.iter().all(|&axis| axis < rank) && !has_duplicates(list);
        let is_sound = windows.len() == kept.len()
            && windows.is_sorted()
            && are_axes(&windows, rank)
            && are_axes(&components, operand.rank())
            && components.len() == indices.shape().get(vector_axis).copied().unwrap_or(1);
        ensure!(
            is_sound,
            "its numbering of dimensions does not fit {operand} and {indices}"
        );
        let mut kept = kept.into_iter().map(Along::Operand);
        let mut batch = batch.into_iter().map(Along::Indices);
        let along = (0..rank)
            .filter_map(|axis| {
                if windows.contains(&axis) {
                    kept.next()
                } else {
                    batch.next()
                }
            })
            .collect();
        Ok(DimensionNumbers {
            along,
            components,
            vector_axis,
        })
    }

    fn indexing(&self, node: &Node, slices: &[usize]) -> OpResult<Indexing> {
        let strides = |shape| {
            Layout::contiguous(shape).map(|layout| {
                layout
                    .strides()
                    .iter()
                    .map(|&step| step as usize)
                    .collect_vec()
            })
        };
        let operand = node.input(0)?.shape();
        let indices = node.input(1)?.shape();
        let mut axes = Vec::new();
        let mut batch = Vec::new();
        let index_strides = strides(indices)?;
        for (axis, (&size, stride)) in operand.iter().zip(strides(operand)?).enumerate() {
            axes.push(Axis {
                size,
                stride,
                component: self.components.iter().position(|&own| own == axis),
                window: (1, 1),
            });
        }
        ensure!(
            slices.len() == self.along.len(),
            "its slices should have {} dimensions",
            self.along.len()
        );
        for ((&size, stride), along) in slices.iter().zip(strides(slices)?).zip(&self.along) {
            match *along {
                Along::Operand(axis) => axes[axis].window = (size, stride.max(1)),
                Along::Indices(axis) if size == indices[axis] => {
                    batch.push([size, stride.max(1), index_strides[axis]])
                }
                Along::Indices(_) => {
                    return Err(invalid!(
                        "the slices {slices:?} do not fit the indices {indices:?}"
                    ));
                }
            }
        }
        Ok(Indexing {
            axes,
            batch,
            component_stride: index_strides.get(self.vector_axis).copied().unwrap_or(0),
        })
    }
}

impl Indexing {
    /// The position in the operand, if it is inside. `start` may move the start of a slice along an
    /// axis.
    fn locate(
        &self,
        element: usize,
        indices: Indices,
        start: impl Fn(usize, i64) -> i64,
    ) -> Option<usize> {
        let vector: usize = self
            .batch
            .iter()
            .map(|[size, stride, step]| element / stride % size * step)
            .sum();
        let mut position = 0;
        for (number, axis) in self.axes.iter().enumerate() {
            let first = match axis.component {
                Some(component) => start(
                    number,
                    indices.get(vector + component * self.component_stride),
                ),
                None => 0,
            };
            let (window_size, window_stride) = axis.window;
            let offset = element / window_stride % window_size;
            let place = usize::try_from(first.saturating_add(offset as i64)).ok()?;
            if place >= axis.size {
                return None;
            }
            position += place * axis.stride;
        }
        Some(position)
    }
}

#[derive(Clone, Copy)]
enum Indices<'a> {
    Int32(&'a [i32]),
    Int64(&'a [i64]),
}

impl<'a> Indices<'a> {
    fn of(inputs: Inputs<'a>) -> OpResult<Indices<'a>> {
        match inputs.operand(1)?.element_type() {
            Int32 => inputs.get(1).map(Indices::Int32),
            _ => inputs.get(1).map(Indices::Int64),
        }
    }

    fn get(self, position: usize) -> i64 {
        match self {
            Indices::Int32(indices) => indices[position].into(),
            Indices::Int64(indices) => indices[position],
        }
    }
}

/// Numbers `elements`. Locating each takes many divisions, so a large tensor takes minutes.
fn until_interrupted<T>(elements: impl Iterator<Item = T>) -> impl Iterator<Item = (usize, T)> {
    elements
        .enumerate()
        .take_while(|(element, _)| element % 4096 != 4095 || !interrupt::is_requested())
}

/// A slice that would leave the operand is moved back inside.
pub(super) fn gather(node: &mut Node) -> OpResult<Kernel> {
    let numbers = DimensionNumbers::of(
        node,
        ["offset_dims", "collapsed_slice_dims", "start_index_map"],
    )?;
    let [operand, indices] = node.inputs()?;
    let sizes = node.option::<Vec<usize>>("slice_sizes")?;
    let last_starts = operand
        .shape()
        .iter()
        .zip(&sizes)
        .map_while(|(whole, &part)| whole.checked_sub(part))
        .collect_vec();
    ensure!(
        sizes.len() == operand.rank() && last_starts.len() == sizes.len(),
        "slices of {sizes:?} do not fit {operand}"
    );
    let size = |along: &Along| match *along {
        Along::Operand(axis) => sizes[axis],
        Along::Indices(axis) => indices.shape()[axis],
    };
    let shape = numbers.along.iter().map(size).collect_vec();
    node.check_shape(&shape)?;
    let indexing = numbers.indexing(node, &shape)?;
    copy_kernel(node, 0, &shape, move |inputs, size, from, to| {
        let indices = Indices::of(inputs)?;
        for (element, to) in until_interrupted(to.chunks_exact_mut(size)) {
            let position = indexing.locate(element, indices, |axis, start| {
                start.clamp(0, last_starts[axis] as i64)
            });
            let position = position.ok_or_else(|| invalid!("it gathers from nothing"))?;
            to.copy_from_slice(&from[position * size..][..size]);
        }
        Ok(())
    })
}

/// Updates that fall outside the operand are dropped.
pub(super) fn scatter(node: &mut Node) -> OpResult<Kernel> {
    let [operand, _, updates] = node.inputs()?;
    let combine = op_of_subgraph(node, "update_computation_subgraph_index")?.on(operand)?;
    let size = element_size(updates.of_type(operand.element_type())?)?;
    let numbers = DimensionNumbers::of(
        node,
        [
            "update_window_dims",
            "inserted_window_dims",
            "scatter_dims_to_operand_dims",
        ],
    )?;
    let indexing = numbers.indexing(node, updates.shape())?;
    node.output_like(operand, operand.shape())?;
    Ok(Kernel::new(move |run| {
        run.outputs.set_bytes(0, run.inputs.bytes(0)?)?;
        let indices = Indices::of(run.inputs)?;
        let output = run.outputs.bytes(0)?;
        for (element, update) in until_interrupted(run.inputs.bytes(2)?.chunks_exact(size)) {
            if let Some(position) = indexing.locate(element, indices, |_, start| start) {
                combine(&mut output[position * size..][..size], update);
            }
        }
        Ok(())
    }))
}
