//! What the tests share.

use std::fmt::Debug;

use runecoral::{
    Backend, ContextBuilder, InferenceContext, Model,
    tasks::{Classifier, Settings, decode_photo},
    training::{Retrained, Retraining},
};
use runecoral_testing::learning::*;
use tempfile::TempDir;

/// The tests give the same on a machine with a Coral.
pub fn builder() -> ContextBuilder {
    InferenceContext::builder().backend(Backend::Cpu)
}

pub fn retraining() -> Retraining {
    Retraining::new().builder(builder())
}

pub fn extractor() -> Model {
    network(Numbers::UInt8, End::Pooled)
}

pub fn colours(count: usize) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_colours(folder.path(), count);
    folder
}

pub fn classifier(model: &Model) -> Classifier {
    Classifier::new(builder().load(model).unwrap(), Settings::new()).unwrap()
}

/// The label that the file gives, with no setting, to a new photo of this colour.
pub fn label(model: &Model, colour: [u8; 3]) -> String {
    let photo = decode_photo(&photo(9999, &|_, _| colour)).unwrap();
    let best = classifier(model).classify(&photo).unwrap()[0].clone();
    best.label.unwrap().to_string()
}

#[track_caller]
pub fn assert_knows_colours(model: &Model, case: impl Debug) {
    let labels = [BLUE, GREEN, RED].map(|colour| label(model, colour));
    assert_eq!(labels, ["blue", "green", "red"], "{case:?}");
}

/// Each class's name, and the numbers of its photos that were trained on and tested.
pub fn counts(retrained: &Retrained) -> Vec<(&str, usize, usize)> {
    let classes = retrained.classes.iter();
    classes
        .map(|class| (&*class.name, class.trained, class.tested()))
        .collect()
}

#[track_caller]
pub fn assert_fails<T: Debug, E: ToString + Debug>(outcome: Result<T, E>, phrases: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in {message:?}");
    }
}
