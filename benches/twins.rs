//! The time that it takes to check a twin.
//!
//!     cargo bench --bench twins -- NAME_edgetpu.tflite NAME.tflite

use std::{env, error::Error, time::Instant};

use itertools::Itertools;
use runecoral::{InferenceContext, Model};
use runecoral_testing::paths::shared;

const RUNS: usize = 101;
const BIRD: &str = "coral/mobilenet_v2_1.0_224_inat_bird_quant";

fn main() -> Result<(), Box<dyn Error>> {
    let named = env::args().skip(1).filter(|word| !word.starts_with("--"));
    let bird = ["_edgetpu", ""].map(|suffix| shared(&format!("{BIRD}{suffix}.tflite")));
    let [compiled, twin] = named.map(Into::into).collect_array().unwrap_or(bird);
    let compiled = Model::from_file(compiled)?;
    let builder = InferenceContext::builder().twin(Model::from_file(twin)?);

    let time = |_| {
        let started = Instant::now();
        builder.resolve_twin(&compiled).twin_checks();
        started.elapsed()
    };
    let times = (0..RUNS).map(time).collect_vec();
    let first = times[0];
    let times = times.into_iter().sorted().collect_vec();
    for check in builder.resolve_twin(&compiled).twin_checks() {
        println!("{}: {}", check.verdict, check.reason);
    }
    println!(
        "{RUNS} checks: first {first:.2?}, median {:.2?}, min {:.2?}",
        times[RUNS / 2],
        times[0]
    );
    Ok(())
}
