//! A network's output, read between its cells.

use runecoral_model::tensor::ElementType::{Float32, Int8, UInt8};

use crate::{error::OpResult, operator::Operand};

/// A place as `[y, x]`, in cells.
pub(super) type Point = [f32; 2];

/// One image of real numbers. It is dequantized only where it is read, which is in few places.
pub(super) struct Field<'a> {
    values: Values<'a>,
    zero_point: f32,
    scale: f32,
    pub height: usize,
    pub width: usize,
    depth: usize,
}

enum Values<'a> {
    Unsigned(&'a [u8]),
    Signed(&'a [i8]),
    Real(&'a [f32]),
}

impl<'a> Field<'a> {
    /// The height and width of `operand`, if it can be a field with `depth` channels.
    pub fn check(operand: Operand, depth: usize) -> OpResult<[usize; 2]> {
        if operand.of_types(&[Float32, UInt8, Int8])?.element_type() != Float32 {
            operand.quantized()?;
        }
        match *operand.shape() {
            [1, height, width, channels] if channels == depth && height * width > 0 => {
                Ok([height, width])
            }
            _ => Err(invalid!(
                "{operand} should be one image with {depth} channels"
            )),
        }
    }

    /// The values of a checked operand, times `gain`.
    pub fn new(operand: Operand<'a>, gain: f32) -> OpResult<Field<'a>> {
        let [_, height, width, depth] = operand.dimensions()?;
        let values = match operand.element_type() {
            UInt8 => Values::Unsigned(operand.values()?),
            Int8 => Values::Signed(operand.values()?),
            _ => Values::Real(operand.values()?),
        };
        let (zero_point, scale) = operand
            .quantization()
            .map_or((0.0, 1.0), |own| (own.zero_point as f32, own.scale));
        Ok(Field {
            values,
            zero_point,
            scale: scale * gain,
            height,
            width,
            depth,
        })
    }

    #[inline]
    pub fn at(&self, y: usize, x: usize, channel: usize) -> f32 {
        let index = (y * self.width + x) * self.depth + channel;
        let stored = match self.values {
            Values::Unsigned(values) => values[index].into(),
            Values::Signed(values) => values[index].into(),
            Values::Real(values) => values[index],
        };
        (stored - self.zero_point) * self.scale
    }

    /// Interpolates between the four cells around `point`.
    #[inline(never)]
    pub fn sample(&self, [y, x]: Point, channel: usize) -> f32 {
        let neighbours = |place: f32, size: usize| {
            let before = (place as usize).min(size - 1);
            (before, (before + 1).min(size - 1), place - before as f32)
        };
        let (top, bottom, down) = neighbours(y, self.height);
        let (left, right, across) = neighbours(x, self.width);
        let row =
            |y| (1.0 - across) * self.at(y, left, channel) + across * self.at(y, right, channel);
        (1.0 - down) * row(top) + down * row(bottom)
    }

    /// Moves `point` by the offset that two channels hold there, `times` over, without leaving the
    /// field.
    pub fn follow(&self, point: Point, [down, across]: [usize; 2], times: usize) -> Point {
        (0..times).fold(point, |point @ [y, x], _| {
            let y = y + self.sample(point, down);
            let x = x + self.sample(point, across);
            [
                y.clamp(0.0, (self.height - 1) as f32),
                x.clamp(0.0, (self.width - 1) as f32),
            ]
        })
    }
}

pub(super) fn squared_distance(a: Point, b: Point) -> f32 {
    (a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2)
}
