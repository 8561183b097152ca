//! A program with no setting and no `main` of its own outlives each fault of its device.
#![cfg(target_os = "linux")]

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use runecoral::{Backend, InferenceContext, Tensor};
use runecoral_testing::{fixtures, paths::shared};

const MODEL_VARIABLE: &str = "RUNECORAL_TEST_MODEL";
/// Each fault, and the backends that answer in turn.
const FAULTS: [(&str, &str, &str); 5] = [
    ("UNPLUG_AFTER", "3", "edgetpu cpu edgetpu"),
    ("HANG_AFTER", "3", "edgetpu cpu edgetpu"),
    ("STALL_AFTER", "3", "edgetpu cpu edgetpu"),
    ("DENY_OPEN", "1", "cpu"),
    ("PRESENT_FILE", "plugged", "cpu edgetpu"),
];

#[test]
fn every_frame_is_answered_on_the_stand_in() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("model.tflite");
    fs::write(&model, fixtures::packed("").bytes()).unwrap();
    run_under_each_fault(&model, &[("RUNECORAL_LIBEDGETPU", fixtures::stand_in())]);
}

#[test]
#[ignore = "it needs RUNECORAL_TEST_LIBEDGETPU and ../shared"]
fn every_frame_is_answered_on_release_16() {
    let library = fixtures::google_libedgetpu("16").unwrap();
    let model = shared("coral/mobilenet_v1_0.25_128_quant_edgetpu.tflite");
    let environment = [
        ("RUNECORAL_LIBEDGETPU", library),
        ("LD_LIBRARY_PATH", fixtures::virtual_usb()),
    ];
    run_under_each_fault(&model, &environment);
}

/// The virtual devices take their switches from the environment, so each needs a process.
fn run_under_each_fault(model: &Path, environment: &[(&str, PathBuf)]) {
    let run = |(switch, value, backends)| {
        let folder = tempfile::tempdir().unwrap();
        let output = Command::new(env::current_exe().unwrap())
            .args(["--ignored", "--exact", "application"])
            .current_dir(&folder)
            .env_clear()
            .envs(environment.iter().cloned())
            .env("PATH", "/usr/bin:/bin")
            .env("RUNECORAL_SYSROOT", "root")
            .env(format!("VIRTUAL_CORAL_{switch}"), value)
            .env(MODEL_VARIABLE, model)
            .env("EXPECTED_BACKENDS", backends)
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(report.contains("1 passed"), "{switch}: {output:?}");
    };
    thread::scope(|scope| {
        for fault in FAULTS {
            scope.spawn(move || run(fault));
        }
    });
}

#[test]
#[ignore = "the other tests run it"]
fn application() {
    let Some(model) = env::var_os(MODEL_VARIABLE) else {
        return;
    };
    let mut context = InferenceContext::builder().load_file(&model).unwrap();
    fs::write("plugged", "").unwrap();
    let on_cpu = InferenceContext::builder().backend(Backend::Cpu);
    let mut on_cpu = on_cpu.load_file(&model).unwrap();

    let expected = env::var("EXPECTED_BACKENDS").unwrap();
    let mut backends = Vec::new();
    let started = Instant::now();
    for shade in (0..=u8::MAX).cycle() {
        let input = context.input_info(0).unwrap().clone();
        let frame = vec![shade; input.element_count()];
        let inputs = [Tensor::from_slice(&frame, input.shape())];
        context.run(&inputs).unwrap();
        let answer = context.output(0).unwrap().buffer;
        if context.backend() == Backend::Cpu {
            on_cpu.run(&inputs).unwrap();
            assert_eq!(answer, on_cpu.output(0).unwrap().buffer);
        } else {
            assert_eq!(answer, fixtures::device_bytes(&[&frame], answer.len()));
        }
        backends.push(context.backend().to_string());
        backends.dedup();
        if backends.join(" ") == expected {
            return;
        }
        assert!(started.elapsed() < Duration::from_secs(60), "{backends:?}");
        thread::sleep(Duration::from_millis(10));
    }
}
