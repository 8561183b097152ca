//! From each kind of output to results in the frame's pixels.

use runecoral::{
    ElementType, InferenceContext, Quantization, TensorSpec,
    ops::Options,
    tasks::{Classifier, Detector, PoseEstimator, Segmenter, Settings, Task, TaskError},
};
use runecoral_testing::heap::assert_reuses_buffers;

use crate::support::{classes, give, giving, load, model, objects, percent, picture, wide_frame};

/// The class at the centre of each quarter of the frame.
fn quarters(context: InferenceContext, settings: Settings) -> [u16; 4] {
    let mut segmenter = Segmenter::new(context, settings).unwrap();
    assert_reuses_buffers(|| _ = segmenter.segment(wide_frame()).unwrap());
    let found = segmenter.segment(wide_frame()).unwrap();
    assert_eq!((found.width, found.mask.len()), (128, 128 * 64));
    let classes = [(32, 16), (96, 16), (32, 48), (96, 48)].map(|(x, y)| found.mask[y * 128 + x]);
    for region in &found.regions {
        let count = classes
            .iter()
            .filter(|&&class| usize::from(class) == region.index)
            .count();
        assert_eq!(region.share, count as f32 / 4.0);
    }
    assert!(found.regions.is_sorted_by(|a, b| a.share >= b.share));
    classes
}

#[test]
fn probabilities_stay_and_logits_become_probabilities() {
    let probabilities = [0.1f32, 0.6, 0.05, 0.25];
    let expected = [(1, 60), (3, 25), (0, 10)];
    assert_eq!(
        classes(giving(&probabilities, &[1, 4]), Settings::new()),
        expected
    );
    assert_eq!(
        classes(
            giving(&probabilities.map(|p| p.ln() + 500.0), &[1, 1, 1, 4]),
            Settings::new()
        ),
        expected
    );
    assert_eq!(
        classes(giving(&probabilities, &[4]), Settings::new().top_k(1)),
        expected[..1]
    );
    assert_eq!(
        classes(giving(&probabilities, &[4]), Settings::new().threshold(0.2)),
        expected[..2]
    );
    assert_eq!(
        classes(giving(&[-(3.0f32.ln())], &[1, 1]), Settings::new()),
        [(0, 25)]
    );
}

#[test]
fn small_logits_are_known_by_the_last_operator() {
    let layer = model(picture(&[1, 32, 32, 3]), |graph| {
        let inputs = [
            graph.constant(&[1.0f32], &[1, 1]),
            graph.constant(&[0.0f32, 1.0], &[2, 1]),
        ];
        let logits = graph.tensor(TensorSpec::new("logits", ElementType::Float32, &[1, 2]));
        graph.operator("FULLY_CONNECTED", &inputs, &[logits], Options::new());
        graph.output(logits);
    });
    assert_eq!(classes(load(layer), Settings::new()), [(1, 73), (0, 27)]);
}

#[test]
fn ssd_outputs_are_traced_in_any_order() {
    for order in [[0, 1, 2, 3], [2, 0, 3, 1], [0, 2, 1, 3]] {
        let ssd = model(picture(&[1, 32, 32, 3]), |graph| {
            let inputs = [
                graph.constant(&[0.0f32; 8], &[1, 2, 4]),
                graph.constant(&[0.0f32, 0.1, 0.9, 0.0, 0.7, 0.2], &[1, 2, 3]),
                graph.constant(&[0.25f32, 0.5, 0.5, 0.25, 0.75, 0.75, 0.5, 0.5], &[2, 4]),
            ];
            let outputs = ["a", "b", "c", "d"]
                .map(|name| graph.tensor(TensorSpec::new(name, ElementType::Float32, &[])));
            let counts = [
                ("max_detections", 5),
                ("max_classes_per_detection", 1),
                ("num_classes", 2),
            ];
            let scales = ["y_scale", "x_scale", "h_scale", "w_scale"].map(|name| (name, 1.0f32));
            let reals = scales
                .into_iter()
                .chain([("nms_score_threshold", 0.01), ("nms_iou_threshold", 0.6)]);
            let options = counts
                .into_iter()
                .fold(Options::new(), |options, (name, count)| {
                    options.with(name, count)
                });
            let options = reals.fold(options, |options, (name, real)| options.with(name, real));
            graph.operator("TFLite_Detection_PostProcess", &inputs, &outputs, options);
            for slot in order {
                graph.output(outputs[slot]);
            }
        });
        let expected = [(1, 90, [48, 0, 80, 32]), (0, 70, [64, 32, 128, 64])];
        assert_eq!(objects(load(ssd), Settings::new()), expected, "{order:?}");
    }
}

#[test]
fn ssd_outputs_without_the_operator_are_told_apart_by_shape() {
    let boxes = [0.0f32, 0.25, 0.5, 0.75, 0.0, 0.0, 1.0, 1.0];
    let outputs: [(&[f32], &[usize]); 4] = [
        (&boxes, &[1, 2, 4]),
        (&[1.0, 0.0], &[1, 2]),
        (&[0.8, 0.9], &[1, 2]),
        (&[1.0], &[1]),
    ];
    for order in [[0, 1, 2, 3], [2, 0, 3, 1]] {
        let add = |graph: &mut _| {
            for slot in order {
                give(graph, outputs[slot].0, outputs[slot].1);
            }
        };
        assert_eq!(
            objects(load(model(picture(&[1, 32, 32, 3]), add)), Settings::new()),
            [(1, 80, [32, 0, 96, 32])]
        );
    }
}

/// Centre, size and two class scores. The second overlaps the first, the third is the same box of
/// another class, the fourth is weak and the fifth lies in the letterbox's bar.
const CANDIDATES: [[f32; 6]; 5] = [
    [0.5, 0.5, 0.5, 0.25, 0.9, 0.1],
    [0.53, 0.5, 0.5, 0.25, 0.8, 0.1],
    [0.5, 0.5, 0.5, 0.25, 0.1, 0.6],
    [0.1, 0.5, 0.1, 0.1, 0.2, 0.1],
    [0.5, 0.1, 0.1, 0.1, 0.9, 0.1],
];
const SURVIVORS: [(usize, i32, [i32; 4]); 2] =
    [(0, 90, [32, 16, 96, 48]), (1, 60, [32, 16, 96, 48])];
/// The cells of a 32×32 input at strides of 8, 16 and 32.
const CELLS: usize = 16 + 4 + 1;

fn fields_first(candidates: [[f32; 6]; 5]) -> Vec<f32> {
    (0..6 * CELLS)
        .map(|at| {
            candidates
                .get(at % CELLS)
                .map_or(0.0, |fields| fields[at / CELLS])
        })
        .collect()
}

#[test]
fn yolo_v8_boxes_are_suppressed_by_class() {
    let yolo = || giving(&fields_first(CANDIDATES), &[1, 6, CELLS]);
    assert_eq!(objects(yolo(), Settings::new()), SURVIVORS);
    assert_eq!(objects(yolo(), Settings::new().top_k(1)), SURVIVORS[..1]);
    assert_eq!(objects(yolo(), Settings::new().overlap(0.95)).len(), 3);
    assert_eq!(objects(yolo(), Settings::new().threshold(0.15)).len(), 3);

    let in_pixels =
        CANDIDATES.map(|[x, y, w, h, a, b]| [32.0 * x, 32.0 * y, 32.0 * w, 32.0 * h, a, b]);
    assert_eq!(
        objects(
            giving(&fields_first(in_pixels), &[1, 6, CELLS]),
            Settings::new()
        ),
        SURVIVORS
    );
}

#[test]
fn quantized_yolo_outputs_are_dequantized() {
    let codes = Quantization {
        scale: 0.005,
        zero_point: -100,
    };
    let values: Vec<i8> = fields_first(CANDIDATES)
        .into_iter()
        .map(|real| codes.quantize(real))
        .collect();
    let yolo = model(picture(&[1, 32, 32, 3]), |graph| {
        let spec =
            TensorSpec::new("boxes", ElementType::Int8, &[1, 6, CELLS]).with_quantization(codes);
        let output = graph.constant_as(spec, &values);
        graph.output(output);
    });
    assert_eq!(objects(load(yolo), Settings::new()), SURVIVORS);
}

#[test]
fn yolo_v5_scores_are_weighted_by_objectness() {
    let mut rows = CANDIDATES
        .map(|[x, y, w, h, a, b]| [x, y, w, h, 0.9, a / 0.9, b / 0.9])
        .to_vec();
    rows.resize(3 * CELLS, [0.5, 0.5, 1.0, 1.0, 0.1, 1.0, 1.0]);
    assert_eq!(
        objects(
            giving(rows.as_flattened(), &[1, 3 * CELLS, 7]),
            Settings::new()
        ),
        SURVIVORS
    );
}

#[test]
fn yolo_with_its_own_suppression_gives_corners() {
    let rows = [
        [0.25f32, 0.375, 0.75, 0.625, 0.9, 0.0],
        [0.25, 0.375, 0.75, 0.625, 0.6, 1.0],
        [0.0; 6],
    ];
    assert_eq!(
        objects(giving(rows.as_flattened(), &[1, 3, 6]), Settings::new()),
        SURVIVORS
    );
}

#[test]
fn yolo_keypoints_do_not_pass_for_classes() {
    let pose = model(picture(&[1, 32, 32, 3]), |graph| {
        let parts = [4, 1, 51]
            .map(|fields| graph.constant(&vec![0.5f32; fields * CELLS], &[1, fields, CELLS]));
        let joined = graph.tensor(TensorSpec::new(
            "joined",
            ElementType::Float32,
            &[1, 56, CELLS],
        ));
        graph.operator(
            "CONCATENATION",
            &parts,
            &[joined],
            Options::new().with("axis", 1),
        );
        graph.output(joined);
    });
    assert!(matches!(
        Detector::new(load(pose), Settings::new()),
        Err(TaskError::WrongTask {
            fitting: Some(Task::Pose),
            ..
        })
    ));
}

#[test]
fn masks_come_as_indices_scores_or_one_channel() {
    let expected = [2, 0, 1, 2];
    assert_eq!(
        quarters(
            giving(&expected.map(i64::from), &[1, 2, 2]),
            Settings::new()
        ),
        expected
    );
    let score = |cell: usize, class| {
        if expected[cell] == class {
            -1.0f32
        } else {
            -2.0
        }
    };
    let last: Vec<_> = (0..12).map(|at| score(at / 3, at as u16 % 3)).collect();
    let first: Vec<_> = (0..12).map(|at| score(at % 4, at as u16 / 4)).collect();
    assert_eq!(
        quarters(giving(&last, &[1, 2, 2, 3]), Settings::new()),
        expected
    );
    assert_eq!(
        quarters(giving(&first, &[1, 3, 2, 2]), Settings::new()),
        expected
    );

    let foreground = || giving(&[0.9f32, 0.1, 0.6, 0.4], &[1, 2, 2, 1]);
    assert_eq!(quarters(foreground(), Settings::new()), [1, 0, 1, 0]);
    assert_eq!(
        quarters(foreground(), Settings::new().threshold(0.7)),
        [1, 0, 0, 0]
    );
    assert_eq!(
        quarters(
            giving(&[3.0f32, -3.0, 0.2, -0.2], &[1, 1, 2, 2]),
            Settings::new()
        ),
        [1, 0, 1, 0]
    );
}

#[test]
fn movenet_keypoints_leave_the_letterbox() {
    let mut points = [[0.5f32, 0.5, 0.6]; 17];
    points[9] = [0.375, 0.75, 0.6];
    let movenet = || giving(points.as_flattened(), &[1, 1, 17, 3]);
    let mut estimator = PoseEstimator::new(movenet(), Settings::new()).unwrap();
    assert_reuses_buffers(|| _ = estimator.estimate(wide_frame()).unwrap());
    let [pose] = estimator.estimate(wide_frame()).unwrap() else {
        panic!("expected one pose")
    };
    let wrist = pose.keypoints[9];
    assert_eq!(
        (percent(pose.score), wrist.name, wrist.x, wrist.y),
        (60, "left_wrist", 96.0, 16.0)
    );
    assert_eq!(
        PoseEstimator::new(movenet(), Settings::new().threshold(0.7))
            .unwrap()
            .estimate(wide_frame()),
        Ok(&[][..])
    );
}

#[test]
fn numbers_that_are_not_finite_give_no_results_outside_the_frame() {
    for odd in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX] {
        let values: Vec<f32> = (0..6 * CELLS)
            .map(|at| if at % 5 < 2 { odd } else { 0.5 })
            .collect();
        for (_, score, sides) in objects(giving(&values, &[1, 6, CELLS]), Settings::new()) {
            assert!(
                score <= 100 && sides.iter().all(|side| (0..=128).contains(side)),
                "{odd}: {score} {sides:?}"
            );
        }
        assert!(
            classes(giving(&values, &[6 * CELLS]), Settings::new())
                .iter()
                .all(|class| (0..=100).contains(&class.1))
        );
    }
}

#[test]
fn a_model_of_another_task_names_the_command_that_fits() {
    for (shape, fitting) in [
        (&[1, 6, CELLS][..], Task::Detect),
        (&[1, 8, 8, 5], Task::Segment),
        (&[1, 1, 17, 3], Task::Pose),
    ] {
        let context = giving(&vec![0.0f32; shape.iter().product()], shape);
        assert_eq!(Task::of(context.model()), Some(fitting));
        let output = context.output_info(0).unwrap().to_string();
        let message = Classifier::new(context, Settings::new())
            .unwrap_err()
            .to_string();
        assert!(
            message.contains(&output) && message.contains(&format!("`runecoral {fitting}`")),
            "{message}"
        );
    }
    let audio = model(picture(&[1, 16000]), |graph| {
        give(graph, &[1.0f32, 0.0], &[1, 2])
    });
    assert!(matches!(
        Classifier::new(load(audio), Settings::new()),
        Err(TaskError::NotAnImageModel(_))
    ));
}

#[test]
fn a_model_of_free_size_needs_one() {
    let free = || {
        load(model(
            picture(&[1, 1, 1, 3]).with_free_axes(&[1, 2]),
            |graph| give(graph, &[1.0f32, 0.0], &[1, 2]),
        ))
    };
    assert!(matches!(
        Classifier::new(free(), Settings::new()),
        Err(TaskError::NoPictureSize(_))
    ));
    let mut context = free();
    context.resize_inputs(&[&[1, 32, 32, 3]]).unwrap();
    assert_eq!(
        Classifier::new(context, Settings::new())
            .unwrap()
            .classify(wide_frame())
            .unwrap()[0]
            .index,
        0
    );
}
