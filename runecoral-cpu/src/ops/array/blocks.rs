//! Moving blocks of an image into its channels or its batch, and back.

use itertools::izip;

use super::operands::paddings;
use crate::{
    elementwise::Layout,
    error::OpResult,
    operator::{Kernel, Node, Operand},
    ops::common::{StridedCopy, copy_kernel, element_size, fill, layout_kernel, zero_of},
};

/// Bounds the number of pieces, which is up to three to this power.
const MAX_BLOCK_AXES: usize = 4;

pub(super) fn space_to_depth(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let block = node.option::<usize>("block_size")?;
    let [batch, height, width, depth] = input.dimensions()?;
    let fits = block > 0 && height.is_multiple_of(block) && width.is_multiple_of(block);
    ensure!(fits, "{input} does not divide into blocks of {block}");
    let rows = height / block;
    let columns = width / block;
    let layout = Layout::contiguous(&[batch, rows, block, columns, block, depth])?
        .permuted(&[0, 1, 3, 2, 4, 5])?;
    layout_kernel(
        node,
        0,
        layout,
        &[batch, rows, columns, block * block * depth],
    )
}

pub(super) fn depth_to_space(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let block = node.option::<usize>("block_size")?;
    let [batch, rows, columns, depth] = input.dimensions()?;
    let area = block.saturating_mul(block);
    ensure!(
        block > 0 && depth.is_multiple_of(area),
        "the channels of {input} do not fill blocks of {block}"
    );
    let layout = Layout::contiguous(&[batch, rows, columns, block, block, depth / area])?;
    layout_kernel(
        node,
        0,
        layout.permuted(&[0, 1, 3, 2, 4, 5])?,
        &[batch, rows * block, columns * block, depth / area],
    )
}

/// The block sizes and the paddings of the axes that follow the batch.
struct Blocks {
    sizes: Vec<usize>,
    paddings: Vec<[usize; 2]>,
    volume: usize,
}

impl Blocks {
    fn read([input, block, amounts]: [Operand; 3]) -> OpResult<Blocks> {
        let count = block.element_count();
        ensure!(
            count < input.rank() && count <= MAX_BLOCK_AXES,
            "{block} has too many axes for {input}"
        );
        let sizes = block.sizes()?;
        ensure!(!sizes.contains(&0), "{block} holds a size of 0");
        let volume = sizes
            .iter()
            .fold(1usize, |volume, &size| volume.saturating_mul(size));
        Ok(Blocks {
            paddings: paddings(amounts, count)?,
            sizes,
            volume,
        })
    }

    /// Matching boxes of the `space` and the `batched` tensor, which together cover the first.
    fn pieces(&self, space: &[usize], batched: &[usize]) -> OpResult<Vec<[Layout; 2]>> {
        let mut pieces = Vec::new();
        if space.contains(&0) {
            return Ok(pieces);
        }
        let count = self.sizes.len();
        let whole = Layout::contiguous(space)?;
        let rest = space[count + 1..].iter().product::<usize>();
        // In the order batch, then cell and place in the cell for each axis, then the rest.
        let mut order = vec![count];
        for axis in 0..count {
            order.extend_from_slice(&[count + 1 + axis, axis]);
        }
        order.push(2 * count + 1);
        let cells = [&self.sizes, &space[..1], &batched[1..=count], &[rest]].concat();
        let cells = Layout::contiguous(&cells)?.permuted(&order)?;

        // The digits of a piece's number, in base three, choose a span of each axis.
        'pieces: for number in 0..3usize.pow(count as u32) {
            let mut boxed = cells.clone();
            let mut strides = vec![whole.strides()[0]];
            let mut offset = 0;
            for (axis, &block) in self.sizes.iter().enumerate() {
                let [before, _] = self.paddings[axis];
                let digit = number / 3usize.pow((count - 1 - axis) as u32) % 3;
                let span = spans(before, before + space[axis + 1], block)[digit];
                if span.cells == 0 || span.places == 0 {
                    continue 'pieces;
                }
                boxed = boxed.sliced(1 + 2 * axis, span.start / block, span.cells, 1)?;
                boxed = boxed.sliced(2 + 2 * axis, span.start % block, span.places, 1)?;
                let stride = whole.strides()[axis + 1];
                strides.extend_from_slice(&[stride.wrapping_mul(block as isize), stride]);
                offset += (span.start - before) * stride as usize;
            }
            strides.push(1);
            pieces.push([Layout::new(boxed.shape(), &strides, offset)?, boxed]);
        }
        Ok(pieces)
    }
}

/// Positions of a padded axis that take the same places in each of some cells.
#[derive(Clone, Copy)]
struct Span {
    start: usize,
    cells: usize,
    places: usize,
}

/// Cuts `start..end` into the end of a cell, whole cells, and the start of one. Any may be empty.
fn spans(start: usize, end: usize, block: usize) -> [Span; 3] {
    let first = start.next_multiple_of(block).min(end);
    let last = (end - end % block).max(first);
    let span = |start, cells, places| Span {
        start,
        cells,
        places,
    };
    [
        span(start, 1, first - start),
        span(first, (last - first) / block, block),
        span(last, 1, end - last),
    ]
}

pub(super) fn space_to_batch(node: &mut Node) -> OpResult<Kernel> {
    let inputs @ [input, block, amounts] = node.inputs()?;
    let size = element_size(input)?;
    let zero = zero_of(node.output(0)?)?;
    let blocks = Blocks::read(inputs)?;
    let mut shape = input.shape().to_vec();
    shape[0] = shape[0].saturating_mul(blocks.volume);
    for (size, &block_size, [before, after]) in
        izip!(&mut shape[1..], &blocks.sizes, &blocks.paddings)
    {
        let padded = size.saturating_add(before + after);
        ensure!(
            padded.is_multiple_of(block_size),
            "{input}, padded by {amounts}, does not divide into blocks of {block}"
        );
        *size = padded / block_size;
    }
    node.output_like(input, &shape)?;
    let mut copies = Vec::new();
    for [space, batched] in blocks.pieces(input.shape(), &shape)? {
        copies.push(StridedCopy::new(space, batched)?);
    }
    Ok(Kernel::new(move |run| {
        let input = run.inputs.bytes(0)?;
        let output = run.outputs.bytes(0)?;
        if output.len() > input.len() {
            fill(&zero, output);
        }
        for copy in &copies {
            copy.run(size, input, output)?;
        }
        Ok(())
    }))
}

pub(super) fn batch_to_space(node: &mut Node) -> OpResult<Kernel> {
    let inputs @ [input, block, crops] = node.inputs()?;
    let blocks = Blocks::read(inputs)?;
    let mut shape = input.shape().to_vec();
    ensure!(
        shape[0].is_multiple_of(blocks.volume),
        "the batch of {input} does not fill blocks of {block}"
    );
    shape[0] /= blocks.volume;
    for (size, &block_size, [before, after]) in
        izip!(&mut shape[1..], &blocks.sizes, &blocks.paddings)
    {
        let cropped = size.saturating_mul(block_size).checked_sub(before + after);
        *size = cropped.ok_or_else(|| invalid!("{crops} crops more than there is of {input}"))?;
    }
    node.check_shape(&shape)?;
    let mut copies = Vec::new();
    for [space, batched] in blocks.pieces(&shape, input.shape())? {
        copies.push(StridedCopy::new(batched, space)?);
    }
    copy_kernel(node, 0, &shape, move |_, size, from, to| {
        for piece in &copies {
            piece.run(size, from, to)?;
        }
        Ok(())
    })
}
