//! `runecoral classify`, `detect`, `segment` and `pose`

mod answer;
mod demo;
mod draw;
mod files;
mod job;
pub mod options;
mod stream;

use std::{
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use runecoral::{
    Model,
    tasks::{self, Explainer, Settings, Task},
};

use self::{
    answer::Runner,
    files::Drawings,
    job::{Job, Source},
    options::ReadingOptions,
    stream::Next,
};
use crate::{
    common::{BadUsage, Common, no_model, read_model, with},
    output::{self, Outputs},
    terminal,
};

const STDIN: &str = "-";

#[derive(clap::Args)]
pub struct Args {
    /// JPEG, PNG, BMP or WebP files, or folders of them; or `-` for YUV4MPEG2 video on stdin
    #[arg(value_name = "IMAGE", required = true)]
    images: Vec<PathBuf>,
    /// A .tflite file. It may also stand before the images
    #[arg(short, long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// The most results for an image [default: 3 classes, 100 objects or poses, all regions]
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
    /// The lowest score of a result [default: 0 for classes, otherwise the model family's]
    #[arg(long, value_name = "SCORE", value_parser = fraction)]
    threshold: Option<f32>,
    /// The intersection over union above which two boxes count as one object [default: 0.45, or
    /// 0.3 for BlazeFace]
    #[arg(long, value_name = "RATIO", value_parser = fraction)]
    overlap: Option<f32>,
    /// Draw the results over the photo, into this file or folder. For several photos, their names
    /// are added. Only a file that is named in full is ever replaced
    #[arg(long, value_name = "PNG", value_parser = PathBufValueParser::new().try_map(files::destination))]
    output: Option<PathBuf>,
    #[command(flatten)]
    reading: ReadingOptions,
}

#[derive(clap::Args)]
pub struct ClassifyArgs {
    /// Draw which parts of the photo decided the best class (Grad-CAM), into --output or else
    /// explained-NAME.png
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    shared: Args,
}

#[derive(clap::Args)]
pub struct SegmentArgs {
    /// Save the mask, whose pixel values are the classes, into this file or folder, as for
    /// --output
    #[arg(long, value_name = "PNG", value_parser = PathBufValueParser::new().try_map(files::mask_destination))]
    mask: Option<PathBuf>,
    #[command(flatten)]
    shared: Args,
}

fn fraction(text: &str) -> Result<f32, &'static str> {
    text.parse()
        .ok()
        .filter(|value| (0.0..=1.0).contains(value))
        .ok_or("expected a number from 0 to 1")
}

impl Args {
    fn settings(&self) -> Result<Settings> {
        let top = self.top.map(|top| top as usize);
        let mut settings = with(self.reading.settings()?, top, Settings::top_k);
        settings = with(settings, self.threshold, Settings::threshold);
        Ok(with(settings, self.overlap, Settings::overlap))
    }

    fn is_video(&self) -> bool {
        self.images.iter().any(|path| path.as_os_str() == STDIN)
    }

    /// Moves a model from among the images, and checks what the parser cannot.
    fn settle(&mut self, task: Task) -> Result<()> {
        let is_model = |path: &PathBuf| {
            path.extension()
                .is_some_and(|extension| extension == "tflite")
        };
        if self.model.is_none()
            && let Some(position) = self.images.iter().position(is_model)
        {
            self.model = Some(self.images.remove(position));
        }
        let has_image = task == Task::Classify || !self.images.is_empty();
        ensure!(has_image, BadUsage("no IMAGE was given".into()));
        let has_demo = task == Task::Classify && !self.is_video();
        if self.model.is_none() && !has_demo {
            bail!(no_model());
        }
        if self.is_video() && self.images.len() > 1 {
            bail!(BadUsage(
                "`-` reads video from stdin, so it must be the only IMAGE".into()
            ));
        }
        Ok(())
    }
}

/// What only one of the commands can be asked for.
#[derive(Default)]
struct Extras<'a> {
    mask: Option<&'a Path>,
    explain: bool,
}

pub fn classify(args: ClassifyArgs, common: &Common, out: &mut dyn Write) -> Result<ExitCode> {
    let extras = Extras {
        explain: args.explain,
        mask: None,
    };
    run_with(Task::Classify, args.shared, extras, common, out)
}

pub fn segment(args: SegmentArgs, common: &Common, out: &mut dyn Write) -> Result<ExitCode> {
    let extras = Extras {
        explain: false,
        mask: args.mask.as_deref(),
    };
    run_with(Task::Segment, args.shared, extras, common, out)
}

pub fn run(task: Task, args: Args, common: &Common, out: &mut dyn Write) -> Result<ExitCode> {
    run_with(task, args, Extras::default(), common, out)
}

fn run_with(
    task: Task,
    mut args: Args,
    extras: Extras,
    common: &Common,
    out: &mut dyn Write,
) -> Result<ExitCode> {
    args.settle(task)?;
    let (model, model_name) = match &args.model {
        Some(path) => (read_model(path)?, path.to_string_lossy().into_owned()),
        None => (Model::from_bytes(demo::MODEL)?, demo::MODEL_NAME.to_owned()),
    };
    let settings = args.settings()?;
    let runner = Runner::new(task, common.load(&model)?, settings)?;
    let explainer = match &runner {
        Runner::Classify(classifier) if extras.explain => Some(
            Explainer::new(classifier, &common.builder()?).context("cannot explain the answers")?,
        ),
        _ => None,
    };

    let mut failures = Failures::default();
    let mut photos = Vec::new();
    for path in args.images.iter().filter(|_| !args.is_video()) {
        match files::expand(path) {
            Ok(found) => photos.extend(found),
            Err(error) => failures.report(&error),
        }
    }
    let count = if args.is_video() {
        usize::MAX
    } else {
        photos.len().max(1)
    };
    let mut outputs = Outputs::default()
        .sparing("photo", &photos)
        .sparing("input", args.model.iter().chain(&args.reading.labels))
        .sparing("twin", &common.twin);
    let mut claim = |path| Drawings::new(path, count, &mut outputs);
    let drawings = args.output.as_deref().map(&mut claim).transpose()?;
    let mut job = Job {
        runner,
        explainer,
        model: model_name,
        is_demo: args.model.is_none(),
        drawings: drawings.or_else(|| extras.explain.then(|| Drawings::here("explained-"))),
        masks: extras.mask.map(&mut claim).transpose()?,
        json: common.json,
    };
    let named = job
        .drawings
        .iter()
        .chain(&job.masks)
        .filter_map(Drawings::named);
    let mut out = output::results_beside(named, out);

    if args.is_video() {
        answer_video(&mut job, &mut out)?;
    } else if args.images.is_empty() {
        let sample = tasks::decode_photo(demo::SAMPLE)?;
        let mut text = Vec::new();
        let outcome = job.run(
            Source::Photo(demo::SAMPLE_NAME.as_ref()),
            (&sample).into(),
            &mut text,
        );
        let printed = print(&job, &text, &mut out);
        outcome.and(printed)?;
    } else {
        answer_photos(&mut job, &photos, &mut failures, &mut out)?;
    }
    Ok(failures.status.into())
}

/// Reports what goes wrong with one picture, so that the others can go on.
#[derive(Default)]
struct Failures {
    status: u8,
}

impl Failures {
    fn report(&mut self, error: &anyhow::Error) {
        terminal::report(error);
        self.status = self.status.max(if error.is::<BadUsage>() { 2 } else { 1 });
    }
}

fn answer_video(job: &mut Job, out: &mut dyn Write) -> Result<()> {
    let mut text = Vec::new();
    stream::for_each_frame(io::stdin().lock(), |number, frame| {
        text.clear();
        let outcome = job.run(Source::Frame(number), frame, &mut text);
        let printed = print(job, &text, out);
        outcome.and(printed)
    })
}

fn answer_photos(
    job: &mut Job,
    photos: &[PathBuf],
    failures: &mut Failures,
    out: &mut dyn Write,
) -> Result<()> {
    let progress = if photos.len() > 1 {
        ProgressBar::new(photos.len() as u64)
    } else {
        ProgressBar::hidden()
    };
    progress.set_style(ProgressStyle::with_template(
        "{wide_bar} {pos}/{len}, {eta} left",
    )?);
    for path in progress.wrap_iter(photos.iter()) {
        // Printing waits until the bar is out of the way.
        let mut text = Vec::new();
        let outcome = answer_photo(job, path, &mut text);
        let printed = progress.suspend(|| {
            let printed = print(job, &text, out);
            outcome.unwrap_or_else(|error| failures.report(&error));
            printed
        });
        if printed? == Next::Stop {
            break;
        }
    }
    progress.finish_and_clear();
    Ok(())
}

fn answer_photo(job: &mut Job, path: &Path, out: &mut dyn Write) -> Result<()> {
    let photo = tasks::open_photo(path)?;
    if job.is_demo {
        demo::check(&photo).with_context(|| path.display().to_string())?;
    }
    job.run(Source::Photo(path), (&photo).into(), out)
}

/// After the reader has gone, files are still wanted, and earlier failures still decide the status.
fn print(job: &Job, text: &[u8], out: &mut dyn Write) -> Result<Next> {
    match out.write_all(text) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        Err(_) if !job.writes_files() => Ok(Next::Stop),
        _ => Ok(Next::Continue),
    }
}
