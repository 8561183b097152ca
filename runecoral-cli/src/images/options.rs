//! The options that say how an image model is read.

use std::path::PathBuf;

use anyhow::Result;
use runecoral::tasks::{BoxFormat, ChannelOrder, Fit, Labels, Scores, Settings};

use crate::common::with;

#[derive(clap::Args)]
#[command(next_help_heading = "Reading the model (by default as `inspect` shows)")]
pub struct ReadingOptions {
    /// The names of the classes: one on each line, or CSV, JSON, YAML or a pbtxt label map
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// Subtracted from pixel values of 0 to 255: one number, or R,G,B
    #[arg(long, value_parser = per_channel, allow_hyphen_values = true)]
    mean: Option<[f32; 3]>,
    /// What the difference is then divided by: one number, or R,G,B
    #[arg(long, value_parser = divisors, allow_hyphen_values = true)]
    std: Option<[f32; 3]>,
    /// The order in which the model takes the colours
    #[arg(long)]
    channels: Option<ChannelsName>,
    /// How a photo fills the model's input
    #[arg(long)]
    fit: Option<FitName>,
    /// The input's size, for a model that leaves it free
    #[arg(long, value_name = "WIDTHxHEIGHT", value_parser = size)]
    size: Option<[usize; 2]>,
    /// What the model's numbers for classes are
    #[arg(long)]
    scores: Option<ScoresName>,
    /// What the four numbers of a box are, where boxes and scores are separate outputs
    #[arg(long)]
    boxes: Option<BoxesName>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ChannelsName {
    Rgb,
    Bgr,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FitName {
    Stretch,
    Letterbox,
    Crop,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ScoresName {
    Probabilities,
    Logits,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum BoxesName {
    #[value(alias = "centers")]
    Centres,
    Corners,
}

impl BoxesName {
    pub fn format(self) -> BoxFormat {
        match self {
            BoxesName::Centres => BoxFormat::Centres,
            BoxesName::Corners => BoxFormat::Corners,
        }
    }
}

fn per_channel(text: &str) -> Result<[f32; 3], &'static str> {
    let finite = |number: &str| {
        number
            .trim()
            .parse()
            .ok()
            .filter(|value: &f32| value.is_finite())
    };
    match text
        .split(',')
        .map(finite)
        .collect::<Option<Vec<_>>>()
        .as_deref()
    {
        Some(&[all]) => Ok([all; 3]),
        Some(&[red, green, blue]) => Ok([red, green, blue]),
        _ => Err("expected one number, or three with commas between them"),
    }
}

fn divisors(text: &str) -> Result<[f32; 3], &'static str> {
    Some(per_channel(text)?)
        .filter(|values| !values.contains(&0.0))
        .ok_or("cannot divide by zero")
}

fn size(text: &str) -> Result<[usize; 2], &'static str> {
    let (width, height) = text.split_once(['x', 'X', '×']).unwrap_or((text, text));
    match [width, height].map(str::parse) {
        [Ok(width), Ok(height)] => Ok([width, height]),
        _ => Err("expected a width and a height, such as 320x240"),
    }
}

impl ReadingOptions {
    pub fn settings(&self) -> Result<Settings> {
        let order = self.channels.map(|name| match name {
            ChannelsName::Rgb => ChannelOrder::Rgb,
            ChannelsName::Bgr => ChannelOrder::Bgr,
        });
        let fit = self.fit.map(|name| match name {
            FitName::Stretch => Fit::Stretch,
            FitName::Letterbox => Fit::Letterbox,
            FitName::Crop => Fit::Crop,
        });
        let scores = self.scores.map(|name| match name {
            ScoresName::Probabilities => Scores::Probabilities,
            ScoresName::Logits => Scores::Logits,
        });
        let boxes = self.boxes.map(BoxesName::format);
        let labels = self.labels.as_ref().map(Labels::from_file).transpose()?;
        let mut settings = with(Settings::new(), labels, Settings::labels);
        settings = with(settings, self.mean, Settings::mean);
        settings = with(settings, self.std, Settings::std);
        settings = with(settings, order, Settings::channel_order);
        settings = with(settings, fit, Settings::fit);
        settings = with(settings, self.size, |settings, [width, height]| {
            settings.size(width, height)
        });
        settings = with(settings, scores, Settings::scores);
        Ok(with(settings, boxes, Settings::box_format))
    }
}
