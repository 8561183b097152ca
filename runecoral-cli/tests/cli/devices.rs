//! The commands and options for devices, on the stand-in for libedgetpu and on Google's release 16.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use itertools::Itertools;
use runecoral::{GraphBuilder, ops::Options};
use runecoral_testing::fixtures::{self, bytes};
use serde_json::Value;

use crate::{
    coral,
    support::{Finished, Scratch, assert_fails, command, json},
};

crate::tests!(
    doctor_describes_a_working_device,
    doctor_fails_with_a_fix_for_each_problem,
    doctor_opens_devices_and_runs_a_model,
    a_packed_file_runs_on_the_device_and_on_the_cpu,
    pack_refuses_a_wrong_twin,
    options_choose_the_device_its_clock_and_the_twin,
    classify_outlives_each_fault,
    classify_outlives_a_replug,
    no_isolate_keeps_libedgetpu_in_the_process,
    the_backend_can_come_from_the_environment,
    a_device_for_an_uncompiled_model_gets_a_warning,
    bench_never_mixes_two_backends,
    a_command_can_wait_for_its_device,
);

/// The same faults on Google's library, where each open takes two seconds and a stall six.
pub mod google {
    use super::Rig;

    crate::tests!(classify_outlives_each_fault, classify_outlives_a_replug);

    fn classify_outlives_each_fault() {
        Rig::google().outlives_each_fault();
    }

    fn classify_outlives_a_replug() {
        Rig::google().outlives_a_replug();
    }
}

const PHOTO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/assets/digit.png");

/// A compiled classifier with a twin beside it, and a libedgetpu.
struct Rig {
    scratch: Scratch,
    model: String,
    environment: Vec<(&'static str, std::path::PathBuf)>,
}

impl Rig {
    fn stand_in() -> Rig {
        let scratch = Scratch::new();
        let (image, scores) = (bytes("image", &[1, 4, 4, 3]), bytes("scores", &[1, 48]));
        let mut twin = GraphBuilder::new();
        let (input, shape, output) = (
            twin.input(image.clone()),
            twin.constant(&[1, 48], &[2]),
            twin.tensor(scores.clone()),
        );
        twin.operator("RESHAPE", &[input, shape], &[output], Options::new());
        twin.output(output);
        scratch.write("net.tflite", fixtures::finish(twin).bytes());
        let model = scratch.write(
            "net_edgetpu.tflite",
            fixtures::node("", &[image], &[scores]).bytes(),
        );
        Rig {
            scratch,
            model,
            environment: vec![("RUNECORAL_LIBEDGETPU", fixtures::stand_in())],
        }
    }

    fn google() -> Rig {
        let library = fixtures::google_libedgetpu("16").unwrap();
        Rig {
            scratch: Scratch::new(),
            model: format!(
                "{}/mobilenet_v1_0.25_128_quant_edgetpu.tflite",
                coral::FOLDER
            ),
            environment: vec![
                ("RUNECORAL_LIBEDGETPU", library),
                ("LD_LIBRARY_PATH", fixtures::virtual_usb()),
            ],
        }
    }

    fn command(&self, args: &[&str], switches: &[(&str, &str)]) -> Command {
        let mut command = command(args);
        command
            .envs(self.environment.clone())
            .env("RUNECORAL_SYSROOT", self.scratch.path("root"));
        command.envs(
            switches
                .iter()
                .map(|(name, value)| (format!("VIRTUAL_CORAL_{name}"), value)),
        );
        command
    }

    fn run(&self, args: &[&str], switches: &[(&str, &str)]) -> Finished {
        Finished::of(self.command(args, switches))
    }

    /// The backend of each of `count` photos.
    fn classify(
        &self,
        model: &str,
        count: usize,
        options: &[&str],
        switches: &[(&str, &str)],
    ) -> Vec<String> {
        let finished = self.run(
            &[
                &["classify", "--json", "--model", model],
                options,
                &vec![PHOTO; count],
            ]
            .concat(),
            switches,
        );
        assert_eq!(
            (finished.status, finished.lines().len()),
            (0, count),
            "{}",
            finished.stderr
        );
        finished.lines().iter().map(backend_of).collect()
    }

    fn outlives_each_fault(&self) {
        thread::scope(|scope| {
            for (switch, value, on_device) in [
                ("UNPLUG_AFTER", "5", 5),
                ("HANG_AFTER", "5", 5),
                ("STALL_AFTER", "5", 5),
                ("DENY_OPEN", "1", 0),
            ] {
                scope.spawn(move || {
                    let backends = self.classify(&self.model, 40, &[], &[(switch, value)]);
                    assert_eq!(
                        backends.iter().position(|backend| backend == "cpu"),
                        Some(on_device),
                        "{switch}"
                    );
                });
            }
        });
    }

    /// A pipe holds only a few hundred lines, so reading slowly keeps the command from finishing
    /// without its device.
    fn outlives_a_replug(&self) {
        let (plugged, count) = (self.scratch.write("plugged", ""), 1500);
        let args = [
            &["classify", "--json", "--model", &self.model][..],
            &vec![PHOTO; count],
        ]
        .concat();
        let mut command = self.command(&args, &[("PRESENT_FILE", &plugged)]);
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut backends = Vec::new();
        for line in BufReader::new(child.stdout.take().unwrap()).lines() {
            let backend = backend_of(&serde_json::from_str(&line.unwrap()).unwrap());
            if backends.is_empty() {
                fs::remove_file(&plugged).unwrap();
            } else if backend == "cpu" {
                fs::write(&plugged, "").unwrap();
                thread::sleep(Duration::from_millis(10));
            }
            backends.push(backend);
        }
        assert_eq!(
            (child.wait().unwrap().code(), backends.len()),
            (Some(0), count)
        );
        assert_eq!(
            backends.iter().dedup().collect_vec(),
            ["edgetpu", "cpu", "edgetpu"]
        );
    }
}

fn backend_of(line: &Value) -> String {
    assert!(!line["results"].as_array().unwrap().is_empty(), "{line}");
    line["backend"].as_str().unwrap().to_owned()
}

fn classify_outlives_each_fault() {
    Rig::stand_in().outlives_each_fault();
}

fn classify_outlives_a_replug() {
    Rig::stand_in().outlives_a_replug();
}

fn doctor_describes_a_working_device() {
    let finished = Rig::stand_in().run(
        &["doctor", "--json", "--isa", "scalar"],
        &[("DEVICES", "2")],
    );
    let report = &finished.lines()[0];
    assert_eq!(
        (finished.status, &report["healthy"], &report["isa"]),
        (0, &true.into(), &"scalar".into())
    );
    assert_eq!(
        report["libraries"][0]["path"],
        fixtures::stand_in().to_str().unwrap()
    );
    assert_eq!(report["devices"][1]["path"], "/sys/bus/usb/devices/2-2");
}

fn doctor_fails_with_a_fix_for_each_problem() {
    let finished = Rig {
        environment: Vec::new(),
        ..Rig::stand_in()
    }
    .run(&["doctor"], &[]);
    assert_eq!(finished.status, 1);
    for phrase in [
        "error: libedgetpu is not at",
        "fix: unset RUNECORAL_LIBEDGETPU",
        "error: no Edge TPU is attached",
    ] {
        assert!(finished.stdout.contains(phrase), "{}", finished.stdout);
    }
}

fn doctor_opens_devices_and_runs_a_model() {
    let rig = Rig::stand_in();
    let opened = rig.run(&["doctor", "--open", "--json"], &[]);
    assert_eq!(opened.status, 0, "{}", opened.stderr);
    assert!(opened.lines()[0]["devices"][0]["open_ms"].is_number());

    // The stand-in's answers mean nothing.
    let compared = rig.run(&["doctor", "--model", &rig.model, "--json"], &[]);
    assert_eq!(compared.status, 1);
    assert_eq!(compared.lines()[0]["problems"][0]["kind"], "WrongAnswer");
}

fn a_packed_file_runs_on_the_device_and_on_the_cpu() {
    let rig = Rig::stand_in();
    let packed = rig.scratch.path("packed.tflite");
    let written = json(&[
        "pack",
        &rig.model,
        &rig.scratch.path("net.tflite"),
        "--output",
        &packed,
    ]);
    assert_eq!(written["bytes"], fs::metadata(&packed).unwrap().len());
    assert_eq!(rig.classify(&packed, 1, &[], &[]), ["edgetpu"]);
    assert_eq!(rig.classify(&packed, 1, &[], &[("DEVICES", "0")]), ["cpu"]);
    assert_eq!(
        rig.classify(&packed, 1, &["--backend", "cpu"], &[]),
        ["cpu"]
    );
}

fn pack_refuses_a_wrong_twin() {
    let rig = Rig::stand_in();
    let (other, output) = (
        rig.scratch.write("other.tflite", fixtures::twin().bytes()),
        rig.scratch.path("packed.tflite"),
    );
    assert_fails(
        &["pack", &rig.model, &other, "--output", &output],
        1,
        &["x: u8[1,12]", "image: u8[1,4,4,3]"],
    );
    assert_fails(
        &["pack", &other, &rig.model, "--output", &output],
        1,
        &["the compiled model comes first"],
    );
    assert!(!fs::exists(output).unwrap());
    let twin = rig.scratch.path("net.tflite");
    assert_fails(
        &["pack", &rig.model, &twin, "--output", &twin],
        1,
        &["would overwrite the twin"],
    );
}

fn options_choose_the_device_its_clock_and_the_twin() {
    let rig = Rig::stand_in();
    let log = rig.scratch.path("log");
    rig.classify(
        &rig.model,
        1,
        &["--device", "usb:1", "--clock", "low"],
        &[("DEVICES", "2"), ("LOG", &log)],
    );
    assert!(
        fs::read_to_string(log)
            .unwrap()
            .starts_with("device=1 awake clock_mhz=62")
    );
    assert_eq!(
        rig.classify(&rig.model, 1, &["--timeout", "1"], &[("HANG_AFTER", "0")]),
        ["cpu"]
    );

    let (alone, twin) = (
        rig.scratch
            .write("alone.tflite", fs::read(&rig.model).unwrap()),
        rig.scratch.path("net.tflite"),
    );
    assert_eq!(
        rig.classify(&alone, 1, &["--twin", &twin, "--device", "pci"], &[]),
        ["cpu"]
    );
    assert_fails(
        &["bench", &alone],
        1,
        &["libedgetpu is not at", "runecoral pack"],
    );
    assert_fails(
        &["bench", &rig.model, "--backend", "edgetpu"],
        1,
        &["libedgetpu is not at"],
    );
    assert_fails(&["bench", &alone, "--device", "gpu"], 2, &["usb:N"]);
    assert_fails(
        &["bench", &twin, "--delegate", "gpu", "--backend", "cpu"],
        2,
        &["--backend tflite"],
    );
}

fn no_isolate_keeps_libedgetpu_in_the_process() {
    let rig = Rig::stand_in();
    let log = rig.scratch.path("log");
    let args = ["bench", &rig.model, "--runs", "1", "--no-isolate"];
    let mut command = rig.command(&args, &[("LOG", &log)]);
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    assert!(child.wait().unwrap().success());
    let log = fs::read_to_string(log).unwrap();
    assert!(log.ends_with(&format!("closed pid={}\n", child.id())));
    assert_fails(&[&args[..], &["--isolate"]].concat(), 2, &["--isolate"]);
}

fn the_backend_can_come_from_the_environment() {
    let mut rig = Rig::stand_in();
    rig.environment.push(("RUNECORAL_BACKEND", "cpu".into()));
    assert_eq!(rig.classify(&rig.model, 1, &[], &[]), ["cpu"]);
    let automatic = ["--backend", "auto"];
    assert_eq!(rig.classify(&rig.model, 1, &automatic, &[]), ["edgetpu"]);
}

fn a_device_for_an_uncompiled_model_gets_a_warning() {
    let rig = Rig::stand_in();
    let twin = rig.scratch.path("net.tflite");
    let args = ["classify", "--model", &twin, PHOTO, "--device", "usb:0"];
    let finished = rig.run(&args, &[]);
    assert_eq!(finished.status, 0);
    assert!(finished.stderr.contains("not using the Edge TPU usb:0"));
}

fn bench_never_mixes_two_backends() {
    let rig = Rig::stand_in();
    let args = ["bench", &rig.model, "--runs", "100"];
    let finished = rig.run(&args, &[("UNPLUG_AFTER", "60"), ("LATENCY_MS", "2")]);
    assert_eq!(finished.status, 1);
    assert_eq!(finished.stdout, "");
    assert!(finished.stderr.contains("the backend changed"));
}

fn a_command_can_wait_for_its_device() {
    let rig = Rig::stand_in();
    let plugged = rig.scratch.path("plugged");
    let alone = rig
        .scratch
        .write("alone.tflite", fs::read(&rig.model).unwrap());
    let args = [
        "classify",
        "--model",
        &alone,
        PHOTO,
        "--wait-for-device",
        "100",
    ];
    let mut command = rig.command(&args, &[("PRESENT_FILE", &plugged)]);
    command.env("RUST_LOG", "debug");
    command.stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    for line in BufReader::new(child.stderr.take().unwrap()).lines() {
        if line.unwrap().contains("still unusable") {
            fs::write(&plugged, "").unwrap();
        }
    }
    assert!(child.wait().unwrap().success());
    assert!(fs::exists(plugged).unwrap());
}
