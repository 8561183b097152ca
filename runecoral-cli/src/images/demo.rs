//! The embedded model that reads one digit, for `classify` without a model.

use anyhow::{Result, ensure};
use runecoral::tasks::image::RgbImage;

use crate::common::BadUsage;

pub const MODEL: &[u8] = include_bytes!("../../assets/digits.tflite");
pub const MODEL_NAME: &str = "the embedded digit demo";
pub const SAMPLE: &[u8] = include_bytes!("../../assets/digit.png");
pub const SAMPLE_NAME: &str = "digit.png (embedded)";

/// The demo finds a digit in anything, so it gets only pictures of ink on a plain ground.
pub fn check(photo: &RgbImage) -> Result<()> {
    const SAMPLES: usize = 10_000;
    let pixels = photo.as_chunks::<3>().0;
    let mut rest: Vec<_> = pixels
        .iter()
        .copied()
        .step_by(pixels.len() / SAMPLES + 1)
        .collect();
    let total = rest.len();
    remove_commonest_tone(&mut rest);
    let has_plain_ground = 100 * rest.len() <= 45 * total;
    remove_commonest_tone(&mut rest);
    let has_one_ink = 100 * rest.len() <= 12 * total;
    ensure!(
        has_plain_ground && has_one_ink,
        BadUsage(format!(
            "no model was given, and {MODEL_NAME} reads only one digit on a plain ground; name a \
             classifier with --model"
        ))
    );
    Ok(())
}

/// Removes the pixels near the median colour.
fn remove_commonest_tone(pixels: &mut Vec<[u8; 3]>) {
    const TOLERANCE: u8 = 48;
    let middle = pixels.len() / 2;
    if pixels.is_empty() {
        return;
    }
    let tone = [0, 1, 2].map(|channel| {
        pixels
            .select_nth_unstable_by_key(middle, |pixel| pixel[channel])
            .1[channel]
    });
    pixels.retain(|pixel| (0..3).any(|channel| pixel[channel].abs_diff(tone[channel]) > TOLERANCE));
}
