//! Loads a model and runs it.
#![no_main]

use runecoral_testing::exercise;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = exercise::load_and_run(bytes, exercise::tight_limits());
});
