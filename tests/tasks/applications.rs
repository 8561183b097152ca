//! What an application needs around a task.

use runecoral::{
    ElementType, GraphBuilder, InferenceContext, Model, ModelBuilder, Tensor, TensorSpec,
    ops::Options,
    tasks::{
        Bounds, BoxDecoder, Class, ClassDecoder, Decoder, Detection, Detector, Frame, Labels,
        Placement, Pose, Reading, Region, Segmentation, Segmenter, Settings, Task, TaskQueue,
    },
};
use serde_json::{json, to_value};

use crate::support::{assert_says, give, giving, load, model, node, picture, read, wide_frame};

const ROWS: [f32; 12] = [
    0.0, 0.25, 0.5, 0.75, 0.9, 0.0, 0.5, 0.25, 1.0, 0.75, 0.3, 1.0,
];

/// Gives the mean of each colour, as `MEAN`.
fn pooling() -> Model {
    let mut graph = GraphBuilder::new();
    let input = graph.input(picture(&[1, 4, 4, 3]));
    let axes = graph.constant(&[1, 2], &[2]);
    let means = node(&mut graph, "MEAN", &[input, axes], &[1, 3], Options::new());
    graph.output(means);
    read(ModelBuilder::new(graph))
}

fn softmax() -> Model {
    let mut graph = GraphBuilder::new();
    let means = graph.input(TensorSpec::new("MEAN", ElementType::Float32, &[1, 3]));
    let scores = graph.apply("SOFTMAX", &[means], Options::new().with("beta", 1.0f32));
    graph.output(scores);
    read(ModelBuilder::new(graph))
}

#[test]
fn a_queue_answers_frames_in_order_and_a_bad_one_in_its_turn() {
    let builder = InferenceContext::builder();
    let settings = || Settings::new().mean([0.0; 3]).std([255.0; 3]);
    let pool = TaskQueue::<ClassDecoder>::on_pool(&builder, &pooling(), settings());
    let pipeline = TaskQueue::on_pipeline(&builder, &[pooling(), softmax()], settings());
    for mut queue in [pool.unwrap(), pipeline.unwrap()] {
        let colours = [
            Some(2),
            Some(0),
            None,
            Some(1),
            Some(1),
            Some(0),
            None,
            Some(2),
        ];
        let best = |classes: &[Class]| {
            assert_eq!((100.0 * classes[0].score).round(), 58.0);
            classes[0].index
        };
        let mut answers = Vec::new();
        for colour in colours {
            let pixel = [0, 1, 2].map(|channel| if Some(channel) == colour { 255 } else { 0 });
            let width = if colour.is_some() { 1 } else { 0 };
            answers.extend(
                queue
                    .push(Frame::new(&pixel, width, 1, 3))
                    .map(|earlier| earlier.map(best)),
            );
        }
        assert_eq!(answers.len(), colours.len() - queue.capacity());
        while let Some(answer) = queue.pop() {
            answers.push(answer.map(best));
        }
        assert_says(answers[2].clone(), &["it is empty"]);
        assert_eq!(
            answers.into_iter().map(Result::ok).collect::<Vec<_>>(),
            colours
        );
    }
}

#[test]
fn a_decoder_works_alone_on_tensors_from_elsewhere() {
    let context = giving(&[0.0f32; 6 * 21], &[1, 21, 6]);
    let reading = Reading::new(Task::Detect, context.model(), &Settings::new()).unwrap();
    assert_says(ClassDecoder::new(&reading), &["runecoral detect"]);
    let mut decoder = BoxDecoder::new(&reading).unwrap();
    let mut rows = [0.0f32; 6 * 21];
    rows[..6].copy_from_slice(&[0.5, 0.5, 0.5, 1.0, 0.0, 0.75]);
    let mut decode = |tensors: &[Tensor]| {
        decoder
            .decode(&tensors, Placement::stretched(200, 100))
            .map(<[_]>::to_vec)
    };
    let bounds = Bounds {
        left: 50.0,
        top: 0.0,
        right: 150.0,
        bottom: 100.0,
    };
    assert_eq!(
        decode(&[Tensor::from_slice(&rows, &[1, 21, 6])]),
        Ok(vec![Detection::new(1, None, 0.75, bounds)])
    );
    assert_says(
        decode(&[Tensor::from_slice(&rows[..6], &[1, 1, 6])]),
        &["24 bytes"],
    );
    assert_says(decode(&[]), &["there is none"]);
}

#[test]
fn the_threshold_changes_between_frames() {
    let mut detector = Detector::new(giving(&ROWS, &[1, 2, 6]), Settings::new()).unwrap();
    for (threshold, count) in [(0.5, 1), (0.2, 2), (0.95, 0)] {
        detector.set_threshold(threshold).unwrap();
        assert_eq!(detector.detect(wide_frame()).unwrap().len(), count);
    }
    assert_says(detector.set_threshold(50.0), &["from 0 to 1"]);
}

#[test]
fn results_are_constructed_and_serialised() {
    let bounds = Bounds {
        left: 1.0,
        top: 2.0,
        right: 3.0,
        bottom: 4.0,
    };
    let sides = json!({"left": 1.0, "top": 2.0, "right": 3.0, "bottom": 4.0});
    assert_eq!(
        to_value(Detection::new(7, Some("cat"), 0.5, bounds)).unwrap(),
        json!({"index": 7, "label": "cat", "score": 0.5, "box": sides})
    );
    assert_eq!(
        to_value(Class::new(1, None, 0.25)).unwrap(),
        json!({"index": 1, "label": null, "score": 0.25})
    );
    assert_eq!(
        to_value(Pose::new(0.5, [[1.0, 2.0, 0.25]; 17])).unwrap()["keypoints"][0],
        json!({"name": "nose", "x": 1.0, "y": 2.0, "score": 0.25})
    );
    let mask = to_value(Segmentation::new(
        vec![1; 6],
        3,
        vec![Region::new(1, None, 1.0)],
    ))
    .unwrap();
    assert_eq!(
        (&mask["height"], &mask["regions"][0]["share"]),
        (&json!(2), &json!(1.0))
    );
}

#[test]
fn label_files_are_fitted_to_the_family() {
    let labelled = |text| Settings::new().labels(Labels::parse(text).unwrap());
    let ssd = || {
        load(model(picture(&[1, 32, 32, 3]), |graph| {
            give(graph, &[0.0f32, 0.0, 1.0, 1.0], &[1, 1, 4]);
            give(graph, &[1.0f32], &[1, 1]);
            give(graph, &[0.9f32], &[1, 1]);
            give(graph, &[1.0f32], &[1]);
        }))
    };
    for text in [
        "???\nperson\ncat",
        "0 person\n1 cat\n2 other",
        "item { id: 2 name: 'cat' }",
    ] {
        let mut detector = Detector::new(ssd(), labelled(text)).unwrap();
        assert_eq!(
            detector.detect(wide_frame()).unwrap()[0].label.as_deref(),
            Some("cat"),
            "{text}"
        );
    }
    for text in ["person", "other\nperson"] {
        let mut segmenter =
            Segmenter::new(giving(&[0.9f32; 4], &[1, 2, 2, 1]), labelled(text)).unwrap();
        assert_eq!(
            segmenter.segment(wide_frame()).unwrap().regions[0]
                .label
                .as_deref(),
            Some("person")
        );
    }
}
