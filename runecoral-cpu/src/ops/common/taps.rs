//! Which input pixel each tap of a sliding kernel reads, for the backward rules of convolutions and
//! pools.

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

    /// Calls `visit` with an output pixel, a tap and the input pixel there, for all that are not in
    /// the padding. It stops early when the pass is interrupted.
    #[inline(never)]
    pub fn for_each(&self, visit: &mut dyn FnMut(usize, usize, usize)) {
        let [front, rows, columns] = &self.axes;
        for output in 0..self.outputs() {
            let column = output % columns.output;
            let line = output / columns.output;
            let plane = line / rows.output;
            let image = plane / front.output;
            for tap_line in 0..front.kernel * rows.kernel {
                if let Some(z) = front.source(plane % front.output, tap_line / rows.kernel)
                    && let Some(y) = rows.source(line % rows.output, tap_line % rows.kernel)
                {
                    let start = ((image * front.input + z) * rows.input + y) * columns.input;
                    for tap in 0..columns.kernel {
                        if let Some(x) = columns.source(column, tap) {
                            visit(output, tap_line * columns.kernel + tap, start + x);
                        }
                    }
                }
            }
            if column == 0 && check_interrupt().is_err() {
                return;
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
            self.for_each(&mut |output, tap, input| {
                patches[(output * count + tap) * channels..][..channels]
                    .copy_from_slice(&pixels[input * channels..][..channels]);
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
                self.for_each(&mut |output, tap, input| {
                    let terms = &terms[(output * count + tap) * channels..][..channels];
                    for (sum, term) in pixels[input * channels..].iter_mut().zip(terms) {
                        *sum += term;
                    }
                });
            }))
    }
}
