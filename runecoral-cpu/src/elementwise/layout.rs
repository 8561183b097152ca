//! Where the elements of a view lie.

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
    #[inline(never)]
    pub fn new(shape: &[usize], strides: &[isize], offset: usize) -> OpResult<Layout> {
        ensure!(
            shape.len() == strides.len(),
            "the strides {strides:?} do not fit the shape {shape:?}"
        );
        let count = element_count(shape)?;
        let mut taken = vec![0; shape.len()];
        let mut lowest = offset as i128;
        let mut end = offset as i128 + 1;
        for (axis, &size) in shape.iter().enumerate() {
            // A stride that is never taken may be anything, so it stays zero.
            if size > 1 && count > 0 {
                taken[axis] = strides[axis];
                let reach = (size as i128 - 1) * strides[axis] as i128;
                lowest += reach.min(0);
                end += reach.max(0);
            }
        }
        let strides = taken;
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
    #[inline(never)]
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
        let mut kept = shape.to_vec();
        for &axis in axes {
            kept[axis] = 1;
        }
        Layout::contiguous(&kept)?.broadcast_to(shape)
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
        let mut strides = vec![0; shape.len()];
        strides[shape.len() - self.shape.len()..].copy_from_slice(&self.strides);
        Layout::new(shape, &strides, self.offset)
    }

    /// Makes axis `order[n]` the `n`th.
    pub fn permuted(&self, order: &[usize]) -> OpResult<Layout> {
        let rank = self.shape.len();
        ensure!(
            order.len() == rank && (0..rank).all(|axis| order.contains(&axis)),
            "{order:?} is not an order of {rank} axes"
        );
        let mut shape = vec![0; rank];
        let mut strides = vec![0; rank];
        for (place, &axis) in order.iter().enumerate() {
            shape[place] = self.shape[axis];
            strides[place] = self.strides[axis];
        }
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
        let mut shape = self.shape.clone();
        let mut strides = self.strides.clone();
        let offset = self
            .offset
            .wrapping_add_signed(strides[axis].wrapping_mul(start as isize));
        shape[axis] = count;
        strides[axis] = strides[axis].wrapping_mul(step);
        Layout::new(&shape, &strides, offset)
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// `elements` in this layout.
    pub fn view<'a, T>(&'a self, elements: &'a [T]) -> OpResult<View<'a, T>> {
        self.check_extent(elements.len())?;
        Ok(View {
            layout: self,
            elements,
        })
    }

    /// Checks that all its elements are among the first `len`.
    pub(crate) fn check_extent(&self, len: usize) -> OpResult {
        ensure!(
            self.extent <= len,
            "the layout needs {} elements, not {len}",
            self.extent
        );
        Ok(())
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
        let mut start = self.offset;
        for axis in (0..self.shape.len().saturating_sub(rank)).rev() {
            let size = self.shape[axis].max(1);
            start = start.wrapping_add_signed((index % size) as isize * self.strides[axis]);
            index /= size;
        }
        start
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
