//! From photo to answer on Coral's own models, against the results that Coral publishes or LiteRT
//! computes.

use std::fs;

use runecoral::{
    InferenceContext,
    tasks::{
        Bounds, Detector, Frame, PixelFormat, PoseEstimator, Segmenter, Settings,
        image::{
            DynamicImage, ImageEncoder, ImageFormat, RgbImage, codecs::jpeg::JpegEncoder, imageops,
        },
        open_photo,
    },
};
use runecoral_testing::heap::assert_reuses_buffers;
use serde_json::Value;

use crate::support::{Scratch, assert_fails, json, runecoral};

crate::tests!(
    the_compiled_bird_model_falls_back_and_names_the_parrot,
    mobilenet_names_the_cat,
    the_lstm_forgets_each_digit,
    ssd_finds_the_published_objects,
    photos_on_their_side_are_turned_upright,
    the_parrot_is_known_in_other_formats,
    deeplab_overlaps_the_true_mask,
    movenet_matches_the_recorded_keypoints,
    posenet_matches_the_recorded_keypoints,
    each_model_names_its_own_command,
    later_frames_allocate_nothing,
    an_nv12_frame_gives_the_objects_of_its_rgb_original,
);

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/coral");
const BIRDS: &str = "mobilenet_v2_1.0_224_inat_bird_quant";
const SSD: &str = "coco_ssd_mobilenet_v1_1.0_quant_2018_06_29";
const DEEPLAB: &str = "deeplabv3_mnv2_dm05_pascal_quant";
const MOVENET: &str = "movenet_single_pose_lightning_ptq";
const POSENET: &str = "posenet_mobilenet_v1_075_353_481_16_quant_decoder";

fn file(name: &str) -> String {
    format!("{FOLDER}/{name}")
}

fn model(stem: &str) -> String {
    format!("{FOLDER}/{stem}.tflite")
}

fn results(task: &str, stem: &str, photo: &str) -> Vec<Value> {
    json(&[task, "--model", &model(stem), photo])["results"]
        .as_array()
        .unwrap()
        .clone()
}

fn number(value: &Value) -> f32 {
    value.as_f64().unwrap() as f32
}

fn size(photo: &str) -> [f32; 2] {
    let photo = open_photo(photo).unwrap();
    [photo.width() as f32, photo.height() as f32]
}

/// The expected box is in fractions of the photo.
#[track_caller]
fn assert_found(found: &Value, label: &str, photo: &str, [top, left, bottom, right]: [f32; 4]) {
    let [width, height] = size(photo);
    let expected = Bounds {
        left: left * width,
        top: top * height,
        right: right * width,
        bottom: bottom * height,
    };
    let [left, top, right, bottom] =
        ["left", "top", "right", "bottom"].map(|side| number(&found["box"][side]));
    assert_eq!(found["label"], label);
    assert!(
        expected.intersection_over_union(&Bounds {
            left,
            top,
            right,
            bottom
        }) >= 0.8,
        "{found}"
    );
}

fn the_compiled_bird_model_falls_back_and_names_the_parrot() {
    let finished = runecoral(&[
        "classify",
        "--json",
        "--model",
        &model(&format!("{BIRDS}_edgetpu")),
        &file("parrot.jpg"),
    ]);
    assert!(
        finished.stderr.starts_with("warning: "),
        "{}",
        finished.stderr
    );
    let line = &finished.lines()[0];
    assert_eq!(
        (&line["backend"], &line["results"][0]["index"]),
        (&"cpu".into(), &923.into())
    );
    assert!(
        line["results"][0]["label"]
            .as_str()
            .unwrap()
            .starts_with("Ara macao")
    );
}

fn mobilenet_names_the_cat() {
    assert_eq!(
        results("classify", "mobilenet_v1_0.25_128_quant", &file("cat.bmp"))[0]["index"],
        283
    );
}

fn the_lstm_forgets_each_digit() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/assets/digit.png");
    // It was trained on light digits on black.
    let inverted = ["--mean", "245", "--std", "-210"];
    let args = [
        "classify",
        "--json",
        "--model",
        &model("keras_lstm_mnist_ptq"),
        sample,
        sample,
    ];
    let lines = runecoral(&[&args[..], &inverted].concat()).lines();
    assert_eq!(lines[0]["results"][0]["index"], 3);
    assert_eq!(lines[0]["results"], lines[1]["results"]);
}

fn ssd_finds_the_published_objects() {
    let [cat, street, portrait] = ["cat.bmp", "street.bmp", "grace_hopper.bmp"].map(file);
    assert_found(
        &results("detect", SSD, &cat)[0],
        "cat",
        &cat,
        [0.131, 0.081, 0.977, 0.708],
    );
    let cars = results("detect", SSD, &street);
    assert_found(&cars[0], "car", &street, [0.586, 0.198, 0.791, 0.491]);
    assert_eq!(cars[1]["label"], "car");
    let found = results("detect", SSD, &portrait);
    assert_eq!([&found[0]["label"], &found[1]["label"]], ["person", "tie"]);
}

fn photos_on_their_side_are_turned_upright() {
    let scratch = Scratch::new();
    let on_its_side = |name: &str| {
        let turned = imageops::rotate270(&open_photo(file(name)).unwrap());
        let mut jpeg = Vec::new();
        let mut encoder = JpegEncoder::new_with_quality(&mut jpeg, 95);
        // A TIFF directory with one entry: orientation 6, a quarter turn clockwise.
        encoder
            .set_exif_metadata(
                b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0".into(),
            )
            .unwrap();
        encoder.encode_image(&turned).unwrap();
        scratch.write(name, jpeg)
    };
    assert_eq!(
        results("classify", BIRDS, &on_its_side("parrot.jpg"))[0]["index"],
        923
    );
    let found = results("detect", SSD, &on_its_side("cat.bmp"));
    assert_found(
        &found[0],
        "cat",
        &file("cat.bmp"),
        [0.131, 0.081, 0.977, 0.708],
    );
}

fn the_parrot_is_known_in_other_formats() {
    let (scratch, parrot) = (
        Scratch::new(),
        DynamicImage::from(open_photo(file("parrot.jpg")).unwrap()),
    );
    let deep = DynamicImage::from(parrot.to_rgba16());
    for (photo, format) in [
        (&deep, ImageFormat::Png),
        (&parrot, ImageFormat::Bmp),
        (&parrot, ImageFormat::WebP),
    ] {
        photo
            .save_with_format(scratch.path("parrot.jpg"), format)
            .unwrap();
        assert_eq!(
            results("classify", BIRDS, &scratch.path("parrot.jpg"))[0]["index"],
            923,
            "{format:?}"
        );
    }
}

fn deeplab_overlaps_the_true_mask() {
    let (photo, labels) = (
        file("bird_segmentation.bmp"),
        file("pascal_voc_segmentation_labels.txt"),
    );
    let context = InferenceContext::builder()
        .load_file(model(DEEPLAB))
        .unwrap();
    let mut segmenter = Segmenter::new(context, Settings::new()).unwrap();
    let mask = &segmenter
        .segment(&open_photo(&photo).unwrap())
        .unwrap()
        .mask;
    let truth = open_photo(file("bird_segmentation_mask.bmp")).unwrap();
    assert_eq!(mask.len(), truth.pixels().len());
    let equal = mask
        .iter()
        .zip(truth.pixels())
        .filter(|&(&class, pixel)| class == u16::from(pixel[0]))
        .count();
    assert!(equal as f64 / (2 * mask.len() - equal) as f64 > 0.9);

    let bird = &json(&[
        "segment",
        "--model",
        &model(DEEPLAB),
        "--labels",
        &labels,
        &photo,
    ])["results"][1];
    assert_eq!(bird["label"], "bird");
    assert!(
        (number(&bird["share"]) - 46448.0 / (513.0 * 513.0)).abs() < 0.005,
        "{bird}"
    );
}

/// Compares the keypoints whose score is above `sure` both here and in Coral's recording, and
/// counts them.
fn matching_keypoints(stem: &str, photo: &str, poses: &[Value], sure: f32) -> usize {
    let [width, height] = size(photo);
    let mut compared = 0;
    for row in recording(stem) {
        let [pose, _, keypoint, score, x, y] = row;
        let ours = &poses[pose as usize]["keypoints"][keypoint as usize];
        if score > sure && number(&ours["score"]) > sure {
            let distance = f32::max(
                (number(&ours["x"]) / width - x).abs(),
                (number(&ours["y"]) / height - y).abs(),
            );
            assert!(distance <= 0.04, "{ours} is {distance} from {row:?}");
            compared += 1;
        }
    }
    compared
}

/// Rows of pose, its score, keypoint, its score, x and y.
fn recording(stem: &str) -> Vec<[f32; 6]> {
    let row = |line: &str| {
        line.split(',')
            .map(|cell| cell.parse().unwrap())
            .collect::<Vec<_>>()
            .try_into()
            .unwrap()
    };
    fs::read_to_string(file(&format!("{stem}_reference.csv")))
        .unwrap()
        .lines()
        .skip(1)
        .map(row)
        .collect()
}

fn movenet_matches_the_recorded_keypoints() {
    let photo = file("squat.bmp");
    let poses = results("pose", MOVENET, &photo);
    assert_eq!(poses[0]["keypoints"][0]["name"], "nose");
    assert!(matching_keypoints(MOVENET, &photo, &poses, 0.4) >= 8);
}

fn posenet_matches_the_recorded_keypoints() {
    let photo = file("posenet_test_image.png");
    let poses = results("pose", POSENET, &photo);
    for [pose, score, ..] in recording(POSENET) {
        assert!(
            (number(&poses[pose as usize]["score"]) - score).abs() <= 0.1,
            "pose {pose}"
        );
    }
    assert!(matching_keypoints(POSENET, &photo, &poses, 0.7) >= 17);
}

fn later_frames_allocate_nothing() {
    let load = |stem| InferenceContext::builder().load_file(model(stem)).unwrap();
    // The first frame has nothing to find, and the second has people.
    let people = open_photo(file("posenet_test_image.png")).unwrap();
    let frames = [RgbImage::new(people.width(), people.height()), people];
    let mut frames = frames.iter().cycle();
    let mut detector = Detector::new(load(SSD), Settings::new()).unwrap();
    assert_reuses_buffers(|| _ = detector.detect(frames.next().unwrap()).unwrap());
    let mut segmenter = Segmenter::new(load(DEEPLAB), Settings::new()).unwrap();
    assert_reuses_buffers(|| _ = segmenter.segment(frames.next().unwrap()).unwrap());
    for stem in [MOVENET, POSENET] {
        let mut estimator = PoseEstimator::new(load(stem), Settings::new()).unwrap();
        assert_reuses_buffers(|| _ = estimator.estimate(frames.next().unwrap()).unwrap());
    }
}

fn each_model_names_its_own_command() {
    for (stem, advice) in [
        (SSD, "detect"),
        (DEEPLAB, "segment"),
        (MOVENET, "pose"),
        ("split_concat", "run"),
    ] {
        assert_fails(
            &["classify", "--model", &model(stem), &file("cat.bmp")],
            1,
            &[&format!("`runecoral {advice}`")],
        );
    }
}

fn an_nv12_frame_gives_the_objects_of_its_rgb_original() {
    let photo = open_photo(file("grace_hopper.bmp")).unwrap();
    let enlarged = |x, y| photo[(x * photo.width() / 1920, y * photo.height() / 1080)];
    let original = RgbImage::from_fn(1920, 1080, enlarged);
    // BT.601's weights for the limited range, in 256ths.
    let sample = |pixel: &[u8], [red, green, blue]: [i32; 3], offset: i32| {
        let sum =
            red * i32::from(pixel[0]) + green * i32::from(pixel[1]) + blue * i32::from(pixel[2]);
        (((sum + 128) >> 8) + offset) as u8
    };
    let mut nv12: Vec<u8> = original
        .chunks(3)
        .map(|pixel| sample(pixel, [66, 129, 25], 16))
        .collect();
    for pixel in original
        .chunks(3 * 1920)
        .step_by(2)
        .flat_map(|row| row.chunks(6))
    {
        nv12.extend([[-38, -74, 112], [112, -94, -18]].map(|weights| sample(pixel, weights, 128)));
    }

    let context = InferenceContext::builder().load_file(model(SSD)).unwrap();
    let mut detector = Detector::new(context, Settings::new().threshold(0.5)).unwrap();
    let expected = detector.detect(&original).unwrap().to_vec();
    let frame = Frame::from_bytes(PixelFormat::Nv12, &nv12, 1920, 1080, 1920);
    let found = detector.detect(frame).unwrap();
    assert!(
        !found.is_empty() && found.len() == expected.len(),
        "{found:?} {expected:?}"
    );
    for (found, expected) in found.iter().zip(&expected) {
        let overlap = found.bounds.intersection_over_union(&expected.bounds);
        let is_same = found.index == expected.index && (found.score - expected.score).abs() < 0.05;
        assert!(is_same && overlap > 0.9, "{found:?} {expected:?}");
    }
}
