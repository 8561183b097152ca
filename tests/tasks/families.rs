//! Detectors, masks and poses beyond SSD and the plain YOLO.

use runecoral::{
    ElementType, GraphBuilder, InferenceContext, ModelBuilder, TensorId, TensorSpec,
    ops::Options,
    tasks::{
        BoxFormat, ChannelOrder, Detector, Frame, Labels, PoseEstimator, Reading, Segmentation,
        Segmenter, Settings, Task,
    },
};
use runecoral_testing::heap::assert_reuses_buffers;

use crate::support::{
    assert_says, give, giving, load, load_with, model, node, objects, percent, picture, quantized,
    read, wide_frame,
};

const INPUT: [usize; 4] = [1, 32, 32, 3];
/// At strides of 8, 16 and 32.
const CELLS: usize = 16 + 4 + 1;
/// The middle of the wide frame, which these fractions of its letterbox give.
const MIDDLE: [i32; 4] = [32, 16, 96, 48];
const MIDDLE_CENTRE: [f32; 4] = [0.5, 0.5, 0.5, 0.25];
const MIDDLE_CORNERS: [f32; 4] = [0.25, 0.375, 0.75, 0.625];

/// `rows` rows of `filler`, but for those given.
fn table(rows: usize, filler: f32, given: &[(usize, &[f32])]) -> Vec<f32> {
    let fields = given[0].1.len();
    let mut values = vec![filler; rows * fields];
    for (row, numbers) in given {
        values[row * fields..][..fields].copy_from_slice(numbers);
    }
    values
}

/// A constant `[1, fields, CELLS]`, all zero but for its first cell.
fn first_cell(graph: &mut GraphBuilder, fields: &[f32]) -> TensorId {
    let values = fields
        .iter()
        .flat_map(|&field| table(CELLS, 0.0, &[(0, &[field])]));
    graph.constant(&values.collect::<Vec<_>>(), &[1, fields.len(), CELLS])
}

fn join(graph: &mut GraphBuilder, parts: &[TensorId], shape: &[usize], axis: i32) -> TensorId {
    node(
        graph,
        "CONCATENATION",
        parts,
        shape,
        Options::new().with("axis", axis),
    )
}

fn described(model: ModelBuilder, fields: &str, classes: usize) -> InferenceContext {
    let names: Vec<_> = (0..classes)
        .map(|class| format!("{class}: 'name {class}'"))
        .collect();
    load_with(
        model,
        "temp_meta.txt",
        &format!("{{{fields}, 'names': {{{}}}}}", names.join(", ")),
    )
}

/// The score 0.9, as the best of two.
fn top_score(graph: &mut GraphBuilder, rows: usize) -> TensorId {
    let scores = graph.constant(
        &table(rows, 0.0, &[(0, &[0.1, 0.9]), (1, &[0.8, 0.1])]),
        &[1, rows, 2],
    );
    let count = graph.constant(&[1], &[]);
    let best = graph.tensor(picture(&[1, rows, 1]));
    let places = graph.tensor(TensorSpec::new("places", ElementType::Int32, &[1, rows, 1]));
    graph.operator("TOPK_V2", &[scores, count], &[best, places], Options::new());
    let classes = node(graph, "CAST", &[places], &[1, rows, 1], Options::new());
    join(graph, &[best, classes], &[1, rows, 2], 2)
}

/// Two equal boxes with the scores and classes of [`top_score`].
fn selecting(rows: usize, numbers: [f32; 4]) -> ModelBuilder {
    model(picture(&INPUT), |graph| {
        let boxes = graph.constant(
            &table(rows, 0.0, &[(0, &numbers), (1, &numbers)]),
            &[1, rows, 4],
        );
        let best = top_score(graph, rows);
        let rows = join(graph, &[boxes, best], &[1, rows, 6], 2);
        graph.output(rows);
    })
}

#[test]
fn yolox_decodes_its_grid_from_a_bgr_picture_at_the_top_left() {
    let yolox = || {
        model(picture(&INPUT), |graph| {
            // The second cell of stride 16: the centre at (16, 8), and 16 by 8 pixels.
            let row = |numbers: &[f32]| table(CELLS, 0.0, &[(17, numbers)]);
            let parts = [&[0.0, 0.5, 0.0, -(2f32.ln())][..], &[0.9], &[0.1, 0.5]];
            let parts = parts.map(|part| graph.constant(&row(part), &[1, CELLS, part.len()]));
            let rows = join(graph, &parts, &[1, CELLS, 7], 2);
            graph.output(rows);
        })
    };
    assert_eq!(objects(load(yolox()), Settings::new()), [(1, 45, MIDDLE)]);

    let mut detector = Detector::new(load(yolox()), Settings::new()).unwrap();
    assert_eq!(detector.preprocessing().channel_order, ChannelOrder::Bgr);
    detector
        .detect(Frame::new(&[1, 2, 3, 1, 2, 3], 2, 1, 6))
        .unwrap();
    let input: Vec<f32> = detector
        .into_context()
        .input_mut(0)
        .unwrap()
        .as_tensor()
        .to_vec()
        .unwrap();
    assert_eq!(
        (&input[..3], input.last()),
        (&[3.0, 2.0, 1.0][..], Some(&114.0))
    );
}

#[test]
fn selected_boxes_are_known_by_the_graph_whatever_their_number() {
    for rows in [5, CELLS, 3 * CELLS] {
        for corners in [
            MIDDLE_CORNERS,
            MIDDLE_CORNERS.map(|fraction| 32.0 * fraction),
        ] {
            let found = objects(load(selecting(rows, corners)), Settings::new());
            assert_eq!(
                found,
                [(1, 90, MIDDLE), (0, 80, MIDDLE)],
                "{rows} {corners:?}"
            );
        }
    }
}

#[test]
fn selected_boxes_are_known_by_the_number_of_names() {
    let rows = table(
        CELLS,
        0.0,
        &[(0, &[&MIDDLE_CORNERS[..], &[0.9, 3.0]].concat())],
    );
    let yolo = model(picture(&INPUT), |graph| give(graph, &rows, &[1, CELLS, 6]));
    assert_eq!(
        objects(described(yolo, "'task': 'detect'", 4), Settings::new()),
        [(3, 90, MIDDLE)]
    );
}

#[test]
fn rt_detr_is_stretched_and_suppresses_nothing() {
    const DESCRIPTION: &str = "'description': 'Ultralytics rtdetr-l model', 'task': 'detect'";
    let centre = [0.5; 4];
    let new = described(selecting(30, centre), DESCRIPTION, 2);
    assert_eq!(
        objects(new, Settings::new()),
        [(1, 90, MIDDLE), (0, 80, MIDDLE)]
    );
    let rows = table(
        30,
        0.0,
        &[
            (0, &[0.5, 0.5, 0.5, 0.5, 0.1, 0.7]),
            (1, &[0.5, 0.5, 0.5, 0.5, 0.2, 0.6]),
        ],
    );
    let old = model(picture(&INPUT), |graph| give(graph, &rows, &[1, 30, 6]));
    assert_eq!(
        objects(described(old, DESCRIPTION, 2), Settings::new()),
        [(1, 70, MIDDLE), (1, 60, MIDDLE)]
    );
}

/// Bins whose mean is each of these distances.
fn bins(distances: [f32; 4]) -> Vec<f32> {
    let side = |distance: f32| {
        (0..16).map(move |bin| {
            if (bin as f32 - distance).abs() < 0.6 {
                20.0
            } else {
                0.0
            }
        })
    };
    distances.into_iter().flat_map(side).collect()
}

#[test]
fn separate_boxes_and_scores_come_in_any_order() {
    // The cell of stride 8 whose centre is at (12, 12).
    let boxes = table(CELLS, 0.0, &[(5, &bins([0.5, 0.0, 1.5, 1.0]))]);
    let logits = table(CELLS, -9.0, &[(5, &[-2.0, 9f32.ln(), 0.0])]);
    let outputs: [(&[f32], usize); 3] = [(&boxes, 64), (&logits, 3), (&[0.0; CELLS], 1)];
    for order in [&[0, 1][..], &[1, 0], &[2, 1, 0], &[0, 2, 1]] {
        let yolo = model(picture(&INPUT), |graph| {
            for &(values, fields) in order.iter().map(|&index| &outputs[index]) {
                give(graph, values, &[1, CELLS, fields]);
            }
        });
        assert_eq!(
            objects(load(yolo), Settings::new()),
            [(1, 90, MIDDLE)],
            "{order:?}"
        );
    }
    let by_grid = model(picture(&INPUT), |graph| {
        for (first, side) in [(20, 1), (0, 4), (16, 2)] {
            for (values, fields) in &outputs[..2] {
                give(
                    graph,
                    &values[first * fields..][..side * side * fields],
                    &[1, side, side, *fields],
                );
            }
        }
    });
    assert_eq!(objects(load(by_grid), Settings::new()), [(1, 90, MIDDLE)]);
}

#[test]
fn the_graph_or_a_setting_tells_centres_from_corners() {
    let yolo = |numbers: [f32; 4], last: &str| {
        load(model(picture(&INPUT), |graph| {
            let halves = [&numbers[..2], &numbers[2..], &[0.0; 2]];
            let [first, second, zero] = halves.map(|half| first_cell(graph, half));
            let second = graph.apply(last, &[second, zero], Options::new());
            let boxes = join(graph, &[first, second], &[1, 4, CELLS], 1);
            let scores = first_cell(graph, &[0.1, 0.9]);
            graph.output(boxes);
            graph.output(scores);
        }))
    };
    let expected = [(1, 90, MIDDLE)];
    assert_eq!(
        objects(yolo(MIDDLE_CENTRE, "SUB"), Settings::new()),
        expected
    );
    assert_eq!(
        objects(yolo(MIDDLE_CORNERS, "ADD"), Settings::new()),
        expected
    );
    let unclear = || yolo(MIDDLE_CORNERS, "MAXIMUM");
    assert_says(
        Detector::new(unclear(), Settings::new()),
        &["--boxes corners"],
    );
    assert_eq!(
        objects(unclear(), Settings::new().box_format(BoxFormat::Corners)),
        expected
    );
}

#[test]
fn blazeface_averages_the_boxes_of_its_anchors() {
    // Both anchors at (60, 60), and the first of the coarse grid's at (8, 40).
    let row = |x, y, width, height| [[x, y, width, height], [0.0; 4], [0.0; 4], [0.0; 4]].concat();
    let given = [
        (238, row(0.0, 4.0, 64.0, 32.0)),
        (239, row(10.0, 4.0, 64.0, 32.0)),
        (608, row(0.0, 0.0, 16.0, 16.0)),
    ];
    let boxes = table(
        896,
        0.0,
        &given.each_ref().map(|(row, numbers)| (*row, &numbers[..])),
    );
    let logits = table(
        896,
        -9.0,
        &[
            (238, &[9f32.ln()]),
            (239, &[1.5f32.ln()]),
            (608, &[3f32.ln()]),
        ],
    );
    for parts in [&[(0, 896)][..], &[(512, 384), (0, 512)]] {
        let blazeface = model(picture(&[1, 128, 128, 3]), |graph| {
            for &(first, count) in parts {
                give(graph, &logits[first..][..count], &[1, count, 1]);
                give(graph, &boxes[16 * first..][..16 * count], &[1, count, 16]);
            }
        });
        let expected = [(0, 90, MIDDLE), (0, 75, [0, 0, 16, 16])];
        assert_eq!(objects(load(blazeface), Settings::new()), expected);
    }
}

#[test]
fn fomo_joins_touching_cells_and_counts_the_background_in_its_labels() {
    let mut cells = [[1.0f32, 0.0, 0.0]; 16];
    cells[5] = [0.1, 0.9, 0.0];
    cells[10] = [0.3, 0.7, 0.0];
    cells[11] = [0.4, 0.0, 0.6];
    let fomo = || giving(cells.as_flattened(), &[1, 4, 4, 3]);
    assert_eq!(
        objects(fomo(), Settings::new()),
        [(1, 90, MIDDLE), (2, 60, [96, 32, 128, 48])]
    );
    for labels in ["background\nface\nhand", "face\nhand"] {
        let settings = Settings::new().labels(Labels::parse(labels).unwrap());
        let mut detector = Detector::new(fomo(), settings).unwrap();
        assert_eq!(
            detector.detect(wide_frame()).unwrap()[0].label.as_deref(),
            Some("face")
        );
    }
    assert_eq!(
        Segmenter::new(fomo(), Settings::new())
            .unwrap()
            .segment(wide_frame())
            .unwrap()
            .regions
            .len(),
        3
    );
}

/// A YOLO whose first cell has a box, these class scores, and then `extra`.
fn yolo_with(scores: &[f32], extra: &[f32], more: impl FnOnce(&mut GraphBuilder)) -> ModelBuilder {
    model(picture(&INPUT), |graph| {
        let parts = [&MIDDLE_CENTRE, scores, extra].map(|part| first_cell(graph, part));
        let rows = join(
            graph,
            &parts,
            &[1, 4 + scores.len() + extra.len(), CELLS],
            1,
        );
        graph.output(rows);
        more(graph);
    })
}

#[test]
fn yolo_keypoints_are_fractions_or_pixels_whatever_the_boxes_are() {
    for unit in [1.0, 32.0] {
        let yolo = yolo_with(&[0.9], &[0.75 * unit, 0.375 * unit, 0.6].repeat(17), |_| {});
        let mut estimator = PoseEstimator::new(load(yolo), Settings::new()).unwrap();
        assert_reuses_buffers(|| _ = estimator.estimate(wide_frame()).unwrap());
        let [pose] = estimator.estimate(wide_frame()).unwrap() else {
            panic!("expected one pose")
        };
        let ankle = pose.keypoints[16];
        assert_eq!(
            (percent(pose.score), ankle.x, ankle.y, percent(ankle.score)),
            (90, 96.0, 16.0, 60)
        );
    }
}

#[test]
fn a_yolo_of_52_classes_is_no_pose_model() {
    let cards = || {
        model(picture(&INPUT), |graph| {
            let scores = table(52, 0.0, &[(51, &[0.9])]);
            let parts = [&MIDDLE_CENTRE[..], &scores].map(|part| first_cell(graph, part));
            let rows = join(graph, &parts, &[1, 56, CELLS], 1);
            graph.output(rows);
        })
    };
    assert_eq!(objects(load(cards()), Settings::new()), [(51, 90, MIDDLE)]);
    assert_says(
        PoseEstimator::new(load(cards()), Settings::new()),
        &["runecoral detect"],
    );
}

#[test]
fn yolo_masks_lie_inside_their_boxes() {
    // The first prototype is positive in the left half.
    let prototypes: Vec<_> = (0..64)
        .map(|cell| [if cell % 8 < 4 { 1.0f32 } else { -1.0 }, 5.0])
        .collect();
    let yolo = || {
        load(yolo_with(&[0.9, 0.1], &[2.0, 0.0], |graph| {
            give(graph, prototypes.as_flattened(), &[1, 8, 8, 2])
        }))
    };
    assert_eq!(objects(yolo(), Settings::new()), [(0, 90, MIDDLE)]);

    let mut segmenter = Segmenter::new(yolo(), Settings::new()).unwrap();
    assert_reuses_buffers(|| _ = segmenter.segment(wide_frame()).unwrap());
    let found = segmenter.segment(wide_frame()).unwrap();
    assert_eq!(
        [10, 40, 80].map(|x| found.mask[32 * 128 + x]),
        [Segmentation::NO_CLASS, 0, Segmentation::NO_CLASS]
    );
    assert!(found.is_of_objects);
    assert_eq!((found.regions.len(), found.regions[0].share), (1, 0.125));
}

#[test]
fn ultralytics_tasks_that_are_not_decoded_are_refused_by_name() {
    let refused = |context| Detector::new(context, Settings::new());
    let turned = || yolo_with(&[0.9, 0.1], &[0.3], |_| {});
    assert_says(refused(load(turned())), &["`obb`"]);
    assert_says(refused(described(turned(), "'task': 'obb'", 2)), &["`obb`"]);
    assert_says(
        refused(described(turned(), "'task': 'depth'", 2)),
        &["`depth`"],
    );
    let hand = yolo_with(&[0.9], &[0.5; 63], |_| {});
    assert_says(
        refused(described(hand, "'task': 'pose', 'kpt_shape': [21, 3]", 1)),
        &["21 keypoints"],
    );
}

#[test]
fn the_hair_segmenter_gets_an_empty_fourth_channel() {
    let taking_four = |operator| {
        let mut graph = GraphBuilder::new();
        let input = graph.input(picture(&[1, 2, 2, 4]));
        let scores = node(
            &mut graph,
            operator,
            &[input],
            &[1, 2, 2, 2],
            Options::new(),
        );
        graph.output(scores);
        Reading::new(
            Task::Segment,
            &read(ModelBuilder::new(graph)),
            &Settings::new(),
        )
    };
    let mut input = [9.0f32; 16];
    let mut preprocessor = taking_four("MaxUnpooling2D").unwrap().preprocessor();
    preprocessor
        .run(
            Frame::new(&[255, 0, 51], 1, 1, 3),
            bytemuck::cast_slice_mut(&mut input),
        )
        .unwrap();
    assert_eq!(input, [[1.0, 0.0, 0.2, 0.0]; 4].as_flattened());
    assert_says(taking_four("ABS"), &["1 or 3 channels"]);
}

#[test]
fn a_mask_follows_a_free_size_through_computed_shapes() {
    let mut graph = GraphBuilder::new();
    let input = graph.input(picture(&[1, 1, 1, 3]).with_free_axes(&[1, 2]));
    let shape = graph.tensor(TensorSpec::new("shape", ElementType::Int32, &[4]));
    graph.operator("SHAPE", &[input], &[shape], Options::new());
    let scores = graph.apply("RESHAPE", &[input, shape], Options::new());
    graph.output(scores);
    let settings = Settings::new().size(8, 6).mean([0.0; 3]).std([255.0; 3]);
    let mut segmenter = Segmenter::new(load(ModelBuilder::new(graph)), settings).unwrap();
    assert_eq!(
        segmenter
            .segment(Frame::new(&[0, 255, 0], 1, 1, 3))
            .unwrap()
            .mask,
        [1]
    );
}

#[test]
fn a_yolox_that_was_quantized_to_probabilities_is_refused() {
    let yolox = model(picture(&INPUT), |graph| {
        let spec = |fields| quantized(ElementType::Int8, &[1, CELLS, fields], 1.0 / 256.0, -128);
        let parts =
            [4, 1, 2].map(|fields| graph.constant_as(spec(fields), &vec![0i8; CELLS * fields]));
        let joined = graph.tensor(spec(7));
        graph.operator(
            "CONCATENATION",
            &parts,
            &[joined],
            Options::new().with("axis", 2),
        );
        let reals = node(
            graph,
            "DEQUANTIZE",
            &[joined],
            &[1, CELLS, 7],
            Options::new(),
        );
        graph.output(reals);
    });
    assert_says(
        Detector::new(load(yolox), Settings::new()),
        &["YOLOX", "float model"],
    );
}

#[test]
fn raw_grids_are_refused_by_name() {
    let grids = |shapes: &[&[usize]]| {
        load(model(picture(&[1, 64, 64, 3]), |graph| {
            for shape in shapes {
                give(graph, &vec![0.0f32; shape.iter().product()], shape);
            }
        }))
    };
    let told = || Settings::new().mean([0.0; 3]).std([255.0; 3]);
    for shapes in [
        &[&[1, 8, 8, 255][..], &[1, 4, 4, 255], &[1, 2, 2, 255]][..],
        &[&[1, 18, 2, 2], &[1, 18, 8, 8], &[1, 18, 4, 4]],
        &[&[1, 3, 4, 4, 7], &[1, 3, 2, 2, 7]],
        &[&[1, 4, 4, 30]],
    ] {
        assert_says(Detector::new(grids(shapes), told()), &["YOLO", "anchors"]);
        assert_says(Segmenter::new(grids(shapes), told()), &["YOLO", "anchors"]);
    }
    let heat_maps = Segmenter::new(grids(&[&[1, 16, 16, 17]]), told());
    assert_says(heat_maps, &["heat map"]);
    let labels = Labels::parse(&"thing\n".repeat(21)).unwrap();
    assert!(Segmenter::new(grids(&[&[1, 4, 4, 21]]), told().labels(labels)).is_ok());
}

#[test]
fn raw_grids_that_are_only_joined_are_refused_too() {
    let mut graph = GraphBuilder::new();
    let input = graph.input(picture(&INPUT));
    let filter = graph.constant(&[0.5f32; 18 * 3], &[18, 1, 1, 3]);
    let bias = graph.constant(&[0.0f32; 18], &[18]);
    let grids = [8, 16, 32].map(|stride| {
        let side = 32 / stride as usize;
        let options = Options::new()
            .with("stride_w", stride)
            .with("stride_h", stride);
        let grid = node(
            &mut graph,
            "CONV_2D",
            &[input, filter, bias],
            &[1, side, side, 18],
            options,
        );
        let shape = graph.constant(&[1, -1, 6], &[3]);
        node(
            &mut graph,
            "RESHAPE",
            &[grid, shape],
            &[1, 3 * side * side, 6],
            Options::new(),
        )
    });
    let joined = join(&mut graph, &grids, &[1, 3 * CELLS, 6], 1);
    graph.output(joined);
    let reading = Reading::new(
        Task::Detect,
        &read(ModelBuilder::new(graph)),
        &Settings::new(),
    );
    assert_says(reading, &["YOLO", "anchors"]);
}

#[test]
fn yolov4_has_three_rows_for_each_cell_and_a_product_of_sigmoids() {
    const ROWS: usize = 3 * (4 + 1);
    let yolo = model(picture(&INPUT), |graph| {
        let mut last_row = |operator, filler, numbers: &[f32]| {
            let values = table(ROWS, filler, &[(ROWS - 1, numbers)]);
            let constant = graph.constant(&values, &[1, ROWS, numbers.len()]);
            graph.apply(operator, &[constant], Options::new())
        };
        let centres = last_row("ABS", 0.0, &[16.0, 16.0]);
        let sizes = last_row("EXP", 0.0, &[16f32.ln(), 16f32.ln()]);
        let objectness = last_row("LOGISTIC", -9.0, &[9f32.ln()]);
        let classes = last_row("LOGISTIC", -9.0, &[-9.0, 9f32.ln()]);
        let boxes = join(graph, &[centres, sizes], &[1, ROWS, 4], 2);
        let scores = node(
            graph,
            "MUL",
            &[objectness, classes],
            &[1, ROWS, 2],
            Options::new(),
        );
        graph.output(boxes);
        graph.output(scores);
    });
    assert_eq!(objects(load(yolo), Settings::new()), [(1, 81, MIDDLE)]);
}
