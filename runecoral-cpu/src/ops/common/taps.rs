//! Which input pixel each tap of a sliding kernel reads, for the backward rules of convolutions and
//! pools.

use std::ops::Range;

use runecoral_kernels::{Axis, Window};

use crate::{
    error::OpResult,
    operator::{Value, check_interrupt},
};

/// A kernel that slides over a batch of images or volumes.
#[derive(Clone, Copy)]
pub(crate) struct Taps {
    pub images: usize,
    pub axes: [Axis; 3],
}

/// Neighbouring output pixels for which one tap is not in the padding. It iterates over each of
/// them and the input pixel that the tap reads for it.
pub(crate) struct Span {
    pub tap: usize,
    outputs: Range<usize>,
    input: usize,
    stride: usize,
}

impl Iterator for Span {
    type Item = (usize, usize);

    fn next(&mut self) -> Option<(usize, usize)> {
        let pixels = (self.outputs.next()?, self.input);
        self.input += self.stride;
        Some(pixels)
    }
}

impl Taps {
    pub fn of_window(images: usize, window: Window) -> Taps {
        let flat = Axis {
            input: 1,
            output: 1,
            kernel: 1,
            stride: 1,
            dilation: 1,
            padding: 0,
        };
        Taps {
            images,
            axes: [flat, window.rows, window.columns],
        }
    }

    /// The taps of the kernel.
    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    /// The pixels of all input images.
    pub fn inputs(&self) -> usize {
        self.images * self.axes.iter().map(|axis| axis.input).product::<usize>()
    }

    /// The pixels of all output images.
    pub fn outputs(&self) -> usize {
        self.images * self.axes.iter().map(|axis| axis.output).product::<usize>()
    }

    /// Calls `visit` for each tap on each row of the output, in order. It stops early when the pass
    /// is interrupted.
    #[inline(never)]
    pub fn for_each(&self, visit: &mut dyn FnMut(Span)) {
        let [front, rows, columns] = &self.axes;
        let last_column = columns.output.saturating_sub(1);
        let column_taps = taps_inside(columns, last_column).start..taps_inside(columns, 0).end;
        for line in 0..self.images * front.output * rows.output {
            let row = line % rows.output;
            let plane = line / rows.output % front.output;
            let image = line / rows.output / front.output;
            for plane_tap in taps_inside(front, plane) {
                let z = image * front.input + front.source(plane, plane_tap).unwrap_or(0);
                for row_tap in taps_inside(rows, row) {
                    let y = z * rows.input + rows.source(row, row_tap).unwrap_or(0);
                    let tap_line = plane_tap * rows.kernel + row_tap;
                    for tap in column_taps.clone() {
                        let outputs = inside(
                            columns,
                            tap * columns.dilation,
                            columns.stride,
                            columns.output,
                        );
                        let x = columns.source(outputs.start, tap).unwrap_or(0);
                        let first = line * columns.output;
                        visit(Span {
                            tap: tap_line * columns.kernel + tap,
                            outputs: first + outputs.start..first + outputs.end,
                            input: y * columns.input + x,
                            stride: columns.stride,
                        });
                    }
                    if check_interrupt().is_err() {
                        return;
                    }
                }
            }
        }
    }

    fn is_pointwise(&self) -> bool {
        let is_pointwise =
            |axis: &Axis| axis.kernel == 1 && axis.stride == 1 && axis.input == axis.output;
        self.axes.iter().all(is_pointwise)
    }

    /// What each tap reads: `[outputs, taps, channels]`.
    pub fn gather<'a>(&self, images: Value<'a>, channels: usize) -> OpResult<Value<'a>> {
        let count = self.count();
        let shape = [self.outputs(), count, channels];
        if self.is_pointwise() {
            return Ok(images.reshape(&shape));
        }
        let pixels = &*images.floats()?;
        Ok(images.tape.computed(&shape, &mut |patches| {
            self.for_each(&mut |span| {
                let tap = span.tap;
                for (output, input) in span {
                    patches[(output * count + tap) * channels..][..channels]
                        .copy_from_slice(&pixels[input * channels..][..channels]);
                }
            });
        }))
    }

    /// The transpose of [`gather`](Self::gather): adds each patch to the pixels that it came from.
    pub fn scatter<'a>(&self, patches: Value<'a>, channels: usize) -> OpResult<Value<'a>> {
        if self.is_pointwise() {
            return Ok(patches);
        }
        let count = self.count();
        let terms = &*patches.floats()?;
        Ok(patches
            .tape
            .computed(&[self.inputs(), channels], &mut |pixels| {
                self.for_each(&mut |span| {
                    let tap = span.tap;
                    for (output, input) in span {
                        let terms = &terms[(output * count + tap) * channels..][..channels];
                        for (sum, term) in pixels[input * channels..].iter_mut().zip(terms) {
                            *sum += term;
                        }
                    }
                });
            }))
    }
}

/// The taps that are not in the padding for one output position. A pool may have billions that are.
fn taps_inside(axis: &Axis, position: usize) -> Range<usize> {
    inside(axis, position * axis.stride, axis.dilation, axis.kernel)
}

/// Of `count` positions in the padded input, `step` apart from `start`, those that are not padding.
#[inline(never)]
fn inside(axis: &Axis, start: usize, step: usize, count: usize) -> Range<usize> {
    let reaching = |position: usize| {
        let distance = (axis.padding + position).saturating_sub(start);
        distance.div_ceil(step).min(count)
    };
    reaching(0)..reaching(axis.input)
}
