//! `runecoral pack`

use std::{fs, io::Write, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    common::{Common, read_model},
    terminal::{print_json, printable},
};

#[derive(clap::Args)]
pub struct Args {
    /// The model that edgetpu_compiler wrote, NAME_edgetpu.tflite
    compiled: PathBuf,
    /// The model that it was compiled from
    #[arg(id = "uncompiled", value_name = "TWIN")]
    twin: PathBuf,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(args: Args, common: &Common, out: &mut dyn Write) -> Result<()> {
    let (compiled, twin) = (read_model(&args.compiled)?, read_model(&args.twin)?);
    let is_twin = |output: PathBuf| args.twin.canonicalize().is_ok_and(|twin| twin == output);
    ensure!(
        !args.output.canonicalize().is_ok_and(is_twin),
        "--output {} would overwrite the twin",
        args.output.display()
    );
    ensure!(
        compiled.is_compiled() || !twin.is_compiled(),
        "the compiled model comes first, and its twin second"
    );
    let packed = compiled.pack(&twin).with_context(|| {
        format!(
            "cannot pack {} with {}",
            args.compiled.display(),
            args.twin.display()
        )
    })?;
    let (output, bytes) = (args.output.to_string_lossy(), packed.len());
    fs::write(&args.output, packed).with_context(|| output.to_string())?;
    Ok(match common.json {
        true => print_json(out, &json!({"output": output, "bytes": bytes})),
        false => writeln!(out, "wrote {}, {bytes} bytes", printable(&output)),
    }?)
}
