//! Video on stdin, masks and captions.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

use runecoral::{
    ElementType, GraphBuilder, ModelBuilder, TensorElement, TensorSpec,
    tasks::{
        image::{self, Rgb, RgbImage},
        open_photo,
    },
};

use crate::{
    images::{DIGITS, SAMPLE},
    support::{Finished, Scratch, assert_fails, command, json, runecoral},
};

crate::tests!(
    each_frame_gets_a_line,
    a_frame_is_answered_before_the_next_arrives,
    a_bad_stream_fails_after_its_whole_frames,
    the_raw_mask_holds_the_classes,
    captions_hide_no_small_box,
);

/// A stream of the sample digit, whose U and V take `1 / chroma` of its bytes each.
fn stream(parameters: &str, chroma: usize, frames: usize) -> Vec<u8> {
    let photo = image::imageops::thumbnail(&open_photo(SAMPLE).unwrap(), 28, 28);
    let mut frame = b"FRAME\n".to_vec();
    frame.extend(photo.pixels().map(|pixel| pixel[1]));
    frame.extend(vec![
        128;
        (2 * 28 * 28usize).checked_div(chroma).unwrap_or(0)
    ]);
    let header = format!("YUV4MPEG2 W28 H28 F25:1 Ip {parameters}\n");
    [header.into_bytes(), frame.repeat(frames)].concat()
}

fn classify(input: &[u8], args: &[&str]) -> Finished {
    let scratch = Scratch::new();
    let mut command = command(&[&["classify", "-m", DIGITS, "-"], args].concat());
    command.stdin(File::open(scratch.write("video.y4m", input)).unwrap());
    Finished::of(command)
}

fn each_frame_gets_a_line() {
    for (parameters, chroma) in [
        ("", 4),
        ("C420jpeg XCOLORRANGE=FULL", 4),
        ("C422", 2),
        ("C444", 1),
        ("Cmono", 0),
    ] {
        let finished = classify(&stream(parameters, chroma, 3), &["--json"]);
        assert_eq!(
            (finished.status, finished.lines().len()),
            (0, 3),
            "{}",
            finished.stderr
        );
        for (number, line) in finished.lines().iter().enumerate() {
            assert_eq!(line["frame"], number);
            assert_eq!(line["results"][0]["label"], "3", "{parameters}");
        }
    }
    let scratch = Scratch::new();
    let text = classify(&stream("", 4, 2), &["--output", &scratch.path("drawn")]).stdout;
    assert_eq!(
        text.lines()
            .filter(|line| line.contains("3 (class 3)"))
            .count(),
        2
    );
    assert_eq!(text.lines().count(), 2);
    assert_eq!(
        open_photo(scratch.path("drawn/frame-000001.png"))
            .unwrap()
            .width(),
        28
    );
}

fn a_frame_is_answered_before_the_next_arrives() {
    let mut command = command(&["classify", "-m", DIGITS, "-"]);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .as_mut()
        .unwrap()
        .write_all(&stream("", 4, 1))
        .unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    assert!(line.starts_with("frame 0"), "{line}");
    assert!(child.wait().unwrap().success());
}

fn a_bad_stream_fails_after_its_whole_frames() {
    let whole = stream("", 4, 3);
    for (input, lines, cause) in [
        (&whole[..whole.len() - 1], 2, "cut short in frame 2"),
        (&[&whole[..], b"FRA"].concat(), 3, "cut short in frame 3"),
        (
            &[&whole[..], b"other\n"].concat(),
            3,
            "frame 3 does not start",
        ),
        (&whole[..12], 0, "header is cut short"),
        (b"", 0, "empty"),
        (b"\xff\xd8\xff\xe0", 0, "not a YUV4MPEG2"),
        (b"YUV4MPEG2 W28\n", 0, "size"),
        (b"YUV4MPEG2 W2 H2 C420p10\n", 0, "-pix_fmt yuv420p"),
        (b"YUV4MPEG2 W4000000000 H4000000000\n", 0, "over the limit"),
    ] {
        let finished = classify(input, &["--json"]);
        assert_eq!(
            (finished.status, finished.lines().len()),
            (1, lines),
            "{cause}"
        );
        assert!(finished.stderr.contains(cause), "{}", finished.stderr);
    }
    assert_fails(&["classify", "-"], 2, &["--model"]);
    assert_fails(
        &["classify", "-m", DIGITS, "-", SAMPLE],
        2,
        &["the only IMAGE"],
    );
}

/// Writes a model that gives these values, and a black photo of 200 by 200 pixels.
fn model_and_photo<T: TensorElement>(
    scratch: &Scratch,
    values: &[T],
    shape: &[usize],
) -> [String; 2] {
    let mut graph = GraphBuilder::new();
    graph.input(TensorSpec::new(
        "picture",
        ElementType::UInt8,
        &[1, 32, 32, 3],
    ));
    let output = graph.constant(values, shape);
    graph.output(output);
    RgbImage::new(200, 200)
        .save(scratch.path("black.png"))
        .unwrap();
    let model = ModelBuilder::new(graph).to_bytes().unwrap();
    [
        scratch.write("model.tflite", model),
        scratch.path("black.png"),
    ]
}

fn the_raw_mask_holds_the_classes() {
    let scratch = Scratch::new();
    let mask = scratch.path("mask.png");
    for last in [7, 300] {
        let [model, photo] = model_and_photo(&scratch, &[0i64, 1, 2, last], &[1, 2, 2]);
        assert_eq!(
            json(&["segment", "-m", &model, &photo, "--mask", &mask])["mask"],
            *mask
        );
        let classes: Vec<i64> = match image::open(&mask).unwrap() {
            image::DynamicImage::ImageLuma8(bytes) => {
                bytes.iter().map(|&class| class.into()).collect()
            }
            wide => wide
                .into_luma16()
                .iter()
                .map(|&class| class.into())
                .collect(),
        };
        assert_eq!(
            [0, 199, 199 * 200, 200 * 200 - 1].map(|at| classes[at]),
            [0, 1, 2, last]
        );
        assert_fails(
            &["segment", "-m", &model, &photo, "--mask", "mask.jpg"],
            2,
            &[".png"],
        );
        assert_fails(
            &["segment", "-m", &model, &photo, "--mask", &photo],
            1,
            &["would overwrite"],
        );
    }
}

fn captions_hide_no_small_box() {
    let scratch = Scratch::new();
    // One at the top edge, and one right above another.
    let corners = [(0, 0), (100, 100), (100, 86), (120, 114)];
    let row = |(x, y): (u32, u32)| {
        let [left, top, right, bottom] = [x, y, x + 12, y + 12].map(|edge| edge as f32 / 200.0);
        [left, top, right, bottom, 0.9, 0.0]
    };
    let [model, photo] = model_and_photo(&scratch, corners.map(row).as_flattened(), &[1, 4, 6]);
    let drawn = scratch.path("drawn.png");
    assert_eq!(
        runecoral(&["detect", "-m", &model, &photo, "--output", &drawn]).status,
        0
    );
    let drawing = open_photo(drawn).unwrap();
    let is_painted = |pixel: &Rgb<u8>| pixel.0 != [0; 3];
    for (x, y) in corners {
        let inside = image::imageops::crop_imm(&drawing, x + 3, y + 3, 6, 6).to_image();
        assert!(!inside.pixels().any(is_painted), "({x}, {y})");
    }
    // More than the outlines, so the captions are there.
    assert!(drawing.pixels().filter(|pixel| is_painted(pixel)).count() > 3000);
}
