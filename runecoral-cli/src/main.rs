//! The `runecoral` command.

#![forbid(unsafe_code)]

mod bench;
mod common;
mod doctor;
mod images;
mod inspect;
mod model_arguments;
mod ops;
mod output;
mod pack;
mod profile;
mod run;
mod terminal;

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use clap::Parser;
use runecoral::tasks::Task;

/// Run TensorFlow Lite models on a Coral Edge TPU, or exactly and fast on the CPU
#[derive(Parser)]
#[command(name = "runecoral", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: common::Common,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Name what photos show. With no model, read a digit; with no image, the embedded sample
    #[command(mut_arg("model", |model| model.required(false)), mut_arg("images", |images| images.required(false)))]
    Classify(images::Args),
    /// Find objects in photos, with an SSD or a YOLO
    Detect(images::Args),
    /// Give each pixel of photos a class
    Segment(images::Args),
    /// Find people's joints in photos, with MoveNet or PoseNet
    Pose(images::Args),
    /// Run one inference, from .npy files to .npy files
    Run(run::Args),
    /// Time inferences
    Bench(bench::Args),
    /// Show a model's tensors, operators and metadata, and what would run where
    Inspect(inspect::Args),
    /// Check devices, libraries and permissions, and say how to fix each problem
    Doctor(doctor::Args),
    /// Join a compiled model and its uncompiled twin in one file that runs with or without a Coral
    Pack(pack::Args),
    /// List the supported operators and their types
    Ops(ops::Args),
}

fn execute(Arguments { command, common }: Arguments, out: &mut dyn Write) -> Result<ExitCode> {
    match command {
        Command::Classify(args) => return images::run(Task::Classify, args, &common, out),
        Command::Detect(args) => return images::run(Task::Detect, args, &common, out),
        Command::Segment(args) => return images::run(Task::Segment, args, &common, out),
        Command::Pose(args) => return images::run(Task::Pose, args, &common, out),
        Command::Doctor(args) => return doctor::run(args, &common, out),
        Command::Pack(args) => pack::run(args, &common, out)?,
        Command::Run(args) => run::run(args, &common, out)?,
        Command::Bench(args) => bench::run(args, &common, out)?,
        Command::Inspect(args) => inspect::run(args, &common, out)?,
        Command::Ops(args) => ops::run(args, &common, out)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn parse_and_execute() -> Result<ExitCode> {
    let out = &mut terminal::Stdout;
    let status = match Arguments::try_parse() {
        Ok(arguments) => execute(arguments, out)?,
        Err(mistake) if mistake.use_stderr() => mistake.exit(),
        // clap's own exit has status 0 even if the help could not be written.
        Err(help) => help.print().map(|()| ExitCode::SUCCESS)?,
    };
    out.flush()?;
    Ok(status)
}

fn main() -> ExitCode {
    terminal::start_logging();
    parse_and_execute().unwrap_or_else(|error| {
        if terminal::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        terminal::report(&error);
        if error.is::<common::BadUsage>() {
            ExitCode::from(2)
        } else {
            ExitCode::FAILURE
        }
    })
}
