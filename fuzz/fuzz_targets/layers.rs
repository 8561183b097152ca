//! Builds a stack of image layers, and compares it with its layers run one at a time.
#![no_main]

use runecoral_testing::layers;

libfuzzer_sys::fuzz_target!(|choices: &[u8]| {
    layers::check(choices);
});
