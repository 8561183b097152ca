//! `runecoral completions`

use std::io::Write;

use anyhow::Result;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that is to complete the command's arguments
    shell: Shell,
}

pub fn run(args: Args, mut command: clap::Command, out: &mut dyn Write) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "runecoral", &mut script);
    Ok(out.write_all(&script)?)
}
