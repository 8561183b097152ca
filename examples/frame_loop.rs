//! Detects objects in raw RGB video from stdin. After the first frame, the loop allocates nothing.
//!
//! ```sh
//! ffmpeg -i /dev/video0 -s 640x480 -f rawvideo -pix_fmt rgb24 - |
//!     cargo run --release --example frame_loop -- ssd_edgetpu.tflite 640 480
//! ```

use std::io::{self, BufRead, Read, Write};

use runecoral::{
    InferenceContext,
    tasks::{Detector, Frame, Settings},
};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    env_logger::Builder::new()
        .filter_level(log::LevelFilter::Warn)
        .init();
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [model, width, height] = &arguments[..] else {
        return Err("usage: frame_loop MODEL WIDTH HEIGHT".into());
    };
    let (width, height) = (
        usize::from(width.parse::<u16>()?),
        usize::from(height.parse::<u16>()?),
    );

    let mut detector = Detector::new(
        InferenceContext::builder().load_file(model)?,
        Settings::new().threshold(0.5),
    )?;
    // A camera that pads its rows has a longer stride.
    let stride = 3 * width;
    let mut pixels = vec![0; stride * height];
    let (mut video, mut out) = (io::stdin().lock(), io::stdout().lock());

    while !video.fill_buf()?.is_empty() {
        video.read_exact(&mut pixels)?;
        for found in detector.detect(Frame::new(&pixels, width, height, stride))? {
            let (name, at) = (found.label.as_deref().unwrap_or("object"), found.bounds);
            write!(
                out,
                "{name} at ({:.0}, {:.0}), ",
                at.left.midpoint(at.right),
                at.top.midpoint(at.bottom)
            )?;
        }
        writeln!(
            out,
            "{:.1?} on the {}",
            detector.timing().inference,
            detector.context().backend()
        )?;
    }
    Ok(())
}
