//! Adding classes, fine-tuning, and what the report counts.

use std::{fs, path::Path};

use runecoral::{
    tasks::{Fit, Labels, Settings, open_photo},
    training::{Method, Progress},
};
use runecoral_testing::learning::*;

use crate::support::*;

#[test]
fn classes_are_added_later_without_the_old_photos() {
    let cases = [
        (Numbers::UInt8, Method::Imprint),
        (Numbers::Float, Method::Imprint),
        (Numbers::Int8, Method::LastLayer),
    ];
    for case @ (numbers, method) in cases {
        let first = colours(3);
        let later = tempfile::tempdir().unwrap();
        fs::rename(first.path().join("red"), later.path().join("red")).unwrap();
        let model = network(numbers, End::TwoDense);
        let model = retraining()
            .method(method)
            .run(&model, first)
            .unwrap()
            .model;
        let added = retraining()
            .method(Method::AddClasses)
            .run(&model, later)
            .unwrap();
        assert_eq!(
            counts(&added),
            [("blue", 0, 0), ("green", 0, 0), ("red", 3, 0)]
        );
        assert_knows_colours(&added.model, case);
    }
}

#[test]
fn imprinting_in_two_parts_gives_the_classes_of_imprinting_at_once() {
    let imprint = |method, model, folder: &Path| {
        retraining()
            .method(method)
            .hold_out(0.0)
            .run(model, folder)
            .unwrap()
            .model
    };
    let folder = colours(6);
    let base = extractor();
    let at_once = imprint(Method::Imprint, &base, folder.path());
    let later = tempfile::tempdir().unwrap();
    fs::create_dir(later.path().join("green")).unwrap();
    for name in ["green/0.bmp", "green/1.bmp"] {
        fs::rename(folder.path().join(name), later.path().join(name)).unwrap();
    }
    let first = imprint(Method::Imprint, &base, folder.path());
    let in_parts = imprint(Method::AddClasses, &first, later.path());
    let [expected, found] = [&at_once, &in_parts].map(|model| {
        let sums = model
            .metadata()
            .find(|(name, _)| *name == "runecoral_prototypes")
            .unwrap()
            .1;
        Vec::from_iter(
            sums.as_chunks()
                .0
                .iter()
                .map(|&word| f32::from_le_bytes(word)),
        )
    });
    assert_eq!(found.len(), 3 * WIDTH);
    assert!(
        expected
            .iter()
            .zip(found)
            .all(|(a, b)| (a - b).abs() < 1e-5)
    );
}

#[test]
fn only_a_head_of_directions_keeps_its_own_classes() {
    let folder = colours(2);
    let adding = retraining().method(Method::AddClasses);
    assert_fails(
        adding.run(&network(Numbers::UInt8, End::ConvSoftmax), &folder),
        &["cannot be kept"],
    );
    let adding = adding.settings(Settings::new().labels(Labels::parse("a\nb").unwrap()));
    let added = adding
        .run(&network(Numbers::UInt8, End::Cosines), &folder)
        .unwrap();
    assert_eq!(added.classes.len(), OLD_CLASSES + 3);
    assert_eq!(
        [1, 2].map(|class| &*added.classes[class].name),
        ["b", "class 2"]
    );
    assert_knows_colours(&added.model, "after the old classes");
}

#[test]
fn kept_classes_get_the_labels_that_classify_gives_them() {
    let model = network(Numbers::UInt8, End::Cosines);
    let labels = Labels::parse("background\na\nb\nc\nd\ne\nf\ng").unwrap();
    let added = retraining()
        .method(Method::AddClasses)
        .settings(Settings::new().labels(labels))
        .run(&model, colours(1))
        .unwrap();
    let names = added.classes.iter().map(|class| &*class.name);
    assert_eq!(
        Vec::from_iter(names),
        ["a", "b", "c", "d", "e", "f", "g", "blue", "green", "red"]
    );
}

#[test]
fn kept_classes_keep_their_preprocessing() {
    let folder = colours(2);
    let cropping = Settings::new().fit(Fit::Crop);
    let first = retraining()
        .settings(cropping.clone())
        .run(&extractor(), &folder)
        .unwrap();
    let add = |settings| {
        let adding = retraining().method(Method::AddClasses).settings(settings);
        adding.run(&first.model, &folder)
    };
    for same in [Settings::new(), cropping] {
        assert_eq!(add(same).unwrap().preprocessing, first.preprocessing);
    }
    for other in [
        Settings::new().fit(Fit::Stretch),
        Settings::new().mean([0.0; 3]).std([255.0; 3]),
    ] {
        assert_fails(add(other), &["were learned with", "crop to 16×16"]);
    }
}

/// Faint stripes in two directions, on grounds of any colour, which random features hardly show.
fn write_stripes(folder: &Path, seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let ground = uniform(seed + 100_000, 3, 90.0);
        let class = seed as usize % 2;
        let paint = |x: usize, y: usize| {
            let stripe = if ([x, y][class] / 2).is_multiple_of(2) {
                7.0
            } else {
                -7.0
            };
            [0, 1, 2].map(|colour| (128.0 + ground[colour] + stripe) as u8)
        };
        let class = folder.join(["down", "across"][class]);
        fs::create_dir_all(&class).unwrap();
        fs::write(class.join(format!("{seed}.bmp")), photo(seed, &paint)).unwrap();
    }
}

#[test]
fn fine_tuning_beats_the_last_layer_and_the_report_is_what_the_file_answers() {
    let [folder, test] = [0..300, 300..500].map(|seeds| {
        let folder = tempfile::tempdir().unwrap();
        write_stripes(folder.path(), seeds);
        folder
    });
    for numbers in [Numbers::Int8, Numbers::Float16] {
        let model = network(numbers, End::DenseSoftmax);
        let settings = Settings::new().mean([128.0; 3]).std([128.0; 3]);
        let retraining = retraining().settings(settings).test_folder(test.path());
        let [plain, tuned] = [Method::LastLayer, Method::FineTune(9)].map(|method| {
            let retrained = retraining
                .clone()
                .method(method)
                .run(&model, &folder)
                .unwrap();
            let mut classifier = classifier(&retrained.model);
            for class in &retrained.classes {
                let mut answers = [0, 0];
                for file in fs::read_dir(test.path().join(&class.name)).unwrap() {
                    let photo = open_photo(file.unwrap().path()).unwrap();
                    answers[classifier.classify(&photo).unwrap()[0].index] += 1;
                }
                assert_eq!(class.taken_for, answers, "{numbers:?}, {method}");
            }
            retrained.accuracy().unwrap()
        });
        assert!(
            1.0 - tuned < (1.0 - plain) / 2.0,
            "{numbers:?}: {tuned} after {plain}"
        );
    }
}

#[test]
fn the_last_layer_stops_by_itself_as_its_loss_falls() {
    let mut losses = Vec::new();
    let mut listen = |progress: Progress| {
        if let Progress::Step { loss, .. } = progress {
            losses.push(loss);
        }
    };
    retraining()
        .run_with_progress(&extractor(), colours(20).path(), &mut listen)
        .unwrap();
    assert!((2..100).contains(&losses.len()), "{losses:?}");
    assert!(losses.is_sorted_by(|a, b| a > b), "{losses:?}");
}

#[test]
fn fine_tuning_needs_a_layer_and_photos_to_validate_on() {
    let run = |layers| {
        retraining()
            .method(Method::FineTune(layers))
            .run(&extractor(), colours(3))
    };
    assert_fails(run(0), &["at least one layer"]);
    assert_fails(run(1), &["4 different photos"]);
}

#[test]
fn photos_that_all_look_alike_still_give_a_model() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["one", "other"] {
        write_class(&folder.path().join(name), RED, 1);
    }
    for method in [Method::LastLayer, Method::Imprint] {
        let model = retraining()
            .method(method)
            .run(&extractor(), &folder)
            .unwrap()
            .model;
        let photo = open_photo(folder.path().join("one/0.bmp")).unwrap();
        assert_eq!(classifier(&model).classify(&photo).unwrap()[0].score, 0.5);
    }
}
