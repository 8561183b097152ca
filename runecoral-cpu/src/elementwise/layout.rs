//! Where the elements of a view lie.

use itertools::Itertools;
use runecoral_model::tensor::element_count;

use crate::error::OpResult;

/// A shape, with the position of its first element and the distance between neighbours along each
/// axis.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<isize>,
    pub(super) offset: usize,
    /// The length of the shortest slice that holds every element.
    extent: usize,
    count: usize,
}

/// Elements and their [`Layout`], checked to fit.
#[derive(Debug, Clone, Copy)]
pub struct View<'a, T> {
    pub(super) layout: &'a Layout,
    pub(super) elements: &'a [T],
}

impl Layout {
    /// Any layout. Strides count elements, and may be zero or negative.
    pub fn new(shape: &[usize], strides: &[isize], offset: usize) -> OpResult<Layout> {
        ensure!(
            shape.len() == strides.len(),
            "the strides {strides:?} do not fit the shape {shape:?}"
        );
        let count = element_count(shape)?;
        // A stride that is never taken may be anything, so it is set to zero.
        let strides = shape
            .iter()
            .zip(strides)
            .map(|(&size, &stride)| if size > 1 && count > 0 { stride } else { 0 });
        let strides = strides.collect_vec();
        let reaches = shape
            .iter()
            .zip(&strides)
            .map(|(&size, &stride)| (size as i128 - 1) * stride as i128);
        let (back, forth) = reaches.fold((0, 0), |(back, forth), reach| {
            (back + reach.min(0), forth + reach.max(0))
        });
        let (lowest, end) = (offset as i128 + back, offset as i128 + forth + 1);
        ensure!(
            count == 0 || lowest >= 0 && end <= isize::MAX as i128,
            "the strides {strides:?} lead outside memory"
        );
        let extent = if count == 0 { 0 } else { end as usize };
        Ok(Layout {
            shape: shape.to_vec(),
            strides,
            offset,
            extent,
            count,
        })
    }

    /// Row-major order without gaps, as tensors have.
    pub fn contiguous(shape: &[usize]) -> OpResult<Layout> {
        element_count(shape)?;
        let mut strides = vec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis] as isize;
        }
        Layout::new(shape, &strides, 0)
    }

    /// The place of each element of `shape` in a result that lacks `axes`, for
    /// [`reduce`](super::Elementwise::reduce).
    pub fn reducing(shape: &[usize], axes: &[usize]) -> OpResult<Layout> {
        ensure!(
            axes.iter().all(|&axis| axis < shape.len()),
            "{shape:?} does not have the axes {axes:?}"
        );
        let kept = shape
            .iter()
            .enumerate()
            .map(|(axis, &size)| if axes.contains(&axis) { 1 } else { size });
        Layout::contiguous(&kept.collect_vec())?.broadcast_to(shape)
    }

    /// Repeats dimensions of 1, and adds leading ones, to reach `shape`.
    pub fn broadcast_to(&self, shape: &[usize]) -> OpResult<Layout> {
        let fits = self
            .shape
            .iter()
            .rev()
            .zip(shape.iter().rev())
            .all(|(own, size)| own == size || *own == 1);
        ensure!(
            fits && shape.len() >= self.shape.len(),
            "the shape {:?} does not broadcast to {shape:?}",
            self.shape
        );
        let strides = std::iter::repeat_n(0, shape.len() - self.shape.len())
            .chain(self.strides.iter().copied());
        Layout::new(shape, &strides.collect_vec(), self.offset)
    }

    /// Makes axis `order[n]` the `n`th.
    pub fn permuted(&self, order: &[usize]) -> OpResult<Layout> {
        let rank = self.shape.len();
        ensure!(
            order.iter().copied().sorted().eq(0..rank),
            "{order:?} is not an order of {rank} axes"
        );
        let (shape, strides): (Vec<_>, Vec<_>) = order
            .iter()
            .map(|&axis| (self.shape[axis], self.strides[axis]))
            .unzip();
        Layout::new(&shape, &strides, self.offset)
    }

    /// Keeps `count` positions along `axis`, from `start` and `step` apart.
    pub fn sliced(&self, axis: usize, start: usize, count: usize, step: isize) -> OpResult<Layout> {
        let size = *self
            .shape
            .get(axis)
            .ok_or_else(|| invalid!("{:?} has no axis {axis}", self.shape))?;
        let last = start as i128 + (count.min(i32::MAX as usize) as i128 - 1) * step as i128;
        let fits = count == 0 || start < size && (0..size as i128).contains(&last);
        ensure!(
            fits,
            "{count} positions from {start} do not fit axis {axis} of {:?}",
            self.shape
        );
        let (mut shape, mut strides) = (self.shape.clone(), self.strides.clone());
        let offset = self
            .offset
            .wrapping_add_signed(strides[axis].wrapping_mul(start as isize));
        (shape[axis], strides[axis]) = (count, strides[axis].wrapping_mul(step));
        Layout::new(&shape, &strides, offset)
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// `elements` in this layout.
    pub fn view<'a, T>(&'a self, elements: &'a [T]) -> OpResult<View<'a, T>> {
        ensure!(
            self.extent <= elements.len(),
            "the layout needs {} elements, not {}",
            self.extent,
            elements.len()
        );
        Ok(View {
            layout: self,
            elements,
        })
    }

    pub(crate) fn strides(&self) -> &[isize] {
        &self.strides
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn stride_from_end(&self, axis: usize) -> isize {
        self.strides[self.strides.len() - 1 - axis]
    }

    /// The start of the part number `index`, where a part is the last `rank` dimensions.
    pub(crate) fn part(&self, mut index: usize, rank: usize) -> usize {
        self.shape.iter().zip(&self.strides).rev().skip(rank).fold(
            self.offset,
            |start, (&size, &stride)| {
                let along = index % size.max(1);
                index /= size.max(1);
                start.wrapping_add_signed(along as isize * stride)
            },
        )
    }

    pub(super) fn check_count(&self, count: usize) -> OpResult {
        ensure!(
            self.count == count,
            "the shape {:?} does not have {count} elements",
            self.shape
        );
        Ok(())
    }

    pub(crate) fn check_shape(&self, other: &Layout) -> OpResult {
        ensure!(
            self.shape == other.shape,
            "the shapes {:?} and {:?} differ",
            self.shape,
            other.shape
        );
        Ok(())
    }
}
