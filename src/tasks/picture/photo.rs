//! Photos decoded from files.

use std::{
    fs::File,
    io::{BufRead, BufReader, Cursor, Read, Seek},
    path::Path,
};

use image::{
    DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Rgb, RgbImage,
    buffer::ConvertBuffer, metadata::Orientation,
};

use super::jpeg;
use crate::{error::Error, tasks::error::TaskError};

const MAX_PIXELS: u64 = 120_000_000;
/// A sliver within the pixel limit would still need huge rows.
const MAX_SIDE: u32 = 65_535;
/// The largest photo, uncompressed.
const MAX_BYTES: u64 = 4 * MAX_PIXELS;
const FORMATS: &str = "a JPEG, PNG, BMP or WebP image";

/// One type for files and memory, so that the decoders are compiled once.
trait Source: BufRead + Seek {}

impl<T: BufRead + Seek> Source for T {}

/// Reads a JPEG, PNG, BMP or WebP file, whatever its extension says.
///
/// The photo is turned upright by its EXIF orientation, and transparent parts become white. One of
/// more than 120 million pixels, or 65,535 a side, is refused before it is decoded.
pub fn open_photo(path: impl AsRef<Path>) -> Result<RgbImage, TaskError> {
    open(path.as_ref())
}

fn open(path: &Path) -> Result<RgbImage, TaskError> {
    let file = File::open(path).map_err(|error| Error::io(path, &error))?;
    let photo = if path.is_file() {
        decode(&mut BufReader::new(file))
    } else {
        // Decoders seek, which a pipe cannot.
        let mut bytes = Vec::new();
        let read = file.take(MAX_BYTES).read_to_end(&mut bytes);
        read.map_err(|error| Error::io(path, &error))?;
        decode(&mut Cursor::new(&bytes[..]))
    };
    photo.map_err(|cause| TaskError::Picture {
        name: path.display().to_string(),
        cause,
    })
}

/// Like [`open_photo`], for a file in memory.
pub fn decode_photo(bytes: &[u8]) -> Result<RgbImage, TaskError> {
    decode(&mut Cursor::new(bytes)).map_err(|cause| TaskError::Picture {
        name: "the photo".into(),
        cause,
    })
}

fn decode(file: &mut dyn Source) -> Result<RgbImage, String> {
    let format = format_of(file.fill_buf().map_err(|error| error.to_string())?)?;
    let mut decoder = ImageReader::with_format(&mut *file, format)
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
    let exif = decoder.exif_metadata().ok().flatten();
    let pixels = if format == ImageFormat::Jpeg {
        drop(decoder);
        let mut bytes = Vec::new();
        let read = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
        read.map_err(|error| error.to_string())?;
        jpeg::decode(&bytes).map_err(|cause| format!("the image cannot be decoded: {cause}"))?
    } else {
        on_white(DynamicImage::from_decoder(decoder).map_err(unreadable)?)
    };
    Ok(match exif.and_then(|exif| orientation(&exif)) {
        None | Some(Orientation::NoTransforms) => pixels,
        Some(orientation) => upright(&pixels, orientation),
    })
}

/// The loops over pixels are in this crate, so that the build need not optimise all of `image`.
fn upright(photo: &RgbImage, orientation: Orientation) -> RgbImage {
    use Orientation::*;

    let is_transposed = matches!(
        orientation,
        Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH
    );
    let reads_from_right = matches!(
        orientation,
        FlipHorizontal | Rotate180 | Rotate270 | Rotate270FlipH
    );
    let reads_from_bottom = matches!(
        orientation,
        FlipVertical | Rotate180 | Rotate90 | Rotate270FlipH
    );
    let transposed = |a, b| if is_transposed { (b, a) } else { (a, b) };
    let (width, height) = transposed(photo.width(), photo.height());
    RgbImage::from_fn(width, height, |x, y| {
        let (x, y) = transposed(x, y);
        let x = if reads_from_right {
            photo.width() - 1 - x
        } else {
            x
        };
        let y = if reads_from_bottom {
            photo.height() - 1 - y
        } else {
            y
        };
        *photo.get_pixel(x, y)
    })
}

fn unreadable(error: ImageError) -> String {
    let cause = error.to_string();
    format!("the image cannot be decoded: {}", cause.trim_end())
}

fn format_of(start: &[u8]) -> Result<ImageFormat, String> {
    let brand = start.get(4..).and_then(|rest| rest.strip_prefix(b"ftyp"));
    let is_heif = brand.is_some_and(|brand| brand.starts_with(b"he") || brand.starts_with(b"mif1"));
    let name = match image::guess_format(start) {
        Ok(format) if format.reading_enabled() => return Ok(format),
        Ok(format) => format!("{format:?}").to_uppercase(),
        Err(_) if is_heif => "HEIC".to_owned(),
        Err(_) if start.is_empty() => return Err("the file is empty".into()),
        Err(_) => return Err(format!("it is not {FORMATS}")),
    };
    Err(format!("it is {name}, not {FORMATS}; convert it to one"))
}

/// The standard stores the orientation as a SHORT, which is all that `image` reads. Some phones
/// store a LONG.
fn orientation(exif: &[u8]) -> Option<Orientation> {
    const TAG: usize = 0x112;
    const SHORT: usize = 3;
    const LONG: usize = 4;
    const ENTRY_BYTES: usize = 12;
    let tiff = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif);
    let number = |at: usize, length: usize| {
        let bytes = tiff.get(at..)?.get(..length)?.iter();
        let append = |number: usize, &byte: &u8| number << 8 | usize::from(byte);
        match tiff.get(..2)? {
            b"MM" => Some(bytes.fold(0, append)),
            b"II" => Some(bytes.rev().fold(0, append)),
            _ => None,
        }
    };
    let directory = number(4, 4)?;
    let mut entries = (0..number(directory, 2)?).map(|index| directory + 2 + index * ENTRY_BYTES);
    let entry = entries.find(|&entry| number(entry, 2) == Some(TAG))?;
    let value = match number(entry + 2, 2)? {
        SHORT => number(entry + 8, 2)?,
        LONG => number(entry + 8, 4)?,
        _ => return None,
    };
    Orientation::from_exif(value.try_into().ok()?)
}

/// Dropping alpha would turn a black drawing on a transparent ground all black.
fn on_white(image: DynamicImage) -> RgbImage {
    if let DynamicImage::ImageLuma8(grey) = &image {
        return grey.convert();
    }
    if !image.has_alpha() {
        return image.into_rgb8();
    }
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0.map(u16::from);
        Rgb([red, green, blue].map(|value| (255 - ((255 - value) * alpha + 127) / 255) as u8))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_orientation_is_undone_as_the_library_does() {
        let photo = RgbImage::from_fn(3, 2, |x, y| Rgb([x as u8, y as u8, 0]));
        for code in 1..=8 {
            let orientation = Orientation::from_exif(code).unwrap();
            let mut expected = DynamicImage::from(photo.clone());
            expected.apply_orientation(orientation);
            assert_eq!(upright(&photo, orientation), expected.into_rgb8());
        }
    }
}
