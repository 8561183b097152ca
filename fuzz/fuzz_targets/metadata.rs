//! Gives a sound image model any bytes as its metadata buffers and as the archive at its end.
#![no_main]

use runecoral::{
    ElementType, GraphBuilder, Model, ModelBuilder, TensorSpec,
    tasks::{Labels, Preprocessing},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut graph = GraphBuilder::new();
    let image = graph.input(TensorSpec::new(
        "image",
        ElementType::Float32,
        &[1, 8, 8, 3],
    ));
    graph.output(image);
    let file = ModelBuilder::new(graph)
        .with_metadata("TFLITE_METADATA", bytes)
        .with_trailing_buffers()
        .to_bytes()
        .unwrap();
    let model = Model::from_bytes(&[&file, bytes].concat()).unwrap();
    for name in model.embedded_files() {
        _ = model.embedded_file(&name);
    }
    _ = Preprocessing::for_model(&model);
    _ = Labels::from_model(&model);
});
