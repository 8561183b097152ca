//! Locality-sensitive hashes.

use runecoral_model::tensor::ElementType::{Float32, Int32};

use crate::{
    error::OpResult,
    operator::{Kernel, Node, check_interrupt},
    ops::common::element_size,
};

/// Each bit is the sign of a weighted sum of hashes, one for each row of the input, under a seed of
/// its own.
pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    let seeds = node.input(0)?.of_type(Float32)?;
    let input = node.input(1)?;
    let [hashes, bits] = seeds.dimensions()?;
    let rows = input.shape().first().copied().unwrap_or(0);
    ensure!(
        (1..=32).contains(&bits),
        "{seeds} should have from 1 to 32 bits for each hash"
    );
    ensure!(rows > 0, "{input} has no rows");
    if let Some(weights) = node.optional_input(2) {
        ensure!(
            weights.of_type(Float32)?.shape() == [rows],
            "{weights} should have a weight for each of {rows} rows"
        );
    }
    let is_sparse = match node.option("type")? {
        1 => true,
        2 => false,
        other => return Err(unsupported!("the projection type {other}")),
    };
    node.output_like(
        node.output(0)?.of_type(Int32)?,
        &[if is_sparse { hashes } else { hashes * bits }],
    )?;
    let row_bytes = (input.element_count() / rows).saturating_mul(element_size(input)?);
    let kernel = Kernel::new(move |run| {
        let input = run.inputs.bytes(1)?;
        let weights = run
            .inputs
            .optional(2)
            .map(|weights| weights.values::<f32>())
            .transpose()?;
        let mut bit = |seed: &f32| -> OpResult<i32> {
            run.scratch[..4].copy_from_slice(&seed.to_le_bytes());
            let terms = (0..rows).map(|row| {
                run.scratch[4..].copy_from_slice(&input[row * row_bytes..][..row_bytes]);
                farmhash::fingerprint64(run.scratch) as i64 as f64
                    * weights.map_or(1.0, |weights| weights[row].into())
            });
            let is_set = terms.sum::<f64>() > 0.0;
            check_interrupt()?;
            Ok(is_set.into())
        };
        let groups = run
            .inputs
            .get::<f32>(0)?
            .chunks_exact(if is_sparse { bits } else { 1 });
        let results = run.outputs.get::<i32>(0)?;
        for (index, (result, seeds)) in results.iter_mut().zip(groups).enumerate() {
            let mut signature = 0i32;
            for seed in seeds {
                signature = signature << 1 | bit(seed)?;
            }
            let offset = if is_sparse { (index as u64) << bits } else { 0 };
            *result = signature.wrapping_add(offset as i32);
        }
        Ok(())
    });
    Ok(kernel.with_scratch(row_bytes.saturating_add(4)))
}
