//! Finds out why a Coral does not work, and how to fix it.
//!
//! ```
//! for problem in runecoral::doctor::examine().problems {
//!     println!("{}\n    {}", problem.summary, problem.fix);
//! }
//! ```

use std::time::Instant;

use runecoral_edgetpu::{
    device::DeviceInfo,
    doctor::trial::{self, Fault},
    error::DeviceError,
    search::Search,
    twin,
};
pub use runecoral_edgetpu::{
    doctor::{DeviceReport, LibraryReport, Report, Trial},
    problem::{Problem, ProblemKind, Severity},
};
use runecoral_model::tensor::{Distribution, Element, ElementType};

use crate::{
    backend::{Backend, Fallback},
    context::{ContextBuilder, InferenceContext},
    error::{Error, InferError},
    model::Model,
};

/// How often a device must repeat its answer. The first inference also loads the weights.
const REPEATS: usize = 4;

/// Examines this machine's libraries, devices and permissions. It opens no device.
///
/// `RUNECORAL_SYSROOT` names another folder than `/` in which to look for `sys`, `dev` and `proc`.
pub fn examine() -> Report {
    runecoral_edgetpu::doctor::examine(env!("RUNECORAL_TARGET"), env!("RUNECORAL_C_RUNTIME"))
}

/// Opens each device that `builder` selects, and adds the outcome to `report`. It leaves alone a
/// device that [`examine`] finds busy or out of reach.
///
/// With a compiled `model`, each device also runs it on seeded noise. It must repeat its answer
/// exactly, and give the bytes that the model's program gives on the CPU. If the CPU cannot run
/// the program, the device must come near the twin.
///
/// # Errors
///
/// If the CPU cannot run the model, or the builder selects none of the attached devices.
pub fn try_devices(
    report: &mut Report,
    builder: &ContextBuilder,
    model: Option<&Model>,
) -> Result<(), Error> {
    let comparison = model
        .map(|model| Comparison::new(builder, model))
        .transpose()?;
    if !report.devices.iter().any(|known| known.is_listed) {
        return Ok(());
    }
    for device in Search::new(builder.device.request.clone()).list()? {
        let builder = builder.clone().device((&device).into());
        let mut search = Search::new(builder.device.request);
        let started = Instant::now();
        // It closes at once, since a model with state may need a worker of its own.
        let opened = search.open().map(|_| started.elapsed());
        let open_time = match opened {
            Ok(time) => time,
            Err(DeviceError::Unusable(problem)) if has_like(report, &problem) => continue,
            Err(error) => {
                trial::record(report, &device, Fault::DoesNotOpen(error.to_string()));
                continue;
            }
        };
        let distance = comparison
            .as_ref()
            .and_then(|comparison| comparison.judge(&device, report));
        if let Some(known) = report
            .devices
            .iter_mut()
            .find(|known| known.device == device)
        {
            known.trial = Some(Trial::new(open_time, distance));
        }
    }
    Ok(())
}

fn has_like(report: &Report, problem: &Problem) -> bool {
    let mut known = report.problems.iter();
    known.any(|known| known.summary == problem.summary)
}

/// A compiled model, and what the CPU makes of it.
struct Comparison {
    builder: ContextBuilder,
    model: Model,
    expected: Vec<Vec<f64>>,
    fallback: Option<Fallback>,
}

impl Comparison {
    fn new(builder: &ContextBuilder, model: &Model) -> Result<Comparison, Error> {
        if !model.is_compiled() {
            return Err(Error::NotCompiled);
        }
        let model = builder.resolve_twin(model);
        model.check_given_twin()?;
        let mut builder = builder.clone().backend(Backend::Cpu);
        // The twin has other outputs than the cut model.
        builder.device.twin = Default::default();
        let mut for_device = Model::new(twin::device_outputs(&model.file));
        let mut cpu = match builder.clone().no_twin().load(&for_device) {
            Err(refusal @ Error::NoTwin { .. }) => {
                let Some(whole) = model.twin()? else {
                    return Err(refusal);
                };
                let cut = twin::cut_at_device(&model.file, &whole.file);
                let for_cpu;
                [for_device, for_cpu] = cut.map_or([model, whole], |files| files.map(Model::new));
                builder.load(&for_cpu)?
            }
            loaded => loaded?,
        };
        let expected = answer(&mut cpu)
            .map_err(|error| Error::InvalidModel(format!("it fails on the CPU: {error}")))?;
        Ok(Comparison {
            builder: builder.backend(Backend::EdgeTpu),
            model: for_device,
            expected,
            fallback: cpu.fallback(),
        })
    }

    /// The distance of the device's answer, if it gives a steady one. Faults go to `report`.
    fn judge(&self, device: &DeviceInfo, report: &mut Report) -> Option<f32> {
        let answer = self.steady_answer(device);
        let answer = answer
            .map_err(|fault| trial::record(report, device, fault))
            .ok()?;
        let outputs = answer.iter().zip(&self.expected);
        let distances = outputs.map(|(found, expected)| trial::distance(found, expected));
        let distance = distances.fold(0.0, f32::max);
        let fault = if self.fallback == Some(Fallback::Program) {
            let details = trial::differences(&self.model.file, &answer, &self.expected);
            details.map(|details| Fault::Differs { distance, details })
        } else {
            (distance > trial::MAX_DISTANCE).then_some(Fault::Far(distance))
        };
        if let Some(fault) = fault {
            trial::record(report, device, fault);
        }
        Some(distance)
    }

    fn steady_answer(&self, device: &DeviceInfo) -> Result<Vec<Vec<f64>>, Fault> {
        let loaded = self.builder.clone().device(device.into()).load(&self.model);
        let mut context = loaded.map_err(|error| Fault::DoesNotRun(error.to_string()))?;
        let mut run = || answer(&mut context).map_err(|error| Fault::DoesNotRun(error.to_string()));
        let first = run()?;
        for _ in 0..REPEATS {
            if run()? != first {
                return Err(Fault::Unsteady);
            }
        }
        Ok(first)
    }
}

/// The outputs for inputs of seeded noise, from the first state.
fn answer(context: &mut InferenceContext) -> Result<Vec<Vec<f64>>, InferError> {
    context.reset_state()?;
    for index in 0..context.inputs().count() {
        let input = context.input_mut(index)?;
        let noise = |high| Distribution::Uniform { low: 0.0, high };
        let seed = index as u64;
        match input.element_type {
            ElementType::UInt8 | ElementType::Int8 => {
                u8::fill_random(input.buffer, noise(256.0), seed);
            }
            ElementType::Float32 => {
                let mut values = vec![0.0; input.buffer.len() / size_of::<f32>()];
                f32::fill_random(&mut values, noise(1.0), seed);
                input.buffer.copy_from_slice(bytemuck::cast_slice(&values));
            }
            // Wide integers are usually indices or sizes.
            _ => input.buffer.fill(0),
        }
    }
    context.invoke()?;
    let output = |index| {
        let info = context.output_info(index)?;
        Ok(trial::steps(info, &context.output(index)?))
    };
    (0..context.outputs().count()).map(output).collect()
}
