//! Which shapes the vector kernels take.

use crate::float::band;
use crate::isa::Cpu;
use crate::window::{Axis, ConvShape, Window, saturating_product};

/// Whether the vector kernels take a shape. They leave out empty layers, and padding that dwarfs
/// the image: both their scratch memory and the safety of their index arithmetic rest on the size
/// of the padded image.
pub fn is_vectorizable(cpu: Cpu, shape: &ConvShape) -> bool {
    let Window { rows, columns } = shape.window;
    let has_channels = shape.input_channels > 0 && shape.output_channels > 0;
    if cpu == Cpu::SCALAR || !has_channels || rows.is_degenerate() || columns.is_degenerate() {
        return false;
    }
    let touched = |axis: Axis| axis.input.max(axis.output).max(axis.kernel);
    let padded = padded_extent(&rows).saturating_mul(padded_extent(&columns));
    let channels = shape.input_channels.max(shape.output_channels);
    padded <= saturating_product(&[touched(rows), touched(columns), 64])
        && padded.saturating_mul(channels) <= isize::MAX as usize / 256
}

/// The furthest that any position or step along an axis reaches.
fn padded_extent(axis: &Axis) -> usize {
    let padded_input = axis.input.saturating_add(axis.padding);
    band::span(axis, axis.output)
        .max(padded_input)
        .max(axis.stride)
        .max(axis.dilation)
}
