//! `runecoral run`

use std::{io::Write, path::PathBuf, time::Instant};

use anyhow::{Context, Result};
use itertools::Itertools;
use runecoral::InferenceContext;
use runecoral_npy::{self as npy, Array};
use serde_json::json;

use crate::{
    common::Common,
    model_arguments::ModelArguments,
    output::{self, Destination, Outputs},
    terminal::{milliseconds, print_json, printable},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArguments,
    /// Where output_0.npy, output_1.npy and so on are written
    #[arg(long, value_name = "DIR")]
    output_dir: PathBuf,
}

pub fn run(args: Args, common: &Common, out: &mut dyn Write) -> Result<()> {
    let mut context = args.model.load(&common.builder()?)?;
    let inputs = args.model.read_inputs(&mut context)?;
    let started = Instant::now();
    context.run(&inputs.iter().map(Array::tensor).collect_vec())?;
    let elapsed = milliseconds(started.elapsed());
    drop(inputs);

    let files = save_outputs(&context, &args, common)?;
    let mut written = Vec::new();
    for (index, file) in files.iter().enumerate() {
        written.push((file.name().to_string_lossy(), context.output_info(index)?));
    }
    let backend = context.backend().to_string();
    let out = &mut output::results_beside(&files, out);
    if common.json {
        let outputs = written.iter().map(|(file, info)| {
            let kind = info.element_type().to_string();
            json!({"file": file, "name": info.name(), "type": kind, "shape": info.shape()})
        });
        let outputs = outputs.collect_vec();
        let line = json!({"backend": backend, "inference_ms": elapsed, "outputs": outputs});
        print_json(out, &line)?;
    } else {
        for (file, info) in written {
            writeln!(out, "{}  {info}", printable(&file))?;
        }
        writeln!(out, "{backend}, {elapsed:.2} ms")?;
    }
    Ok(())
}

fn save_outputs(
    context: &InferenceContext,
    args: &Args,
    common: &Common,
) -> Result<Vec<Destination>> {
    output::create_folder(&args.output_dir)?;
    let path_of = |index| args.output_dir.join(format!("output_{index}.npy"));
    let mut outputs = Outputs::default()
        .sparing("input", args.model.paths())
        .sparing("twin", &common.twin);
    let count = context.outputs().count();
    let files = (0..count).map(|index| outputs.claim(&path_of(index)));
    let files = files.collect::<Result<Vec<_>>>()?;
    output::write_together(files.iter().enumerate().map(|(index, file)| {
        let bytes = npy::save(&context.output(index)?)
            .with_context(|| format!("cannot write {}", file.name().display()))?;
        Ok((file, bytes))
    }))?;
    let next = path_of(count);
    if next.exists() {
        log::warn!("{} is not from this run", next.display());
    }
    Ok(files)
}
