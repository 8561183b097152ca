//! How the time and the memory of retraining grow with the number of photos.
//!
//!     cargo bench --bench retraining [-- MODEL FOLDER]
//!
//! It learns from a tenth of the folder's photos, and then from all. Without arguments they are
//! made up, and the network is so small that everything around it shows.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

use runecoral::{
    Model,
    training::{Method, Retraining},
};
use runecoral_testing::learning::*;

/// Makes the process one run, so that its peak of memory is that run's, on all its threads.
const ONE_RUN: &str = "--one-run";

fn sorted_entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Copies every `step`th photo, so that both folders are read from the same place.
fn copy_photos(from: &Path, to: &Path, step: usize) {
    for class in sorted_entries(from).iter().filter(|path| path.is_dir()) {
        let copy = to.join(class.file_name().unwrap());
        fs::create_dir_all(&copy).unwrap();
        for photo in sorted_entries(class).iter().step_by(step) {
            fs::copy(photo, copy.join(photo.file_name().unwrap())).unwrap();
        }
    }
}

/// Prints the photos, the length of an embedding, the seconds and the peak of resident bytes.
fn run_once(model: &str, folder: &str, method: &str) {
    let method = if method == "imprint" {
        Method::Imprint
    } else {
        Method::LastLayer
    };
    let model = Model::from_file(model).unwrap();
    let start = Instant::now();
    let retrained = Retraining::new()
        .method(method)
        .run(&model, folder)
        .unwrap();
    let seconds = start.elapsed().as_secs_f64();
    let photos: usize = retrained
        .classes
        .iter()
        .map(|class| class.trained + class.tested())
        .sum();
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let peak = peak.map_or(f64::NAN, |number| {
        1024.0 * number.trim().parse::<f64>().unwrap()
    });
    println!("{photos} {} {seconds} {peak}", retrained.embedding_length);
}

fn measure(model: &Path, folder: &Path, method: &str) -> [f64; 4] {
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command
        .arg(ONE_RUN)
        .args([model, folder])
        .arg(method)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let text = String::from_utf8(output.stdout).unwrap();
    let numbers: Vec<f64> = text
        .split_whitespace()
        .map(|number| number.parse().unwrap())
        .collect();
    numbers.try_into().unwrap()
}

fn main() {
    let arguments: Vec<_> = env::args()
        .skip(1)
        .filter(|word| word != "--bench")
        .collect();
    if let [flag, model, folder, method] = &arguments[..]
        && flag == ONE_RUN
    {
        return run_once(model, folder, method);
    }
    let scratch = tempfile::tempdir().unwrap();
    let (model, folder, rounds) = if let [model, folder] = &arguments[..] {
        (model.into(), folder.into(), 1)
    } else {
        let [model, folder] = ["model.tflite", "made up"].map(|name| scratch.path().join(name));
        fs::write(&model, network(Numbers::UInt8, End::Pooled).bytes()).unwrap();
        write_colours(&folder, 4000);
        (model, folder, 5)
    };
    let folders = [("few", 10), ("all", 1)].map(|(name, step)| {
        let copy = scratch.path().join(name);
        copy_photos(&folder, &copy, step);
        copy
    });

    for method in ["last-layer", "imprint"] {
        let [few, all] = folders.each_ref().map(|folder| {
            let runs = (0..rounds).map(|_| measure(&model, folder, method));
            let [photos, length, seconds, peak] = runs.min_by(|a, b| a[2].total_cmp(&b[2])).unwrap();
            println!("{method}, {photos} embeddings of {length}: {seconds:.3} s, with a peak of {:.1} MB", peak / 1e6);
            [photos, seconds, peak]
        });
        println!(
            "{method}: {:.1} times the photos take {:.1} times as long, and {:.0} bytes more for each",
            all[0] / few[0],
            all[1] / few[1],
            (all[2] - few[2]) / (all[0] - few[0])
        );
    }
}
