//! Runs each test in a child process with an environment of its own.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    path::PathBuf,
    process::{Command, ExitCode},
    thread,
    time::{Duration, Instant},
};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use runecoral_testing::{fixtures, paths::shared};

const CHILD_VARIABLE: &str = "RUNECORAL_DEVICE_TEST";
/// Far above any test's time, so that a hang is a failure.
const PATIENCE: Duration = Duration::from_secs(300);

/// A [`Test`] named after its function, with any `VIRTUAL_CORAL_` switches.
macro_rules! test {
    ($function:ident $(, $switch:ident = $value:expr)*) => {
        $crate::harness::Test::new(module_path!(), stringify!($function), $function)
            $(.env(concat!("VIRTUAL_CORAL_", stringify!($switch)), $value.to_string()))*
    };
}

pub struct Test {
    name: String,
    function: Box<dyn Fn() + Send>,
    environment: Vec<(&'static str, OsString)>,
    on_virtual_usb: bool,
    /// Why it cannot run here.
    obstacle: Option<String>,
}

impl Test {
    pub fn new(module: &str, name: &str, function: impl Fn() + Send + 'static) -> Test {
        let name = format!("{}::{name}", module.trim_start_matches("device::"));
        let obstacle = (!cfg!(target_os = "linux")).then(|| "the stand-ins need Linux".to_owned());
        Test {
            name,
            function: Box::new(function),
            environment: Vec::new(),
            on_virtual_usb: false,
            obstacle,
        }
    }

    pub fn env(mut self, name: &'static str, value: impl Into<OsString>) -> Test {
        self.environment.push((name, value.into()));
        self
    }

    pub fn variant(self, name: &str) -> Test {
        Test {
            name: format!("{}::{name}", self.name),
            ..self
        }
    }

    pub fn library(self, variable: &'static str, file: Result<PathBuf, String>) -> Test {
        match file {
            Ok(file) => self.env(variable, file),
            Err(reason) => Test {
                obstacle: Some(reason),
                ..self
            },
        }
    }

    /// Uses Google's libedgetpu and the virtual USB device, in place of the stand-in.
    pub fn on_release(self, release: &str) -> Test {
        Test {
            on_virtual_usb: true,
            ..self
        }
        .library("RUNECORAL_LIBEDGETPU", fixtures::google_libedgetpu(release))
        .with_shared()
    }

    pub fn with_tflite(self) -> Test {
        self.library("RUNECORAL_LIBTFLITE", fixtures::libtflite())
    }

    pub fn with_shared(self) -> Test {
        let absent = (!shared("coral").exists()).then(|| "../shared is absent".to_owned());
        Test {
            obstacle: self.obstacle.or(absent),
            ..self
        }
    }

    fn run_in_child(self) -> Result<Completion, Failed> {
        if let Some(reason) = self.obstacle {
            return Ok(Completion::ignored_with(reason));
        }
        let folder = tempfile::tempdir()?;
        let wrapper = env::var("RUNECORAL_TEST_WRAPPER").unwrap_or_default();
        let mut words = wrapper
            .split_whitespace()
            .map(PathBuf::from)
            .chain([env::current_exe()?]);
        let mut command = Command::new(words.next().unwrap());
        let log = File::create(folder.path().join("output"))?;
        command
            .args(words)
            .current_dir(&folder)
            .stdout(log.try_clone()?)
            .stderr(log);
        command
            .env_remove("RUNECORAL_BACKEND")
            .env(CHILD_VARIABLE, &self.name)
            .env("VIRTUAL_CORAL_LOG", "log")
            .env("RUNECORAL_SYSROOT", "root");
        command.env("RUNECORAL_LIBEDGETPU", fixtures::stand_in());
        command
            .env("RUNECORAL_LIBTFLITE", "/nonexistent")
            .env("RUNECORAL_LIBTFLITE_GPU", "/nonexistent");
        if self.on_virtual_usb {
            command.env("LD_LIBRARY_PATH", fixtures::virtual_usb());
        }
        let mut child = command.envs(self.environment).spawn()?;
        let started = Instant::now();
        while child.try_wait()?.is_none() && started.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(5));
        }
        child.kill()?;
        match child.wait()? {
            status if status.success() => Ok(Completion::Completed),
            status => Err(format!(
                "{status}\n{}",
                String::from_utf8_lossy(&fs::read(folder.path().join("output"))?)
            )
            .into()),
        }
    }
}

pub fn main(tests: Vec<Test>) -> ExitCode {
    if let Ok(name) = env::var(CHILD_VARIABLE) {
        env_logger::Builder::new().parse_filters("debug").init();
        (tests
            .iter()
            .find(|test| test.name == name)
            .unwrap()
            .function)();
        return ExitCode::SUCCESS;
    }
    let trials = tests
        .into_iter()
        .map(|test| Trial::ignorable_test(test.name.clone(), || test.run_in_child()));
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
