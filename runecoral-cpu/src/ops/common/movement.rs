//! Kernels that move elements without looking at them, and so work on every type.

use std::borrow::Cow;

use bytemuck::Pod;
use itertools::{Itertools, izip};
use runecoral_kernels::transpose;
use runecoral_model::tensor::ElementType;

use crate::{
    elementwise::{Block, Layout, walk},
    error::OpResult,
    operator::{Inputs, Kernel, Node, Operand},
};

/// Rows of a transposed block that are filled together, so that each line of the source is read
/// once.
const TILE: usize = 16;

/// A copy between two layouts of one shape.
#[derive(Debug, Clone)]
pub(crate) struct Transfer {
    from: Layout,
    to: Layout,
}

impl Transfer {
    pub fn new(from: Layout, to: Layout) -> OpResult<Transfer> {
        from.check_shape(&to)?;
        if from.shape().contains(&0) {
            return Ok(Transfer { from, to });
        }
        let axes = quickest_order(merged_axes(&from, &to));
        let shape = axes.iter().map(|axis| axis.size).collect_vec();
        let side = |side: usize, layout: &Layout| {
            Layout::new(
                &shape,
                &axes.iter().map(|axis| axis.strides[side]).collect_vec(),
                layout.part(0, 0),
            )
        };
        Ok(Transfer {
            from: side(0, &from)?,
            to: side(1, &to)?,
        })
    }

    /// Collects the elements of `from` side by side.
    pub fn gathering(from: Layout) -> OpResult<Transfer> {
        Transfer::new(from.clone(), Layout::contiguous(from.shape())?)
    }

    /// Spreads elements that lie side by side over `to`.
    pub fn scattering(to: Layout) -> OpResult<Transfer> {
        Transfer::new(Layout::contiguous(to.shape())?, to)
    }

    /// Copies elements of `size` bytes.
    pub fn run(&self, size: usize, from: &[u8], to: &mut [u8]) -> OpResult {
        match size {
            1 => self.run_sized::<1>(from, to),
            2 => self.run_sized::<2>(from, to),
            4 => self.run_sized::<4>(from, to),
            8 => self.run_sized::<8>(from, to),
            _ => self.run_sized::<16>(from, to),
        }
    }

    fn run_sized<const N: usize>(&self, from: &[u8], to: &mut [u8]) -> OpResult {
        let (from, to) = (from.as_chunks::<N>().0, to.as_chunks_mut::<N>().0);
        self.from.view(from).and(self.to.view(to))?;
        walk([&self.from, &self.to], &mut |block| {
            copy_block(block, from, to)
        });
        Ok(())
    }
}

/// An axis of a copy, with its strides in the source and in the destination.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    strides: [isize; 2],
}

fn merged_axes(from: &Layout, to: &Layout) -> Vec<Axis> {
    let axes = izip!(from.shape(), from.strides(), to.strides()).map(|(&size, &a, &b)| Axis {
        size,
        strides: [a, b],
    });
    let merge = |outer: Axis, inner: Axis| match outer.strides
        == inner.strides.map(|s| s.wrapping_mul(inner.size as isize))
    {
        true => Ok(Axis {
            size: outer.size * inner.size,
            ..inner
        }),
        false => Err((outer, inner)),
    };
    axes.filter(|axis| axis.size > 1).coalesce(merge).collect()
}

/// Chooses the two innermost axes so that both sides use whole cache lines and the loops are long.
fn quickest_order(mut axes: Vec<Axis>) -> Vec<Axis> {
    let Some(mut inner) = axes.pop() else {
        return axes;
    };
    let is_run = inner.strides == [1, 1];
    let along_source = axes
        .iter()
        .rposition(|axis| axis.strides[0] == 1)
        .filter(|_| !is_run);
    let is_small = |rows: &Axis| rows.size < 8 && rows.size * inner.size < 256;
    let long = || axes.iter().rposition(|axis| !is_small(axis));
    let chosen = along_source
        .filter(|&at| !is_small(&axes[at]))
        .or_else(long)
        .or(axes.len().checked_sub(1));
    if let Some(mut rows) = chosen.map(|at| axes.remove(at)) {
        if !is_run && inner.size < 8 && rows.size > inner.size {
            std::mem::swap(&mut rows, &mut inner);
        }
        axes.push(rows);
    }
    axes.push(inner);
    axes
}

fn copy_block<const N: usize>(block: &Block<2>, from: &[[u8; N]], to: &mut [[u8; N]]) {
    let len = block.len;
    if let ([pitch @ (2..), 1], [1, to_pitch @ (2..)]) = (block.steps, block.row_steps) {
        let (from, to) = (&from[block.starts[0]..], &mut to[block.starts[1]..]);
        if transpose(
            [len, block.rows],
            (from, pitch as usize),
            (to, to_pitch as usize),
        ) {
            return;
        }
    }
    if let ([1, 1], [Ok(from_step), Ok(to_step)]) =
        (block.steps, block.row_steps.map(usize::try_from))
        && from_step.min(to_step) >= len
    {
        let (from, to) = (
            from[block.starts[0]..].as_flattened(),
            to[block.starts[1]..].as_flattened_mut(),
        );
        return copy_rows(
            block.rows,
            len * N,
            (from, from_step * N),
            (to, to_step * N),
        );
    }
    match block.steps {
        [1, 1] => (0..block.rows).for_each(|row| {
            copy_bytes(
                from[block.at(0, row, 0)..][..len].as_flattened(),
                to[block.at(1, row, 0)..][..len].as_flattened_mut(),
            );
        }),
        [0, 1] => (0..block.rows)
            .for_each(|row| to[block.at(1, row, 0)..][..len].fill(from[block.at(0, row, 0)])),
        [step @ (2..), 1] => {
            for first in (0..len).step_by(TILE * TILE / N.min(4)) {
                let count = (len - first).min(TILE * TILE / N.min(4));
                for row in 0..block.rows {
                    let sources = from[block.at(0, row, first)..].chunks(step as usize);
                    to[block.at(1, row, first)..][..count]
                        .iter_mut()
                        .zip(sources)
                        .for_each(|(to, from)| *to = from[0]);
                }
            }
        }
        [1, step @ (2..)] => {
            for first in (0..len).step_by(TILE * TILE) {
                let count = (len - first).min(TILE * TILE);
                for row in 0..block.rows {
                    let places = to[block.at(1, row, first)..].chunks_mut(step as usize);
                    from[block.at(0, row, first)..][..count]
                        .iter()
                        .zip(places)
                        .for_each(|(from, to)| to[0] = *from);
                }
            }
        }
        [-1, 1] => (0..block.rows).for_each(|row| {
            let sources = from[block.at(0, row, len - 1)..][..len].iter().rev();
            to[block.at(1, row, 0)..][..len]
                .iter_mut()
                .zip(sources)
                .for_each(|(to, from)| *to = *from);
        }),
        _ => (0..block.rows).for_each(|row| {
            (0..len).for_each(|at| to[block.at(1, row, at)] = from[block.at(0, row, at)])
        }),
    }
}

/// Short runs are two overlapping moves, which is quicker than a call.
#[inline(always)]
pub(crate) fn copy_bytes(from: &[u8], to: &mut [u8]) {
    match from.len() {
        1 => to[0] = from[0],
        2..=3 => both_ends::<2>(from, to),
        4..=8 => both_ends::<4>(from, to),
        9..=16 => both_ends::<8>(from, to),
        17..=32 => both_ends::<16>(from, to),
        33..=64 => both_ends::<32>(from, to),
        _ => to.copy_from_slice(from),
    }
}

#[inline(always)]
fn both_ends<const N: usize>(from: &[u8], to: &mut [u8]) {
    let last = from.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[last..][..N].copy_from_slice(&from[last..][..N]);
}

/// Copies `rows` runs of `width` bytes. Each side comes with the distance between its runs, which
/// is no less.
pub(crate) fn copy_rows(rows: usize, width: usize, from: (&[u8], usize), to: (&mut [u8], usize)) {
    fn each(
        rows: usize,
        width: usize,
        from: (&[u8], usize),
        to: (&mut [u8], usize),
        copy: impl Fn(&[u8], &mut [u8]),
    ) {
        let Some(last) = rows.checked_sub(1) else {
            return;
        };
        let ((sources, last_source), (places, last_place)) = (
            from.0.split_at(last * from.1),
            to.0.split_at_mut(last * to.1),
        );
        for (from, to) in sources
            .chunks_exact(from.1)
            .zip(places.chunks_exact_mut(to.1))
        {
            copy(&from[..width], &mut to[..width]);
        }
        copy(&last_source[..width], &mut last_place[..width]);
    }
    fn start<const N: usize>(from: &[u8], to: &mut [u8]) {
        to[..N].copy_from_slice(&from[..N]);
    }
    // Each kind of width gets a loop of its own, without a call or a branch in it.
    match width {
        0 => {}
        1 => each(rows, width, from, to, start::<1>),
        2..=3 => each(rows, width, from, to, both_ends::<2>),
        4 => each(rows, width, from, to, start::<4>),
        5..=8 => each(rows, width, from, to, both_ends::<4>),
        9..=15 => each(rows, width, from, to, both_ends::<8>),
        16 => each(rows, width, from, to, start::<16>),
        17..=32 => each(rows, width, from, to, both_ends::<16>),
        33..=64 => each(rows, width, from, to, both_ends::<32>),
        65..=128 => each(rows, width, from, to, both_ends::<64>),
        _ => each(rows, width, from, to, |from, to| to.copy_from_slice(from)),
    }
}

/// Fills `to` with copies of one element.
pub(crate) fn fill(element: &[u8], to: &mut [u8]) {
    fn sized<T: Pod>(element: &[u8], to: &mut [u8]) {
        bytemuck::cast_slice_mut(to).fill(bytemuck::pod_read_unaligned::<T>(element));
    }
    match element {
        [first, rest @ ..] if rest.iter().all(|byte| byte == first) => to.fill(*first),
        [_, _] => sized::<[u8; 2]>(element, to),
        [_, _, _, _] => sized::<[u8; 4]>(element, to),
        _ => to
            .chunks_exact_mut(element.len().max(1))
            .for_each(|copy| copy.copy_from_slice(element)),
    }
}

/// The bytes of the element that stands for zero.
pub(crate) fn zero_of(operand: Operand) -> OpResult<Cow<'static, [u8]>> {
    let (size, zero_point) = (
        element_size(operand)?,
        operand.quantization().map_or(0, |own| own.zero_point),
    );
    Ok(match size {
        1 => vec![zero_point as u8].into(),
        2 => (zero_point as i16).to_ne_bytes().to_vec().into(),
        _ => [0; 16][..size].into(),
    })
}

/// The size of an operand's elements, which may not be strings.
pub(crate) fn element_size(operand: Operand) -> OpResult<usize> {
    Some(operand.element_type().size())
        .filter(|&size| size > 0)
        .ok_or_else(|| unsupported!("the type of {operand}"))
}

/// A kernel whose only output has `shape` and takes its elements from the input `source`, by
/// `moves(inputs, element size, source, output)`. Strings are moved by way of their numbers.
pub(crate) fn moving(
    node: &mut Node,
    source: usize,
    shape: &[usize],
    moves: impl Fn(Inputs, usize, &[u8], &mut [u8]) -> OpResult + Send + 'static,
) -> OpResult<Kernel> {
    let input = node.input(source)?;
    node.output_like(input, shape)?;
    if input.element_type() != ElementType::String {
        let size = element_size(input)?;
        return Ok(Kernel::new(move |run| {
            moves(
                run.inputs,
                size,
                run.inputs.bytes(source)?,
                run.outputs.bytes(0)?,
            )
        }));
    }
    let (before, after) = (input.element_count(), shape.iter().product::<usize>());
    let kernel = Kernel::new(move |run| {
        let (numbers, moved) = run.scratch.split_at_mut(4 * before);
        numbers
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(0u32..)
            .for_each(|(bytes, number)| *bytes = number.to_ne_bytes());
        moves(run.inputs, 4, numbers, moved)?;
        let strings = run.inputs.operand(source)?.strings()?;
        let string = |&number: &[u8; 4]| {
            strings
                .get(u32::from_ne_bytes(number) as usize)
                .unwrap_or_default()
        };
        run.outputs
            .set_strings(0, moved.as_chunks().0.iter().map(string))
    });
    Ok(kernel.with_scratch((before + after).saturating_mul(4)))
}

/// A kernel whose only output has `shape` and the elements of the input `source` in `layout`.
pub(crate) fn rearranging(
    node: &mut Node,
    source: usize,
    layout: Layout,
    shape: &[usize],
) -> OpResult<Kernel> {
    let input = node.input(source)?;
    if source == 0
        && layout == Layout::contiguous(layout.shape())?
        && shape.iter().product::<usize>() == input.element_count()
    {
        return node.output_like(input, shape).map(|_| Kernel::identity());
    }
    let transfer = Transfer::gathering(layout)?;
    moving(node, source, shape, move |_, size, from, to| {
        transfer.run(size, from, to)
    })
}
