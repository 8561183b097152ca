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
        for line in 0..self.images * front.output * rows.output {
            let plane = line / rows.output;
            let image = plane / front.output;
            for tap_line in 0..front.kernel * rows.kernel {
                let z = front.source(plane % front.output, tap_line / rows.kernel);
                let y = rows.source(line % rows.output, tap_line % rows.kernel);
                let Some((z, y)) = z.zip(y) else {
                    continue;
                };
                let start = ((image * front.input + z) * rows.input + y) * columns.input;
                for tap in 0..columns.kernel {
                    let offset = tap * columns.dilation;
                    let reaching = |x: usize| {
                        let distance = (x + columns.padding).saturating_sub(offset);
                        distance.div_ceil(columns.stride).min(columns.output)
                    };
                    let first = reaching(0);
                    if let Some(x) = columns.source(first, tap) {
                        visit(Span {
                            tap: tap_line * columns.kernel + tap,
                            outputs: line * columns.output + first
                                ..line * columns.output + reaching(columns.input),
                            input: start + x,
                            stride: columns.stride,
                        });
                    }
                }
                if check_interrupt().is_err() {
                    return;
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
