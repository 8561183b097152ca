//! The requests of Frigate's detector, and their replies.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use runecoral::tasks::{Detection, Frame};
use serde_json::{Value, json};

const MAX_HEADER_BYTES: usize = 4096;
/// Frigate's detector process ends if it gets any other number.
pub const ROWS: usize = 20;
const COLUMNS: usize = 6;

pub type Reply = Vec<Vec<u8>>;

/// A width and a height.
pub type Size = [usize; 2];

#[derive(Debug)]
pub enum Request<'a> {
    /// Whether the server has the model of this name.
    Offer {
        name: String,
    },
    Upload {
        name: String,
        file: &'a [u8],
    },
    Detect(Picture<'a>),
}

/// What a request is for, which decides the form of its refusal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Offer,
    Upload,
    Detection,
}

/// A frame as RGB bytes, whichever way Frigate was set to send it.
#[derive(Debug)]
pub struct Picture<'a> {
    pub size: Size,
    pixels: Cow<'a, [u8]>,
}

impl Picture<'_> {
    pub fn frame(&self) -> Frame<'_> {
        let [width, height] = self.size;
        Frame::new(&self.pixels, width, height, 3 * width)
    }
}

pub fn parse(frames: &[Vec<u8>]) -> (Purpose, Result<Request<'_>>) {
    let header = match parse_header(frames) {
        Ok(header) => header,
        Err(error) => return (Purpose::Detection, Err(error)),
    };
    let name = || {
        let name = header["model_name"].as_str().map(str::to_owned);
        name.context("the header has no model_name")
    };
    let payload = || match frames {
        [_, payload] => Ok(&payload[..]),
        _ => bail!("the request needs 2 frames, and has {}", frames.len()),
    };
    if header["model_request"] == true {
        (Purpose::Offer, name().map(|name| Request::Offer { name }))
    } else if header["model_data"] == true {
        let upload = |file| {
            Ok(Request::Upload {
                name: name()?,
                file,
            })
        };
        (Purpose::Upload, payload().and_then(upload))
    } else {
        let picture = payload().and_then(|tensor| parse_picture(&header, tensor));
        (Purpose::Detection, picture.map(Request::Detect))
    }
}

fn parse_header(frames: &[Vec<u8>]) -> Result<Value> {
    let header = frames.first().context("the request has no header")?;
    ensure!(
        header.len() <= MAX_HEADER_BYTES,
        "the header is over {MAX_HEADER_BYTES} bytes"
    );
    serde_json::from_slice(header).context("the header is not JSON")
}

fn parse_picture<'a>(header: &Value, tensor: &'a [u8]) -> Result<Picture<'a>> {
    let size = |size: &Value| {
        usize::try_from(size.as_u64()?)
            .ok()
            .filter(|&size| size > 0)
    };
    let shape = header["shape"].as_array();
    let shape: Option<Vec<_>> = shape.and_then(|shape| shape.iter().map(size).collect());
    let shape = shape.context("the header has no shape of positive sizes")?;

    let bytes = match header["dtype"].as_str() {
        Some("uint8") => Cow::Borrowed(tensor),
        Some("float32") => Cow::Owned(bytes_of_floats(tensor)?),
        _ => bail!("the dtype {} is neither uint8 nor float32", header["dtype"]),
    };
    let count = shape
        .iter()
        .try_fold(1, |count: usize, &size| count.checked_mul(size));
    ensure!(
        count == Some(bytes.len()),
        "{} values do not make the shape {shape:?}",
        bytes.len()
    );

    let (size, pixels) = match shape[..] {
        [1, height, width, 3] | [height, width, 1, 3] | [height, width, 3, 1] => {
            ([width, height], bytes)
        }
        [1, 3, height, width] => {
            let plane = height * width;
            let pixel = |at: usize| [0, 1, 2].map(|channel| bytes[channel * plane + at]);
            ([width, height], (0..plane).flat_map(pixel).collect())
        }
        _ => bail!("the shape {shape:?} is not that of one colour picture"),
    };
    Ok(Picture { size, pixels })
}

/// Frigate makes floats of its bytes, and may divide them by 255. It does not say which, but no
/// scene is so dark that its bytes are all 0 or 1.
fn bytes_of_floats(tensor: &[u8]) -> Result<Vec<u8>> {
    let (values, rest) = tensor.as_chunks();
    ensure!(rest.is_empty(), "the tensor ends within a float32");
    let values = values.iter().map(|&bytes| f32::from_le_bytes(bytes));
    let is_divided = values.clone().all(|value| value <= 1.0);
    let largest = if is_divided { 1.0 } else { 255.0 };
    ensure!(
        values.clone().all(|value| (0.0..=largest).contains(&value)),
        "the pixels are neither from 0 to 1 nor from 0 to 255"
    );
    let factor = 255.0 / largest;
    Ok(values.map(|value| (value * factor + 0.5) as u8).collect())
}

fn json_frame(value: &Value) -> Vec<u8> {
    value.to_string().into_bytes()
}

/// A name says nothing of a file's contents, so the file is always asked for.
pub fn ask_for_model() -> Reply {
    let reply = json!({"model_available": false, "model_loaded": false});
    vec![json_frame(&reply)]
}

pub fn model_loaded() -> Reply {
    let reply = json!({"model_saved": true, "model_loaded": true});
    vec![json_frame(&reply)]
}

/// `detections` are in pixels of a frame of `size`, with the best first.
pub fn detections(detections: &[Detection], size: Size) -> Reply {
    let [width, height] = size.map(|side| side as f32);
    let mut rows = [[0.0; COLUMNS]; ROWS];
    for (row, found) in rows.iter_mut().zip(detections) {
        let bounds = found.bounds;
        *row = [
            found.index as f32,
            found.score,
            bounds.top / height,
            bounds.left / width,
            bounds.bottom / height,
            bounds.right / width,
        ];
    }
    let header = json!({"shape": [ROWS, COLUMNS], "dtype": "float32"});
    let values = rows.as_flattened().iter();
    let bytes = values.flat_map(|value| value.to_le_bytes());
    vec![json_frame(&header), bytes.collect()]
}

pub fn refusal(purpose: Purpose, reason: &str) -> Reply {
    match purpose {
        Purpose::Offer | Purpose::Upload => vec![json_frame(&json!({
            "model_available": false,
            "model_saved": false,
            "model_loaded": false,
            "error": reason,
        }))],
        Purpose::Detection => vec![
            json_frame(&json!({"shape": [ROWS, COLUMNS], "dtype": "float32", "error": reason})),
            vec![0; ROWS * COLUMNS * size_of::<f32>()],
        ],
    }
}
