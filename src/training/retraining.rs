//! What a caller can choose about retraining.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use super::{
    error::Result,
    report::{Progress, Retrained},
};
use crate::{
    context::{ContextBuilder, InferenceContext},
    model::Model,
    tasks::Settings,
};

/// How the new classes are learned.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// Each class is the mean direction of its embeddings. One photo is enough.
    Imprint,
    /// Like [`Imprint`](Self::Imprint), and the model's classes stay, without their photos. A
    /// folder that is named like one of them adds to it. The model must have been retrained here,
    /// or have been made for imprinting.
    AddClasses,
    /// A new last layer is trained on the embeddings.
    #[default]
    LastLayer,
    /// So many layers before the new last one are trained too, on the CPU.
    FineTune(usize),
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Method::Imprint => "imprint",
            Method::AddClasses => "add-classes",
            Method::LastLayer => "last-layer",
            Method::FineTune(_) => "fine-tune",
        })
    }
}

/// Makes a classifier for the photos in a folder, of which each subfolder is a class.
///
/// The model is an embedding extractor, or a classifier whose head is cut off. A compiled one stays
/// compiled if the Edge TPU gives its embedding, and otherwise the log says what the result runs
/// on.
///
/// ```no_run
/// use runecoral::{Model, training::{Method, Retraining}};
///
/// let flowers = Model::from_file("flowers.tflite")?;
/// let retrained = Retraining::new().method(Method::AddClasses).run(&flowers, "more_flowers")?;
/// for class in &retrained.classes {
///     println!("{}: {} of {}", class.name, class.correct, class.tested());
/// }
/// # Ok::<(), runecoral::training::TrainError>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Retraining {
    pub(super) builder: ContextBuilder,
    pub(super) settings: Settings,
    pub(super) method: Method,
    pub(super) hold_out: f32,
    pub(super) test_folder: Option<PathBuf>,
    pub(super) seed: u64,
}

impl Default for Retraining {
    fn default() -> Retraining {
        Retraining {
            builder: InferenceContext::builder(),
            settings: Settings::new(),
            method: Method::default(),
            hold_out: 0.1,
            test_folder: None,
            seed: 0,
        }
    }
}

impl Retraining {
    /// The defaults.
    pub fn new() -> Retraining {
        Retraining::default()
    }

    /// What loads the model: its backend, threads and twin.
    pub fn builder(mut self, builder: ContextBuilder) -> Retraining {
        self.builder = builder;
        self
    }

    /// How photos are prepared, where the model does not tell. Labels name the classes that
    /// [`Method::AddClasses`] keeps.
    pub fn settings(mut self, settings: Settings) -> Retraining {
        self.settings = settings;
        self
    }

    /// By default [`Method::LastLayer`].
    pub fn method(mut self, method: Method) -> Retraining {
        self.method = method;
        self
    }

    /// The part of each class that is scored and not learned from: 0.1 by default. A class of under
    /// four different photos keeps them all.
    pub fn hold_out(mut self, share: f32) -> Retraining {
        self.hold_out = share;
        self
    }

    /// Scores the photos in this folder's subfolders, and holds none out.
    pub fn test_folder(mut self, folder: impl Into<PathBuf>) -> Retraining {
        self.test_folder = Some(folder.into());
        self
    }

    /// Decides which photos are held out, and every other choice by chance. It is 0 by default.
    pub fn seed(mut self, seed: u64) -> Retraining {
        self.seed = seed;
        self
    }

    /// Learns the classes in `folder`. A photo that cannot be read is left out with a warning in
    /// the log. A class without a readable photo is an error, and so is a single class.
    pub fn run(&self, model: &Model, folder: impl AsRef<Path>) -> Result<Retrained> {
        self.run_with_progress(model, folder.as_ref(), &mut log_left_out)
    }
}

fn log_left_out(progress: Progress) {
    if let Progress::LeftOut(left_out) = progress {
        log::warn!("{left_out}");
    }
}
