//! Classifies a photo on a Coral board, or on the CPU where there is no Edge TPU.
//!
//!     cargo run --release --example coral_board -- birds_edgetpu.tflite parrot.jpg
//!
//! Under QEMU, which cannot start a worker process, add `--no-isolate`.

use std::{env, error::Error};

use runecoral::{
    InferenceContext,
    tasks::{Classifier, Settings, open_photo},
};

fn main() -> Result<(), Box<dyn Error>> {
    let (model, photo) = env::args_os()
        .nth(1)
        .zip(env::args_os().nth(2))
        .ok_or("usage: coral_board MODEL PHOTO [--no-isolate]")?;
    let mut builder = InferenceContext::builder();
    if env::args_os().any(|argument| argument == "--no-isolate") {
        builder = builder.isolate(false);
    }
    let context = builder.load_file(model)?;
    let mut classifier = Classifier::new(context, Settings::new().top_k(3))?;
    for class in classifier.classify(&open_photo(photo)?)? {
        println!(
            "{:.3}  {:>4}  {}",
            class.score,
            class.index,
            class.label.as_deref().unwrap_or_default()
        );
    }

    let context = classifier.context();
    match (context.device(), context.fallback_reason()) {
        (Some(device), _) => println!("on the Edge TPU at {}", device.path),
        (None, Some(reason)) => println!("on the CPU, because {reason}"),
        (None, None) => println!("on the CPU, because the model is not compiled for the Edge TPU"),
    }
    Ok(())
}
