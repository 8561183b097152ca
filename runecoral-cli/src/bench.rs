//! `runecoral bench`

use std::{
    io::Write,
    sync::mpsc::{self, Receiver},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use itertools::Itertools;
use runecoral::{
    Distribution, Element, ElementType, InferError, InferenceContext, StringBuffer, Tensor,
    TensorInfo, TensorMut, bf16, device::DeviceEvent, f16,
};
use runecoral_npy::Array;
use serde_json::json;

use crate::{
    common::Common,
    model_arguments::ModelArguments,
    profile::Profile,
    terminal::{milliseconds, print_json},
};

/// Long enough for caches to fill and for the clock to rise.
const WARM_UP: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArguments,
    /// How many inferences are timed
    #[arg(long, value_name = "N", default_value_t = 50)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    runs: u32,
    /// Also time each operator, and compare its multiply-adds per second with this machine's peak
    #[arg(long)]
    profile: bool,
}

pub fn run(args: Args, common: &Common, out: &mut dyn Write) -> Result<()> {
    let (report, events) = mpsc::channel();
    let on_event = move |event: &DeviceEvent| _ = report.send(event.clone());
    let builder = common.builder()?.on_device_event(on_event);
    let (mut context, load) = timed(|| args.model.load(&builder))?;
    let arrays = if args.model.has_inputs() {
        args.model.read_inputs(&mut context)
    } else {
        random_inputs(&context)
    }?;
    let inputs = arrays.iter().map(Array::tensor).collect_vec();
    let ((), first) = timed(|| match context.run(&inputs) {
        Err(error @ InferError::Operator(_)) if !args.model.has_inputs() => {
            Err(anyhow::Error::new(error).context(
                "the model fails on random input of its declared shapes; --input gives it other \
                 values",
            ))
        }
        outcome => Ok(outcome?),
    })?;
    let times = time_inferences(&mut context, &inputs, args.runs, &events)?;
    let steps = context.profile().ok();
    let multiply_adds = steps.map(|steps| steps.iter().map(|step| step.multiply_adds).sum::<u64>());
    let profile = args
        .profile
        .then(|| Profile::measure(&mut context, args.runs))
        .transpose()?;
    ensure_no_switch(&events)?;

    let load = milliseconds(load);
    let first = milliseconds(first);
    let min = milliseconds(times[0]);
    let median = milliseconds(times[times.len() / 2]);
    let p99 = milliseconds(times[(times.len() * 99).div_ceil(100) - 1]);
    let runs = args.runs;
    let backend = context.backend();
    let isa = context.isa();
    let threads = context.threads();
    if common.json {
        let mut line = json!({
            "median_ms": median,
            "min_ms": min,
            "p99_ms": p99,
            "load_ms": load,
            "first_ms": first,
            "runs": runs,
            "backend": backend.to_string(),
            "isa": isa.to_string(),
            "threads": threads,
            "multiply_adds": multiply_adds,
        });
        if let Some(profile) = profile {
            line["profile"] = profile.to_json();
        }
        return Ok(print_json(out, &line)?);
    }
    if let Some(profile) = profile {
        profile.print(out)?;
    }
    let plural = if threads == 1 { "" } else { "s" };
    writeln!(out, "{backend}, {isa}, {threads} thread{plural}")?;
    writeln!(out, "load {load:.3} ms, first inference {first:.3} ms")?;
    writeln!(
        out,
        "{runs} runs: median {median:.4} ms, min {min:.4} ms, p99 {p99:.4} ms"
    )?;
    Ok(())
}

fn ensure_no_switch(events: &Receiver<DeviceEvent>) -> Result<()> {
    if let Ok(event) = events.try_recv() {
        bail!(
            "the backend changed during the measurement, so its times would be those of two \
             ({event}); --backend keeps to one"
        );
    }
    Ok(())
}

fn random_inputs(context: &InferenceContext) -> Result<Vec<Array>> {
    let input = |index| {
        let info = context.input_info(index)?;
        if info.free_axes().iter().any(|&axis| axis > 0) {
            log::warn!("the size of {info} is a placeholder; --input times a real one");
        }
        Ok(random(info, index))
    };
    (0..context.inputs().count()).map(input).collect()
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed()))
}

/// The sorted times of whole `infer` calls, on a context that has run once and so knows its output
/// shapes.
fn time_inferences(
    context: &mut InferenceContext,
    inputs: &[Tensor],
    runs: u32,
    events: &Receiver<DeviceEvent>,
) -> Result<Vec<Duration>> {
    let mut copies = Vec::new();
    for index in 0..context.outputs().count() {
        let Tensor {
            element_type,
            buffer,
            shape,
        } = context.output(index)?;
        copies.push((element_type, buffer.to_vec(), shape.into_owned()));
    }
    let mut outputs = (copies.iter_mut())
        .map(|(element_type, buffer, shape)| TensorMut {
            element_type: *element_type,
            buffer,
            shape: shape[..].into(),
        })
        .collect_vec();
    let started = Instant::now();
    while started.elapsed() < WARM_UP {
        context.infer(inputs, &mut outputs)?;
    }
    let mut times = Vec::new();
    for _ in 0..runs {
        let ((), time) = timed(|| Ok(context.infer(inputs, &mut outputs)?))?;
        times.push(time);
        ensure_no_switch(events)?;
    }
    times.sort();
    Ok(times)
}

/// Wide integers are usually indices or sizes, and few of their values are valid, so they are 0.
fn random(info: &TensorInfo, seed: usize) -> Array {
    fn draw<T: Element>(count: usize, seed: u64, low: f64, high: f64) -> Vec<u8> {
        let mut values = vec![T::ZERO; count];
        T::fill_random(&mut values, Distribution::Uniform { low, high }, seed);
        T::byte_buffer(&values).to_vec()
    }
    let count = info.element_count();
    let seed = seed as u64;
    let bytes = match info.element_type() {
        ElementType::String => {
            return Array::of_strings(info.shape(), StringBuffer::new(vec!["a few words"; count]));
        }
        ElementType::Bool => draw::<u8>(count, seed, 0.0, 2.0),
        ElementType::UInt8 | ElementType::Int8 => draw::<u8>(count, seed, 0.0, 256.0),
        ElementType::Int16 if info.quantization().is_some() => {
            draw::<i16>(count, seed, -32768.0, 32768.0)
        }
        ElementType::Float16 => draw::<f16>(count, seed, 0.0, 1.0),
        ElementType::BFloat16 => draw::<bf16>(count, seed, 0.0, 1.0),
        ElementType::Float32 => draw::<f32>(count, seed, 0.0, 1.0),
        ElementType::Float64 => draw::<f64>(count, seed, 0.0, 1.0),
        other => vec![0; count * other.size()],
    };
    Array::of_numbers(info.shape(), info.element_type(), bytes)
}
