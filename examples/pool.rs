//! Spreads frames over every Coral, and goes on if one is unplugged.
//!
//!     cargo run --release --example pool -- model_edgetpu.tflite

use std::{collections::BTreeMap, env, error::Error, time::Instant};

use runecoral::{
    InferenceContext, Model, Tensor,
    device::{Answer, Pool},
};

const FRAMES: u8 = 100;

fn main() -> Result<(), Box<dyn Error>> {
    let model = Model::from_file(env::args_os().nth(1).ok_or("usage: pool MODEL")?)?;
    let input = model.inputs().next().ok_or("the model has no input")?;
    let builder = InferenceContext::builder().on_device_event(|event| eprintln!("{event}"));
    let mut pool = Pool::new(&builder, &model)?;

    let mut answered = BTreeMap::new();
    let mut count = |answer: Answer| {
        *answered
            .entry(
                answer
                    .device()
                    .map_or("the CPU", |device| &device.path)
                    .to_owned(),
            )
            .or_insert(0) += 1;
    };
    let started = Instant::now();
    for shade in 0..FRAMES {
        let frame = vec![shade; input.element_count()];
        // Once the pool is full, each push returns the answer to the oldest frame.
        if let Some(answer) = pool.push(&[Tensor::from_slice(&frame, input.shape())]) {
            count(answer?);
        }
    }
    while let Some(answer) = pool.pop() {
        count(answer?);
    }

    println!(
        "{:.1} frames a second",
        f64::from(FRAMES) / started.elapsed().as_secs_f64()
    );
    for (place, frames) in answered {
        println!("{frames:>4} on {place}");
    }
    Ok(())
}
