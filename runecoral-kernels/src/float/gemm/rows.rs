//! The left operand of a product, and a walk through its rows.

/// The rows of the left operand, which lie in `floats` like pixels in the lines of an image.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub floats: &'a [f32],
    pub count: usize,
    pub per_line: usize,
    /// The distance between rows of one line.
    pub step: usize,
    /// The distance between lines.
    pub line_step: usize,
    /// Where the runs of a row start.
    pub runs: &'a [usize],
    pub run_len: usize,
}

impl<'a> Rows<'a> {
    /// The rows of an ordinary matrix.
    #[inline]
    pub fn strided(floats: &'a [f32], count: usize, step: usize, run_len: usize) -> Rows<'a> {
        Rows {
            floats,
            count,
            per_line: count,
            step,
            line_step: 0,
            runs: &[0],
            run_len,
        }
    }

    /// One past the last float that is read. There must be a row.
    #[inline]
    pub fn end(&self) -> usize {
        let lines = ((self.count - 1) / self.per_line).saturating_mul(self.line_step);
        let last =
            lines.saturating_add((self.count.min(self.per_line) - 1).saturating_mul(self.step));
        let reach = self
            .runs
            .iter()
            .max()
            .map_or(0, |run| run.saturating_add(self.run_len));
        last.saturating_add(reach)
    }
}

/// A place in [`Rows`].
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub row: usize,
    line_start: usize,
    in_line: usize,
}

impl Cursor {
    /// The starts of the next `N` rows.
    #[inline(always)]
    pub fn next<const N: usize>(&mut self, rows: &Rows, offset: usize) -> [*const f32; N] {
        let mut starts = [rows.floats.as_ptr().wrapping_add(offset); N];
        if self.in_line + N <= rows.per_line {
            let first = starts[0].wrapping_add(self.line_start + self.in_line * rows.step);
            for index in 0..N {
                starts[index] = first.wrapping_add(index * rows.step);
            }
            self.in_line += N;
        } else {
            for start in &mut starts {
                if self.in_line == rows.per_line {
                    self.line_start += rows.line_step;
                    self.in_line = 0;
                }
                *start = start.wrapping_add(self.line_start + self.in_line * rows.step);
                self.in_line += 1;
            }
        }
        self.row += N;
        starts
    }
}
