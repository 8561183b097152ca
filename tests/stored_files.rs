//! Files that earlier releases wrote still open, and give the same answers.

use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use runecoral::{Backend, InferenceContext, Model, Tensor};
use runecoral_testing::paths::shared;

const PACKED_V1: &str = "edgetpu/packed_v1.tflite";
/// The model that was packed into it.
const TWIN: &str = "coral/mobilenet_v1_0.25_128_quant.tflite";

fn main() -> ExitCode {
    let trial = Trial::ignorable_test("a_packed_model_of_format_v1_runs", || {
        if let Some(file) = [PACKED_V1, TWIN].iter().find(|file| !shared(file).exists()) {
            return Ok(Completion::ignored_with(format!(
                "../shared/{file} is absent"
            )));
        }
        a_packed_model_of_format_v1_runs()?;
        Ok(Completion::Completed)
    });
    libtest_mimic::run(&Arguments::from_args(), vec![trial]).exit_code()
}

fn a_packed_model_of_format_v1_runs() -> Result<(), Failed> {
    let packed = Model::from_file(shared(PACKED_V1))?;
    assert!(packed.is_compiled());
    let expected = scores(&Model::from_file(shared(TWIN))?)?;
    assert!(expected.iter().any(|&score| score > 0));
    assert_eq!(scores(&packed)?, expected);
    Ok(())
}

fn scores(model: &Model) -> Result<Vec<u8>, Failed> {
    let mut context = InferenceContext::builder()
        .backend(Backend::Cpu)
        .load(model)?;
    let pixels: Vec<u8> = (0..=250).cycle().take(128 * 128 * 3).collect();
    context.run(&[Tensor::from_slice(&pixels, &[1, 128, 128, 3])])?;
    Ok(context.output(0)?.buffer.to_vec())
}
