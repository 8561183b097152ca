//! Teaches an image classifier new classes. Needs the feature `tasks`, which is on by default.
//!
//! ```no_run
//! use runecoral::{Model, training::Retraining};
//!
//! let retrained = Retraining::new().run(&Model::from_file("mobilenet.tflite")?, "flowers")?;
//! println!("right on {:?} of the photos that it held out", retrained.accuracy());
//! std::fs::write("flowers.tflite", retrained.model.bytes())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To learn from | See |
//! | --- | --- |
//! | A folder of photos | [`Retraining`], [`Method`], [`Retrained`] |
//! | Embeddings, as pycoral does | [`Imprinter`], [`SoftmaxRegression`] |

// Helpers with many callers are `#[inline(never)]` here and in `network`, which shortens the build.
mod adam;
mod backbone;
mod describe;
mod embed;
mod error;
mod fine_tune;
mod folder;
mod head;
mod imprinter;
mod last_layer;
mod lbfgs;
mod linear;
mod prototypes;
mod quantize;
mod random;
mod range;
mod regression;
mod report;
mod retraining;
mod run;
mod score;
mod split;

pub use error::TrainError;
pub use imprinter::Imprinter;
pub use regression::SoftmaxRegression;
pub use report::{ClassReport, LeftOut, Progress, Retrained};
pub use retraining::{Method, Retraining};
