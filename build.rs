//! Records what `doctor` and the worker handshake report about this build.

use std::env::{self, VarError};

fn main() -> Result<(), VarError> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=RUNECORAL_TARGET={}", env::var("TARGET")?);
    println!(
        "cargo::rustc-env=RUNECORAL_C_RUNTIME={}",
        env::var("DEP_RUNECORAL_VERSION")?
    );
    Ok(())
}
