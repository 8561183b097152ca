//! `runecoral doctor`

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use itertools::Itertools;
use runecoral::doctor::{self, Report};
use serde_json::{Value, json};

use crate::{
    common::Common,
    terminal::{number, print_json},
};

/// Fails when no Coral can be used, so that a script can ask.
pub fn run(common: &Common, out: &mut dyn Write) -> Result<ExitCode> {
    let mut report = doctor::examine();
    if let Some(isa) = common.isa {
        report.isa = runecoral_kernels::Cpu::new(isa).map(|cpu| cpu.isa());
    }
    if common.json {
        print_json(out, &to_json(&report))
    } else {
        writeln!(out, "{report}")
    }?;
    Ok(if report.is_healthy() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn to_json(report: &Report) -> Value {
    let libraries = report.libraries.iter().map(
        |library| json!({"name": library.name, "path": library.path.to_string_lossy(), "version": library.version}),
    );
    let devices = report.devices.iter().map(|found| {
        json!({
            "bus": found.device.bus.to_string(),
            "path": found.device.path,
            "listed": found.is_listed,
            "usb_speed": found.usb_speed,
            "temperature": found.temperature.map(number),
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
