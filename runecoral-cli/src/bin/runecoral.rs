//! The `runecoral` executable.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    runecoral_cli::main(std::env::args_os().collect())
}
