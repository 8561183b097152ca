//! Depthwise convolution, with channels across the lanes.
//!
//! Common kernels work on tiles of neighbouring pixels, so that each input is loaded once for all
//! the taps of a row. Taps that fall in the padding are skipped.

mod filter;
mod microkernel;
#[cfg(target_arch = "aarch64")]
mod three;

use crate::float::args::RunArgs;
use crate::float::band;
use crate::float::depthwise::filter::PackedFilter;
use crate::float::depthwise::microkernel::Lines;
use crate::float::limits::is_vectorizable;
use crate::float::writer::OutputWriter;
use crate::isa::Cpu;
use crate::scratch::{bytes, take};
use crate::simd::dispatch::for_channels;
use crate::window::{ConvShape, Window};

#[derive(Debug)]
pub struct Depthwise {
    cpu: Cpu,
    filter: PackedFilter,
}

impl Depthwise {
    /// Packs `weights` of shape `[height, width, output channels]`. Panics if their number is
    /// wrong, or the shape is not for the vector kernels.
    pub fn new(cpu: Cpu, shape: ConvShape, weights: &[f32], bias: &[f32]) -> Depthwise {
        assert!(is_vectorizable(cpu, &shape));
        let channels = shape.output_channels;
        let cpu = for_channels(cpu, if channels < 16 { 8 } else { channels });
        Depthwise {
            cpu,
            filter: PackedFilter::new(cpu, shape, weights, bias),
        }
    }

    /// Floats in an image whose channels are repeated by the depth multiplier.
    fn repeated_len(&self) -> usize {
        let ConvShape {
            window,
            input_channels,
            output_channels,
        } = self.filter.shape;
        if input_channels == output_channels {
            0
        } else {
            window.rows.input * window.columns.input * output_channels
        }
    }

    pub fn scratch_len(&self) -> usize {
        bytes::<f32>(self.repeated_len())
    }

    /// Panics if the input or the scratch memory is too short.
    pub fn run(&self, mut args: RunArgs) {
        /// A depthwise multiply-add takes about as long as this many dense ones.
        const COST: usize = 2;
        let shape = &self.filter.shape;
        let Window { rows, columns } = shape.window;
        let pixels = rows.output * columns.output;
        let work = shape.output_len().saturating_mul(COST * shape.taps());
        let bands = band::pieces(work, args.pool).min(rows.output);
        let repeated = take::<f32>(&mut args.scratch, self.repeated_len());
        let writer = OutputWriter::new(args.output, shape.output_channels, args.epilogue);
        for index in 0..writer.pixels() / pixels {
            let mut image = &args.input[index * shape.input_len()..][..shape.input_len()];
            if !repeated.is_empty() {
                let copies =
                    repeated.chunks_exact_mut(shape.output_channels / shape.input_channels);
                for (copies, &value) in copies.zip(image) {
                    copies.fill(value);
                }
                image = repeated;
            }
            band::parallelize(args.pool, bands, bands, &mut [], &|part, _| {
                let lines = Lines {
                    filter: &self.filter,
                    image,
                    lines: band::part(rows.output, bands, part),
                    writer,
                    pixel: index * pixels,
                };
                // SAFETY: the filter was packed for this `cpu`. The image was cut to its length,
                // and the output has all its pixels. The output is borrowed uniquely, and each part
                // has its own lines.
                unsafe { lines.compute(self.cpu) }
            });
        }
    }
}
