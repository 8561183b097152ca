//! Resizes a frame, and makes it upright RGB.
//!
//! Each plane is resized as it is, so colours are converted only at the smaller size.

use image::RgbImage;
use runecoral_kernels::{Cpu, image::Resampler};

use super::{
    format::{ColourConversion, ColourRange, PixelFormat, Sampling},
    frame::Frame,
    geometry::{Area, Rotation},
};
use crate::tasks::error::TaskError;

/// Keeps its filters and buffers for as long as the frames keep their sizes.
#[derive(Debug)]
pub struct Scaler {
    pub cpu: Cpu,
    /// One for each of the format's samplings.
    passes: [Option<Pass>; 3],
}

#[derive(Debug)]
struct Pass {
    geometry: PassGeometry,
    resampler: Resampler,
    resized: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct PassGeometry {
    channels: usize,
    source: [usize; 2],
    target: [usize; 2],
}

impl Scaler {
    pub fn new(cpu: Cpu) -> Scaler {
        Scaler {
            cpu,
            passes: Default::default(),
        }
    }

    /// Fills `size` pixels at the start of `canvas`, whose rows are `stride` pixels apart, with the
    /// upright area `source` of a checked frame.
    pub fn run(
        &mut self,
        frame: &Frame,
        source: Area,
        size: [usize; 2],
        canvas: &mut [[u8; 3]],
        stride: usize,
    ) {
        let source = frame.rotation.undo(source, frame.upright_size());
        let target = frame.rotation.size(size);
        let is_final = frame.format == PixelFormat::Rgb && frame.rotation == Rotation::None;
        for (slot, sampling) in self.passes.iter_mut().zip(frame.format.samplings()) {
            let area = sampled_area(source, sampling);
            let geometry = PassGeometry {
                channels: sampling.channels,
                source: area.size(),
                target,
            };
            slot.take_if(|pass| pass.geometry != geometry);
            let pass = slot.get_or_insert_with(|| Pass::new(self.cpu, geometry));
            let plane = frame.planes[sampling.plane];
            let bytes = &plane.bytes[area.top * plane.stride + area.left * sampling.channels..];
            if is_final {
                let canvas = canvas.as_flattened_mut();
                if area.size() == target {
                    let row = 3 * target[0];
                    for y in 0..target[1] {
                        let from = &bytes[y * plane.stride..][..row];
                        canvas[3 * y * stride..][..row].copy_from_slice(from);
                    }
                    return;
                }
                return pass.resampler.run(bytes, plane.stride, canvas, 3 * stride);
            }
            let row = sampling.channels * target[0];
            pass.resized.resize(row * target[1], 0);
            pass.resampler
                .run(bytes, plane.stride, &mut pass.resized, row);
        }
        self.convert(frame, size, canvas, stride);
    }

    fn convert(&self, frame: &Frame, size: [usize; 2], canvas: &mut [[u8; 3]], stride: usize) {
        let samples = frame.format.components().map(|[pass, channel]| Samples {
            bytes: self.passes[pass]
                .as_ref()
                .map_or(&[], |pass| &pass.resized[channel..]),
            step: frame.format.samplings()[pass].channels,
        });
        let conversion = ColourConversion::new(frame.range, frame.matrix);
        let is_yuv = frame.format.is_yuv();
        let is_limited_grey =
            frame.format == PixelFormat::Grey && frame.range == ColourRange::Limited;
        let stored_width = frame.rotation.size(size)[0];
        let step = match frame.rotation {
            Rotation::None => 1,
            Rotation::Clockwise90 => -(stored_width as isize),
            Rotation::Clockwise180 => -1,
            Rotation::Clockwise270 => stored_width as isize,
        };
        for (y, row) in canvas.chunks_mut(stride).take(size[1]).enumerate() {
            let first = frame.rotation.undo(Area::at([0, y], [1, 1]), size);
            let mut at = first.top * stored_width + first.left;
            for pixel in &mut row[..size[0]] {
                let values = [samples[0].get(at), samples[1].get(at), samples[2].get(at)];
                *pixel = if is_yuv {
                    conversion.rgb(values)
                } else if is_limited_grey {
                    conversion.rgb([values[0], 128, 128])
                } else {
                    values
                };
                at = at.wrapping_add_signed(step);
            }
        }
    }
}

impl Pass {
    fn new(cpu: Cpu, geometry: PassGeometry) -> Pass {
        Pass {
            geometry,
            resampler: Resampler::new(cpu, geometry.channels, geometry.source, geometry.target),
            resized: Vec::new(),
        }
    }
}

/// One component of a resized plane.
struct Samples<'a> {
    bytes: &'a [u8],
    step: usize,
}

impl Samples<'_> {
    #[inline]
    fn get(&self, pixel: usize) -> u8 {
        self.bytes[pixel * self.step]
    }
}

/// The pixels of a sampling that lie under `area`. Their number does not depend on where the area
/// is, so a crop can move without new filters.
fn sampled_area(area: Area, sampling: &Sampling) -> Area {
    let corner = [0, 1].map(|axis| area.corner()[axis] / sampling.step[axis]);
    let size = [0, 1].map(|axis| area.size()[axis].div_ceil(sampling.step[axis]));
    Area::at(corner, size)
}

impl Frame<'_> {
    /// The whole frame as upright RGB, such as to draw results on.
    pub fn to_rgb(&self) -> Result<RgbImage, TaskError> {
        self.check()?;
        let size = self.upright_size();
        let [Ok(width), Ok(height)] = size.map(u32::try_from) else {
            return Err(TaskError::Picture {
                name: "the frame".into(),
                cause: "it is too large for an image".into(),
            });
        };
        let mut image = RgbImage::new(width, height);
        let canvas = image.as_chunks_mut().0;
        Scaler::new(Cpu::best()).run(self, Area::whole(size), size, canvas, size[0]);
        Ok(image)
    }
}
