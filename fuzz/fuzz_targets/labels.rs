//! Reads a label file.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(labels) = runecoral::tasks::Labels::parse(&String::from_utf8_lossy(bytes)) {
        let last = labels.get(labels.len().saturating_sub(1));
        assert_eq!(labels.is_empty(), last.or(labels.get(usize::MAX)).is_none());
    }
});
