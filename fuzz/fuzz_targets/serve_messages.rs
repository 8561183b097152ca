//! Reads what a client sends to `runecoral serve`.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| runecoral_cli::check_client_bytes(bytes));
