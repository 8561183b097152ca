//! For owners of a Coral: holds each attached device to the model's own program on the CPU.
//!
//!     cargo test --release --test real_coral -- --model NAME_edgetpu.tflite [--photo PHOTO]
//!
//! Any compiled model is tried on noise. With a photo, it must be a classifier.

use std::{env, process::ExitCode};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use runecoral::{
    Backend, ContextBuilder, InferenceContext, Model, device,
    doctor::{self, ProblemKind},
    tasks::{Classifier, Settings, open_photo},
};

fn main() -> ExitCode {
    let mut arguments: Vec<String> = env::args().collect();
    let mut take = |option: &str| {
        let at = arguments.windows(2).position(|pair| pair[0] == option)?;
        arguments.drain(at..at + 2).next_back()
    };
    let mut trials = Vec::new();
    match (take("--model"), take("--photo")) {
        (None, None) => {
            let reason = "it needs a real Coral: pass --model NAME_edgetpu.tflite";
            trials.push(Trial::ignorable_test("device_agrees_with_cpu", move || {
                Ok(Completion::ignored_with(reason))
            }));
        }
        (Some(model), photo) => {
            let report = doctor::examine();
            println!("{report}");
            trials.push(Trial::test("doctor", move || {
                report.is_healthy().then_some(()).ok_or("see above".into())
            }));
            for device in device::list().iter().flatten() {
                for (place, isolate) in [("isolated", true), ("in process", false)] {
                    let builder = InferenceContext::builder().device(device.into());
                    let builder = builder.isolate(isolate).no_twin();
                    let model = model.clone();
                    let photo = photo.clone();
                    trials.push(Trial::test(format!("{} {place}", device.path), move || {
                        let model = Model::from_file(model)?;
                        compare_on_noise(&builder, &model)?;
                        photo.map_or(Ok(()), |photo| compare_on_photo(&builder, &model, &photo))
                    }));
                }
            }
        }
        (None, Some(_)) => trials.push(Trial::test("arguments", || Err("pass --model".into()))),
    }
    // A device can be in only one process at a time.
    let arguments = Arguments {
        test_threads: Some(1),
        ..Arguments::from_iter(arguments)
    };
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// A failure prints what a bug report needs.
fn compare_on_noise(builder: &ContextBuilder, model: &Model) -> Result<(), Failed> {
    let mut report = doctor::examine();
    doctor::try_devices(&mut report, builder, Some(model))?;
    let mut kinds = report.problems.iter().map(|problem| problem.kind);
    if !report.is_healthy() || kinds.any(|kind| kind == ProblemKind::DiffersFromProgram) {
        return Err(report.into());
    }
    Ok(())
}

fn compare_on_photo(builder: &ContextBuilder, model: &Model, photo: &str) -> Result<(), Failed> {
    let photo = open_photo(photo)?;
    let classifier = |backend| -> Result<_, Failed> {
        let context = builder.clone().backend(backend).load(model)?;
        Ok(Classifier::new(context, Settings::new().top_k(5))?)
    };
    let expected = classifier(Backend::Cpu)?.classify(&photo)?.to_vec();
    let mut coral = classifier(Backend::EdgeTpu)?;
    for call in 0..20 {
        let found = coral.classify(&photo)?.to_vec();
        if found != expected {
            let report = doctor::examine();
            let finding = format!("the device gives {found:?}, and the CPU {expected:?}");
            return Err(format!("in call {call}, {finding}\n{report}").into());
        }
    }
    Ok(())
}
