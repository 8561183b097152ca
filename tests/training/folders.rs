//! Folders as people have them, and which photos are held out.

use std::fs;

use itertools::Itertools;
use runecoral::{
    tasks::Labels,
    training::{Method, Progress},
};
use runecoral_testing::learning::*;

use crate::support::*;

#[test]
fn clutter_is_passed_over_and_nested_photos_are_found() {
    let folder = colours(10);
    let root = folder.path();
    for hidden in [".git", "__MACOSX/red", "red/.thumbnails", "red/@eaDir"] {
        write_class(&root.join(hidden), BLUE, 1);
    }
    for name in [
        "LICENSE.txt",
        ".DS_Store",
        "red/Thumbs.db",
        "red/._0.bmp",
        "red/notes.txt",
    ] {
        fs::write(root.join(name), "Nothing in here is a photo.").unwrap();
    }
    fs::write(root.join("cover.bmp"), photo(1, &|_, _| RED)).unwrap();
    fs::create_dir_all(root.join("red/2024/may")).unwrap();
    fs::rename(root.join("red/1.bmp"), root.join("red/2024/may/IMG_1.BMP")).unwrap();
    fs::rename(root.join("red/2.bmp"), root.join("red/no extension")).unwrap();

    let retrained = retraining().run(&extractor(), root).unwrap();
    assert_eq!(
        counts(&retrained),
        [("blue", 9, 1), ("green", 9, 1), ("red", 9, 1)]
    );
    assert_eq!(retrained.left_out, []);
}

#[cfg(unix)]
#[test]
fn links_are_followed_unless_they_lead_back() {
    use std::os::unix::fs::symlink;

    let elsewhere = colours(3);
    let folder = tempfile::tempdir().unwrap();
    write_class(&folder.path().join("blue"), BLUE, 2);
    symlink(elsewhere.path().join("red"), folder.path().join("red")).unwrap();
    symlink("..", folder.path().join("blue/up")).unwrap();
    symlink("gone.jpg", folder.path().join("blue/lost.jpg")).unwrap();
    let retrained = retraining().run(&extractor(), &folder).unwrap();
    assert_eq!(counts(&retrained), [("blue", 2, 0), ("red", 3, 0)]);
    let names = retrained
        .left_out
        .iter()
        .map(|each| each.path.file_name().unwrap());
    assert_eq!(names.collect_vec(), ["up", "lost.jpg"]);
}

#[test]
fn an_unreadable_photo_is_named_and_left_out() {
    let folder = colours(3);
    fs::write(
        folder.path().join("green/cut.bmp"),
        &photo(5, &|_, _| GREEN)[..100],
    )
    .unwrap();
    fs::write(folder.path().join("red/empty.jpg"), "").unwrap();
    let mut told = Vec::new();
    let mut last = None;
    let mut listen = |progress: Progress| match progress {
        Progress::LeftOut(left_out) => told.push(left_out.clone()),
        Progress::Embedded { done, total } => last = Some([done, total]),
        _ => {}
    };
    let retrained = retraining()
        .run_with_progress(&extractor(), folder.path(), &mut listen)
        .unwrap();
    assert_eq!(last, Some([11, 11]));
    assert_eq!(told, retrained.left_out);
    assert!(told[0].path.ends_with("green/cut.bmp"));
    assert!(
        told[1]
            .to_string()
            .ends_with("empty.jpg is left out: the file is empty")
    );
    assert_eq!(
        counts(&retrained),
        [("blue", 3, 0), ("green", 3, 0), ("red", 3, 0)]
    );
    assert_eq!(retrained.accuracy(), None);
}

#[test]
fn too_few_classes_or_photos_are_errors() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    let run = || retraining().run(&extractor(), root);
    assert_fails(
        retraining().run(&extractor(), root.join("absent")),
        &["absent"],
    );
    assert_fails(run(), &["no subfolders"]);
    write_class(&root.join("red"), RED, 2);
    assert_fails(run(), &["only one class", "red"]);
    fs::create_dir(root.join("blue")).unwrap();
    assert_fails(run(), &["\"blue\" has no photos"]);
    fs::write(root.join("blue/broken.jpg"), "no").unwrap();
    assert_fails(run(), &["\"blue\" has no photos that can be read"]);
    for share in [1.0, -0.1, f32::NAN] {
        assert_fails(
            retraining().hold_out(share).run(&extractor(), root),
            &["hold out"],
        );
    }
}

#[test]
fn the_parts_of_a_data_set_are_not_taken_for_classes() {
    let folder = tempfile::tempdir().unwrap();
    for part in ["train", "val"] {
        write_colours(&folder.path().join(part), 1);
    }
    assert_fails(
        retraining().run(&extractor(), &folder),
        &["parts of a data set", "--test"],
    );
}

#[test]
fn parts_are_known_by_longer_names_and_beside_other_folders() {
    let run = |paths: &[&str]| {
        let folder = tempfile::tempdir().unwrap();
        for path in paths {
            write_class(&folder.path().join(path), RED, 1);
        }
        retraining().run(&extractor(), &folder)
    };
    for parts in [
        &["train/cat", "val/cat", "samples"][..],
        &["Training_set/cat", "test_set/cat"],
        &[
            "seg_train/seg_train/cat",
            "seg_test/seg_test/cat",
            "seg_pred",
        ],
        &["train2017/cat", "val2017"],
        &["train/cat"],
    ] {
        assert_fails(run(parts), &["parts of a data set"]);
    }
    assert_fails(
        run(&["cat", "dog", "test/cat"]),
        &["test holds the class \"cat\" again", "--test"],
    );
    for classes in [
        ["bus/day", "train/day"],
        ["test tube/day", "train station/day"],
        ["invalid/day", "valid/day"],
        ["test", "train"],
    ] {
        assert_eq!(run(&classes).unwrap().classes.len(), 2, "{classes:?}");
    }
}

#[cfg(unix)]
#[test]
fn a_link_to_a_folder_that_is_gone_is_named() {
    let folder = colours(1);
    let links = ["red/more", "yellow"].map(|name| folder.path().join(name));
    for link in &links {
        std::os::unix::fs::symlink("unmounted/photos", link).unwrap();
    }
    let retrained = retraining().run(&extractor(), &folder).unwrap();
    let paths = retrained.left_out.iter().map(|each| each.path.clone());
    assert_eq!(paths.collect_vec(), links);
}

#[test]
fn names_come_back_exactly() {
    let sets = [
        ["0 euro", "1 euro", "2 euro"],
        ["1", "2", "3"],
        ["[a", "b]", "c, d"],
        [" padded", "background", "größer 猫"],
    ];
    for names in sets {
        let folder = tempfile::tempdir().unwrap();
        for (name, colour) in names.iter().zip([RED, GREEN, BLUE]) {
            write_class(&folder.path().join(name), colour, 1);
        }
        let model = retraining().run(&extractor(), &folder).unwrap().model;
        assert_eq!(
            Labels::from_model(&model).unwrap(),
            Some(names.into_iter().enumerate().collect())
        );
        assert_eq!(
            [RED, GREEN, BLUE].map(|colour| label(&model, colour)),
            names
        );
    }
}

#[test]
fn a_class_of_one_photo_holds_its_own_against_large_ones() {
    let folder = tempfile::tempdir().unwrap();
    let orange = [210, 110, 50];
    for (name, colour, count) in [
        ("orange", orange, 1),
        ("red", RED, 200),
        ("green", GREEN, 4),
    ] {
        write_class(&folder.path().join(name), colour, count);
    }
    let retrained = retraining().run(&extractor(), &folder).unwrap();
    assert_eq!(
        counts(&retrained),
        [("green", 3, 1), ("orange", 1, 0), ("red", 180, 20)]
    );
    assert_eq!(retrained.accuracy(), Some(1.0));
    assert_eq!(label(&retrained.model, orange), "orange");
}

#[test]
fn copies_of_a_photo_stay_on_one_side() {
    let folder = colours(4);
    for (class, number) in ["blue", "red"].into_iter().cartesian_product(0..4) {
        let path = |name: String| folder.path().join(class).join(name);
        for copy in 1..=6 {
            fs::copy(
                path(format!("{number}.bmp")),
                path(format!("{number} ({copy}).bmp")),
            )
            .unwrap();
        }
    }
    for seed in 0..4 {
        let retrained = retraining().seed(seed).run(&extractor(), &folder).unwrap();
        assert_eq!(
            counts(&retrained),
            [("blue", 21, 7), ("green", 3, 1), ("red", 21, 7)]
        );
    }
}

#[test]
fn a_test_folder_is_scored_without_the_photos_that_were_learned() {
    let folder = colours(2);
    let test = tempfile::tempdir().unwrap();
    write_class(&test.path().join("red"), RED, 5);
    fs::write(test.path().join("red/wrong.bmp"), photo(77, &|_, _| BLUE)).unwrap();
    let retraining = retraining().test_folder(test.path());
    let retrained = retraining.run(&extractor(), &folder).unwrap();
    assert_eq!(
        counts(&retrained),
        [("blue", 2, 0), ("green", 2, 0), ("red", 2, 4)]
    );
    assert_eq!(retrained.classes[2].taken_for, [1, 0, 3]);
    assert_eq!(retrained.accuracy(), Some(0.75));
    assert_eq!(retrained.left_out.len(), 2);

    write_class(&test.path().join("grey"), [128; 3], 1);
    assert_fails(retraining.run(&extractor(), &folder), &["grey", "lacks"]);
}

#[test]
fn the_seed_and_the_photos_decide_the_file_and_their_names_do_not() {
    let folder = colours(10);
    for method in [Method::Imprint, Method::LastLayer, Method::FineTune(1)] {
        let file = |seed, threads| {
            let retraining = retraining()
                .method(method)
                .seed(seed)
                .builder(builder().threads(threads));
            retraining
                .run(&extractor(), &folder)
                .unwrap()
                .model
                .bytes()
                .to_vec()
        };
        let first = file(1, 1);
        let red = folder.path().join("red");
        let any = fs::read_dir(&red).unwrap().next().unwrap().unwrap().path();
        fs::rename(any, red.join(format!("{method}.bmp"))).unwrap();
        assert!(first == file(1, 2), "{method}");
        assert!(first != file(2, 1), "{method}");
    }
}
