//! `runecoral retrain`

mod progress;
mod report;

use std::{io::Write, path::PathBuf, time::Instant};

use anyhow::{Result, bail, ensure};
use runecoral::{
    tasks::is_photo,
    training::{Method, Retraining},
};

use self::{progress::Display, report::Report};
use crate::{
    common::{BadUsage, Common, no_model, read_model, with},
    images::options::ReadingOptions,
    output::{self, Outputs},
    terminal::print_json,
};

const DEFAULT_LAYERS: u32 = 4;

#[derive(clap::Args)]
pub struct Args {
    /// A folder with a subfolder of photos for each class, which names it
    #[arg(value_name = "FOLDER", required = true, num_args = 1..=2)]
    operands: Vec<PathBuf>,
    /// A classifier or an embedding extractor, compiled or not. It may also stand before the folder
    #[arg(short, long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// The .tflite file to write. It may not be the model
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// How the classes are learned [default: last-layer, or fine-tune with --layers]
    #[arg(long)]
    method: Option<MethodName>,
    /// How many layers before the new last one to fine-tune [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    layers: Option<u32>,
    /// The part of each class to score and not learn from [default: 0.1]
    #[arg(long, value_name = "FRACTION", value_parser = share, conflicts_with = "test")]
    hold_out: Option<f32>,
    /// Score the photos in this folder's subfolders, and hold none out
    #[arg(long, value_name = "FOLDER")]
    test: Option<PathBuf>,
    /// Decides what is held out, and every other choice by chance
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    reading: ReadingOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum MethodName {
    /// Train a new last layer
    LastLayer,
    /// Take the mean direction of each class's embeddings; one photo is enough
    #[value(alias = "imprinting")]
    Imprint,
    /// Imprint, and keep the classes of a retrained model without their photos
    AddClasses,
    /// Train the last --layers too, on the CPU
    FineTune,
}

fn share(text: &str) -> Result<f32, &'static str> {
    let number = text.parse().ok().filter(|share| (0.0..1.0).contains(share));
    number.ok_or("expected a number from 0 to under 1")
}

impl Args {
    fn method(&self) -> Result<Method> {
        Ok(match (self.method, self.layers) {
            (Some(MethodName::FineTune), layers) | (None, layers @ Some(_)) => {
                Method::FineTune(layers.unwrap_or(DEFAULT_LAYERS) as usize)
            }
            (_, Some(_)) => bail!(BadUsage("--layers is for --method fine-tune".into())),
            (Some(MethodName::LastLayer) | None, _) => Method::LastLayer,
            (Some(MethodName::Imprint), _) => Method::Imprint,
            (Some(MethodName::AddClasses), _) => Method::AddClasses,
        })
    }
}

pub fn run(args: Args, common: &Common, out: &mut dyn Write) -> Result<()> {
    let (model_path, folder) = match (&args.model, &args.operands[..]) {
        (Some(model), [folder]) | (None, [model, folder]) => (model, folder),
        (None, [only]) if !only.is_file() => bail!(no_model()),
        _ => bail!(BadUsage("name one MODEL and one FOLDER".into())),
    };
    let method = args.method()?;
    ensure!(
        args.reading.labels.is_none() || method == Method::AddClasses,
        BadUsage(
            "--labels is for --method add-classes; new classes have the names and the order of their folders"
                .into()
        )
    );
    let builder = common.builder()?;
    let model = builder.resolve_twin(&read_model(model_path)?);

    let twins = model.twin_checks().iter().flat_map(|check| &check.path);
    let mut outputs = Outputs::default()
        .sparing("model", [model_path])
        .sparing("labels", &args.reading.labels)
        .sparing("twin", twins.chain(&common.twin));
    let destination = outputs.claim(&args.output)?;
    ensure!(
        !(args.output.is_file() && is_photo(&args.output)),
        "{} would overwrite a photo",
        args.output.display()
    );
    destination.probe()?;

    let mut retraining = Retraining::new()
        .builder(builder)
        .settings(args.reading.settings()?)
        .method(method)
        .seed(args.seed);
    retraining = with(retraining, args.hold_out, Retraining::hold_out);
    retraining = with(retraining, args.test, Retraining::test_folder);
    let started = Instant::now();
    let mut display = Display::new()?;
    let retrained = retraining.run_with_progress(&model, folder, &mut |step| display.show(step));
    drop(display);
    let retrained = retrained?;
    destination.write(retrained.model.bytes().to_vec())?;

    let report = Report {
        retrained: &retrained,
        method,
        output: &args.output.to_string_lossy(),
        time: started.elapsed(),
    };
    let out = &mut output::results_beside([&destination], out);
    if common.json {
        print_json(out, &report.to_json())?;
    } else {
        report.print(out)?;
    }
    Ok(())
}
