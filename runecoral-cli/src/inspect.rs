//! `runecoral inspect`

use std::{
    cmp::Reverse,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;
use itertools::Itertools;
use runecoral::{
    Backend, Error, InferenceContext, Model, TensorInfo,
    ops::Registry,
    tasks::{Labels, Preprocessing, Task},
};
use serde_json::{Value, json};

use crate::{
    common::{Common, read_model},
    terminal::{number, print_json, printable},
};

const EDGE_TPU_OPERATOR: &str = "edgetpu-custom-op";

#[derive(clap::Args)]
pub struct Args {
    /// A .tflite file
    model: PathBuf,
}

/// A model that cannot run is still described: that is when the description is needed most.
pub fn run(args: Args, common: &Common, out: &mut dyn Write) -> Result<()> {
    let model = read_model(&args.model)?;
    let report = Report {
        loaded: common.builder()?.load(&model),
        model,
    };
    Ok(if common.json {
        print_json(out, &report.to_json())
    } else {
        report.print(out)
    }?)
}

struct Report {
    model: Model,
    loaded: Result<InferenceContext, Error>,
}

impl Report {
    /// Each kind of operator with its count and where it runs, commonest first.
    fn operators(&self) -> impl Iterator<Item = (&str, usize, &'static str)> {
        let (registry, backend) = (
            Registry::builtin(),
            self.loaded.as_ref().ok().map(InferenceContext::backend),
        );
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
        let (model, context) = (&self.model, self.loaded.as_ref().ok());
        let signatures = model.signatures().iter().map(|signature| {
            let (inputs, outputs) = (
                Value::from_iter(signature.inputs()),
                Value::from_iter(signature.outputs()),
            );
            json!({"name": signature.name(), "inputs": inputs, "outputs": outputs})
        });
        let operators = self
            .operators()
            .map(|(name, count, place)| json!({"name": name, "count": count, "runs_on": place}));
        json!({
            "bytes": model.bytes().len(),
            "description": model.description(),
            "inputs": model.inputs().map(tensor_json).collect_vec(),
            "outputs": model.outputs().map(tensor_json).collect_vec(),
            "signatures": signatures.collect_vec(),
            "operators": operators.collect_vec(),
            "metadata": model.metadata().map(|(name, _)| name).collect_vec(),
            "embedded_files": model.embedded_files(),
            "task": Task::of(model).map(|task| task.to_string()),
            "preprocessing": Preprocessing::for_model(model).map(preprocessing_json),
            "label_count": self.label_count(),
            "backend": context.map(|context| context.backend().to_string()),
            "fallback_reason": context.and_then(InferenceContext::fallback_reason),
            "error": self.loaded.as_ref().err().map(Error::to_string),
        })
    }

    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let model = &self.model;
        let mut section = |title: &str, lines: &mut dyn Iterator<Item = String>| {
            let titles = [title].into_iter().chain(std::iter::repeat(""));
            titles.zip(lines).try_for_each(|(title, line)| {
                writeln!(out, "{title:<14}{}", printable(&line).trim_end())
            })
        };
        section(
            "size",
            &mut [format!("{} bytes", model.bytes().len())].into_iter(),
        )?;
        section(
            "description",
            &mut model.description().lines().map(str::to_owned),
        )?;
        section("inputs", &mut model.inputs().map(tensor_text))?;
        section("outputs", &mut model.outputs().map(tensor_text))?;
        let signatures = model.signatures().iter();
        section(
            "signatures",
            &mut signatures.map(|s| {
                format!(
                    "{}({}) -> {}",
                    s.name(),
                    names(s.inputs()),
                    names(s.outputs())
                )
            }),
        )?;
        section(
            "operators",
            &mut self
                .operators()
                .map(|(name, count, place)| format!("{count:>4} {name:<32} {place}")),
        )?;
        section(
            "metadata",
            &mut model
                .metadata()
                .map(|(name, bytes)| format!("{name}, {} bytes", bytes.len())),
        )?;
        section("files", &mut model.embedded_files().into_iter())?;
        section("task", &mut Task::of(model).iter().map(Task::to_string))?;
        section(
            "preprocessing",
            &mut Preprocessing::for_model(model)
                .iter()
                .map(Preprocessing::to_string),
        )?;
        section(
            "labels",
            &mut self.label_count().iter().map(usize::to_string),
        )?;
        let (title, text) = match &self.loaded {
            Ok(context) => {
                let reason = context
                    .fallback_reason()
                    .map(|reason| format!(", through its uncompiled twin: {reason}"));
                (
                    "runs on",
                    format!(
                        "{} ({}){}",
                        context.backend(),
                        context.isa(),
                        reason.unwrap_or_default()
                    ),
                )
            }
            Err(error) => ("cannot run", error.to_string()),
        };
        section(title, &mut text.lines().map(str::to_owned))
    }
}

fn preprocessing_json(
    Preprocessing {
        fit, normalization, ..
    }: Preprocessing,
) -> Value {
    json!({"fit": fit.to_string(), "mean": normalization.mean.map(number), "std": normalization.std.map(number)})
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
