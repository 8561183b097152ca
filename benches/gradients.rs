//! How long a backward pass takes beside a forward pass and a plain inference, on one thread.
//!
//! `cargo bench --bench gradients -- MODEL...`

use std::{env, error::Error, time::Instant};

use runecoral::{InferenceContext, Model, Tensor, TensorInfo};

const ROUNDS: usize = 20;

/// The least time that `work` takes, in milliseconds.
fn best<T>(mut work: impl FnMut() -> T) -> f64 {
    let time = |_| {
        let start = Instant::now();
        drop(work());
        start.elapsed()
    };
    let least = (0..ROUNDS).map(time).min().unwrap_or_default();
    least.as_secs_f64() * 1e3
}

/// Bytes that are small numbers in any type.
fn input_bytes(info: &TensorInfo) -> Vec<u8> {
    let reals: Vec<_> = (0..info.element_count())
        .map(|index| (index as f32).sin().abs())
        .collect();
    info.encode_reals(&reals)
}

fn measure(path: &str) -> Result<(), Box<dyn Error>> {
    let file = Model::from_file(path)?;
    let builder = InferenceContext::builder();
    let bytes: Vec<_> = file.inputs().map(input_bytes).collect();
    let inputs = file.inputs().zip(&bytes);
    let inputs: Vec<Tensor> = inputs.map(|(info, bytes)| info.view(bytes)).collect();
    let mut context = builder.load(&file)?;
    let inference = best(|| context.run(&inputs).unwrap());

    let model = builder.load_differentiable(&file)?;
    let weights = model.weights();
    let recording = model.forward(&inputs, &weights)?;
    let output = model.outputs()[0];
    let mut gradient = recording.values(output)?;
    gradient.fill(0.0);
    gradient[0] = 1.0;
    let seeds = [(output, &gradient[..])];
    recording.backward_from(&seeds)?;
    let forward = best(|| model.forward(&inputs, &weights));
    let backward = best(|| recording.backward_from(&seeds));
    println!("| {path} | {inference:.2} | {forward:.2} | {backward:.2} |");
    Ok(())
}

fn main() {
    println!("| Model | Inference, ms | Forward pass | Backward pass, for all weights |");
    for path in env::args().skip(1).filter(|word| !word.starts_with("--")) {
        if let Err(error) = measure(&path) {
            println!("| {path} | {error} |");
        }
    }
}
