//! Tests of the command, as a user runs it.

mod coral;
mod devices;
mod images;
#[cfg(target_os = "linux")]
mod outputs;
mod retrain;
mod support;
mod tensors;
mod twins;
mod video;

use std::{path::Path, process::ExitCode};

use libtest_mimic::{Arguments, Completion, Trial};
use runecoral_testing::{fixtures, heap};

#[global_allocator]
static ALLOCATOR: heap::CountingAllocator = heap::CountingAllocator;

/// Pairs test functions with their names.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: &[(&str, fn())] = &[$((stringify!($test), $test)),*];
    };
}
use tests;

fn main() -> ExitCode {
    let absent = (!Path::new(coral::FOLDER).exists()).then_some("../shared/coral is absent");
    let not_linux = (!cfg!(target_os = "linux")).then_some("the stand-ins need Linux");
    let no_google = fixtures::google_libedgetpu("16").is_err();
    let no_google =
        no_google.then_some("there is no $RUNECORAL_TEST_LIBEDGETPU/16/libedgetpu.so.1");
    let modules = [
        ("images", images::TESTS, None),
        ("video", video::TESTS, None),
        ("tensors", tensors::TESTS, None),
        #[cfg(target_os = "linux")]
        ("outputs", outputs::TESTS, None),
        ("twins", twins::TESTS, None),
        ("retrain", retrain::TESTS, None),
        ("retrain::device", retrain::device::TESTS, not_linux),
        ("retrain::coral", retrain::coral::TESTS, absent),
        ("coral", coral::TESTS, absent),
        ("devices", devices::TESTS, not_linux),
        (
            "devices::google",
            devices::google::TESTS,
            absent.or(no_google),
        ),
    ];
    let trials = modules.into_iter().flat_map(|(module, tests, obstacle)| {
        tests.iter().map(move |&(name, test)| {
            Trial::ignorable_test(format!("{module}::{name}"), move || match obstacle {
                Some(reason) => Ok(Completion::ignored_with(reason)),
                None => {
                    test();
                    Ok(Completion::Completed)
                }
            })
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
