//! From a frame to a model's input.

use std::fmt;

use runecoral_kernels::Cpu;
use runecoral_model::tensor::TensorInfo;

use super::{
    error::TaskError,
    evidence::layout::Layout,
    normalization::{ChannelOrder, Normalization, push_element},
    picture::{
        frame::Frame,
        geometry::{Alignment, Fit, Placement},
        scaler::Scaler,
    },
};

/// How frames are prepared for a model. Displays as one line.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Preprocessing {
    /// How the frame is resized.
    pub fit: Fit,
    /// What pixel values become, before the tensor's own quantization.
    pub normalization: Normalization,
    /// The order in which the model takes the colours.
    pub channel_order: ChannelOrder,
    pub(super) layout: Layout,
    /// The grey of a letterbox's bars.
    pub(super) bars: u8,
    pub(super) alignment: Alignment,
}

impl Preprocessing {
    /// The width and height of the model's picture.
    pub fn size(&self) -> [usize; 2] {
        self.layout.size
    }

    pub(crate) fn is_grey(&self) -> bool {
        self.layout.is_grey()
    }
}

impl fmt::Display for Preprocessing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [width, height] = self.layout.size;
        write!(f, "{} to {width}×{height} ", self.fit)?;
        if self.layout.is_grey() {
            write!(f, "grey")?;
        } else if self.layout.channels_first {
            write!(f, "{}, channels first", self.channel_order)?;
        } else {
            write!(f, "{}", self.channel_order)?;
        }
        write!(f, "; {}", self.normalization)
    }
}

/// Fills a model's input from frames. [`Reading::preprocessor`](super::Reading::preprocessor)
/// makes one.
///
/// It allocates nothing while the frames keep their format and size, and their crop its size.
#[derive(Debug)]
pub struct Preprocessor {
    plan: Preprocessing,
    input: TensorInfo,
    scaler: Scaler,
    /// The input's element for each colour and pixel value.
    table: Vec<u8>,
    /// The element for 0, which fills what the frame does not.
    zero: Vec<u8>,
    /// Whether RGB bytes stay as they are.
    is_plain_copy: bool,
    /// The resized frame, with its bars.
    canvas: Vec<[u8; 3]>,
    last: Option<Placement>,
}

impl Preprocessor {
    pub(super) fn new(plan: Preprocessing, input: TensorInfo, cpu: Cpu) -> Preprocessor {
        let table = plan.normalization.table(&input);
        let is_plain_copy = plan.layout.channels == 3
            && !plan.layout.channels_first
            && plan.channel_order == ChannelOrder::Rgb
            && table.iter().copied().eq((0..3).flat_map(|_| 0..=u8::MAX));
        let mut zero = Vec::new();
        push_element(&input, 0.0, &mut zero);
        Preprocessor {
            plan,
            input,
            scaler: Scaler::new(cpu),
            table,
            zero,
            is_plain_copy,
            canvas: Vec::new(),
            last: None,
        }
    }

    /// Another, for another thread.
    pub(crate) fn fresh_copy(&self) -> Preprocessor {
        Preprocessor::new(self.plan.clone(), self.input.clone(), self.scaler.cpu)
    }

    pub(crate) fn plan(&self) -> &Preprocessing {
        &self.plan
    }

    /// The tensor that it fills.
    pub fn input(&self) -> &TensorInfo {
        &self.input
    }

    /// Fills `input`, the bytes of the model's input tensor, and says where the frame lies in it.
    pub fn run<'a>(
        &mut self,
        frame: impl Into<Frame<'a>>,
        input: &mut [u8],
    ) -> Result<Placement, TaskError> {
        self.fill(&frame.into(), input)
    }

    fn fill(&mut self, frame: &Frame, input: &mut [u8]) -> Result<Placement, TaskError> {
        frame.check()?;
        if input.len() != self.input.byte_length() {
            return Err(TaskError::WrongTensor(format!(
                "the input {} takes {} bytes, not {}",
                self.input,
                self.input.byte_length(),
                input.len()
            )));
        }
        let placement = self.draw(frame);
        let (first, others) = input.split_at_mut(input.len() / self.plan.layout.batch);
        for element in others.chunks_mut(self.zero.len()) {
            element.copy_from_slice(&self.zero);
        }
        match self.zero.len() {
            _ if self.is_plain_copy => first.copy_from_slice(self.canvas.as_flattened()),
            1 => self.encode::<1>(first),
            2 => self.encode::<2>(first),
            _ => self.encode::<4>(first),
        }
        Ok(placement)
    }

    /// Resizes a checked frame onto the canvas.
    fn draw(&mut self, frame: &Frame) -> Placement {
        let plan = &self.plan;
        let [width, height] = plan.layout.size;
        let placement = Placement::new(
            frame.upright_size(),
            frame.view(),
            plan.layout.size,
            plan.fit,
            plan.alignment,
        );
        let target = placement.target;
        if self
            .last
            .replace(placement)
            .is_none_or(|last| last.target != target)
        {
            self.canvas.clear();
            self.canvas.resize(width * height, [plan.bars; 3]);
        }
        let canvas = &mut self.canvas[target.top * width + target.left..];
        self.scaler
            .run(frame, placement.source, target.size(), canvas, width);
        placement
    }

    fn encode<const SIZE: usize>(&self, input: &mut [u8]) {
        let tables: &[[[u8; SIZE]; 256]] = self.table.as_chunks().0.as_chunks().0;
        let tables = &tables[..3];
        let elements = input.as_chunks_mut::<SIZE>().0;
        let layout = self.plan.layout;
        let order = match self.plan.channel_order {
            ChannelOrder::Rgb => [0, 1, 2],
            ChannelOrder::Bgr => [2, 1, 0],
        };
        let element = |pixel: &[u8; 3], colour: usize| tables[colour][usize::from(pixel[colour])];
        if layout.is_grey() {
            for (element, pixel) in elements.iter_mut().zip(&self.canvas) {
                // The weights of ITU-R 601, as in Pillow and OpenCV.
                let [red, green, blue] = pixel.map(usize::from);
                *element = tables[0][(77 * red + 150 * green + 29 * blue + 128) >> 8];
            }
        } else if layout.channels_first {
            for (plane, colour) in elements.chunks_mut(self.canvas.len()).zip(order) {
                for (place, pixel) in plane.iter_mut().zip(&self.canvas) {
                    *place = element(pixel, colour);
                }
            }
        } else if layout.channels == 3 {
            for (place, pixel) in elements.as_chunks_mut().0.iter_mut().zip(&self.canvas) {
                *place = order.map(|colour| element(pixel, colour));
            }
        } else {
            let zero = self.zero.as_chunks().0[0];
            for (place, pixel) in elements.as_chunks_mut().0.iter_mut().zip(&self.canvas) {
                let [first, second, third] = order.map(|colour| element(pixel, colour));
                *place = [first, second, third, zero];
            }
        }
    }
}
