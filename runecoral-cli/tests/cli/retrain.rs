//! `retrain`, and `classify --explain`.

use std::{fs, path::Path};

use itertools::Itertools;
use runecoral::{Model, TensorSpec, tasks::open_photo};
use runecoral_testing::{fixtures, learning::*};
use serde_json::json;

use crate::support::{Finished, Scratch, assert_fails, command, json, runecoral};

crate::tests!(
    a_folder_becomes_a_model_that_classify_reads,
    the_table_shows_each_mistake_and_escapes_names,
    classes_can_be_added_later,
    bad_outputs_are_found_before_the_work,
    mistakes_in_the_arguments_are_bad_usage,
    a_compiled_classifier_says_what_the_result_runs_on,
    explain_draws_the_heat_and_replaces_nothing,
);

/// On the stand-in for libedgetpu.
pub mod device {
    use super::*;

    crate::tests!(embeddings_come_from_the_device, scores_are_the_last_resort);

    fn on_device(args: &[&str]) -> Finished {
        let mut command = command(args);
        command.env("RUNECORAL_LIBEDGETPU", fixtures::stand_in());
        let finished = Finished::of(command);
        assert_eq!(finished.status, 0, "{}", finished.stderr);
        finished
    }

    /// The stand-in's numbers are a hash of the photo, so a head learned from them knows its own
    /// photos on the device, and one learned from the twin's would not.
    fn embeddings_come_from_the_device() {
        let rig = Rig::new(End::Pooled, 2);
        let compiled = rig.compile();
        let report = &on_device(&[
            "retrain",
            &compiled,
            &rig.folder,
            "-o",
            &rig.output,
            "--json",
        ])
        .lines()[0];
        assert_eq!(
            [&report["backend"], &report["compiled"]],
            [&json!("edgetpu"), &json!(true)]
        );
        fs::remove_file(&rig.model).unwrap();
        for class in ["blue", "green", "red"] {
            let photos = format!("{}/{class}", rig.folder);
            for line in on_device(&["classify", &rig.output, &photos, "--json"]).lines() {
                assert_eq!(line["backend"], "edgetpu");
                assert_eq!(line["results"][0]["label"], class);
            }
        }
        assert_eq!(
            json(&["classify", &rig.output, &rig.photo("red")])["backend"],
            "cpu"
        );
    }

    fn scores_are_the_last_resort() {
        let rig = Rig::new(End::ConvSoftmax, 2);
        let compiled = rig.compile();
        fs::remove_file(&rig.model).unwrap();
        let finished = on_device(&["retrain", &compiled, &rig.folder, "-o", &rig.output]);
        assert!(
            finished.stderr.contains("learned from the scores"),
            "{}",
            finished.stderr
        );
        assert!(
            finished.stdout.contains("runs on an Edge TPU"),
            "{}",
            finished.stdout
        );
    }
}

/// With Coral's models.
pub mod coral {
    use super::*;
    use crate::coral::FOLDER;

    crate::tests!(
        the_parrot_is_what_decides,
        the_bird_model_learns_other_things
    );

    fn birds() -> String {
        format!("{FOLDER}/mobilenet_v2_1.0_224_inat_bird_quant_edgetpu.tflite")
    }

    fn the_parrot_is_what_decides() {
        let scratch = Scratch::new();
        let photo = format!("{FOLDER}/parrot.jpg");
        let line = json(&[
            "classify",
            &birds(),
            &photo,
            "--explain",
            "--output",
            &scratch.path("heat.bmp"),
        ]);
        let heat = |row: usize, column: usize| line["heat"][row][column].as_f64().unwrap();
        // Its neck, and the corners.
        assert!(heat(2, 4).max(heat(2, 5)) > 0.5, "{line}");
        assert!(
            [heat(0, 0), heat(6, 0), heat(6, 6)]
                .iter()
                .all(|&heat| heat < 0.2),
            "{line}"
        );
    }

    fn the_bird_model_learns_other_things() {
        let scratch = Scratch::new();
        let names = ["cat", "grace_hopper", "street"];
        for name in names {
            fs::create_dir_all(scratch.path(&format!("photos/{name}"))).unwrap();
            let mut photo = open_photo(format!("{FOLDER}/{name}.bmp")).unwrap();
            runecoral::tasks::image::imageops::flip_horizontal_in_place(&mut photo);
            photo
                .save(scratch.path(&format!("photos/{name}/mirrored.bmp")))
                .unwrap();
        }
        let output = scratch.path("new.tflite");
        json(&["retrain", &birds(), &scratch.path("photos"), "-o", &output]);
        for name in names {
            let line = json(&["classify", &output, &format!("{FOLDER}/{name}.bmp")]);
            assert_eq!(line["results"][0]["label"], name);
        }
    }
}

struct Rig {
    scratch: Scratch,
    model: String,
    folder: String,
    output: String,
}

impl Rig {
    fn new(end: End, photos: usize) -> Rig {
        let scratch = Scratch::new();
        write_colours(Path::new(&scratch.path("photos")), photos);
        Rig {
            model: scratch.write("net.tflite", network(Numbers::UInt8, end).bytes()),
            folder: scratch.path("photos"),
            output: scratch.path("new.tflite"),
            scratch,
        }
    }

    /// Writes a compiled model beside the model, which is then its twin.
    fn compile(&self) -> String {
        let twin = Model::from_file(&self.model).unwrap();
        let inputs = twin.inputs().map(TensorSpec::from).collect_vec();
        let outputs = twin.outputs().map(TensorSpec::from).collect_vec();
        self.scratch.write(
            "net_edgetpu.tflite",
            fixtures::node("", &inputs, &outputs).bytes(),
        )
    }

    fn photo(&self, class: &str) -> String {
        format!("{}/{class}/0.bmp", self.folder)
    }

    fn retrain<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        [
            &[
                "retrain",
                "--model",
                &self.model,
                &self.folder,
                "--output",
                &self.output,
            ],
            more,
        ]
        .concat()
    }
}

fn a_folder_becomes_a_model_that_classify_reads() {
    let rig = Rig::new(End::ConvSoftmax, 10);
    let broken = rig.scratch.write("photos/red/broken.jpg", "");
    for method in ["last-layer", "imprint", "fine-tune"] {
        let finished =
            runecoral(&rig.retrain(&["--method", method, "--hold-out", "0.2", "--json"]));
        assert_eq!(finished.status, 0, "{}", finished.stderr);
        assert!(
            finished
                .stderr
                .contains(&format!("warning: {broken} is left out"))
        );
        assert!(finished.stderr.contains("embedded 31 of 31 photos"));
        let [report] = finished.lines().try_into().unwrap();
        assert_eq!(report["method"], method);
        assert_eq!(report["accuracy"], 1.0);
        assert_eq!(
            report["confusion"],
            json!([[2, 0, 0], [0, 2, 0], [0, 0, 2]])
        );
        assert_eq!(
            report["classes"][1],
            json!({"label": "green", "trained": 8, "tested": 2, "correct": 2, "accuracy": 1.0})
        );
        assert_eq!(report["left_out"][0]["path"], broken);
        assert_eq!(report["bytes"], fs::metadata(&rig.output).unwrap().len());
        assert_eq!(
            json(&["classify", &rig.output, &rig.photo("green")])["results"][0]["label"],
            "green"
        );
    }
}

fn the_table_shows_each_mistake_and_escapes_names() {
    let rig = Rig::new(End::Pooled, 2);
    let name = if cfg!(windows) { "red" } else { "red\u{1b}[2J" };
    fs::rename(
        rig.scratch.path("photos/red"),
        rig.scratch.path(&format!("photos/{name}")),
    )
    .unwrap();
    let test = rig.scratch.path("test");
    write_class(&Path::new(&test).join("blue"), BLUE, 5);
    rig.scratch
        .write("test/blue/odd.bmp", photo(50, &|_, _| RED));
    let text = runecoral(&rig.retrain(&["--test", &test])).stdout;
    let lines = text.lines().collect_vec();
    assert_eq!(
        lines[1],
        "trained  tested  accuracy  as 0  as 1  as 2  class"
    );
    assert_eq!(
        lines[2],
        "      2       4     75.0%     3     0     1  0 blue"
    );
    assert!(
        lines[5].starts_with("accuracy: 75.0% of 4 photos"),
        "{text}"
    );
    assert!(!text.contains('\u{1b}'));

    for number in 0..20 {
        write_class(
            &Path::new(&rig.folder).join(format!("shade {number}")),
            [10 * number; 3],
            1,
        );
    }
    let text = runecoral(&rig.retrain(&["--test", &test])).stdout;
    assert!(text.contains("75.0%  0 blue; 1 as red"), "{text}");
}

fn classes_can_be_added_later() {
    let rig = Rig::new(End::DenseSoftmax, 2);
    json(&rig.retrain(&["--method", "imprint"]));
    let later = rig.scratch.path("later");
    write_class(&Path::new(&later).join("yellow"), [220, 220, 40], 1);
    let more = rig.scratch.path("more.tflite");
    assert_fails(
        &["retrain", &rig.output, &later, "-o", &more],
        1,
        &["only one class", "add-classes"],
    );
    json(&[
        "retrain",
        &rig.output,
        &later,
        "-o",
        &more,
        "--method",
        "add-classes",
    ]);
    for (photo, label) in [
        (format!("{later}/yellow"), "yellow"),
        (rig.photo("red"), "red"),
    ] {
        assert_eq!(
            json(&["classify", &more, &photo])["results"][0]["label"],
            label
        );
    }
}

fn bad_outputs_are_found_before_the_work() {
    let rig = Rig::new(End::Pooled, 2);
    let compiled = rig.compile();
    let link = rig.scratch.path("link.tflite");
    fs::hard_link(&compiled, &link).unwrap();
    let cases = [
        (&compiled, "overwrite the model"),
        (&link, "overwrite the model"),
        (&rig.model, "overwrite the twin"),
        (&rig.photo("red"), "overwrite a photo"),
        (&rig.folder, "cannot write"),
        (&rig.scratch.path("absent/new.tflite"), "cannot write"),
    ];
    for (output, phrase) in cases {
        let before = fs::read(output).ok();
        let finished = runecoral(&["retrain", &compiled, &rig.folder, "-o", output]);
        assert_eq!(finished.status, 1);
        assert!(finished.stderr.contains(phrase), "{}", finished.stderr);
        assert!(!finished.stderr.contains("embedded"));
        assert_eq!(fs::read(output).ok(), before);
    }

    fs::write(&rig.output, "the old model").unwrap();
    fs::create_dir(rig.scratch.path("photos/empty")).unwrap();
    assert_fails(&rig.retrain(&[]), 1, &["\"empty\" has no photos"]);
    assert_eq!(fs::read(&rig.output).unwrap(), b"the old model");
    let mut names = fs::read_dir(rig.scratch.path(""))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    assert!(!names.any(|name| name.to_string_lossy().starts_with('.')));
}

fn mistakes_in_the_arguments_are_bad_usage() {
    let rig = Rig::new(End::Pooled, 1);
    assert_fails(
        &["retrain", &rig.folder, "-o", &rig.output],
        2,
        &["no MODEL"],
    );
    assert_fails(
        &["retrain", &rig.model, "-o", &rig.output],
        2,
        &["one FOLDER"],
    );
    assert_fails(
        &rig.retrain(&["--method", "imprint", "--layers", "2"]),
        2,
        &["--layers is for"],
    );
    assert_fails(&rig.retrain(&["--hold-out", "20"]), 2, &["under 1"]);
    assert_fails(
        &rig.retrain(&["--labels", "order.txt"]),
        2,
        &["--labels is for"],
    );
}

fn a_compiled_classifier_says_what_the_result_runs_on() {
    let rig = Rig::new(End::ConvSoftmax, 2);
    let finished = runecoral(&["retrain", &rig.compile(), &rig.folder, "-o", &rig.output]);
    assert!(
        finished.stderr.contains("from its twin on the CPU"),
        "{}",
        finished.stderr
    );
    assert!(
        finished.stdout.ends_with("which runs on the CPU\n"),
        "{}",
        finished.stdout
    );
}

fn explain_draws_the_heat_and_replaces_nothing() {
    let rig = Rig::new(End::Pooled, 3);
    json(&["retrain", &rig.compile(), &rig.folder, "-o", &rig.output]);
    let mixed = rig.scratch.write(
        "mixed.bmp",
        photo(1, &|x, _| if x < 6 { BLUE } else { RED }),
    );
    for name in ["explained-mixed.png", "explained-mixed-2.png"] {
        let mut command = command(&["classify", &rig.output, &mixed, "--explain", "--json"]);
        command.current_dir(rig.scratch.path(""));
        let [line] = Finished::of(command).lines().try_into().unwrap();
        assert_eq!(line["output"], name);
        assert_eq!(line["results"][0]["label"], "red");
        let heat = |column: usize| line["heat"][1][column].as_f64().unwrap();
        assert!(heat(2) > 2.0 * heat(0), "{line}");
        let [before, after] =
            [&mixed, &rig.scratch.path(name)].map(|file| open_photo(file).unwrap());
        // This pixel is below the caption, and an eighth of the way from one cell to the next.
        let cell = |column: usize| line["heat"][3][column].as_f64().unwrap();
        let tint = (510.0 * (0.875 * cell(2) + 0.125 * cell(3))).min(255.0);
        let [drawn, plain] = [&after, &before].map(|photo| f64::from(photo.get_pixel(10, 15)[0]));
        assert!(
            (drawn - plain.midpoint(tint)).abs() <= 1.0,
            "{drawn} over {plain}: {line}"
        );
    }
}
