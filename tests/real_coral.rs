//! For owners of a Coral: holds each attached device to the model's twin.
//!
//!     cargo test --release --test real_coral -- --model NAME_edgetpu.tflite --photo PHOTO
//!
//! The model is a classifier, with its twin packed into it or beside it.

use std::{env, process::ExitCode};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use runecoral::{
    Backend, ContextBuilder, InferenceContext, device,
    tasks::{Classifier, Settings, open_photo},
};

/// An Edge TPU does not round as a CPU does. Coral's bird classifier gives its parrot 0.77 on one
/// and 0.82 on the other.
const SCORE_TOLERANCE: f32 = 0.1;

fn main() -> ExitCode {
    let mut arguments: Vec<String> = env::args().collect();
    let mut take = |option: &str| {
        let at = arguments.windows(2).position(|pair| pair[0] == option)?;
        arguments.drain(at..at + 2).next_back()
    };
    let mut trials = Vec::new();
    match (take("--model"), take("--photo")) {
        (None, None) => {
            let reason = "it needs a real Coral: pass --model NAME_edgetpu.tflite --photo PHOTO";
            trials.push(Trial::ignorable_test(
                "device_agrees_with_twin",
                move || Ok(Completion::ignored_with(reason)),
            ));
        }
        (Some(model), Some(photo)) => {
            let report = runecoral::doctor::examine();
            println!("{report}");
            trials.push(Trial::test("doctor", move || {
                report.is_healthy().then_some(()).ok_or("see above".into())
            }));
            for (device, isolate) in device::list()
                .iter()
                .flatten()
                .flat_map(|device| [(device, true), (device, false)])
            {
                let name = format!(
                    "{} {}",
                    device.path,
                    if isolate { "isolated" } else { "in process" }
                );
                let on_device = InferenceContext::builder()
                    .backend(Backend::EdgeTpu)
                    .device(device.into())
                    .isolate(isolate);
                let model = model.clone();
                let photo = photo.clone();
                trials.push(Trial::test(name, move || {
                    compare(on_device, &model, &photo)
                }));
            }
        }
        _ => trials.push(Trial::test("arguments", || {
            Err("pass both --model and --photo".into())
        })),
    }
    // A device can be in only one process at a time.
    let arguments = Arguments {
        test_threads: Some(1),
        ..Arguments::from_iter(arguments)
    };
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn compare(on_device: ContextBuilder, model: &str, photo: &str) -> Result<(), Failed> {
    let photo = open_photo(photo)?;
    let classifier = |builder: ContextBuilder| -> Result<_, Failed> {
        Ok(Classifier::new(
            builder.load_file(model)?,
            Settings::new().top_k(1),
        )?)
    };
    let mut twin = classifier(InferenceContext::builder().backend(Backend::Cpu))?;
    let mut coral = classifier(on_device)?;
    let expected = twin.classify(&photo)?[0].clone();
    let first = coral.classify(&photo)?[0].clone();
    if first.index != expected.index || (first.score - expected.score).abs() > SCORE_TOLERANCE {
        return Err(format!("the device gives {first:?}, and the twin {expected:?}").into());
    }
    for _ in 0..20 {
        let again = &coral.classify(&photo)?[0];
        if *again != first {
            return Err(format!("the device gives {first:?}, and later {again:?}").into());
        }
    }
    Ok(())
}
