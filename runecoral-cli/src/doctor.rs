//! `runecoral doctor`

use std::{
    io::{ErrorKind, Write},
    process::ExitCode,
};

use anyhow::Result;
use itertools::Itertools;
use runecoral::doctor::{self, Report};
use serde_json::{Value, json};

use crate::{
    common::{Common, ModelFile, read_model},
    terminal::{milliseconds, number, print_json},
};

const MODEL_HELP: &str =
    "Also run this compiled model on each device, and compare its answer with the CPU's";

#[derive(clap::Args)]
#[command(mut_arg("model", |model| model.help(MODEL_HELP)))]
pub struct Args {
    /// Also open each device that no other process holds
    #[arg(long)]
    open: bool,
    #[command(flatten)]
    model: ModelFile,
}

/// Fails when no Coral can be used, so that a script can ask.
pub fn run(args: Args, common: &Common, out: &mut dyn Write) -> Result<ExitCode> {
    let model = args.model.path().map(read_model).transpose()?;
    let mut report = doctor::examine();
    if let Some(isa) = common.isa {
        report.isa = runecoral_kernels::Cpu::new(isa).map(|cpu| cpu.isa());
    }
    let tried = if args.open || model.is_some() {
        doctor::try_devices(&mut report, &common.builder()?, model.as_ref())
    } else {
        Ok(())
    };
    let printed = if common.json {
        print_json(out, &to_json(&report))
    } else {
        writeln!(out, "{report}")
    };
    match printed {
        // The status is still the verdict.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        other => other?,
    }
    tried?;
    Ok(if report.is_healthy() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn to_json(report: &Report) -> Value {
    let libraries = report.libraries.iter().map(|library| {
        let path = library.path.to_string_lossy();
        json!({"name": library.name, "path": path, "version": library.version})
    });
    let devices = report.devices.iter().map(|found| {
        let trial = found.trial.as_ref();
        json!({
            "bus": found.device.bus.to_string(),
            "path": found.device.path,
            "listed": found.is_listed,
            "usb_speed": found.usb_speed,
            "temperature": found.temperature.map(number),
            "open_ms": trial.map(|trial| milliseconds(trial.open_time)),
            "distance": trial.and_then(|trial| trial.distance).map(number),
        })
    });
    let problems = report.problems.iter().map(|problem| {
        json!({
            "kind": format!("{:?}", problem.kind),
            "severity": problem.severity().to_string(),
            "summary": problem.summary,
            "fix": problem.fix,
        })
    });
    json!({
        "version": report.version,
        "c_runtime": report.c_runtime,
        "target": report.target,
        "isa": report.isa.as_ref().ok().map(ToString::to_string),
        "isa_error": report.isa.as_ref().err().map(ToString::to_string),
        "healthy": report.is_healthy(),
        "libraries": libraries.collect_vec(),
        "devices": devices.collect_vec(),
        "problems": problems.collect_vec(),
    })
}
