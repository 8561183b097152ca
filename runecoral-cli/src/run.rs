//! `runecoral run`

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result};
use itertools::Itertools;
use runecoral_npy::{self as npy, Array};
use serde_json::json;

use crate::{
    common::Common,
    subject::Subject,
    terminal::{milliseconds, print_json, printable},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: Subject,
    /// Where output_0.npy, output_1.npy and so on are written
    #[arg(long, value_name = "DIR")]
    output_dir: PathBuf,
}

pub fn run(args: Args, common: &Common, out: &mut dyn Write) -> Result<()> {
    let mut context = args.subject.load(common)?;
    let inputs = args.subject.read_inputs(&mut context)?;
    let started = Instant::now();
    context.run(&inputs.iter().map(Array::tensor).collect_vec())?;
    let elapsed = milliseconds(started.elapsed());
    drop(inputs);

    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    fs::create_dir_all(&args.output_dir).with_context(|| cannot_write(&args.output_dir))?;
    let mut written = Vec::new();
    for index in 0..context.outputs().count() {
        let (path, tensor) = (
            args.output_dir.join(format!("output_{index}.npy")),
            context.output(index)?,
        );
        npy::save(&tensor)
            .and_then(|file| fs::write(&path, file))
            .with_context(|| cannot_write(&path))?;
        written.push((path, context.output_info(index)?));
    }

    if common.json {
        let outputs = written.iter().map(|(path, info)| {
            let kind = info.element_type().to_string();
            json!({"file": path.to_string_lossy(), "name": info.name(), "type": kind, "shape": info.shape()})
        });
        let backend = context.backend().to_string();
        print_json(
            out,
            &json!({"backend": backend, "inference_ms": elapsed, "outputs": outputs.collect_vec()}),
        )?;
    } else {
        for (path, info) in written {
            writeln!(out, "{}  {info}", printable(&path.to_string_lossy()))?;
        }
        writeln!(out, "{}, {elapsed:.2} ms", context.backend())?;
    }
    Ok(())
}
