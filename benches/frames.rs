//! The time from a 1920×1080 frame in each format to a 300×300 input of bytes.

use std::time::{Duration, Instant};

use runecoral::{
    ElementType, GraphBuilder, Model, ModelBuilder, TensorSpec,
    tasks::{Frame, PixelFormat, Reading, Settings, Task},
};

const WIDTH: usize = 1920;
const HEIGHT: usize = 1080;
const ROUNDS: usize = 201;
/// Each with the bytes of a pixel in its first plane.
const FORMATS: [(PixelFormat, usize); 7] = [
    (PixelFormat::Rgb, 3),
    (PixelFormat::Bgr, 3),
    (PixelFormat::Rgba, 4),
    (PixelFormat::Grey, 1),
    (PixelFormat::Nv12, 1),
    (PixelFormat::I420, 1),
    (PixelFormat::Yuyv, 2),
];

fn model() -> Model {
    let mut graph = GraphBuilder::new();
    graph.input(TensorSpec::new(
        "frame",
        ElementType::UInt8,
        &[1, 300, 300, 3],
    ));
    let scores = graph.constant(&[1.0f32, 0.0], &[1, 2]);
    graph.output(scores);
    Model::from_bytes(&ModelBuilder::new(graph).to_bytes().unwrap()).unwrap()
}

fn main() {
    let reading = Reading::new(Task::Classify, &model(), &Settings::new()).unwrap();
    let bytes: Vec<u8> = (0..4 * WIDTH * HEIGHT)
        .map(|at| (at * 89 / 7) as u8)
        .collect();
    let mut input = vec![0; 300 * 300 * 3];
    let mut runs = FORMATS.map(|_| (reading.preprocessor(), Vec::<Duration>::new()));
    // The formats take turns, so that other work on the machine slows them alike.
    for _ in 0..ROUNDS {
        for ((format, depth), (preprocessor, times)) in FORMATS.into_iter().zip(&mut runs) {
            let frame = Frame::from_bytes(format, &bytes, WIDTH, HEIGHT, depth * WIDTH);
            let start = Instant::now();
            preprocessor.run(frame, &mut input).unwrap();
            times.push(start.elapsed());
        }
    }
    let medians = runs.map(|(_, mut times)| *times.select_nth_unstable(ROUNDS / 2).1);
    for ((format, _), median) in FORMATS.into_iter().zip(medians) {
        let ratio = median.div_duration_f64(medians[0]);
        println!(
            "{:<5} {median:>8.2?}  {ratio:.2} of RGB's time",
            format!("{format:?}")
        );
    }
}
