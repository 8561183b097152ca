//! `runecoral classify`, `detect`, `segment` and `pose`

mod answer;
mod draw;
mod files;

use std::{
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use anyhow::{Context, Result, bail};
use clap::builder::{PathBufValueParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use runecoral::{
    Model,
    tasks::{self, Fit, Labels, Settings, Task},
};
use serde_json::json;

use self::{answer::Runner, files::Drawings};
use crate::{
    common::{BadUsage, Common, read_model, with},
    output::{self, Outputs},
    terminal::{self, milliseconds, print_json, printable},
};

const DIGIT_MODEL: &[u8] = include_bytes!("../../assets/digits.tflite");
const SAMPLE: &[u8] = include_bytes!("../../assets/digit.png");
const SAMPLE_NAME: &str = "digit.png (embedded)";

#[derive(clap::Args)]
pub struct Args {
    /// JPEG, PNG, BMP or WebP files, or folders of them
    #[arg(value_name = "IMAGE", required = true)]
    images: Vec<PathBuf>,
    /// A .tflite file
    #[arg(long, required = true)]
    model: Option<PathBuf>,
    /// A text file with a class on each line [default: the labels embedded in the model]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// The most results for an image [default: 3 classes, 100 objects or poses, all regions]
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
    /// The lowest score of a result [default: 0 for classes, 0.4 for SSD, 0.25 for YOLO, 0.2 for
    /// poses, 0.5 for a foreground]
    #[arg(long, value_name = "SCORE", value_parser = fraction)]
    threshold: Option<f32>,
    /// The intersection over union above which the weaker of two YOLO boxes is dropped [default:
    /// 0.45]
    #[arg(long, value_name = "RATIO", value_parser = fraction)]
    overlap: Option<f32>,
    /// Subtracted from pixel values of 0 to 255: one number, or R,G,B [default: as `inspect`
    /// shows]
    #[arg(long, value_parser = per_channel, allow_hyphen_values = true)]
    mean: Option<[f32; 3]>,
    /// What the difference is then divided by: one number, or R,G,B [default: as `inspect` shows]
    #[arg(long, value_parser = divisors, allow_hyphen_values = true)]
    std: Option<[f32; 3]>,
    /// How a photo fills the model's input [default: as `inspect` shows]
    #[arg(long)]
    fit: Option<FitName>,
    /// Draw the results over the photo, into this file or folder. For several photos, their names
    /// are added. Only a file that is named in full is ever replaced
    #[arg(long, value_name = "PNG", value_parser = PathBufValueParser::new().try_map(files::destination))]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FitName {
    Stretch,
    Letterbox,
}

fn fraction(text: &str) -> Result<f32, &'static str> {
    text.parse()
        .ok()
        .filter(|value| (0.0..=1.0).contains(value))
        .ok_or("expected a number from 0 to 1")
}

fn per_channel(text: &str) -> Result<[f32; 3], &'static str> {
    let numbers = text.split(',').map(|number| {
        number
            .trim()
            .parse()
            .ok()
            .filter(|value: &f32| value.is_finite())
    });
    match numbers.collect::<Option<Vec<_>>>().as_deref() {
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

impl Args {
    fn settings(&self) -> Result<Settings> {
        let fit = self.fit.map(|name| match name {
            FitName::Stretch => Fit::Stretch,
            FitName::Letterbox => Fit::Letterbox,
        });
        let mut settings = with(Settings::new(), fit, Settings::fit);
        settings = with(
            settings,
            self.labels.as_ref().map(Labels::from_file).transpose()?,
            Settings::labels,
        );
        settings = with(settings, self.top.map(|top| top as usize), Settings::top_k);
        settings = with(settings, self.threshold, Settings::threshold);
        settings = with(settings, self.overlap, Settings::overlap);
        settings = with(settings, self.mean, Settings::mean);
        Ok(with(settings, self.std, Settings::std))
    }
}

pub fn run(task: Task, args: Args, common: &Common, out: &mut dyn Write) -> Result<ExitCode> {
    let model = match &args.model {
        Some(path) => read_model(path)?,
        None => match args.images.iter().find(|path| {
            path.extension()
                .is_some_and(|extension| extension == "tflite")
        }) {
            Some(path) => bail!(BadUsage(format!(
                "{} is no image; put --model before it",
                path.display()
            ))),
            None => Model::from_bytes(DIGIT_MODEL)?,
        },
    };
    let settings = args.settings()?;
    let mut runner = Runner::new(task, common.load(&model)?, settings)?;

    let mut status = ExitCode::SUCCESS;
    let mut fail = |error: anyhow::Error| {
        terminal::report(&error);
        status = ExitCode::FAILURE;
    };
    let mut photos = Vec::new();
    for path in &args.images {
        files::expand(path).map_or_else(&mut fail, |found| photos.extend(found));
    }
    let embedded = args.images.is_empty();
    photos.extend(embedded.then(|| SAMPLE_NAME.into()));
    let outputs = Outputs::default()
        .sparing("photo", &photos)
        .sparing("input", args.model.iter().chain(&args.labels))
        .sparing("twin", &common.twin);
    let drawings = args
        .output
        .map(|output| Drawings::new(&output, photos.len(), outputs))
        .transpose()?;
    let mut out = output::results_beside(drawings.as_ref().and_then(Drawings::named), out);

    let progress = if photos.len() > 1 {
        ProgressBar::new(photos.len() as u64)
    } else {
        ProgressBar::hidden()
    };
    progress.set_style(ProgressStyle::with_template(
        "{wide_bar} {pos}/{len}, {eta} left",
    )?);
    for path in progress.wrap_iter(photos.iter()) {
        let photo = if embedded {
            tasks::decode_photo(SAMPLE)
        } else {
            tasks::open_photo(path)
        };
        let job = Job {
            path,
            drawings: drawings.as_ref(),
            json: common.json,
        };
        // Printing waits until the bar is out of the way.
        let mut text = Vec::new();
        let outcome = photo
            .map_err(Into::into)
            .and_then(|photo| job.run(&mut runner, photo, &mut text));
        let printed = progress.suspend(|| {
            let printed = out.write_all(&text);
            outcome.unwrap_or_else(&mut fail);
            printed
        });
        match printed {
            // The drawings are still wanted, and earlier failures still decide the status.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                if drawings.is_none() {
                    break;
                }
            }
            other => other?,
        }
    }
    progress.finish_and_clear();
    Ok(status)
}

struct Job<'a> {
    path: &'a Path,
    drawings: Option<&'a Drawings>,
    json: bool,
}

impl Job<'_> {
    fn run(
        &self,
        runner: &mut Runner,
        mut photo: tasks::image::RgbImage,
        out: &mut dyn Write,
    ) -> Result<()> {
        let name = self.path.to_string_lossy();
        let started = Instant::now();
        let answer = runner.answer(&photo).with_context(|| name.to_string())?;
        let total = milliseconds(started.elapsed());
        let (backend, timing) = runner.last_call();
        let inference = milliseconds(timing.inference);
        let saved = self.drawings.map(|drawings| {
            draw::draw(&mut photo, &answer);
            drawings.save(self.path, &photo)
        });
        let drawing = saved.iter().flatten().next();
        let drawing = drawing.map(|path| path.to_string_lossy());
        if self.json {
            let line = json!({
                "image": name,
                "backend": backend.to_string(),
                "results": answer.to_json(),
                "preprocess_ms": milliseconds(timing.preprocess),
                "inference_ms": inference,
                "output": drawing,
            });
            print_json(out, &line)?;
        } else {
            writeln!(
                out,
                "{}: {backend}, {total:.2} ms ({inference:.2} ms in the model)",
                printable(&name)
            )?;
            answer.print(out)?;
            if let Some(drawing) = drawing {
                writeln!(out, "  wrote {}", printable(&drawing))?;
            }
        }
        saved.transpose()?;
        Ok(())
    }
}
