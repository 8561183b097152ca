//! Tests of everything between a context and a device. `docs/libedgetpu.md` describes the
//! stand-ins.
//!
//! A process loads libedgetpu once, and the stand-ins read their switches from the environment. So
//! each test runs in a process of its own, in an empty folder. `RUNECORAL_TEST_WRAPPER` names a
//! command to run it under, such as Valgrind.

#[macro_use]
mod harness;

mod abi;
mod choice;
mod doctor;
mod failover;
#[cfg(target_os = "linux")]
mod fork;
mod google;
mod host;
mod leaks;
mod programs;
mod several;
mod support;
mod tflite;
mod twins;
mod weights;
#[cfg(target_os = "linux")]
mod worker;

fn main() -> std::process::ExitCode {
    let modules = [
        abi::tests,
        choice::tests,
        doctor::tests,
        failover::tests,
        #[cfg(target_os = "linux")]
        fork::tests,
        google::tests,
        host::tests,
        leaks::tests,
        programs::tests,
        several::tests,
        tflite::tests,
        twins::tests,
        weights::tests,
        #[cfg(target_os = "linux")]
        worker::tests,
    ];
    harness::main(modules.into_iter().flat_map(|tests| tests()).collect())
}
