//! Matching a twin's inputs and outputs with the compiled model's.

use std::{collections::HashMap, fmt};

use itertools::Itertools;
use runecoral_model::{file::ModelFile, graph::Graph, schema::EDGETPU_OP, tensor::TensorInfo};

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Input,
    Output,
}

impl Role {
    fn tensors(self, graph: &Graph) -> &[usize] {
        match self {
            Role::Input => &graph.inputs,
            Role::Output => &graph.outputs,
        }
    }

    fn infos(self, graph: &Graph) -> Vec<&TensorInfo> {
        let ids = self.tensors(graph).iter();
        ids.map(|&id| &graph.tensors[id].info).collect()
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Role::Input => "input",
            Role::Output => "output",
        })
    }
}

/// Checks that `twin` has the inputs and outputs of `compiled`. If they are in another order,
/// returns a copy that has them in the compiled model's.
pub fn match_ports(compiled: &ModelFile, twin: &ModelFile) -> Result<Option<ModelFile>, String> {
    if twin.is_compiled() {
        return Err("it is compiled for the Edge TPU too".to_owned());
    }
    let graph = twin.main();
    let inputs = arrange(Role::Input, compiled.main(), graph)?;
    let outputs = arrange(Role::Output, compiled.main(), graph)?;
    let is_in_order = inputs == graph.inputs && outputs == graph.outputs;
    Ok((!is_in_order).then(|| with_ports(twin, inputs, outputs)))
}

/// Copies of both models whose outputs are the tensors that the device computes, unless the twin
/// has none of those by name.
///
/// What follows them is often a choice, such as of the best box, which rounding can overturn.
pub fn cut_at_device(compiled: &ModelFile, twin: &ModelFile) -> Option<[ModelFile; 2]> {
    let graph = compiled.main();
    let offered = &twin.main().tensors;
    let computed = twin.main().nodes.iter().flat_map(|node| &node.outputs);
    let by_name: HashMap<_, _> = computed.map(|&id| (offered[id].info.name(), id)).collect();
    let pair = |&id: &usize| {
        let wanted = &graph.tensors[id].info;
        let other = *by_name.get(&wanted.name())?;
        check_port(Role::Output, wanted, &offered[other].info).ok()?;
        Some((id, other))
    };
    let nodes = graph.nodes.iter();
    let (ours, theirs): (Vec<_>, Vec<_>) = nodes
        .filter(|node| &*node.operator == EDGETPU_OP)
        .flat_map(|node| &node.outputs)
        .filter_map(pair)
        .unique_by(|&(_, other)| other)
        .unzip();
    let cut = |model: &ModelFile, outputs| with_ports(model, model.main().inputs.clone(), outputs);
    (!ours.is_empty()).then(|| [cut(compiled, ours), cut(twin, theirs)])
}

/// A copy of a compiled model whose outputs are the tensors that the device computes.
pub fn device_outputs(compiled: &ModelFile) -> ModelFile {
    let graph = compiled.main();
    let nodes = graph.nodes.iter();
    let on_device = nodes.filter(|node| &*node.operator == EDGETPU_OP);
    let outputs = on_device.flat_map(|node| &node.outputs).copied().collect();
    with_ports(compiled, graph.inputs.clone(), outputs)
}

fn with_ports(model: &ModelFile, inputs: Vec<usize>, outputs: Vec<usize>) -> ModelFile {
    let mut copy = model.clone();
    copy.def.graphs[0].inputs = inputs;
    copy.def.graphs[0].outputs = outputs;
    // They give positions among the old ones.
    copy.def.signatures.clear();
    copy
}

/// The twin's tensor for each of the compiled model's: by name if the names are the same, and else
/// as they come.
fn arrange(role: Role, compiled: &Graph, twin: &Graph) -> Result<Vec<usize>, String> {
    let wanted = role.infos(compiled);
    let offered = role.tensors(twin);
    if wanted.len() != offered.len() {
        return Err(format!(
            "it has {} {role}s, and the compiled model has {}",
            offered.len(),
            wanted.len()
        ));
    }
    let info = |id: usize| &twin.tensors[id].info;
    let ids: HashMap<_, _> = offered.iter().map(|&id| (info(id).name(), id)).collect();
    let by_name: Option<Vec<usize>> = wanted
        .iter()
        .map(|wanted| ids.get(&wanted.name()).copied())
        .collect();
    let order = by_name
        .filter(|order| order.iter().all_unique())
        .unwrap_or_else(|| offered.to_vec());
    for (wanted, &id) in wanted.iter().zip(&order) {
        check_port(role, wanted, info(id))?;
    }
    Ok(order)
}

fn check_port(role: Role, wanted: &TensorInfo, offered: &TensorInfo) -> Result<(), String> {
    // Converters leave out the shapes of a custom operator's outputs.
    let is_undeclared = role == Role::Output && (wanted.rank() == 0 || offered.rank() == 0);
    let shapes_agree = wanted.shape() == offered.shape() || is_undeclared;
    if wanted.element_type() != offered.element_type() || !shapes_agree {
        return Err(format!(
            "its {role} is {offered}, and the compiled model's is {wanted}"
        ));
    }
    if wanted.quantization() != offered.quantization() {
        return Err(format!(
            "its {role} {offered} has {}, and the compiled model's has {}",
            describe_quantization(offered),
            describe_quantization(wanted)
        ));
    }
    Ok(())
}

fn describe_quantization(info: &TensorInfo) -> String {
    match info.quantization() {
        Some(codes) => format!("scale {} and zero point {}", codes.scale, codes.zero_point),
        None => "no quantization".to_owned(),
    }
}
