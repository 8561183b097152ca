//! Each limit lets through what is within it, and refuses what is past it by name.

use std::{io::Write, time::Duration};

use runecoral::{Error, InferError, InferenceContext, Limits, Tensor};

use super::*;

fn load(bytes: &[u8], change: impl FnOnce(&mut Limits)) -> Result<InferenceContext, Error> {
    let mut limits = Limits::default();
    change(&mut limits);
    InferenceContext::builder().limits(limits).load_bytes(bytes)
}

#[track_caller]
fn assert_needs(bytes: &[u8], amount: usize, name: &str, field: fn(&mut Limits) -> &mut usize) {
    load(bytes, |limits| *field(limits) = amount).unwrap();
    let error = load(bytes, |limits| *field(limits) = amount - 1).unwrap_err();
    assert!(matches!(error, Error::TooLarge(_)), "{error:?}");
    assert_mentions(error, &format!("Limits::{name}"));
}

#[test]
fn the_file_and_its_counts() {
    let bytes = bytes_of([chain("ABS", 5, &[1, 2, 3], &Options::new())]);
    assert_needs(&bytes, bytes.len(), "file_bytes", |limits| {
        &mut limits.file_bytes
    });
    assert_needs(&bytes, 3, "rank", |limits| &mut limits.rank);
    assert_needs(&bytes, 6, "tensors", |limits| &mut limits.tensors);
    assert_needs(&bytes, 5, "operators", |limits| &mut limits.operators);
}

#[test]
fn a_file_on_disk_is_refused_before_it_is_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(3 << 30).unwrap();
    let (error, usage) = heap::measure(|| runecoral::Model::from_file(file.path()).unwrap_err());
    assert_mentions(error, "Limits::file_bytes");
    assert!(usage.peak < 1 << 20);
}

#[test]
fn tensor_memory_is_refused_before_it_is_allocated() {
    let bytes = bytes_of([chain("ABS", 1, &[1 << 15, 1 << 15], &Options::new())]);
    let (error, usage) = heap::measure(|| load(&bytes, |_| {}).unwrap_err());
    assert_mentions(error, "Limits::tensor_bytes");
    assert!(usage.peak < 1 << 20);
}

#[test]
fn shapes_that_come_later_are_limited_too() {
    let mut graph = GraphBuilder::new();
    let inputs = [
        graph.input(TensorSpec::new("shape", ElementType::Int32, &[2])),
        graph.constant(&[1.0f32], &[]),
    ];
    let filled = graph.tensor(floats(&[]));
    graph.operator("FILL", &inputs, &[filled], Options::new());
    graph.output(filled);
    let mut context = load(&bytes_of([graph]), |limits| limits.tensor_bytes = 1 << 20).unwrap();
    let mut fill = |shape: &[i32]| context.run(&[Tensor::from_slice(shape, &[shape.len()])]);
    for shape in [&[1000, 1000][..], &[i32::MAX, i32::MAX], &[1; 17]] {
        let (outcome, usage) = heap::measure(|| fill(shape));
        assert!(
            matches!(outcome, Err(InferError::TooLarge(_))) && usage.peak < 1 << 20,
            "{outcome:?}, {usage:?}"
        );
    }
    fill(&[100, 100]).unwrap();
    assert_mentions(
        context.resize_inputs(&[&[1 << 20]]).unwrap_err(),
        "Limits::tensor_bytes",
    );
}

/// Graph `n` has `width` calls of graph `callee(n)`, except for the last.
fn calls(depth: i32, width: usize, callee: fn(i32) -> i32) -> Vec<u8> {
    let caller = |n| {
        chain(
            "STABLEHLO_COMPOSITE",
            width,
            &[1],
            &Options::new().with("decomposition_subgraph_index", callee(n)),
        )
    };
    bytes_of(
        (0..depth)
            .map(caller)
            .chain([chain("ABS", 1, &[1], &Options::new())]),
    )
}

#[test]
fn calls_between_subgraphs() {
    assert_needs(&calls(5, 1, |n| n + 1), 5, "subgraph_depth", |limits| {
        &mut limits.subgraph_depth
    });
    assert_mentions(
        load(&calls(15, 10, |n| n + 1), |_| {}).unwrap_err(),
        "Limits::operators",
    );
    assert_mentions(
        load(&calls(3, 2, |n| (n + 1) % 3), |_| {}).unwrap_err(),
        "calls itself",
    );
}

#[test]
fn loop_iterations_count_anew_in_each_inference() {
    let mut context = load(&countdown(), |limits| limits.loop_iterations = 10).unwrap();
    let mut count_down = |from: f32| context.run(&[Tensor::from_slice(&[from], &[1])]);
    assert_mentions(count_down(11.0).unwrap_err(), "Limits::loop_iterations");
    assert_eq!([count_down(10.0), count_down(10.0)], [Ok(()), Ok(())]);
}

fn model_embedding(name: &str, contents: &[u8]) -> Vec<u8> {
    let mut file = std::io::Cursor::new(bytes_of([chain("ABS", 1, &[1], &Options::new())]));
    file.set_position(file.get_ref().len() as u64);
    let mut archive = zip::ZipWriter::new(file);
    archive
        .start_file(name, zip::write::SimpleFileOptions::default())
        .unwrap();
    archive.write_all(contents).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn an_embedded_file_is_refused_before_it_is_unpacked() {
    let bytes = model_embedding("big", &vec![0; 1 << 20]);
    let unpack = |limit| {
        load(&bytes, |limits| limits.embedded_file_bytes = limit)
            .unwrap()
            .model()
            .embedded_file("big")
    };
    assert_eq!(unpack(1 << 20).unwrap().unwrap().len(), 1 << 20);
    let (error, usage) = heap::measure(|| unpack((1 << 20) - 1).unwrap_err());
    assert_mentions(error, "Limits::embedded_file_bytes");
    assert!(usage.peak < 1 << 19);
}

#[test]
#[cfg(feature = "tasks")]
fn labels_are_refused_before_they_are_parsed() {
    use runecoral::tasks::Labels;
    let read = |name: &str, text: &str, limit: Option<usize>| {
        let bytes = model_embedding(name, text.as_bytes());
        let context = load(&bytes, |limits| {
            limits.label_bytes = limit.unwrap_or(limits.label_bytes)
        })
        .unwrap();
        let (labels, usage) = heap::measure(|| Labels::from_model(context.model()));
        assert!(usage.peak < 1 << 20);
        labels
    };
    assert_eq!(
        read("labels.txt", "cat\ndog", Some(7))
            .unwrap()
            .unwrap()
            .len(),
        2
    );
    assert_mentions(
        read("labels.txt", "cat\ndog", Some(6)).unwrap_err(),
        "Limits::label_bytes",
    );

    let lines = "a\n".repeat(3 << 20);
    assert_mentions(
        read("labels.txt", &lines, None).unwrap_err(),
        "Limits::label_bytes",
    );
    assert_eq!(
        read(
            "metadata.json",
            &format!("[{}0]", "0,".repeat(3 << 20)),
            None
        ),
        Ok(None)
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, lines).unwrap();
    assert_mentions(Labels::from_file(&file).unwrap_err(), "over 4 MiB");
}

#[test]
fn constants_that_would_take_hours_to_compute() {
    let mut graph = GraphBuilder::new();
    let inputs = [
        graph.constant(&[1.0f32], &[1, 1, 1, 1]),
        graph.constant(&[1, 1500, 1500, 1], &[4]),
    ];
    let image = graph.apply("BROADCAST_TO", &inputs, Options::new());
    let pooled = graph.apply("AVERAGE_POOL_2D", &[image], window(1500));
    graph.output(pooled);
    let error = load(&bytes_of([graph]), |limits| {
        limits.planning_time = Duration::from_millis(200)
    })
    .unwrap_err();
    assert_mentions(error, "Limits::planning_time");
}

#[test]
fn what_packing_adds_to_weights_counts_as_tensor_memory() {
    const LIMIT: usize = 4 << 20;
    let cases = [
        // Each group fills a whole vector.
        (
            "CONV_2D",
            quantized(&[1, 3, 3, 4000]),
            &[4000, 3, 3, 1][..],
            20,
        ),
        // Each matrix is a layer of its own.
        ("BATCH_MATMUL", quantized(&[1, 1, 1]), &[1000, 1, 1], 1),
        // Each layer has a table of the pixels in a band.
        (
            "CONV_2D",
            quantized(&[1, 1, 100_000, 1]),
            &[1, 1, 3, 1],
            100,
        ),
    ];
    for (operator, image, weights, count) in cases {
        let mut graph = GraphBuilder::new();
        let options = if operator == "CONV_2D" {
            strides()
        } else {
            Options::new()
        };
        let input = graph.input(image);
        let weights = graph.constant_as(quantized(weights), &vec![1i8; weights.iter().product()]);
        let last = (0..count).fold(input, |last, _| {
            graph.apply(operator, &[last, weights], options.clone())
        });
        graph.output(last);
        let bytes = bytes_of([graph]);
        let (error, usage) =
            heap::measure(|| load(&bytes, |limits| limits.tensor_bytes = LIMIT).unwrap_err());
        assert_mentions(error, "Limits::tensor_bytes");
        assert!(usage.peak < 2 * LIMIT as isize, "{operator}: {usage:?}");
    }
}

#[test]
fn a_large_tensor_is_not_read_as_a_shape() {
    let mut graph = GraphBuilder::new();
    let inputs = [graph.constant(&[1 << 20], &[1]), graph.constant(&[1], &[])];
    let ones = graph.apply("FILL", &inputs, Options::new());
    let filled = graph.apply("FILL", &[ones, inputs[1]], Options::new());
    graph.output(filled);
    let (error, usage) = heap::measure(|| load(&bytes_of([graph]), |_| {}).unwrap_err());
    assert_mentions(error, "too long");
    assert!(usage.peak < 5 << 20, "{usage:?}");
}
