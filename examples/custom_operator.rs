//! Defines an operator, writes a model that uses it, and runs that model.
//!
//!     cargo run --example custom_operator [FILE.tflite]

use runecoral::{
    ContextBuilder, ElementType, GraphBuilder, ModelBuilder, Tensor, TensorSpec,
    ops::{Kernel, Node, OpError, OpResult, Options, Registry},
};

/// The mean of each `window` neighbouring elements of a vector.
fn moving_average(node: &mut Node) -> OpResult<Kernel> {
    let window: usize = Options::from_flexbuffer(node.custom_options())?.get("window")?;
    let input = node.input(0)?.of_type(ElementType::Float32)?;
    let [length] = input.dimensions()?;
    if !(1..=length).contains(&window) {
        return Err(OpError::Invalid(format!(
            "a window of {window} does not fit {input}"
        )));
    }
    node.output(0)?.of_type(ElementType::Float32)?;
    node.set_output_shape(0, &[length - window + 1])?;

    Ok(Kernel::new(move |run| {
        for (mean, values) in run
            .outputs
            .get::<f32>(0)?
            .iter_mut()
            .zip(run.inputs.get::<f32>(0)?.windows(window))
        {
            *mean = values.iter().sum::<f32>() / window as f32;
        }
        Ok(())
    }))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut graph = GraphBuilder::new();
    let signal =
        graph.input(TensorSpec::new("signal", ElementType::Float32, &[6]).with_free_axes(&[0]));
    let magnitude = graph.apply("ABS", &[signal], Options::new());
    let envelope = graph.apply(
        "MovingAverage",
        &[magnitude],
        Options::new().with("window", 3),
    );
    graph.output(envelope);
    let model = ModelBuilder::new(graph).to_bytes()?;
    if let Some(path) = std::env::args_os().nth(1) {
        std::fs::write(path, &model)?;
    }

    let registry = Registry::builtin().with_operator("MovingAverage", "f32", moving_average);
    let mut context = ContextBuilder::with_registry(registry).load_bytes(&model)?;
    context.run(&[Tensor::from_slice(
        &[0.0f32, 3.0, -6.0, 9.0, -3.0, 0.0],
        &[6],
    )])?;
    println!("{:?}", context.output(0)?.as_slice::<f32>()?);
    Ok(())
}
