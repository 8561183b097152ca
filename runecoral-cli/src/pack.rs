//! `runecoral pack`

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    common::{Common, read_model},
    output::{self, Outputs},
    terminal::{print_json, printable},
};

#[derive(clap::Args)]
pub struct Args {
    /// The model that edgetpu_compiler wrote, NAME_edgetpu.tflite
    compiled: PathBuf,
    /// The model that it was compiled from
    #[arg(id = "uncompiled", value_name = "TWIN")]
    twin: PathBuf,
    /// The file to write. It may be the compiled model, but not the twin
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(args: Args, common: &Common, out: &mut dyn Write) -> Result<()> {
    let compiled = read_model(&args.compiled)?;
    let twin = read_model(&args.twin)?;
    // The compiled model may be replaced, since the packed file runs wherever it does.
    let mut outputs = Outputs::default().sparing("twin", [&args.twin]);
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
        let [compiled, twin] = [&args.compiled, &args.twin].map(|path| path.display());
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
