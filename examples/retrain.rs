//! Teaches a classifier the classes in a folder of photos, and tries the result on one more photo.
//!
//!     cargo run --release --example retrain -- mobilenet.tflite flowers new.tflite rose.jpg

use std::{env, error::Error, fs::File, io::Write, path::PathBuf};

use runecoral::{
    InferenceContext, Model,
    tasks::{Classifier, Settings, open_photo},
    training::{Progress, Retraining},
};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [model, folder, output, photo] = &arguments[..] else {
        return Err("usage: retrain MODEL FOLDER OUTPUT PHOTO".into());
    };
    if output.exists() {
        return Err(format!("{} exists already", output.display()).into());
    }
    let mut show = |progress: Progress| match progress {
        Progress::Embedded { done, total } => eprint!("{done} of {total} photos\r"),
        Progress::LeftOut(left_out) => eprintln!("{left_out}"),
        _ => {}
    };
    let retrained =
        Retraining::new().run_with_progress(&Model::from_file(model)?, folder, &mut show)?;
    for class in &retrained.classes {
        println!(
            "{:?}: right on {} of {} held-out photos",
            class.name,
            class.correct,
            class.tested()
        );
    }
    File::create_new(output)?.write_all(retrained.model.bytes())?;

    // The file has its labels and its preprocessing, and runs with or without a Coral.
    let mut classifier = Classifier::new(
        InferenceContext::builder().load_file(output)?,
        Settings::new(),
    )?;
    println!("{:?}", classifier.classify(&open_photo(photo)?)?);
    Ok(())
}
