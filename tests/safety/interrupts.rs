//! Cancelling an inference and giving it a deadline. Left alone, each of these would take from
//! minutes to days.

use std::{thread, time::Duration};

use runecoral::{
    ContextBuilder, InferError, InferenceContext, Isa, Limits, Tensor,
    ops::{Kernel, Node, Registry},
};

use super::*;

fn endless() -> ContextBuilder {
    let mut limits = Limits::default();
    limits.loop_iterations = usize::MAX;
    InferenceContext::builder().limits(limits)
}

fn count_down(context: &mut InferenceContext, from: f32) -> Result<(), InferError> {
    context.run(&[Tensor::from_slice(&[from], &[1])])
}

#[test]
fn another_thread_cancels_only_the_inference_in_progress() {
    let mut context = endless().load_bytes(&countdown()).unwrap();
    let canceller = context.canceller();
    thread::scope(|scope| {
        let inference = scope.spawn(|| count_down(&mut context, f32::INFINITY));
        while !inference.is_finished() {
            canceller.cancel();
            thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(inference.join().unwrap(), Err(InferError::Cancelled));
    });
    canceller.cancel();
    count_down(&mut context, 3.0).unwrap();
}

#[test]
fn each_inference_has_its_own_deadline() {
    let mut context = endless()
        .timeout(Duration::from_secs(1))
        .load_bytes(&countdown())
        .unwrap();
    assert_eq!(
        count_down(&mut context, f32::INFINITY),
        Err(InferError::TimedOut)
    );
    count_down(&mut context, 3.0).unwrap();
}

#[test]
fn a_registered_operator_can_see_the_deadline() {
    let registry = Registry::builtin().with_operator("Wait", "f32", |node: &mut Node| {
        node.set_output_shape(0, &[1])?;
        Ok(Kernel::new(|run| {
            loop {
                run.check_interrupt()?
            }
        }))
    });
    let builder = ContextBuilder::with_registry(registry).timeout(Duration::from_millis(20));
    let mut context = builder
        .load_bytes(&bytes_of([chain("Wait", 1, &[1], &Options::new())]))
        .unwrap();
    assert_eq!(context.invoke(), Err(InferError::TimedOut));
}

#[test]
fn a_deadline_stops_a_single_long_operator() {
    let image = &[1, 700, 700, 4];
    let filter = &[1, 500, 500, 4];
    let line = &[1, 1, 1 << 21, 1];
    let long_filter = &[1, 1, 1 << 20, 1];
    let lrn = Options::new().with("radius", 1 << 20).with("bias", 1.0f32);
    let cases = [
        ("MAX_POOL_2D", vec![floats(image)], window(700)),
        (
            "LOCAL_RESPONSE_NORMALIZATION",
            vec![floats(&[1, 1, 1, 1 << 20])],
            lrn,
        ),
        ("CONV_2D", vec![floats(image), floats(filter)], strides()),
        (
            "CONV_2D",
            vec![quantized(image), quantized(filter)],
            strides(),
        ),
        (
            "DEPTHWISE_CONV_2D",
            vec![floats(image), floats(filter)],
            strides(),
        ),
        (
            "DEPTHWISE_CONV_2D",
            vec![quantized(image), quantized(filter)],
            strides(),
        ),
        (
            "CONV_2D",
            vec![floats(line), floats(long_filter)],
            strides(),
        ),
        (
            "CONV_2D",
            vec![floats(line), floats(&[8, 1, 1 << 18, 1])],
            strides(),
        ),
        (
            "CONV_2D",
            vec![quantized(line), quantized(long_filter)],
            strides(),
        ),
        (
            "DEPTHWISE_CONV_2D",
            vec![floats(line), floats(&[1, 1, 1 << 16, 1])],
            strides(),
        ),
        (
            "CONV_3D",
            vec![floats(&[1, 1, 700, 700, 1]), floats(&[1, 500, 500, 1, 1])],
            strides().with("stride_d", 1),
        ),
    ];
    for (operator, inputs, options) in cases {
        let mut graph = GraphBuilder::new();
        let inputs: Vec<_> = inputs.into_iter().map(|spec| graph.input(spec)).collect();
        let result = graph.apply(operator, &inputs, options);
        graph.output(result);
        let bytes = bytes_of([graph]);
        for (isa, threads) in [
            (Isa::Scalar, 1),
            (Isa::available().last().unwrap(), 1),
            (Isa::available().last().unwrap(), 2),
        ] {
            let builder = InferenceContext::builder()
                .isa(isa)
                .threads(threads)
                .timeout(Duration::from_millis(50));
            let start = std::time::Instant::now();
            assert_eq!(
                builder.load_bytes(&bytes).unwrap().invoke(),
                Err(InferError::TimedOut),
                "{operator}, {isa}"
            );
            println!(
                "{operator}, {isa}, {threads} thread(s): {:?}",
                start.elapsed()
            );
        }
    }
}

#[test]
fn a_deadline_stops_attention() {
    let mut graph = GraphBuilder::new();
    let x = graph.input(floats(&[1, 40_000, 1024]));
    let scores = graph.apply("BATCH_MATMUL", &[x, x], Options::new().with("adj_y", true));
    let shares = graph.apply("SOFTMAX", &[scores], Options::new().with("beta", 1.0f32));
    let result = graph.apply("BATCH_MATMUL", &[shares, x], Options::new());
    graph.output(result);
    let builder = InferenceContext::builder().timeout(Duration::from_millis(50));
    let mut context = builder.load_bytes(&bytes_of([graph])).unwrap();
    assert_eq!(context.invoke(), Err(InferError::TimedOut));
}
