//! Running the command.

use std::process::Command;

use serde_json::Value;

pub struct Finished {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_runecoral"));
    // The tests give the same answers on a machine with a Coral.
    command
        .args(args)
        .env_remove("RUST_LOG")
        .env_remove("RUNECORAL_BACKEND")
        .env("RUNECORAL_LIBEDGETPU", "/nonexistent/libedgetpu.so.1");
    command
}

pub fn runecoral(args: &[&str]) -> Finished {
    Finished::of(command(args))
}

impl Finished {
    pub fn of(mut command: Command) -> Finished {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Finished {
            status: output.status.code().unwrap(),
            stdout,
            stderr,
        }
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

/// The one object that a successful command prints with `--json`.
#[track_caller]
pub fn json(args: &[&str]) -> Value {
    let finished = runecoral(&[args, &["--json"]].concat());
    assert_eq!(finished.status, 0, "{}", finished.stderr);
    let [line] = finished.lines().try_into().unwrap();
    line
}

#[track_caller]
pub fn assert_fails(args: &[&str], status: i32, phrases: &[&str]) {
    let finished = runecoral(args);
    assert_eq!(finished.status, status, "{}", finished.stderr);
    for phrase in phrases {
        assert!(
            finished.stderr.contains(phrase),
            "{phrase:?} is not in {:?}",
            finished.stderr
        );
    }
}

/// A folder that is removed afterwards.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Scratch {
        Scratch(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }
}
