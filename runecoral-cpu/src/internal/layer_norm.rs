//! The operator [`LAYER_NORM`](super::LAYER_NORM).

use runecoral_kernels::float::LayerNorm;

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
};

pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    let shape: Vec<usize> = node.option("shape")?;
    node.output_like(node.input(0)?, &shape)?;
    let len: usize = node.option("columns")?;
    let lease = node.lease(len.saturating_mul(2 * size_of::<f32>()))?;
    let columns = |index: usize, neutral: f32| -> OpResult<Vec<f32>> {
        let Some(constant) = node.optional_input(index) else {
            return Ok(vec![neutral; len]);
        };
        Ok(constant
            .values()?
            .iter()
            .copied()
            .cycle()
            .take(len)
            .collect())
    };
    let layer = LayerNorm {
        centres: node.option("centres")?,
        epsilon: node.option("epsilon")?,
        gain: columns(1, 1.0)?,
        bias: columns(2, 0.0)?,
    };
    let cpu = node.cpu();
    let kernel = Kernel::new(move |run| {
        layer.run(cpu, run.inputs.get(0)?, run.outputs.get(0)?);
        Ok(())
    });
    Ok(kernel.keeping(lease))
}
