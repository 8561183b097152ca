//! The uncompiled model that a compiled one came from, which a CPU can run in its place.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use runecoral_model::{error::GraphError, file::ModelFile, graph::Graph, tensor::TensorInfo};

/// The twin's name in a packed model's archive.
pub const PACKED_NAME: &str = "runecoral_twin.tflite";

/// `NAME.tflite` for `NAME_edgetpu.tflite`.
pub fn path_beside(compiled: &Path) -> Option<PathBuf> {
    let name = compiled
        .file_name()?
        .to_str()?
        .strip_suffix("_edgetpu.tflite")?;
    Some(compiled.with_file_name(format!("{name}.tflite")))
}

/// Checks that `twin` can stand in for `compiled`. If its inputs or outputs are in another order,
/// returns a copy that has them in the compiled model's.
pub fn adopt(compiled: &ModelFile, twin: &ModelFile) -> Result<Option<ModelFile>, String> {
    if twin.is_compiled() {
        return Err("it is compiled for the Edge TPU too".to_owned());
    }
    let graph = twin.main();
    let arrange = |role, wanted: Vec<&TensorInfo>, ids: &[usize]| {
        let offered = ids.iter().map(|&id| &graph.tensors[id].info).collect_vec();
        let order = match_tensors(role, &wanted, &offered)?;
        Ok::<_, String>(
            order
                .into_iter()
                .map(|position| ids[position])
                .collect_vec(),
        )
    };
    let inputs = arrange(
        "input",
        compiled.main().input_infos().collect(),
        &graph.inputs,
    )?;
    let outputs = arrange(
        "output",
        compiled.main().output_infos().collect(),
        &graph.outputs,
    )?;
    if inputs == graph.inputs && outputs == graph.outputs {
        return Ok(None);
    }
    let mut reordered = twin.clone();
    reordered.def.graphs[0] = Graph {
        inputs,
        outputs,
        ..graph.clone()
    };
    // They give positions in the old order.
    reordered.def.signatures.clear();
    Ok(Some(reordered))
}

/// The bytes of `compiled` with `twin` embedded, in place of any that is there. Its other embedded
/// files are kept; if it has none, it gets the twin's.
pub fn pack(compiled: &ModelFile, twin: &ModelFile) -> Result<Vec<u8>, GraphError> {
    let mut members = compiled.embedded_files_besides(PACKED_NAME)?;
    if members.is_empty() {
        members = twin.embedded_files_besides(PACKED_NAME)?;
    }
    members.push((PACKED_NAME.to_owned(), twin.bytes.to_vec()));
    compiled.with_embedded_files(&members)
}

/// The position in `offered` of each of `wanted`: by name if the names are the same, and else as
/// they come.
fn match_tensors(
    role: &str,
    wanted: &[&TensorInfo],
    offered: &[&TensorInfo],
) -> Result<Vec<usize>, String> {
    if wanted.len() != offered.len() {
        return Err(format!(
            "it has {} {role}s, and the compiled model has {}",
            offered.len(),
            wanted.len()
        ));
    }
    let positions: HashMap<_, _> = offered.iter().map(|info| info.name()).zip(0..).collect();
    let by_name: Option<Vec<usize>> = wanted
        .iter()
        .map(|info| positions.get(&info.name()).copied())
        .collect();
    let order = by_name
        .filter(|order| order.iter().all_unique())
        .unwrap_or_else(|| (0..offered.len()).collect());
    for (wanted, offered) in wanted
        .iter()
        .zip(order.iter().map(|&position| offered[position]))
    {
        // Converters leave out the shapes of a custom operator's outputs.
        let is_undeclared = role == "output" && (wanted.rank() == 0 || offered.rank() == 0);
        if wanted.element_type() != offered.element_type()
            || (wanted.shape() != offered.shape() && !is_undeclared)
        {
            return Err(format!(
                "its {role} is {offered}, and the compiled model's is {wanted}"
            ));
        }
        if wanted.quantization() != offered.quantization() {
            let [ours, theirs] = [wanted, offered].map(|info| match info.quantization() {
                Some(quantization) => {
                    format!(
                        "scale {} and zero point {}",
                        quantization.scale, quantization.zero_point
                    )
                }
                None => "no quantization".to_owned(),
            });
            return Err(format!(
                "its {role} {offered} has {theirs}, and the compiled model's has {ours}"
            ));
        }
    }
    Ok(order)
}
