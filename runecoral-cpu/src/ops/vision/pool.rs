//! Pooling.

use runecoral_kernels::{
    float::functions::clamp,
    image::{Pooled, Pooling, Statistic},
    scratch::{bytes, take},
};
use runecoral_model::tensor::ElementType::Float32;

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{Activation, Storage, sliding_window},
};

pub(super) fn average(node: &mut Node) -> OpResult<Kernel> {
    pool(node, Statistic::Mean)
}

pub(super) fn max(node: &mut Node) -> OpResult<Kernel> {
    pool(node, Statistic::Max)
}

fn pooling(node: &mut Node, statistic: Statistic) -> OpResult<Pooling> {
    let input = node.input(0)?;
    let [images, height, width, channels] = input.dimensions()?;
    let window = sliding_window(
        node,
        [height, width],
        [node.option("filter_height")?, node.option("filter_width")?],
    )?;
    node.output_like(
        input,
        &[images, window.rows.output, window.columns.output, channels],
    )?;
    Ok(Pooling {
        cpu: node.cpu(),
        window,
        channels,
        statistic,
    })
}

fn pool(node: &mut Node, statistic: Statistic) -> OpResult<Kernel> {
    fn kernel<T: Pooled + Storage>(pooling: Pooling, bounds: (T, T)) -> OpResult<Kernel> {
        Ok(Kernel::new(move |run| {
            T::pool(
                &pooling,
                bounds,
                run.inputs.get(0)?,
                run.outputs.get(0)?,
                run.threads,
            );
            Ok(())
        }))
    }
    let output = node.output(0)?;
    let activation = Activation::of(node)?;
    if output.element_type() == Float32 {
        return kernel(pooling(node, statistic)?, activation.bounds()?);
    }
    let (low, high) = match output.quantization() {
        Some(_) => {
            let (low, high) = activation.quantized_bounds(output)?;
            (low as f32, high as f32)
        }
        None => activation.bounds()?,
    };
    with_type!(output, T in [u8, i8, i16] => {
        kernel(pooling(node, statistic)?, (low as T, high as T))
    })
}

/// The root of the mean of the squares.
pub(super) fn l2(node: &mut Node) -> OpResult<Kernel> {
    let count = node.input(0)?.of_type(Float32)?.element_count();
    let (low, high) = Activation::of(node)?.bounds()?;
    let pooling = pooling(node, Statistic::Mean)?;
    let kernel = Kernel::new(move |run| {
        let squares = take::<f32>(&mut &mut *run.scratch, count);
        let output = run.outputs.get(0)?;
        for (square, value) in squares.iter_mut().zip(run.inputs.get::<f32>(0)?) {
            *square = value * value;
        }
        f32::pool(&pooling, (0.0, f32::INFINITY), squares, output, run.threads);
        for mean in output.iter_mut() {
            *mean = clamp(mean.sqrt(), low, high);
        }
        Ok(())
    });
    Ok(kernel.with_scratch(bytes::<f32>(count)))
}
