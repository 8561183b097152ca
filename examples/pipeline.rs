//! Runs a model that the compiler cut into segments, each on a Coral of its own.
//!
//!     cargo run --release --example pipeline -- model_segment_0_of_2_edgetpu.tflite
//! model_segment_1_of_2_edgetpu.tflite

use std::{env, error::Error, time::Instant};

use runecoral::{InferenceContext, Model, Tensor, device::Pipeline};

const FRAMES: u8 = 100;

fn main() -> Result<(), Box<dyn Error>> {
    let segments: Vec<Model> = env::args_os()
        .skip(1)
        .map(Model::from_file)
        .collect::<Result<_, _>>()?;
    let input = segments
        .first()
        .and_then(|first| first.inputs().next())
        .ok_or("usage: pipeline SEGMENT...")?;
    let mut pipeline = Pipeline::new(&InferenceContext::builder(), &segments)?;

    let started = Instant::now();
    let mut last = None;
    for shade in 0..FRAMES {
        let frame = vec![shade; input.element_count()];
        // Once the pipeline is full, each push returns the answer to the oldest frame.
        last = pipeline
            .push(&[Tensor::from_slice(&frame, input.shape())])
            .transpose()?;
    }
    while let Some(answer) = pipeline.pop() {
        last = Some(answer?);
    }

    println!(
        "{:.1} frames a second, each giving",
        f64::from(FRAMES) / started.elapsed().as_secs_f64()
    );
    last.iter()
        .flat_map(|answer| answer.outputs())
        .for_each(|(info, _)| println!("  {info}"));
    Ok(())
}
