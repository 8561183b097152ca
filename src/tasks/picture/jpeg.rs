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
const END: &[u8] = &[0xff, END_OF_IMAGE];
const HUFFMAN_TABLES: u8 = 0xc4;
const START_OF_SCAN: u8 = 0xda;
const RESTART_INTERVAL: u8 = 0xdd;
/// A picture's own data may end in a few zeros.
const FEW_ZEROS: usize = 64;

pub fn decode(bytes: &[u8]) -> Result<RgbImage, String> {
    let markers = Markers::read(bytes);
    if !markers.has_all_scans() || markers.has_gap {
        return Err(CUT_SHORT.into());
    }
    let data = &bytes[..markers.data_end];
    // Zeros stand for what a download or a memory card did not get, with or without a marker after.
    let surplus = trailing_zeros(data).saturating_sub(FEW_ZEROS);
    let trimmed = &data[..data.len() - surplus];
    // Strict decoding does not notice that a progressive scan ends early.
    if !markers.is_progressive
        && let Ok(photo) = decode_with(&[trimmed, END].concat(), options().set_strict_mode(true))
    {
        return Ok(photo);
    }
    let photo = decode_whole(trimmed);
    if photo.is_ok() || surplus == 0 {
        return photo;
    }
    // Optimised codes make zeros of a plain area too, but those end just where the picture does.
    match decode_whole(&data[..data.len() - FEW_ZEROS / 4]) {
        Ok(_) => Err(CUT_SHORT.into()),
        Err(_) => decode_whole(data),
    }
}

/// A whole picture does not depend on what follows its data.
fn decode_whole(data: &[u8]) -> Result<RgbImage, String> {
    let photo = decode_with(&[data, END].concat(), options())?;
    let filler: Vec<u8> = (0..4096u32).map(|at| (at * 73 % 128) as u8).collect();
    if decode_with(&[data, &filler, END].concat(), options()).as_ref() != Ok(&photo) {
        return Err(CUT_SHORT.into());
    }
    Ok(photo)
}

fn options() -> DecoderOptions {
    DecoderOptions::default().set_strict_mode(false)
}

fn trailing_zeros(data: &[u8]) -> usize {
    data.iter().rev().take_while(|&&byte| byte == 0).count()
}

fn decode_with(bytes: &[u8], options: DecoderOptions) -> Result<RgbImage, String> {
    let options = options
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    // With the type of cursor that `image` uses, this would share its code, which need not be
    // optimised.
    let mut decoder = JpegDecoder::new_with_options(ZCursor::<&&[u8]>::new(&bytes), options);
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
    /// Whether zeros would decode to blocks with every coefficient set, which no picture has.
    zeros_are_noise: bool,
    has_gap: bool,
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
                    markers.find_gaps(segment, bytes.get(at..markers.data_end).unwrap_or_default());
                }
                HUFFMAN_TABLES => markers.read_tables(segment),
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

    /// A table's first symbol has the code that is all zeros.
    fn read_tables(&mut self, mut segment: &[u8]) {
        const LUMA_COEFFICIENTS: u8 = 0x10;
        const END_OF_BLOCK: u8 = 0;
        while let Some(([id, counts @ ..], symbols)) = segment.split_first_chunk::<17>() {
            if *id == LUMA_COEFFICIENTS {
                self.zeros_are_noise = symbols.first().is_some_and(|&first| first != END_OF_BLOCK);
            }
            let count: usize = counts.iter().map(|&count| usize::from(count)).sum();
            segment = symbols.get(count..).unwrap_or_default();
        }
    }

    /// A decoder goes on at the next restart marker, so it does not notice a gap before it.
    fn find_gaps(&mut self, segment: &[u8], data: &[u8]) {
        let has_all = segment
            .first()
            .is_some_and(|&count| usize::from(count) == self.unfinished.len());
        self.has_gap |= has_all && !self.is_progressive && self.zeros_are_noise && has_hole(data);
        if has_all && self.restart_interval > 0 {
            let restarts = data
                .windows(2)
                .filter(|pair| matches!(pair, [0xff, 0xd0..=0xd7]));
            self.has_gap |= restarts.count() + 1 < self.units.div_ceil(self.restart_interval);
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

/// Leaves out fill bytes and half an end marker.
fn end_of_scan(bytes: &[u8], start: usize) -> usize {
    let mut data = &bytes[..next_marker(bytes, start).unwrap_or(bytes.len())];
    while let [rest @ .., 0xff] = data {
        data = rest;
    }
    data.len()
}

/// Whether data goes on after a disk sector's worth of zeros. Before a marker they are padding.
fn has_hole(data: &[u8]) -> bool {
    const SECTOR: usize = 512;
    let mut zeros = 0;
    data.iter().any(|&byte| {
        let ends_hole = zeros >= SECTOR && !matches!(byte, 0 | 0xff);
        zeros = if byte == 0 { zeros + 1 } else { 0 };
        ends_hole
    })
}
