//! Reads a model file, and all that can be asked of it without running it.
#![no_main]

use runecoral::{
    Model,
    tasks::{Labels, Preprocessing, Task},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match Model::from_bytes(bytes) {
        Ok(model) => {
            for info in model.inputs().chain(model.outputs()) {
                _ = info.to_string();
            }
            for name in model.embedded_files() {
                _ = model.embedded_file(&name);
            }
            _ = Task::of(&model);
            _ = Preprocessing::for_model(&model);
            _ = Labels::from_model(&model);
            _ = model.twin();
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
