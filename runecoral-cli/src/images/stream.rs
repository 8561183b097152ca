//! Video in the YUV4MPEG2 format, as `ffmpeg -f yuv4mpegpipe` writes it.

use std::{
    cell::Cell,
    io::{self, BufRead, Read},
};

use anyhow::{Context, Result, bail, ensure};
use runecoral::tasks::{ColourRange, Frame, PixelFormat, Plane};
use y4m::Colorspace;

const MAGIC: &[u8] = b"YUV4MPEG2 ";
const MAX_HEADER_BYTES: u64 = 1024;
const MAX_SIDE: usize = 16_384;

/// Whether to go on to the next frame.
#[derive(PartialEq)]
pub enum Next {
    Continue,
    Stop,
}

/// Gives each whole frame and its number to `answer`, in one buffer that is used again.
pub fn for_each_frame(
    mut input: impl BufRead,
    mut answer: impl FnMut(u64, Frame) -> Result<Next>,
) -> Result<()> {
    let header = read_header(&mut input)?;
    let parameters = || header.trim_ascii_end().split(|&byte| byte == b' ');
    ensure!(
        parameters().all(is_within_limit),
        "stdin: the frames are over the limit of {MAX_SIDE} pixels a side"
    );
    let range = parameters().find_map(|parameter| match parameter {
        b"XCOLORRANGE=FULL" => Some(ColourRange::Full),
        b"XCOLORRANGE=LIMITED" => Some(ColourRange::Limited),
        _ => None,
    });
    let has_read = Cell::new(false);
    let watched = Watched {
        inner: header.as_slice().chain(input),
        has_read: &has_read,
    };
    let decoder = y4m::decode(watched);
    let format = match &decoder {
        Ok(decoder) => pixel_format(decoder.get_colorspace()),
        Err(y4m::Error::UnknownColorspace) => None,
        Err(_) => bail!("stdin: the YUV4MPEG2 header is not valid, or lacks the frames' size"),
    };
    let (Ok(mut decoder), Some((format, chroma_step))) = (decoder, format) else {
        bail!("stdin: the frames are not 8-bit YUV or grey; give ffmpeg `-pix_fmt yuv420p`");
    };
    let width = decoder.get_width();
    let height = decoder.get_height();
    let chroma_stride = width.div_ceil(chroma_step);
    let plane_count = if format == PixelFormat::Grey { 1 } else { 3 };

    for number in 0.. {
        has_read.set(false);
        let planes = match decoder.read_frame() {
            Ok(planes) => planes,
            Err(y4m::Error::EOF) if !has_read.get() => break,
            Err(y4m::Error::EOF) => bail!("stdin: the stream is cut short in frame {number}"),
            Err(y4m::Error::IoError(error)) => return Err(error).context("stdin"),
            Err(_) => bail!("stdin: frame {number} does not start with FRAME, as in YUV4MPEG2"),
        };
        let planes = [
            (planes.get_y_plane(), width),
            (planes.get_u_plane(), chroma_stride),
            (planes.get_v_plane(), chroma_stride),
        ];
        let planes = planes.map(|(bytes, stride)| Plane { bytes, stride });
        let frame = Frame::from_planes(format, &planes[..plane_count], width, height);
        if answer(number, range.map_or(frame, |range| frame.range(range)))? == Next::Stop {
            break;
        }
    }
    Ok(())
}

fn read_header(input: &mut impl BufRead) -> Result<Vec<u8>> {
    let mut header = Vec::new();
    input
        .take(MAX_HEADER_BYTES)
        .read_until(b'\n', &mut header)
        .context("stdin")?;
    ensure!(
        !header.is_empty(),
        "stdin: it is empty, where a YUV4MPEG2 stream was expected"
    );
    ensure!(
        header.starts_with(MAGIC) || MAGIC.starts_with(&header),
        "stdin: it is not a YUV4MPEG2 stream, as `ffmpeg -i VIDEO -f yuv4mpegpipe -` writes; for \
         one photo, name /dev/stdin"
    );
    ensure!(
        header.ends_with(b"\n"),
        "stdin: the YUV4MPEG2 header is cut short or too long"
    );
    Ok(header)
}

/// The decoder multiplies the width and the height unchecked.
fn is_within_limit(parameter: &[u8]) -> bool {
    let [b'W' | b'H', digits @ ..] = parameter else {
        return true;
    };
    !String::from_utf8_lossy(digits)
        .parse()
        .is_ok_and(|side: usize| side > MAX_SIDE)
}

/// With the number of pixels in a row that share their U and V.
fn pixel_format(colours: Colorspace) -> Option<(PixelFormat, usize)> {
    use Colorspace::*;
    match colours {
        Cmono => Some((PixelFormat::Grey, 1)),
        C420 | C420jpeg | C420paldv | C420mpeg2 => Some((PixelFormat::I420, 2)),
        C422 => Some((PixelFormat::I422, 2)),
        C444 => Some((PixelFormat::I444, 1)),
        _ => None,
    }
}

/// The decoder reports the same end between frames as inside one.
struct Watched<'a, R> {
    inner: R,
    has_read: &'a Cell<bool>,
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.has_read.set(self.has_read.get() || count > 0);
        Ok(count)
    }
}
