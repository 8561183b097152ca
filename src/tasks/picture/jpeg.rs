//! Decodes a JPEG if all its picture is there.
//!
//! A lenient decoder fills what a file lacks with grey and reports nothing, and a strict one
//! refuses harmless quirks. The end marker proves nothing: cameras leave it out, and tools add it
//! to a file that was cut short.

use image::RgbImage;
use zune_jpeg::{
    JpegDecoder,
    zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions},
};

const CUT_SHORT: &str = "the file is cut short, or part of its data is missing";
const END_OF_IMAGE: u8 = 0xd9;
const START_OF_SCAN: u8 = 0xda;
const RESTART_INTERVAL: u8 = 0xdd;

pub fn decode(mut bytes: Vec<u8>) -> Result<RgbImage, String> {
    let markers = Markers::read(&bytes);
    if !markers.has_all_scans() || markers.lacks_restarts {
        return Err(CUT_SHORT.into());
    }
    let mut decode_before = |filler: &[u8], options| {
        bytes.truncate(markers.data_end);
        bytes.extend_from_slice(filler);
        bytes.extend([0xff, END_OF_IMAGE]);
        decode_with(&bytes, options)
    };
    let lenient = DecoderOptions::default().set_strict_mode(false);
    // Strict decoding does not notice that a progressive scan ends early.
    if !markers.is_progressive
        && let Ok(photo) = decode_before(&[], lenient.set_strict_mode(true))
    {
        return Ok(photo);
    }
    // A whole picture does not depend on what follows its data.
    let photo = decode_before(&[], lenient)?;
    let filler: Vec<u8> = (0..4096u32).map(|at| (at * 73 % 128) as u8).collect();
    if decode_before(&filler, lenient).as_ref() != Ok(&photo) {
        return Err(CUT_SHORT.into());
    }
    Ok(photo)
}

fn decode_with(bytes: &[u8], options: DecoderOptions) -> Result<RgbImage, String> {
    let options = options
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    let pixels = decoder.decode().map_err(|error| error.to_string())?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let photo = RgbImage::from_raw(width as u32, height as u32, pixels);
    photo.ok_or_else(|| "its colours are not RGB, grey or CMYK".into())
}

/// What a file's marker segments say.
#[derive(Default)]
struct Markers {
    is_progressive: bool,
    /// For each component's id, a bit for each coefficient that no scan has finished.
    unfinished: Vec<(u8, u64)>,
    /// Where the data of the last scan ends.
    data_end: usize,
    /// The minimum coded units of a scan of all components.
    units: usize,
    /// The units from one restart marker to the next, or 0.
    restart_interval: usize,
    lacks_restarts: bool,
}

impl Markers {
    fn read(bytes: &[u8]) -> Markers {
        let mut markers = Markers::default();
        let mut at = 0;
        while let Some(start) = next_marker(bytes, at) {
            let marker = bytes[start + 1];
            let rest = &bytes[start + 2..];
            let Some(&length) = rest.first_chunk().filter(|_| marker != END_OF_IMAGE) else {
                break;
            };
            // Skipping a segment also skips any thumbnail in it, with an end of its own.
            let length = usize::from(u16::from_be_bytes(length));
            let Some(segment) = rest.get(2..length.max(2)) else {
                break;
            };
            at = start + 2 + length;
            match marker {
                0xc0..=0xc2 | 0xc9 | 0xca => markers.start_frame(marker, segment),
                START_OF_SCAN => {
                    markers.start_scan(segment);
                    markers.data_end = end_of_scan(bytes, at);
                    markers.count_restarts(
                        segment,
                        bytes.get(at..markers.data_end).unwrap_or_default(),
                    );
                }
                RESTART_INTERVAL => {
                    let interval = segment.first_chunk().copied().unwrap_or_default();
                    markers.restart_interval = u16::from_be_bytes(interval).into();
                }
                _ => {}
            }
        }
        markers
    }

    fn start_frame(&mut self, marker: u8, segment: &[u8]) {
        self.is_progressive = matches!(marker, 0xc2 | 0xca);
        let ids = segment.iter().skip(6).step_by(3).take(4);
        self.unfinished = ids.map(|&id| (id, u64::MAX)).collect();
        let [_, high_0, high_1, wide_0, wide_1, count, components @ ..] = segment else {
            return;
        };
        let units = |length: [&u8; 2], shift: u8| {
            let factors = components
                .iter()
                .skip(1)
                .step_by(3)
                .map(|both| both >> shift & 0x0f);
            let blocks = factors.max().filter(|_| *count > 1).unwrap_or(1).max(1);
            usize::from(u16::from_be_bytes(length.map(|byte| *byte)))
                .div_ceil(8 * usize::from(blocks))
        };
        self.units = units([wide_0, wide_1], 4) * units([high_0, high_1], 0);
    }

    /// A decoder goes on at the next restart marker, so it does not notice a gap before it.
    fn count_restarts(&mut self, segment: &[u8], data: &[u8]) {
        let has_all = segment
            .first()
            .is_some_and(|&count| usize::from(count) == self.unfinished.len());
        if has_all && self.restart_interval > 0 {
            let restarts = data
                .windows(2)
                .filter(|pair| matches!(pair, [0xff, 0xd0..=0xd7]));
            self.lacks_restarts |=
                restarts.count() + 1 < self.units.div_ceil(self.restart_interval);
        }
    }

    fn start_scan(&mut self, segment: &[u8]) {
        let [count, components @ .., first, last, precision] = segment else {
            return;
        };
        let is_last_bit = precision & 0x0f == 0;
        let finished = match self.is_progressive {
            false => u64::MAX,
            true if is_last_bit => (*first..=*last.min(&63)).map(|at| 1 << at).sum(),
            true => 0,
        };
        // Some encoders number the components of a scan otherwise than those of the frame.
        let has_all = usize::from(*count) == self.unfinished.len();
        for (id, coefficients) in &mut self.unfinished {
            if has_all || components.iter().step_by(2).any(|scanned| scanned == id) {
                *coefficients &= !finished;
            }
        }
    }

    fn has_all_scans(&self) -> bool {
        self.data_end > 0 && self.unfinished.iter().all(|&(_, left)| left == 0)
    }
}

/// Passes over escaped bytes, fill bytes, restarts and the start of the image.
fn next_marker(bytes: &[u8], from: usize) -> Option<usize> {
    let is_marker = |pair: &[u8]| pair[0] == 0xff && matches!(pair[1], 0xc0..=0xcf | 0xd9..=0xfe);
    Some(from + bytes.get(from..)?.windows(2).position(is_marker)?)
}

/// Leaves out fill bytes, half an end marker, and the zeros that stand for what a download or a
/// memory card did not get.
fn end_of_scan(bytes: &[u8], start: usize) -> usize {
    /// A picture's own data may end in a few zeros.
    const MOST_ZEROS: usize = 64;
    let marker = next_marker(bytes, start);
    let mut data = &bytes[..marker.unwrap_or(bytes.len())];
    let zeros = data.iter().rev().take_while(|&&byte| byte == 0).count();
    if marker.is_none() && zeros > MOST_ZEROS {
        return data.len() - zeros + MOST_ZEROS;
    }
    while let [rest @ .., 0xff] = data {
        data = rest;
    }
    data.len()
}
