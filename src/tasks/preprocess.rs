//! From a frame to a model's input.

use std::fmt;

use half::f16;
use itertools::Itertools;
use runecoral_kernels::{Cpu, image::Resampler};
use runecoral_model::tensor::{ElementType, TensorInfo};

use super::{
    Frame,
    head::{Head, Outline},
    metadata::Metadata,
    pose::PoseHead,
    ultralytics::Export,
};
use crate::model::Model;

/// How a frame of another aspect ratio fills the model's input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fit {
    /// Each axis is scaled on its own.
    Stretch,
    /// Proportions are kept, with plain bars on two sides.
    Letterbox,
}

impl fmt::Display for Fit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Fit::Stretch => "stretch",
            Fit::Letterbox => "letterbox",
        })
    }
}

/// A pixel value from 0 to 255 becomes the real number `(pixel - mean) / std`, for red, green and
/// blue.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Normalization {
    /// Subtracted first.
    pub mean: [f32; 3],
    /// The divisor.
    pub std: [f32; 3],
}

impl Normalization {
    fn uniform(mean: f32, std: f32) -> Normalization {
        Normalization {
            mean: [mean; 3],
            std: [std; 3],
        }
    }

    pub(super) fn is_usable(&self) -> bool {
        self.mean.iter().all(|mean| mean.is_finite()) && self.std.iter().all(|std| std.is_normal())
    }

    /// The input's element for each channel and pixel value, in bytes.
    fn table(&self, input: &TensorInfo) -> Vec<u8> {
        let reals = (0..3).flat_map(|at| {
            (0..=255u8).map(move |pixel| (f32::from(pixel) - self.mean[at]) / self.std[at])
        });
        let codes = input
            .quantization()
            .unwrap_or(runecoral_model::tensor::Quantization {
                scale: 1.0,
                zero_point: 0,
            });
        match input.element_type() {
            ElementType::UInt8 => reals.map(|real| codes.quantize::<u8>(real)).collect(),
            ElementType::Int8 => reals
                .flat_map(|real| codes.quantize::<i8>(real).to_ne_bytes())
                .collect(),
            ElementType::Int16 => reals
                .flat_map(|real| codes.quantize::<i16>(real).to_ne_bytes())
                .collect(),
            ElementType::Int32 => reals
                .flat_map(|real| codes.quantize::<i32>(real).to_ne_bytes())
                .collect(),
            ElementType::Float16 => reals
                .flat_map(|real| f16::from_f32(real).to_ne_bytes())
                .collect(),
            _ => reals.flat_map(f32::to_ne_bytes).collect(),
        }
    }

    /// Some metadata does not describe the range that the model was quantized for, and would turn
    /// half the shades or more into one code.
    fn keeps_contrast(&self, input: &TensorInfo) -> bool {
        let table = self.table(input);
        let shades = table.chunks(input.element_type().size()).take(256);
        shades.dedup_with_count().all(|(merged, _)| merged < 120)
    }
}

/// The shape of an input that holds one picture.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Layout {
    /// Width and height.
    pub size: [usize; 2],
    pub grey: bool,
    pub channels_first: bool,
}

impl Layout {
    pub fn of(input: &TensorInfo) -> Option<Layout> {
        use ElementType::*;
        let (height, width, channels, channels_first) = match *input.shape() {
            [1, height, width, channels @ (1 | 3)]
            | [height @ (2..), width, channels @ (1 | 3)] => (height, width, channels, false),
            [1, channels @ (1 | 3), height, width] | [channels @ (1 | 3), height, width] => {
                (height, width, channels, true)
            }
            _ => return None,
        };
        let numeric = matches!(
            input.element_type(),
            UInt8 | Int8 | Int16 | Int32 | Float16 | Float32
        );
        (numeric && width.min(height) > 1).then_some(Layout {
            size: [width, height],
            grey: channels == 1,
            channels_first,
        })
    }
}

/// How frames are prepared for a model. Displays as one line.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Preprocessing {
    /// How the frame is resized.
    pub fit: Fit,
    /// What pixel values become, before the tensor's own quantization.
    pub normalization: Normalization,
    /// Where the normalization comes from.
    pub(super) origin: &'static str,
    layout: Layout,
    /// The grey of a letterbox's bars.
    bars: u8,
}

impl Preprocessing {
    /// What the tasks do for `model` unless their [`Settings`](super::Settings) differ, if it takes
    /// one picture.
    pub fn for_model(model: &Model) -> Option<Preprocessing> {
        let outline = Outline::declared(model).ok()?;
        Some(Preprocessing::new(&outline, outline.head()))
    }

    pub(super) fn new(outline: &Outline, head: Option<Head>) -> Preprocessing {
        let stated = Metadata::of(outline.model)
            .normalization
            .filter(|stated| stated.keeps_contrast(outline.input));
        let (normalization, origin) = match stated {
            Some(stated) => (stated, "from the model's metadata"),
            None => convention(outline, head),
        };
        let (fit, bars) = match head {
            Some(Head::Yolo(_)) => (Fit::Letterbox, 114),
            Some(Head::Pose(PoseHead::MoveNet)) => (Fit::Letterbox, 0),
            _ => (Fit::Stretch, 0),
        };
        Preprocessing {
            fit,
            normalization,
            origin,
            layout: outline.layout,
            bars,
        }
    }
}

fn convention(outline: &Outline, head: Option<Head>) -> (Normalization, &'static str) {
    let (input, unit) = (outline.input, Normalization::uniform(0.0, 255.0));
    // The normalization under which the code of a pixel is its value less `offset`.
    let codes = |offset: f32| match input.quantization() {
        Some(codes) => Normalization::uniform(codes.zero_point as f32 + offset, 1.0 / codes.scale),
        None => Normalization::uniform(offset, 1.0),
    };
    let is_yolo =
        matches!(head, Some(Head::Yolo(_))) || matches!(Export::of(outline.model), Ok(Some(_)));
    match (head, input.element_type()) {
        _ if is_yolo && unit.keeps_contrast(input) => (unit, "YOLO's convention"),
        (_, ElementType::UInt8 | ElementType::Int32) => (codes(0.0), "pixel values as they are"),
        (_, ElementType::Int8) => (codes(128.0), "pixel values less 128"),
        (Some(Head::Pose(PoseHead::MoveNet)), _) => {
            (Normalization::uniform(0.0, 1.0), "MoveNet's convention")
        }
        (Some(Head::Mask(mask)), _) if mask.is_foreground() => {
            (unit, "the convention for foreground masks")
        }
        _ if outline.layout.grey => (unit, "the convention for grey input"),
        _ => (
            Normalization::uniform(127.5, 127.5),
            "the convention for colour input",
        ),
    }
}

impl fmt::Display for Preprocessing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layout {
            size: [width, height],
            grey,
            channels_first,
        } = self.layout;
        let colours = match (grey, channels_first) {
            (true, _) => "grey",
            (false, true) => "RGB, channels first",
            (false, false) => "RGB",
        };
        let show = |values: [f32; 3]| {
            let shown = if values.iter().all_equal() {
                &values[..1]
            } else {
                &values
            };
            shown
                .iter()
                .map(|value| (value * 1e3).round() / 1e3)
                .join(",")
        };
        let (mean, std) = (show(self.normalization.mean), show(self.normalization.std));
        write!(
            f,
            "{} to {width}×{height} {colours}; mean {mean}, std {std} ({})",
            self.fit, self.origin
        )
    }
}

/// Where a frame lies in the model's input. Pairs are x, then y.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Placement {
    pub frame: [usize; 2],
    pub input: [usize; 2],
    corner: [usize; 2],
    size: [usize; 2],
}

impl Placement {
    pub fn new(frame: [usize; 2], input: [usize; 2], fit: Fit) -> Placement {
        let scale = f64::min(
            input[0] as f64 / frame[0] as f64,
            input[1] as f64 / frame[1] as f64,
        );
        let size = match fit {
            Fit::Stretch => input,
            Fit::Letterbox => frame.map(|length| ((length as f64 * scale).round() as usize).max(1)),
        };
        Placement {
            frame,
            input,
            corner: [0, 1].map(|axis| (input[axis] - size[axis]) / 2),
            size,
        }
    }

    /// From a fraction of the input along `axis` to pixels inside the frame. NaN gives 0.
    pub fn to_frame(self, axis: usize, fraction: f32) -> f32 {
        let inside = (fraction * self.input[axis] as f32 - self.corner[axis] as f32)
            / self.size[axis] as f32;
        if inside > 0.0 {
            inside.min(1.0) * self.frame[axis] as f32
        } else {
            0.0
        }
    }

    /// From the centre of a frame's pixel along `axis` to a fraction of the input.
    pub fn to_input(self, axis: usize, pixel: usize) -> f32 {
        let inside = (pixel as f32 + 0.5) / self.frame[axis] as f32;
        (self.corner[axis] as f32 + inside * self.size[axis] as f32) / self.input[axis] as f32
    }
}

#[derive(Debug)]
pub(super) struct Preprocessor {
    pub plan: Preprocessing,
    cpu: Cpu,
    table: Vec<u8>,
    /// Whether RGB bytes stay as they are.
    is_plain_copy: bool,
    /// The resized frame, with its bars.
    canvas: Vec<[u8; 3]>,
    /// For the size of the last frame.
    resampler: Option<(Placement, Resampler)>,
}

impl Preprocessor {
    pub fn new(plan: Preprocessing, input: &TensorInfo, cpu: Cpu) -> Preprocessor {
        let canvas = vec![[0; 3]; plan.layout.size.iter().product()];
        let table = plan.normalization.table(input);
        let is_plain_copy = !plan.layout.channels_first
            && table.iter().copied().eq((0..3).flat_map(|_| 0..=u8::MAX));
        Preprocessor {
            table,
            is_plain_copy,
            plan,
            cpu,
            canvas,
            resampler: None,
        }
    }

    /// Fills `input` from a checked frame.
    pub fn run(&mut self, frame: Frame, input: &mut [u8]) -> Placement {
        let placement = Placement::new(frame.size, self.plan.layout.size, self.plan.fit);
        self.resampler.take_if(|(last, _)| *last != placement);
        let (_, resampler) = self.resampler.get_or_insert_with(|| {
            self.canvas.fill([self.plan.bars; 3]);
            (
                placement,
                Resampler::new(self.cpu, frame.size, placement.size),
            )
        });
        let (width, [left, top]) = (placement.input[0], placement.corner);
        resampler.run(
            frame.pixels,
            frame.stride,
            self.canvas[top * width + left..].as_flattened_mut(),
            3 * width,
        );
        match self.table.len() / (3 * 256) {
            _ if self.is_plain_copy && input.len() == 3 * self.canvas.len() => {
                input.copy_from_slice(self.canvas.as_flattened())
            }
            1 => self.encode::<1>(input),
            2 => self.encode::<2>(input),
            _ => self.encode::<4>(input),
        }
        placement
    }

    fn encode<const SIZE: usize>(&self, input: &mut [u8]) {
        let tables: &[[[u8; SIZE]; 256]] = self.table.as_chunks().0.as_chunks().0;
        let (tables, elements) = (&tables[..3], input.as_chunks_mut::<SIZE>().0);
        if self.plan.layout.grey {
            for (element, pixel) in elements.iter_mut().zip(&self.canvas) {
                // The weights of ITU-R 601, as in Pillow and OpenCV.
                let [red, green, blue] = pixel.map(usize::from);
                *element = tables[0][(77 * red + 150 * green + 29 * blue + 128) >> 8];
            }
        } else if self.plan.layout.channels_first {
            for (channel, plane) in elements.chunks_mut(self.canvas.len()).take(3).enumerate() {
                for (element, pixel) in plane.iter_mut().zip(&self.canvas) {
                    *element = tables[channel][usize::from(pixel[channel])];
                }
            }
        } else {
            for (elements, pixel) in elements.as_chunks_mut().0.iter_mut().zip(&self.canvas) {
                *elements = [0, 1, 2].map(|channel| tables[channel][usize::from(pixel[channel])]);
            }
        }
    }
}
