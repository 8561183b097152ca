//! The image commands, on the embedded digit model.

use std::{fs, io::Write, process::Stdio};

use runecoral::tasks::{
    image::{Rgb, RgbImage},
    open_photo,
};

use crate::support::{Scratch, assert_fails, command, json, runecoral};

crate::tests!(
    names_the_embedded_digit,
    reads_photos_in_every_form,
    reports_unreadable_images_and_goes_on,
    refuses_a_model_of_another_task,
    labels_stay_text,
    warns_of_a_wrong_label_count,
    mean_and_std_override_the_convention,
    drawings_overwrite_no_photo,
    survives_a_closed_pipe,
    reads_a_photo_from_a_pipe,
    bad_usage_exits_with_2,
    the_demo_answers_only_for_digits,
    names_the_pictures_of_a_folder_that_it_cannot_read,
    every_command_takes_the_model_in_both_ways,
    inspect_gives_each_decision_its_evidence,
    generates_completions,
);

pub const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/assets/digits.tflite");
pub const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/assets/digit.png");
const FORMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");

fn names_the_embedded_digit() {
    let line = json(&["classify", "--top", "4"]);
    assert_eq!(line["backend"], "cpu");
    assert_eq!(line["results"].as_array().unwrap().len(), 4);
    assert_eq!(line["results"][0]["label"], "3");
    assert!(line["results"][0]["score"].as_f64().unwrap() > 0.9);
    assert!(runecoral(&["classify"]).stdout.contains("3 (class 3)"));
    assert_eq!(
        json(&["classify", "--threshold", "0.5"])["results"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

fn reads_a_photo_from_a_pipe() {
    let mut child = command(&["classify", "/dev/stdin"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(&fs::read(SAMPLE).unwrap())
        .unwrap();
    let stdout = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert!(stdout.contains("3 (class 3)"), "{stdout}");
}

fn reads_photos_in_every_form() {
    let finished = runecoral(&["classify", "--json", FORMS]);
    assert_eq!(
        (finished.status, finished.lines().len()),
        (0, 9),
        "{}",
        finished.stderr
    );
    for line in finished.lines() {
        assert_eq!(line["results"][0]["index"], 3, "{line}");
        assert!(
            line["results"][0]["score"].as_f64().unwrap() > 0.9,
            "{line}"
        );
    }
}

fn reports_unreadable_images_and_goes_on() {
    let scratch = Scratch::new();
    let mut huge = fs::read(format!("{FORMS}/bmp-by-another-name.jpg")).unwrap();
    huge[18..26].copy_from_slice([20_000u32.to_le_bytes(); 2].as_flattened());
    let jpeg = fs::read(format!("{FORMS}/grey.jpg")).unwrap();
    // A comment holds the marker of an image's end, as an embedded thumbnail does.
    let cut = [
        &jpeg[..2],
        b"\xff\xfe\0\x04\xff\xd9",
        &jpeg[2..jpeg.len() - 100],
    ]
    .concat();
    let with_trailer = scratch.write("trailer.jpg", [&jpeg[..], b"\xff\xda and a video"].concat());
    let broken = [
        (scratch.write("cut.jpg", cut), "cut short"),
        (scratch.write("empty.png", ""), "the file is empty"),
        (
            scratch.write("text.jpg", "hello"),
            "not a JPEG, PNG, BMP or WebP",
        ),
        (
            scratch.write("huge.bmp", huge),
            "20000×20000 pixels is over the limit",
        ),
        (
            scratch.write("cut.png", &fs::read(SAMPLE).unwrap()[..300]),
            "cannot be decoded",
        ),
        (scratch.path("missing.png"), "os error 2"),
    ];
    let files = broken.iter().map(|(path, _)| path.as_str());
    let finished = runecoral(
        &["classify", "--json"]
            .into_iter()
            .chain(files)
            .chain([&*with_trailer])
            .collect::<Vec<_>>(),
    );
    assert_eq!((finished.status, finished.lines().len()), (1, 1));
    assert_eq!(finished.stderr.lines().count(), broken.len());
    for (line, (path, cause)) in finished.stderr.lines().zip(&broken) {
        assert!(line.contains(path) && line.contains(cause), "{line}");
    }
}

fn refuses_a_model_of_another_task() {
    for task in ["detect", "segment", "pose"] {
        assert_fails(
            &[task, "--model", DIGITS, SAMPLE],
            1,
            &["i8[1,10]", "`runecoral classify`"],
        );
    }
}

fn labels_stay_text() {
    let scratch = Scratch::new();
    let label = "\u{1b}[2J\"três\" \\ \u{9b}!";
    let labels = scratch.write("labels.txt", format!("3 {label}\n9 nine"));
    assert_eq!(
        json(&["classify", "--labels", &labels])["results"][0]["label"],
        label
    );
    for format in [&["--json"][..], &[]] {
        let text = runecoral(&[&["classify", "--labels", &labels], format].concat()).stdout;
        assert!(
            text.contains("três") && !text.contains(['\u{1b}', '\u{9b}']),
            "{text:?}"
        );
    }
}

fn warns_of_a_wrong_label_count() {
    let scratch = Scratch::new();
    let finished = runecoral(&[
        "classify",
        "--json",
        "--labels",
        &scratch.write("labels.txt", "zero\none\n"),
    ]);
    assert!(
        finished
            .stderr
            .contains("cover 2 classes, but the model has 10"),
        "{}",
        finished.stderr
    );
    assert!(finished.lines()[0]["results"][0]["label"].is_null());
}

fn mean_and_std_override_the_convention() {
    let results = |args: &[&str]| json(&[&["classify"], args].concat())["results"].take();
    assert!(
        runecoral(&["inspect", DIGITS])
            .stdout
            .contains("stretch to 28×28 grey; mean 128, std 128")
    );
    assert_eq!(
        results(&["--mean", "128", "--std", "128,128,128"]),
        results(&[])
    );
    assert!(results(&["--mean", "-500"])[0]["score"].as_f64().unwrap() < 0.5);
}

fn drawings_overwrite_no_photo() {
    let scratch = Scratch::new();
    let original = fs::read(SAMPLE).unwrap();
    let [first, second] = ["a.png", "a.jpg"].map(|name| scratch.write(name, &original));
    assert_fails(
        &["classify", &first, "--output", &first],
        1,
        &["would overwrite"],
    );
    assert_eq!(
        runecoral(&["classify", &first, &second, "--output", &scratch.path("")]).status,
        0
    );
    assert_eq!(fs::read(&first).unwrap(), original);
    for name in ["a-2.png", "a-3.png"] {
        let (drawing, photo) = (
            open_photo(scratch.path(name)).unwrap(),
            open_photo(SAMPLE).unwrap(),
        );
        assert!(drawing.dimensions() == photo.dimensions() && drawing != photo);
    }
}

fn survives_a_closed_pipe() {
    for args in [&["classify"][..], &["ops"], &["inspect", DIGITS, "--json"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = command(args)
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert_eq!(
            (
                output.status.code(),
                &*String::from_utf8_lossy(&output.stderr)
            ),
            (Some(0), "")
        );
    }
}

fn bad_usage_exits_with_2() {
    assert_fails(&["detect", SAMPLE], 2, &["--model"]);
    for [option, value] in [
        ["--top", "0"],
        ["--std", "0"],
        ["--threshold", "50"],
        ["--isa", "sse"],
        ["--timeout", "0"],
    ] {
        assert_fails(&["classify", option, value], 2, &[option]);
    }
}

fn the_demo_answers_only_for_digits() {
    let scratch = Scratch::new();
    let photo = scratch.path("photo.png");
    let colour = |x: u32, y: u32| Rgb([4 * x as u8, 4 * y as u8, 90]);
    RgbImage::from_fn(60, 60, colour).save(&photo).unwrap();
    assert_fails(&["classify", &photo], 2, &["digit demo", "--model"]);
    assert_eq!(runecoral(&["classify", "-m", DIGITS, &photo]).status, 0);
    assert!(
        runecoral(&["classify", SAMPLE])
            .stdout
            .contains("digit demo")
    );
}

fn names_the_pictures_of_a_folder_that_it_cannot_read() {
    let scratch = Scratch::new();
    scratch.write("a.HEIC", b"\0\0\0\x18ftypheic\0\0\0\0");
    scratch.write("b", b"II*\0\x08\0\0\0\0\0\0\0\0\0\0\0");
    scratch.write("c.png", fs::read(SAMPLE).unwrap());
    scratch.write("labels.txt", "BMW\nAudi\nFiat\nVolvo\n");
    let finished = runecoral(&["classify", "--json", &scratch.path("")]);
    assert_eq!((finished.status, finished.lines().len()), (1, 1));
    let errors: Vec<_> = finished.stderr.lines().collect();
    assert!(
        matches!(errors[..], [heic, tiff] if heic.contains("a.HEIC: it is HEIC") && tiff.contains("TIFF")),
        "{errors:?}"
    );
}

fn every_command_takes_the_model_in_both_ways() {
    let missing = "/nonexistent/model.tflite";
    for (name, rest) in [
        ("classify", &[SAMPLE][..]),
        ("detect", &[SAMPLE]),
        ("segment", &[SAMPLE]),
        ("pose", &[SAMPLE]),
        ("run", &["--input", "a.npy", "--output-dir", "/nonexistent"]),
        ("bench", &[]),
        ("inspect", &[]),
        ("doctor", &[]),
        ("pack", &[DIGITS, "--output", "/nonexistent/packed.tflite"]),
        (
            "pack",
            &["--twin", DIGITS, "--output", "/nonexistent/packed.tflite"],
        ),
    ] {
        for model in [&["-m", missing][..], &["--model", missing], &[missing]] {
            assert_fails(&[&[name], model, rest].concat(), 1, &[missing]);
        }
    }
    assert_fails(&["inspect"], 2, &["--model"]);
}

fn inspect_gives_each_decision_its_evidence() {
    let decisions = json(&["inspect", "-m", DIGITS, "--fit", "crop"])["decisions"].take();
    let find = |subject: &str| {
        let mut all = decisions.as_array().unwrap().iter();
        let found = all.find(|decision| decision["subject"] == subject).unwrap();
        ["choice", "evidence"].map(|key| found[key].as_str().unwrap())
    };
    assert_eq!(find("fit"), ["crop", "from the settings"]);
    assert_eq!(
        find("scores"),
        ["probabilities", "the graph ends in SOFTMAX"]
    );
    assert!(
        runecoral(&["inspect", DIGITS])
            .stdout
            .contains("labels: 10 (embedded in the model)")
    );
}

fn generates_completions() {
    for shell in ["bash", "zsh", "fish"] {
        let script = runecoral(&["completions", shell]).stdout;
        assert!(
            script.contains("letterbox") && script.contains("inspect"),
            "{shell}"
        );
    }
}
