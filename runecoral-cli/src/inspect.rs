//! `runecoral inspect`

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use anyhow::Result;
use itertools::Itertools;
use runecoral::{
    Backend, Error, Fallback, InferenceContext, Model, Signature, TensorInfo, TwinCheck,
    ops::Registry,
    tasks::{Decision, Labels, Preprocessing, Reading, Task},
};
use serde_json::{Value, json};

use crate::{
    common::{Common, ModelFile, read_model},
    images::options::ReadingOptions,
    terminal::{number, print_json, printable},
};

const EDGE_TPU_OPERATOR: &str = "edgetpu-custom-op";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelFile,
    #[command(flatten)]
    reading: ReadingOptions,
}

/// A model that cannot run is still described: that is when the description is needed most.
pub fn run(args: Args, common: &Common, out: &mut dyn Write) -> Result<()> {
    let model = read_model(args.model.required()?)?;
    let settings = args.reading.settings()?;
    let builder = common.builder()?;
    let model = builder.resolve_twin(&model);
    let report = Report {
        loaded: builder.load(&model),
        program: model.is_compiled().then(|| check_program(&model)),
        is_twin_unused: common.no_twin,
        decisions: Reading::explain(&model, &settings),
        preprocessing: Preprocessing::with_settings(&model, &settings),
        model,
    };
    if common.json {
        print_json(out, &report.to_json())?;
    } else {
        report.print(out)?;
    }
    Ok(())
}

/// Whether the CPU can run a compiled model's own program, and if not, why.
fn check_program(model: &Model) -> Result<(), String> {
    let alone = InferenceContext::builder().backend(Backend::Cpu).no_twin();
    match alone.load(model) {
        Ok(_) => Ok(()),
        Err(Error::NoTwin { refusal, .. }) => Err(refusal),
        Err(error) => Err(error.to_string()),
    }
}

struct Report {
    model: Model,
    loaded: Result<InferenceContext, Error>,
    program: Option<Result<(), String>>,
    is_twin_unused: bool,
    decisions: Vec<Decision>,
    preprocessing: Option<Preprocessing>,
}

impl Report {
    /// Each kind of operator with its count and where it runs, commonest first.
    fn operators(&self) -> impl Iterator<Item = (&str, usize, &'static str)> {
        let registry = Registry::builtin();
        let backend = self.loaded.as_ref().ok().map(InferenceContext::backend);
        let counts = self
            .model
            .operators()
            .counts()
            .into_iter()
            .sorted_by_key(|&(name, count)| (Reverse(count), name));
        counts.map(move |(name, count)| {
            let place = match (name, backend) {
                (EDGE_TPU_OPERATOR, _) => "edgetpu",
                (_, Some(Backend::TfLite)) => "tflite",
                _ if registry.get(name).is_some() => "cpu",
                _ => "unsupported",
            };
            (name, count, place)
        })
    }

    fn label_count(&self) -> Option<usize> {
        Labels::from_model(&self.model)
            .ok()
            .flatten()
            .map(|labels| labels.len())
    }

    fn to_json(&self) -> Value {
        let model = &self.model;
        let context = self.loaded.as_ref().ok();
        let operators = self
            .operators()
            .map(|(name, count, place)| json!({"name": name, "count": count, "runs_on": place}));
        json!({
            "bytes": model.bytes().len(),
            "description": model.description(),
            "inputs": model.inputs().map(tensor_json).collect_vec(),
            "outputs": model.outputs().map(tensor_json).collect_vec(),
            "signatures": model.signatures().iter().map(signature_json).collect_vec(),
            "operators": operators.collect_vec(),
            "metadata": model.metadata().map(|(name, _)| name).collect_vec(),
            "embedded_files": model.embedded_files(),
            "task": Task::of(model).map(|task| task.to_string()),
            "preprocessing": self.preprocessing.as_ref().map(preprocessing_json),
            "decisions": self.decisions.iter().map(decision_json).collect_vec(),
            "label_count": self.label_count(),
            "twins": model.twin_checks().iter().map(twin_json).collect_vec(),
            "program": self.program.as_ref().map(|checked| {
                json!({"runs_on_cpu": checked.is_ok(), "reason": checked.as_ref().err()})
            }),
            "backend": context.map(|context| context.backend().to_string()),
            "fallback": context.and_then(InferenceContext::fallback).map(|its| its.to_string()),
            "fallback_reason": context.and_then(InferenceContext::fallback_reason),
            "error": self.loaded.as_ref().err().map(Error::to_string),
        })
    }

    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let model = &self.model;
        let operator = |(name, count, place)| format!("{count:>4} {name:<32} {place}");
        let buffer = |(name, bytes): (&str, &[u8])| format!("{name}, {} bytes", bytes.len());
        let signatures = model.signatures().iter().map(signature_text);
        section(out, "size", [format!("{} bytes", model.bytes().len())])?;
        section(out, "description", model.description().lines())?;
        section(out, "inputs", model.inputs().map(tensor_text))?;
        section(out, "outputs", model.outputs().map(tensor_text))?;
        section(out, "signatures", signatures)?;
        section(out, "operators", self.operators().map(operator))?;
        section(out, "metadata", model.metadata().map(buffer))?;
        section(out, "files", model.embedded_files())?;
        section(out, "task", Task::of(model))?;
        section(out, "preprocessing", &self.preprocessing)?;
        let decisions = self.decisions.iter().join("\n");
        section(out, "decisions", decisions.lines())?;
        section(out, "labels", self.label_count())?;
        section(out, "twin", self.twin_lines())?;
        section(out, "program", self.program.iter().map(program_text))?;
        match &self.loaded {
            Ok(context) => section(out, "runs on", backend_text(context).lines()),
            Err(error) => section(out, "cannot run", error.to_string().lines()),
        }
    }

    fn twin_lines(&self) -> Vec<String> {
        let checks = self.model.twin_checks();
        if checks.is_empty() && self.model.is_compiled() {
            return vec!["none".to_owned()];
        }
        let line = |check: &TwinCheck| match check.model {
            Some(_) if self.is_twin_unused => format!("{}, not wanted: {check}", check.verdict),
            Some(_) => format!("{}, would answer: {check}", check.verdict),
            None => format!("{}, set aside: {check}", check.verdict),
        };
        checks.iter().map(line).collect()
    }
}

/// Prints `lines` with `title` before the first, or nothing if there are none.
fn section(
    out: &mut dyn Write,
    mut title: &str,
    lines: impl IntoIterator<Item = impl ToString>,
) -> io::Result<()> {
    for line in lines {
        writeln!(
            out,
            "{title:<14}{}",
            printable(&line.to_string()).trim_end()
        )?;
        title = "";
    }
    Ok(())
}

fn backend_text(context: &InferenceContext) -> String {
    let backend = format!("{} ({})", context.backend(), context.isa());
    let way = match context.fallback() {
        Some(Fallback::Twin) => "its uncompiled twin",
        _ => "its own Edge TPU program",
    };
    match context.fallback_reason() {
        Some(reason) => format!("{backend}, through {way}: {reason}"),
        None => backend,
    }
}

fn program_text(checked: &Result<(), String>) -> String {
    match checked {
        Ok(()) => "can run on the CPU".to_owned(),
        Err(reason) => format!("cannot run on the CPU: {reason}"),
    }
}

fn twin_json(check: &TwinCheck) -> Value {
    json!({
        "source": check.source.to_string(),
        "path": check.path.as_ref().map(|path| path.to_string_lossy()),
        "verdict": check.verdict.to_string(),
        "reason": check.reason,
        "answers": check.model.is_some(),
    })
}

fn signature_text(signature: &Signature) -> String {
    let inputs = names(signature.inputs());
    let outputs = names(signature.outputs());
    format!("{}({inputs}) -> {outputs}", signature.name())
}

fn signature_json(signature: &Signature) -> Value {
    json!({
        "name": signature.name(),
        "inputs": Value::from_iter(signature.inputs()),
        "outputs": Value::from_iter(signature.outputs()),
    })
}

fn decision_json(decision: &Decision) -> Value {
    json!({"subject": decision.subject, "choice": decision.choice, "evidence": decision.evidence})
}

fn preprocessing_json(preprocessing: &Preprocessing) -> Value {
    json!({
        "fit": preprocessing.fit.to_string(),
        "channels": preprocessing.channel_order.to_string(),
        "mean": preprocessing.normalization.mean.map(number),
        "std": preprocessing.normalization.std.map(number),
    })
}

fn tensor_text(info: &TensorInfo) -> String {
    let quantization = match info.channel_quantization() {
        [] => String::new(),
        [codes] => format!(", scale {}, zero point {}", codes.scale, codes.zero_point),
        _ => format!(
            ", quantized per channel along axis {}",
            info.quantized_axis()
        ),
    };
    let free = if info.free_axes().is_empty() {
        String::new()
    } else {
        format!(", free axes {:?}", info.free_axes())
    };
    format!("{info}{quantization}{free}")
}

fn tensor_json(info: &TensorInfo) -> Value {
    let channels = info.channel_quantization().iter();
    let quantization =
        channels.map(|codes| json!({"scale": number(codes.scale), "zero_point": codes.zero_point}));
    json!({
        "name": info.name(),
        "type": info.element_type().to_string(),
        "shape": info.shape(),
        "free_axes": info.free_axes(),
        "quantization": quantization.collect_vec(),
    })
}

/// The names of a signature's inputs or outputs, in the order of their positions.
fn names<'a>(ports: impl Iterator<Item = (&'a str, usize)>) -> String {
    ports
        .sorted_by_key(|&(_, position)| position)
        .map(|(name, _)| name)
        .join(", ")
}
