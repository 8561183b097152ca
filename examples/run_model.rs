//! The shortest program that runs a model. From the repository's root: `cargo run --example
//! run_model`

use runecoral::{InferenceContext, Tensor};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut context =
        InferenceContext::builder().load_file("runecoral-cli/assets/digits.tflite")?;

    // A white upright stroke on black, which the model takes for a 1.
    let mut picture = [[i8::MIN; 28]; 28];
    picture[4..24]
        .iter_mut()
        .for_each(|row| row[13..16].fill(i8::MAX));

    context.run(&[Tensor::from_slice(picture.as_flattened(), &[1, 28, 28, 1])])?;
    println!(
        "scores of the digits 0 to 9: {:?}",
        context.output(0)?.as_slice::<i8>()?
    );
    Ok(())
}
