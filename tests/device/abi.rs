//! librunecoral's C interface, called as a C program would.

use std::{ffi::CStr, ptr};

use runecoral::{TensorDescriptor, ffi::*};
use runecoral_testing::fixtures::*;

use crate::{harness::Test, support::*, tflite::unpadded};

pub fn tests() -> Vec<Test> {
    vec![
        test!(without_the_library_nothing_is_available),
        test!(a_model_is_described_and_run).with_tflite(),
        test!(a_compiled_model_opens_and_closes_its_device).with_tflite(),
        test!(bad_arguments_are_refused).with_tflite(),
    ]
}

#[derive(Debug)]
struct Context(*mut RuneCoralContext);

impl Context {
    fn with_type(mimetype: &CStr, model: &[u8]) -> Result<Context, RuneCoralLoadResult> {
        let (mut context, flags) = (ptr::null_mut(), RuneCoralAccelerationBackend__Gpu);
        // SAFETY: the string and the slice outlive the call.
        let result = unsafe {
            create_inference_context(
                mimetype.as_ptr(),
                model.as_ptr().cast(),
                model.len(),
                flags,
                &mut context,
            )
        };
        if result == RuneCoralLoadResult__Ok {
            Ok(Context(context))
        } else {
            Err(result)
        }
    }

    fn new(model: &[u8]) -> Result<Context, RuneCoralLoadResult> {
        // SAFETY: the runtime's constant is a C string.
        Context::with_type(
            unsafe { CStr::from_ptr(RUNE_CORAL_MIME_TYPE__TFLITE) },
            model,
        )
    }

    /// Runs a model whose input and output are alike.
    fn run(
        &self,
        type_: RuneCoralElementType,
        input: &[u8],
        count: usize,
    ) -> Result<Vec<u8>, RuneCoralInferenceResult> {
        let (shape, mut output) = ([input.len() as i32], vec![0u8; input.len()]);
        let tensor = |data: *mut u8| RuneCoralTensor {
            type_,
            name: ptr::null(),
            data: data.cast(),
            shape: shape.as_ptr(),
            rank: 1,
        };
        let (inputs, mut outputs) = (
            vec![tensor(input.as_ptr().cast_mut()); count],
            tensor(output.as_mut_ptr()),
        );
        // SAFETY: the context is alive, and the runtime touches the buffers only if they are what
        // the model takes.
        let result = unsafe { infer(self.0, inputs.as_ptr(), count, &mut outputs, 1) };
        if result == RuneCoralInferenceResult__Ok {
            Ok(output)
        } else {
            Err(result)
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { destroy_inference_context(self.0) }
    }
}

fn available() -> i32 {
    // SAFETY: the function has no preconditions.
    unsafe { availableAccelerationBackends() }
}

fn without_the_library_nothing_is_available() {
    assert_eq!(available(), 0);
    assert_eq!(
        Context::new(twin().bytes()).unwrap_err(),
        RuneCoralLoadResult__InternalError
    );
}

fn a_model_is_described_and_run() {
    let context = Context::new(twin().bytes()).unwrap();
    let (mut inputs, mut outputs) = (ptr::null(), ptr::null());
    // SAFETY: the context is alive, and so are the descriptions that it hands out.
    unsafe {
        let counts = [
            inference_inputs(context.0, &mut inputs),
            inference_outputs(context.0, &mut outputs),
        ];
        assert_eq!((counts, inference_opcount(context.0)), ([1, 1], 1));
        let described = [inputs, outputs]
            .map(|tensor| TensorDescriptor::from_rune_coral_tensor(&*tensor).to_string());
        assert_eq!(described, ["x: u8[1,12]", "y: u8[1,12]"]);
    }
    assert_eq!(
        context.run(RuneCoralElementType__UInt8, &frame(1), 1),
        Ok(twin_answer(&frame(1)))
    );
}

fn a_compiled_model_opens_and_closes_its_device() {
    assert_eq!(available(), RuneCoralAccelerationBackend__Edgetpu as i32);
    let context = Context::new(unpadded("").bytes()).unwrap();
    assert_eq!(
        context.run(RuneCoralElementType__UInt8, &[5; 16], 1),
        Ok(device_answer(&[5; 16]))
    );
    drop(context);
    assert_eq!([logged("awake").len(), logged("closed").len()], [1, 1]);
}

fn bad_arguments_are_refused() {
    let model = twin();
    assert_eq!(
        Context::with_type(c"text/plain", model.bytes()).unwrap_err(),
        RuneCoralLoadResult__IncorrectMimeType
    );
    for length in (0..model.bytes().len() - 16).step_by(5) {
        assert_eq!(
            Context::new(&model.bytes()[..length]).unwrap_err(),
            RuneCoralLoadResult__InternalError
        );
    }
    let context = Context::new(model.bytes()).unwrap();
    let (right, wrong) = (RuneCoralElementType__UInt8, RuneCoralElementType__Int8);
    for (type_, length, count) in [
        (wrong, 12, 1),
        (right, 11, 1),
        (right, 12, 0),
        (right, 12, 2),
    ] {
        assert_eq!(
            context.run(type_, &vec![0; length], count),
            Err(RuneCoralInferenceResult__Error)
        );
    }
    assert!(context.run(right, &frame(0), 1).is_ok());
}
