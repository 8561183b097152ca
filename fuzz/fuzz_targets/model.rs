//! Reads a model file, and all that can be asked of it without running it.
#![no_main]

use runecoral::{
    Model,
    tasks::{Labels, Preprocessing, Task},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match Model::from_bytes(bytes) {
        Ok(model) => {
            model
                .inputs()
                .chain(model.outputs())
                .for_each(|info| _ = info.to_string());
            model
                .embedded_files()
                .iter()
                .for_each(|name| _ = model.embedded_file(name));
            let _ = (
                Task::of(&model),
                Preprocessing::for_model(&model),
                Labels::from_model(&model),
                model.twin(),
            );
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
