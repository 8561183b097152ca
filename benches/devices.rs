//! What isolation costs, and how a pool scales.
//!
//!     cargo bench --bench devices             on the stand-in for libedgetpu
//!     cargo bench --bench devices -- MODEL    on Google's release 16 and the virtual USB device
//!
//! The second needs `RUNECORAL_TEST_LIBEDGETPU`; see `docs/libedgetpu.md`.

use std::{env, error::Error, process::Command, time::Instant};

use runecoral::{Backend, InferenceContext, Model, Tensor, TensorMut, device::Pool};
use runecoral_testing::fixtures;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The virtual devices read their switches from the environment, so each measurement is a child
/// process.
const PART: &str = "RUNECORAL_BENCH_PART";
const ROUNDS: usize = 10;
const FRAMES: usize = 200;

fn main() -> Result<()> {
    let path = env::args()
        .skip(1)
        .find(|argument| !argument.starts_with("--"));
    let model = match &path {
        Some(path) => Model::from_file(path)?,
        None => fixtures::node(
            "",
            &[fixtures::bytes("frame", &[1, 300, 300, 3])],
            &[fixtures::bytes("scores", &[1, 1001])],
        ),
    };
    match env::var(PART).as_deref() {
        Ok("isolation") => return isolation(&model),
        Ok("pool") => return pool(&model),
        _ => {}
    }
    for (part, devices, latency) in [("isolation", "2", "0"), ("pool", "4", "10")] {
        let mut child = Command::new(env::current_exe()?);
        child
            .args(&path)
            .env(PART, part)
            .env("VIRTUAL_CORAL_DEVICES", devices)
            .env("VIRTUAL_CORAL_LATENCY_MS", latency);
        match path {
            Some(_) => child
                .env("RUNECORAL_LIBEDGETPU", fixtures::google_libedgetpu("16")?)
                .env("LD_LIBRARY_PATH", fixtures::virtual_usb()),
            None => child.env("RUNECORAL_LIBEDGETPU", fixtures::stand_in()),
        };
        child
            .status()?
            .success()
            .then_some(())
            .ok_or("a measurement failed")?;
    }
    Ok(())
}

/// Whole `infer` calls, on two devices in turn.
fn isolation(model: &Model) -> Result<()> {
    let load = |device: &str, isolate| -> Result<_> {
        Ok(InferenceContext::builder()
            .backend(Backend::EdgeTpu)
            .device(device.parse()?)
            .isolate(isolate)
            .load(model)?)
    };
    let mut contexts = [load("usb:0", false)?, load("usb:1", true)?];
    let input = model.inputs().next().ok_or("the model has no input")?;
    let frame = vec![128u8; input.element_count()];
    let mut buffers: Vec<_> = model
        .outputs()
        .map(|info| vec![0; info.element_count() * info.element_type().size()])
        .collect();
    let outputs = model
        .outputs()
        .map(|info| info.descriptor())
        .zip(&mut buffers);
    let mut outputs: Vec<_> = outputs
        .map(|(output, buffer)| TensorMut {
            element_type: output.element_type,
            buffer,
            shape: output.shape,
        })
        .collect();
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (context, times) in contexts.iter_mut().zip(&mut times) {
            for _ in 0..FRAMES {
                let started = Instant::now();
                context.infer(&[Tensor::from_slice(&frame, input.shape())], &mut outputs)?;
                times.push(started.elapsed());
            }
        }
    }
    let [direct, isolated] = times.map(|mut times| {
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1e3
    });
    println!(
        "{input}: median {direct:.3} ms in process, {isolated:.3} ms isolated, which adds {:.3} ms",
        isolated - direct
    );
    Ok(())
}

fn pool(model: &Model) -> Result<()> {
    let input = model.inputs().next().ok_or("the model has no input")?;
    let frame = vec![128u8; input.element_count()];
    let frames_a_second = |devices: &str| -> Result<f64> {
        let builder = InferenceContext::builder()
            .backend(Backend::EdgeTpu)
            .device(devices.parse()?)
            .isolate(true);
        let mut pool = Pool::new(&builder, model)?;
        let (frames, started) = (FRAMES * pool.devices().len(), Instant::now());
        for _ in 0..frames {
            pool.push(&[Tensor::from_slice(&frame, input.shape())])
                .transpose()?;
        }
        while pool.pop().transpose()?.is_some() {}
        Ok(frames as f64 / started.elapsed().as_secs_f64())
    };
    let (one, four) = (frames_a_second("usb:0")?, frames_a_second("usb")?);
    println!(
        "isolated devices at 10 ms: {one:.1} frames a second on one, {four:.1} on four, {:.2} \
         times as many",
        four / one
    );
    Ok(())
}
