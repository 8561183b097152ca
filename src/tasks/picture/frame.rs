//! Borrowed pixels, as a camera delivers them.

use std::fmt;

use image::RgbImage;

use super::{
    format::{ColourMatrix, ColourRange, PixelFormat},
    geometry::{Area, Rotation},
};
use crate::tasks::error::TaskError;

/// One plane of a [`Frame`].
#[derive(Clone, Copy, Default)]
pub struct Plane<'a> {
    /// Its rows, top row first. The last needs no padding.
    pub bytes: &'a [u8],
    /// The bytes from the start of one row to the start of the next.
    pub stride: usize,
}

impl fmt::Debug for Plane<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes, stride {}", self.bytes.len(), self.stride)
    }
}

/// Borrowed pixels, which are converted while they are resized. An [`&RgbImage`](RgbImage)
/// converts into one.
///
/// Results are in pixels of the whole frame, turned upright. A task refuses a frame whose sizes do
/// not fit its bytes.
///
/// ```
/// use runecoral::tasks::{Area, Frame, PixelFormat, Rotation};
///
/// let bytes = vec![128; 640 * 480 * 3 / 2];
/// let door = Area { left: 100, top: 50, width: 300, height: 500 };
/// let frame = Frame::from_bytes(PixelFormat::Nv12, &bytes, 640, 480, 640)
///     .rotation(Rotation::Clockwise90)
///     .crop(door);
/// assert_eq!(frame.to_rgb()?.dimensions(), (480, 640));
/// # Ok::<(), runecoral::tasks::TaskError>(())
/// ```
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Frame<'a> {
    pub(super) format: PixelFormat,
    pub(super) planes: [Plane<'a>; 3],
    plane_count: usize,
    /// Before the rotation.
    size: [usize; 2],
    pub(super) range: ColourRange,
    pub(super) matrix: ColourMatrix,
    pub(super) rotation: Rotation,
    crop: Option<Area>,
}

impl<'a> Frame<'a> {
    /// RGB pixels, three bytes each. Rows start every `stride` bytes, top row first. The last row
    /// needs no padding.
    pub fn new(pixels: &'a [u8], width: usize, height: usize, stride: usize) -> Frame<'a> {
        Frame::from_bytes(PixelFormat::Rgb, pixels, width, height, stride)
    }

    /// A frame in one buffer, as V4L2 lays it out. `stride` is the first plane's. Each later plane
    /// follows the last row of the one before, and one of half as many bytes in a row has half the
    /// stride.
    pub fn from_bytes(
        format: PixelFormat,
        mut bytes: &'a [u8],
        width: usize,
        height: usize,
        stride: usize,
    ) -> Frame<'a> {
        let mut planes = [Plane::default(); 3];
        let count = format.plane_count();
        planes[0] = Plane { bytes, stride };
        let mut length = stride.saturating_mul(height);
        for (plane, sampling) in planes[..count].iter_mut().zip(format.samplings()).skip(1) {
            bytes = bytes.get(length..).unwrap_or_default();
            let pixels = stride.div_ceil(sampling.step[0]);
            let stride = pixels.saturating_mul(sampling.channels);
            *plane = Plane { bytes, stride };
            length = stride.saturating_mul(height.div_ceil(sampling.step[1]));
        }
        Frame::from_planes(format, &planes[..count], width, height)
    }

    /// A frame whose planes each have a buffer and a stride of their own. For YV12, give I420's
    /// planes in its order: Y, U, V.
    pub fn from_planes(
        format: PixelFormat,
        planes: &[Plane<'a>],
        width: usize,
        height: usize,
    ) -> Frame<'a> {
        Frame {
            format,
            planes: std::array::from_fn(|index| planes.get(index).copied().unwrap_or_default()),
            plane_count: planes.len(),
            size: [width, height],
            range: if format.is_yuv() {
                ColourRange::Limited
            } else {
                ColourRange::Full
            },
            matrix: ColourMatrix::Bt601,
            rotation: Rotation::None,
            crop: None,
        }
    }

    /// Says which bytes black and white have in a YUV or grey frame.
    pub fn range(self, range: ColourRange) -> Frame<'a> {
        Frame { range, ..self }
    }

    /// Says how a YUV frame was made from red, green and blue.
    pub fn matrix(self, matrix: ColourMatrix) -> Frame<'a> {
        Frame { matrix, ..self }
    }

    /// Says which turn makes the frame upright.
    pub fn rotation(self, rotation: Rotation) -> Frame<'a> {
        Frame { rotation, ..self }
    }

    /// Shows the model only this area of the upright frame.
    pub fn crop(self, area: Area) -> Frame<'a> {
        Frame {
            crop: Some(area),
            ..self
        }
    }

    pub(crate) fn upright_size(&self) -> [usize; 2] {
        self.rotation.size(self.size)
    }

    /// The crop, or else the whole upright frame.
    pub(crate) fn view(&self) -> Area {
        self.crop.unwrap_or(Area::whole(self.upright_size()))
    }

    pub(crate) fn check(&self) -> Result<(), TaskError> {
        let [width, height] = self.size;
        let checked = self.check_planes().and_then(|()| self.check_crop());
        checked.map_err(|cause| TaskError::Picture {
            name: format!("the {width}×{height} frame"),
            cause,
        })
    }

    fn check_planes(&self) -> Result<(), String> {
        let [width, height] = self.size;
        if width == 0 || height == 0 {
            return Err("it is empty".to_owned());
        }
        let count = self.format.plane_count();
        if self.plane_count != count {
            let given = self.plane_count;
            return Err(format!("{:?} has {count} planes, not {given}", self.format));
        }
        for sampling in self.format.samplings() {
            let Plane { bytes, stride } = self.planes[sampling.plane];
            let pixels = width.div_ceil(sampling.step[0]);
            let row = pixels.saturating_mul(sampling.channels);
            let rows = height.div_ceil(sampling.step[1]);
            let needed = stride.saturating_mul(rows - 1).saturating_add(row);
            let place = ["", " in its second plane", " in its third plane"][sampling.plane];
            if stride < row {
                return Err(format!(
                    "a row takes {row} bytes{place}, but the stride is {stride}"
                ));
            }
            if bytes.len() < needed {
                return Err(format!(
                    "it needs {needed} bytes{place} at a stride of {stride}, but has {}",
                    bytes.len()
                ));
            }
        }
        Ok(())
    }

    fn check_crop(&self) -> Result<(), String> {
        let view = self.view();
        let fits = |axis: usize| {
            let length = view.size()[axis];
            length > 0 && view.corner()[axis].saturating_add(length) <= self.upright_size()[axis]
        };
        if fits(0) && fits(1) {
            return Ok(());
        }
        Err(format!(
            "the crop of {}×{} at ({}, {}) is empty or reaches outside the upright frame",
            view.width, view.height, view.left, view.top
        ))
    }
}

impl<'a> From<&'a RgbImage> for Frame<'a> {
    fn from(image: &'a RgbImage) -> Frame<'a> {
        let width = image.width() as usize;
        Frame::new(image, width, image.height() as usize, 3 * width)
    }
}
