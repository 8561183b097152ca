//! Tests of everything between a context and a device. `docs/libedgetpu.md` describes the
//! stand-ins.
//!
//! A process loads libedgetpu once, and the stand-ins read their switches from the environment. So
//! each test runs in a process of its own, in an empty folder. `RUNECORAL_TEST_WRAPPER` names a
//! command to run it under, such as Valgrind.

#[macro_use]
mod harness;

mod abi;
mod doctor;
mod failover;
mod google;
mod host;
mod leaks;
mod several;
mod support;
mod tflite;
mod twins;
mod weights;

fn main() -> std::process::ExitCode {
    runecoral::device::run_worker_if_requested();
    let modules = [
        abi::tests,
        doctor::tests,
        failover::tests,
        google::tests,
        host::tests,
        leaks::tests,
        several::tests,
        tflite::tests,
        twins::tests,
        weights::tests,
    ];
    harness::main(modules.into_iter().flat_map(|tests| tests()).collect())
}
