//! The TensorFlow Lite backend, on the real library.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, path::Path};

use runecoral::{
    AccelerationBackend, Backend, ContextBuilder, Delegate, ElementType, GraphBuilder,
    InferenceContext, Model, Tensor, TensorSpec,
    ops::Options,
    tasks::{image::imageops, open_photo},
};
use runecoral_sys::tflite::Interpreter;
use runecoral_testing::{fixtures::*, paths::shared};

use crate::{harness::Test, support::*};

pub fn tests() -> Vec<Test> {
    let tests = [
        test!(a_plain_model_runs_and_resizes),
        test!(a_compiled_model_gets_the_edge_tpu_delegate),
        test!(without_a_device_the_twin_runs, DEVICES = 0),
        test!(a_plugin_gets_its_options),
        test!(the_gpu_delegate_is_used_where_it_loads).env("RUNECORAL_LIBTFLITE_GPU", "./gpu.so"),
        test!(the_librarys_refusals_come_back_as_plain_text),
        test!(the_bindings_refuse_what_the_library_would_trust),
        test!(mobilenet_sees_the_cat_that_our_interpreter_sees).with_shared(),
    ];
    tests
        .map(Test::with_tflite)
        .into_iter()
        .chain([test!(a_missing_library_is_named)])
        .collect()
}

fn on_tflite() -> ContextBuilder {
    builder().backend(Backend::TfLite)
}

fn a_missing_library_is_named() {
    assert_error(
        on_tflite().load(&twin()),
        &["the TensorFlow Lite C library is not at /nonexistent"],
    );
    assert!(!AccelerationBackend::currently_available().contains(AccelerationBackend::GPU));
}

fn a_plain_model_runs_and_resizes() {
    let mut context = on_tflite().threads(2).load(&twin()).unwrap();
    assert_eq!(answered_by(&mut context, 1), Backend::TfLite);
    let reversed = [twin_answer(&frame(1)), twin_answer(&frame(2))].concat();
    assert_eq!(
        try_infer(&mut context, &[frame(1), frame(2)].concat()).unwrap(),
        reversed
    );
    assert_error(context.resize_inputs(&[&[100_000_000, 12]]), &["too large"]);
    context
        .reset_state()
        .and_then(|()| context.invoke())
        .unwrap();
    assert_eq!(context.output(0).unwrap().buffer, reversed);
    assert!(logged("awake").is_empty());
}

/// TensorFlow Lite does not clear the padding after an input, which the stand-in hashes, so this
/// model needs none.
pub fn unpadded(word: &str) -> Model {
    node(word, &[bytes("x", &[1, 16])], &[bytes("y", &[1, 16])])
}

fn a_compiled_model_gets_the_edge_tpu_delegate() {
    let mut context = on_tflite().load(&unpadded("")).unwrap();
    context
        .run(&[Tensor::from_slice(&[7u8; 16], &[1, 16])])
        .unwrap();
    assert_eq!(context.output(0).unwrap().buffer, device_answer(&[7; 16]));
    assert_eq!(
        (context.backend(), context.device().is_some()),
        (Backend::TfLite, true)
    );
    assert_eq!(
        answered_by(&mut builder().load(&compiled("")).unwrap(), 0),
        Backend::EdgeTpu
    );
    assert_eq!(logged("awake").len(), 1);
    assert_error(
        on_tflite().isolate(true).load(&compiled("")),
        &["cannot isolate"],
    );
}

fn without_a_device_the_twin_runs() {
    let mut context = on_tflite().load(&packed("")).unwrap();
    assert_eq!(answered_by(&mut context, 1), Backend::TfLite);
    assert_eq!(context.fallback_reason(), Some("no Edge TPU is attached"));
    assert_error(on_tflite().load(&compiled("")), &["runecoral pack"]);
}

fn a_plugin_gets_its_options() {
    let plugin = |path, speed: &str| {
        builder()
            .delegate(Delegate::Plugin {
                path,
                options: vec![("Performance".into(), speed.into())],
            })
            .load(&twin())
    };
    assert_eq!(
        answered_by(&mut plugin(stand_in(), "High").unwrap(), 0),
        Backend::TfLite
    );
    assert_eq!(
        [logged("clock_mhz=250").len(), logged("closed").len()],
        [1, 1]
    );
    assert_error(
        plugin(stand_in(), "Warp"),
        &["created no delegate", "no such device or speed"],
    );
    let not_utf8 = Path::new(OsStr::from_bytes(b"./\xff.so"));
    fs::copy(stand_in(), not_utf8).unwrap();
    plugin(not_utf8.into(), "High").unwrap();
    assert_error(plugin("./absent.so".into(), "High"), &["absent.so"]);
    assert_error(
        plugin(libtflite().unwrap(), "High"),
        &["it has no tflite_plugin_create_delegate"],
    );
}

/// A delegate that takes no operator, and leaves a file when it is applied.
const GPU_DELEGATE: &str = r#"
    #include <stdio.h>
    #include <stdlib.h>
    static int prepare(void *context, void *delegate) { return fclose(fopen("applied", "w")); }
    void *TfLiteGpuDelegateV2Create(const void *options) {
        void **delegate = calloc(16, sizeof *delegate);
        delegate[1] = (void *)prepare;
        return delegate;
    }
    void TfLiteGpuDelegateV2Delete(void *delegate) { free(delegate); }
"#;

fn the_gpu_delegate_is_used_where_it_loads() {
    let prefer_gpu = || {
        InferenceContext::create_context(
            runecoral::mimetype(),
            twin().bytes(),
            AccelerationBackend::GPU,
        )
    };
    assert_eq!(
        AccelerationBackend::currently_available(),
        AccelerationBackend::EDGETPU
    );
    assert_error(
        builder().delegate(Delegate::Gpu).load(&twin()),
        &["the GPU delegate is not at"],
    );
    assert_eq!(answered_by(&mut prefer_gpu().unwrap(), 0), Backend::Cpu);

    fs::copy(shared_library("gpu.so", GPU_DELEGATE, &[]), "gpu.so").unwrap();
    assert_eq!(
        AccelerationBackend::currently_available(),
        AccelerationBackend::all()
    );
    assert_eq!(answered_by(&mut prefer_gpu().unwrap(), 0), Backend::TfLite);
    assert!(fs::exists("applied").unwrap());
}

fn the_librarys_refusals_come_back_as_plain_text() {
    assert_error(
        on_tflite().load(&unpadded("refuse:%p %s %n")),
        &["refuse:%p %s %n"],
    );
    assert_error(
        on_tflite().load(&unpadded("broken")).unwrap().invoke(),
        &["The program is broken"],
    );
}

fn the_bindings_refuse_what_the_library_would_trust() {
    let load = |model: Model| Interpreter::new(model.bytes(), &Default::default()).unwrap();
    assert_error(load(twin()).resized(&[&[-1, 1]]), &["negative dimension"]);
    assert_error(
        load(twin()).resized(&[&[i32::MAX, 0, 2]]),
        &["too many elements"],
    );

    let mut graph = GraphBuilder::new();
    let words = graph.input(TensorSpec::new("words", ElementType::String, &[1]));
    let same = graph.tensor(TensorSpec::new("same", ElementType::Bool, &[1]));
    graph.operator("EQUAL", &[words, words], &[same], Options::new());
    graph.output(same);
    let mut interpreter = load(finish(graph));
    let outcome = interpreter.invoke([&[][..]].into_iter());
    assert_error(outcome.map(drop), &["input 0 holds strings"]);
}

fn mobilenet_sees_the_cat_that_our_interpreter_sees() {
    let photo = imageops::thumbnail(&open_photo(shared("coral/cat.bmp")).unwrap(), 128, 128);
    let [theirs, ours] = [on_tflite(), builder()].map(|builder| {
        let mut context = builder
            .load_file(shared("coral/mobilenet_v1_0.25_128_quant.tflite"))
            .unwrap();
        context
            .run(&[Tensor::from_slice(&photo, &[1, 128, 128, 3])])
            .unwrap();
        context.output(0).unwrap().buffer.to_vec()
    });
    // The library's default kernels round in their own way, so only the class is the same.
    let cats = 282..=286;
    for scores in [theirs, ours] {
        assert!(
            cats.contains(
                &(0..scores.len())
                    .max_by_key(|&class| scores[class])
                    .unwrap()
            )
        );
    }
}
