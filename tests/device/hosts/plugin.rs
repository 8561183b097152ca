//! A shared library with runecoral in it, for `application.c` to load.

use std::slice;

use runecoral::{InferenceContext, Tensor};

/// Runs `model.tflite` on `frame`, with the default settings, and leaves the answer in its place.
/// Says whether a device gave it.
///
/// # Safety
///
/// `frame` must have `length` writable bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn answer(frame: *mut u8, length: usize) -> bool {
    // SAFETY: the caller's promise is of just these bytes.
    let frame = unsafe { slice::from_raw_parts_mut(frame, length) };
    let builder = InferenceContext::builder();
    let mut context = builder.load_file("model.tflite").unwrap();
    let input = Tensor::from_slice(frame, &[1, length]);
    context.run(&[input]).unwrap();
    frame.copy_from_slice(context.output(0).unwrap().buffer);
    if let Some(reason) = context.fallback_reason() {
        eprintln!("{reason}");
    }
    context.device().is_some()
}
