//! What retraining tells while it runs, and at its end.

use std::{fmt, path::PathBuf};

use runecoral_model::text::Printable;

use crate::{backend::Backend, model::Model, tasks::Preprocessing};

/// A step of [`Retraining::run_with_progress`](super::Retraining::run_with_progress).
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// One more photo has been through the model.
    Embedded {
        /// How many have.
        done: usize,
        /// How many there are.
        total: usize,
    },
    /// A photo or a folder is not used.
    LeftOut(&'a LeftOut),
    /// The last layer has taken one more step. It stops when the loss no longer falls.
    Step {
        /// From 1.
        number: usize,
        /// The cross-entropy on the training photos, with the penalty on large weights.
        loss: f32,
    },
    /// Fine-tuning has seen each training photo once more. It stops when the loss no longer falls.
    Epoch {
        /// From 1. Epoch 0 is the state before any fine-tuning.
        number: usize,
        /// The cross-entropy on the photos that it keeps for validation.
        loss: f32,
    },
}

/// A photo or a folder that was not used. Displays as one line.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeftOut {
    /// Where it is.
    pub path: PathBuf,
    /// Why it was not used.
    pub reason: String,
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.to_string_lossy();
        write!(
            f,
            "{} is left out: {}",
            Printable(&path),
            Printable(&self.reason)
        )
    }
}

/// How one class fared.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClassReport {
    /// Its label.
    pub name: String,
    /// The photos that it learned from in this run.
    pub trained: usize,
    /// Its row of the confusion table: how many of its test photos were taken for each class. It is
    /// empty if there were none.
    pub taken_for: Vec<usize>,
    /// How many of its test photos were taken for it.
    pub correct: usize,
}

impl ClassReport {
    /// The number of its photos that were scored. None of them was learned from.
    pub fn tested(&self) -> usize {
        self.taken_for.iter().sum()
    }
}

/// A new classifier, and how well it does.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Retrained {
    /// The `.tflite` file, with its labels and preprocessing.
    pub model: Model,
    /// In the order of the model's output.
    pub classes: Vec<ClassReport>,
    /// What was not used, and why.
    pub left_out: Vec<LeftOut>,
    /// How photos were prepared, as the file states it.
    pub preprocessing: Preprocessing,
    /// What computed the last of the embeddings.
    pub backend: Backend,
    /// The numbers in an embedding.
    pub embedding_length: usize,
}

impl Retrained {
    /// The part of the test photos that the file gets right, if there were any.
    pub fn accuracy(&self) -> Option<f32> {
        let tested: usize = self.classes.iter().map(ClassReport::tested).sum();
        let correct: usize = self.classes.iter().map(|class| class.correct).sum();
        (tested > 0).then(|| correct as f32 / tested as f32)
    }
}
