//! The options that every command takes, and loading a model with them.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use runecoral::{
    Backend, ContextBuilder, Delegate, Error, InferenceContext, Isa, Model,
    device::{ClockSpeed, Selector},
};

/// A mistake in the arguments that the parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadUsage(pub String);

#[derive(clap::Args)]
#[command(next_help_heading = "Common options", next_display_order = 100)]
pub struct Common {
    /// What runs the model. `auto` is an Edge TPU for a compiled model if there is one, and
    /// otherwise the CPU [default: RUNECORAL_BACKEND, or auto]
    #[arg(long, global = true)]
    backend: Option<BackendName>,
    /// The Edge TPU to use: usb, pci, usb:N, pci:N, :N or a path [default: the first free one]
    #[arg(long, global = true)]
    device: Option<Selector>,
    /// Wait this long for an Edge TPU that is not there yet
    #[arg(long, global = true, value_name = "SECONDS", value_parser = seconds)]
    wait_for_device: Option<Duration>,
    /// Fail if libedgetpu cannot have a worker process, instead of using the CPU
    #[arg(long, global = true, conflicts_with = "no_isolate")]
    isolate: bool,
    /// Run libedgetpu in this process, which a failing device can then end or block
    #[arg(long, global = true)]
    no_isolate: bool,
    /// The speed of the Edge TPU's clock [default: libedgetpu's]
    #[arg(long, global = true)]
    clock: Option<ClockName>,
    /// The uncompiled model to fall back on [default: the one packed into the model, or
    /// NAME.tflite beside it]
    #[arg(long, global = true, value_name = "FILE")]
    pub twin: Option<PathBuf>,
    /// Without an Edge TPU, run the compiled model's own program on the CPU even if it has a twin
    #[arg(long, global = true)]
    pub no_twin: bool,
    /// Use or pack a twin even if its weights are not the compiled model's
    #[arg(long, global = true)]
    pub trust_twin: bool,
    /// Run on TensorFlow Lite with this delegate: `gpu`, or a plug-in as PATH[,KEY=VALUE]...
    #[arg(long, global = true, value_parser = delegate)]
    delegate: Vec<Delegate>,
    /// Threads for the CPU's part of the model
    #[arg(long, global = true, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: u16,
    /// scalar, portable, avx2, avxvnni, avx512, avx512vnni, neon, dotprod or i8mm [default:
    /// RUNECORAL_ISA, or the fastest]
    #[arg(long, global = true)]
    pub isa: Option<Isa>,
    /// Give up on an inference that takes longer, unless it is a Coral's: the CPU then has as long
    /// again [default: 5 for a Coral]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// Print one JSON object on each line
    #[arg(long, global = true)]
    pub json: bool,
}

/// Every command takes its model as `--model FILE` or as its first operand.
#[derive(clap::Args)]
#[group(skip)]
pub struct ModelFile {
    /// A .tflite file
    #[arg(id = "model", short, long, value_name = "FILE")]
    option: Option<PathBuf>,
    /// The same as --model
    #[arg(value_name = "MODEL", conflicts_with = "model")]
    operand: Option<PathBuf>,
}

impl ModelFile {
    pub fn path(&self) -> Option<&Path> {
        self.option.as_deref().or(self.operand.as_deref())
    }

    pub fn required(&self) -> Result<&Path, BadUsage> {
        self.path().ok_or_else(no_model)
    }
}

pub fn no_model() -> BadUsage {
    BadUsage("no MODEL was given; name a .tflite file with --model".into())
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum BackendName {
    Auto,
    Cpu,
    Edgetpu,
    Tflite,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ClockName {
    Low,
    Medium,
    High,
    Max,
}

fn delegate(text: &str) -> Result<Delegate, &'static str> {
    let mut parts = text.split(',');
    let path = parts
        .next()
        .filter(|path| !path.is_empty())
        .ok_or("expected gpu or the path of a plug-in")?;
    let options = parts.map(|option| {
        option
            .split_once('=')
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
    });
    let options = options
        .collect::<Option<_>>()
        .ok_or("expected each option as KEY=VALUE")?;
    Ok(if text == "gpu" {
        Delegate::Gpu
    } else {
        Delegate::Plugin {
            path: path.into(),
            options,
        }
    })
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero())
        .ok_or("expected a number of seconds above 0")
}

impl Common {
    pub fn builder(&self) -> Result<ContextBuilder> {
        let mut builder = InferenceContext::builder().threads(self.threads.into());
        builder = match self.backend {
            None => builder,
            Some(BackendName::Auto) => builder.automatic_backend(),
            Some(BackendName::Cpu) => builder.backend(Backend::Cpu),
            Some(BackendName::Edgetpu) => builder.backend(Backend::EdgeTpu),
            Some(BackendName::Tflite) => builder.backend(Backend::TfLite),
        };
        builder = with(builder, self.isa, ContextBuilder::isa);
        builder = with(builder, self.timeout, ContextBuilder::timeout);
        self.with_device_options(builder)
    }

    fn with_device_options(&self, mut builder: ContextBuilder) -> Result<ContextBuilder> {
        let may_delegate = !matches!(self.backend, Some(BackendName::Cpu | BackendName::Edgetpu));
        ensure!(
            self.delegate.is_empty() || may_delegate,
            BadUsage("--delegate needs --backend tflite".into())
        );
        builder = self
            .delegate
            .iter()
            .cloned()
            .fold(builder, ContextBuilder::delegate);
        let clock = self.clock.map(|name| match name {
            ClockName::Low => ClockSpeed::Low,
            ClockName::Medium => ClockSpeed::Medium,
            ClockName::High => ClockSpeed::High,
            ClockName::Max => ClockSpeed::Max,
        });
        builder = with(builder, clock, ContextBuilder::clock_speed);
        builder = with(builder, self.device.clone(), ContextBuilder::device);
        builder = with(
            builder,
            self.twin.as_deref().map(read_model).transpose()?,
            ContextBuilder::twin,
        );
        if self.no_twin {
            builder = builder.no_twin();
        }
        if self.trust_twin {
            builder = builder.trust_twin();
        }
        builder = with(
            builder,
            self.wait_for_device,
            ContextBuilder::wait_for_device,
        );
        if self.isolate || self.no_isolate {
            builder = builder.isolate(self.isolate);
        }
        Ok(builder)
    }

    pub fn load(&self, model: &Model) -> Result<InferenceContext> {
        Ok(self.builder()?.load(model)?)
    }
}

/// Applies a builder's method if the option was given.
pub fn with<B, T>(builder: B, option: Option<T>, set: fn(B, T) -> B) -> B {
    option.into_iter().fold(builder, set)
}

pub fn read_model(path: &Path) -> Result<Model> {
    Model::from_file(path).map_err(|error| match error {
        Error::Io { .. } => error.into(),
        _ => anyhow::Error::new(error).context(path.display().to_string()),
    })
}
