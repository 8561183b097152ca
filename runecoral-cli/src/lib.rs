//! The `runecoral` command, for its executable and for the Python package. It is no stable API.

#![forbid(unsafe_code)]

mod bench;
mod common;
mod completions;
mod doctor;
mod images;
mod inspect;
mod model_arguments;
mod ops;
mod output;
mod pack;
mod profile;
mod retrain;
mod run;
mod serve;
mod terminal;

use std::{ffi::OsString, io::Write, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser};
use runecoral::tasks::Task;
#[cfg(fuzzing)]
pub use serve::check_client_bytes;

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
    /// Name what photos show. With no model, a demo reads a digit; with no image, its sample
    #[command(mut_arg("images", |images| images.required(false)))]
    Classify(images::ClassifyArgs),
    /// Find objects in photos, with SSD, YOLO, YOLOX, RT-DETR, BlazeFace or FOMO
    Detect(images::Args),
    /// Give each pixel of photos a class
    Segment(images::SegmentArgs),
    /// Find people's joints in photos, with MoveNet, PoseNet or YOLO
    Pose(images::Args),
    /// Teach a classifier the classes in a folder of photos
    Retrain(retrain::Args),
    /// Detect objects for Frigate, over ZeroMQ
    Serve(serve::Args),
    /// Run one inference, from .npy files to .npy files
    Run(run::Args),
    /// Time inferences
    Bench(bench::Args),
    /// Show a model's tensors, operators and metadata, and what would run where
    Inspect(inspect::Args),
    /// Check devices, libraries and permissions, and say how to fix each problem
    Doctor(doctor::Args),
    /// Join a compiled model and its uncompiled twin in one file
    Pack(pack::Args),
    /// List the supported operators and their types
    Ops(ops::Args),
    /// Print a script that makes a shell complete the arguments
    Completions(completions::Args),
}

fn execute(Arguments { command, common }: Arguments, out: &mut dyn Write) -> Result<ExitCode> {
    match command {
        Command::Classify(args) => return images::classify(args, &common, out),
        Command::Detect(args) => return images::run(Task::Detect, args, &common, out),
        Command::Segment(args) => return images::segment(args, &common, out),
        Command::Pose(args) => return images::run(Task::Pose, args, &common, out),
        Command::Doctor(args) => return doctor::run(args, &common, out),
        Command::Retrain(args) => retrain::run(args, &common, out)?,
        Command::Serve(args) => serve::run(args, &common, out)?,
        Command::Pack(args) => pack::run(args, &common, out)?,
        Command::Run(args) => run::run(args, &common, out)?,
        Command::Bench(args) => bench::run(args, &common, out)?,
        Command::Inspect(args) => inspect::run(args, &common, out)?,
        Command::Ops(args) => ops::run(args, &common, out)?,
        Command::Completions(args) => completions::run(args, Arguments::command(), out)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn parse_and_execute(words: Vec<OsString>) -> Result<ExitCode> {
    let out = &mut terminal::Stdout;
    let status = match Arguments::try_parse_from(words) {
        Ok(arguments) => execute(arguments, out)?,
        Err(mistake) if mistake.use_stderr() => mistake.exit(),
        // clap's own exit has status 0 even if the help could not be written.
        Err(help) => help.print().map(|()| ExitCode::SUCCESS)?,
    };
    out.flush()?;
    Ok(status)
}

/// Runs the command line `words`, of which the first is the program's name.
pub fn main(words: Vec<OsString>) -> ExitCode {
    terminal::start_logging();
    parse_and_execute(words).unwrap_or_else(|error| {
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
