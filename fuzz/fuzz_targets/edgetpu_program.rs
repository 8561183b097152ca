//! Prepares and runs Edge TPU programs: a compiled node's custom options as they are, and the
//! assembled samples with the input as a list of edits.
#![no_main]

use runecoral_testing::chip::damage;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    const LONGEST_SCRIPT: usize = 256;
    if bytes.len() > LONGEST_SCRIPT {
        drop(damage::check(bytes));
    } else {
        drop(damage::check(&damage::edited(bytes)));
    }
});
