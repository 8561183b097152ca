//! `runecoral pack`

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::json;

use crate::{
    common::{BadUsage, Common, read_model},
    output::{self, Outputs},
    terminal::{print_json, printable},
};

#[derive(clap::Args)]
pub struct Args {
    /// The model that edgetpu_compiler wrote, NAME_edgetpu.tflite
    #[arg(short, long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// The compiled model and then the one that it was compiled from, unless --model and --twin
    /// name them
    #[arg(value_name = "MODEL")]
    operands: Vec<PathBuf>,
    /// The file to write. It may be the compiled model, but not the twin
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(args: Args, common: &Common, out: &mut dyn Write) -> Result<()> {
    let named = args.model.iter().chain(&args.operands).chain(&common.twin);
    let Some((compiled_path, twin_path)) = named.collect_tuple() else {
        bail!(BadUsage("name one compiled MODEL and one TWIN".into()));
    };
    let compiled = read_model(compiled_path)?;
    let twin = read_model(twin_path)?;
    // The compiled model may be replaced, since the packed file runs wherever it does.
    let mut outputs = Outputs::default().sparing("twin", [twin_path]);
    let destination = outputs.claim(&args.output)?;
    ensure!(
        compiled.is_compiled() || !twin.is_compiled(),
        "the compiled model comes first, and its twin second"
    );
    let packed = if common.trust_twin {
        compiled.pack_trusted(&twin)
    } else {
        compiled.pack(&twin)
    };
    let packed = packed.with_context(|| {
        let [compiled, twin] = [&compiled_path, &twin_path].map(|path| path.display());
        format!("cannot pack {compiled} with {twin}")
    })?;
    let bytes = packed.len();
    destination.write(packed)?;

    let out = &mut output::results_beside([&destination], out);
    let output = args.output.to_string_lossy();
    if common.json {
        print_json(out, &json!({"output": output, "bytes": bytes}))?;
    } else {
        writeln!(out, "wrote {}, {bytes} bytes", printable(&output))?;
    }
    Ok(())
}
