//! Pictures: borrowed frames, and photos decoded from files.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read, Seek},
    path::Path,
};

use image::{
    DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Rgb, RgbImage,
    metadata::Orientation,
};

use super::TaskError;
use crate::error::Error;

const MAX_PIXELS: u64 = 120_000_000;
/// A sliver within the pixel limit would still need huge rows.
const MAX_SIDE: u32 = 65_535;

/// Borrowed RGB pixels, three bytes each. An [`&RgbImage`](RgbImage) converts into one.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub(super) pixels: &'a [u8],
    pub(super) size: [usize; 2],
    pub(super) stride: usize,
}

impl<'a> Frame<'a> {
    /// Rows start every `stride` bytes, top row first. The last row needs no padding. A task
    /// refuses a frame whose sizes do not fit its bytes.
    pub fn new(pixels: &'a [u8], width: usize, height: usize, stride: usize) -> Frame<'a> {
        Frame {
            pixels,
            size: [width, height],
            stride,
        }
    }

    pub(super) fn check(&self) -> Result<(), TaskError> {
        let Frame {
            pixels,
            size: [width, height],
            stride,
        } = *self;
        let row = width.saturating_mul(3);
        let needed = stride
            .saturating_mul(height.saturating_sub(1))
            .saturating_add(row);
        let cause = if width == 0 || height == 0 {
            "it is empty".to_owned()
        } else if stride < row {
            format!("a row takes {row} bytes, but the stride is {stride}")
        } else if pixels.len() < needed {
            format!(
                "it needs {needed} bytes at a stride of {stride}, but has {}",
                pixels.len()
            )
        } else {
            return Ok(());
        };
        Err(TaskError::Picture {
            name: format!("the {width}×{height} frame"),
            cause,
        })
    }
}

impl<'a> From<&'a RgbImage> for Frame<'a> {
    fn from(image: &'a RgbImage) -> Frame<'a> {
        let (width, height) = (image.width() as usize, image.height() as usize);
        Frame::new(image, width, height, 3 * width)
    }
}

impl std::fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Frame")
            .field("size", &self.size)
            .field("stride", &self.stride)
            .finish_non_exhaustive()
    }
}

/// Reads a JPEG, PNG, BMP or WebP file, whatever its extension says.
///
/// The photo is turned upright by its EXIF orientation, and transparent parts become white. One of
/// more than 120 million pixels, or 65,535 a side, is refused before it is decoded.
pub fn open_photo(path: impl AsRef<Path>) -> Result<RgbImage, TaskError> {
    let path = path.as_ref();
    let file = File::open(path).map_err(|error| Error::io(path, &error))?;
    let photo = if path.is_file() {
        decode(BufReader::new(file))
    } else {
        // Decoders seek, which a pipe cannot. The bound is the largest photo, uncompressed.
        let mut bytes = Vec::new();
        file.take(4 * MAX_PIXELS)
            .read_to_end(&mut bytes)
            .map_err(|error| Error::io(path, &error))?;
        decode(Cursor::new(&bytes[..]))
    };
    photo.map_err(|cause| TaskError::Picture {
        name: path.display().to_string(),
        cause,
    })
}

/// Like [`open_photo`], for a file in memory.
pub fn decode_photo(bytes: &[u8]) -> Result<RgbImage, TaskError> {
    decode(Cursor::new(bytes)).map_err(|cause| TaskError::Picture {
        name: "the photo".into(),
        cause,
    })
}

fn decode(mut file: impl BufRead + Seek) -> Result<RgbImage, String> {
    if file
        .fill_buf()
        .map_err(|error| error.to_string())?
        .is_empty()
    {
        return Err("the file is empty".into());
    }
    let reader = ImageReader::new(file)
        .with_guessed_format()
        .map_err(|error| error.to_string())?;
    let Some(format) = reader.format().filter(|format| format.reading_enabled()) else {
        return Err("it is not a JPEG, PNG, BMP or WebP image".into());
    };
    let mut file = reader.into_inner();
    let is_cut_short = format == ImageFormat::Jpeg && find_end_of_jpeg(&mut file).is_err();
    file.rewind().map_err(|error| error.to_string())?;
    let unreadable = |error: ImageError| {
        format!(
            "the image cannot be decoded: {}",
            error.to_string().trim_end()
        )
    };
    let mut decoder = ImageReader::with_format(file, format)
        .into_decoder()
        .map_err(unreadable)?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_PIXELS || width.max(height) > MAX_SIDE {
        return Err(format!(
            "the image is too large: {width}×{height} pixels is over the limit of {} million, or \
             of {MAX_SIDE} a side",
            MAX_PIXELS / 1_000_000
        ));
    }
    if is_cut_short {
        return Err("the image cannot be decoded: the file is cut short".into());
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut photo = DynamicImage::ImageRgb8(on_white(
        DynamicImage::from_decoder(decoder).map_err(unreadable)?,
    ));
    photo.apply_orientation(orientation);
    Ok(photo.into_rgb8())
}

/// The JPEG decoder fills what a file lacks with grey and reports nothing.
fn find_end_of_jpeg(file: &mut impl BufRead) -> io::Result<()> {
    fn byte(file: &mut impl BufRead) -> io::Result<u8> {
        let mut byte = [0];
        file.read_exact(&mut byte).map(|()| byte[0])
    }
    loop {
        file.skip_until(0xff)?;
        let mut marker = byte(file)?;
        while marker == 0xff {
            marker = byte(file)?;
        }
        match marker {
            0xd9 => return Ok(()),
            // An escaped 0xff, and the markers without a segment.
            ..0xc0 | 0xd0..=0xd8 => {}
            // A segment may hold a thumbnail, with an end of its own.
            _ => {
                let length = u16::from_be_bytes([byte(file)?, byte(file)?]).saturating_sub(2);
                io::copy(&mut file.take(length.into()), &mut io::sink())?;
            }
        }
    }
}

/// Dropping alpha would turn a black drawing on a transparent ground all black.
fn on_white(image: DynamicImage) -> RgbImage {
    if !image.has_alpha() {
        return image.into_rgb8();
    }
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0.map(u16::from);
        Rgb([red, green, blue].map(|value| (255 - ((255 - value) * alpha + 127) / 255) as u8))
    })
}
