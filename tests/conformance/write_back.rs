//! A graph that is read and written again is the same graph.

use libtest_mimic::Failed;
use runecoral_model::{
    file::ModelDef,
    limits::Limits,
    read::read_copy,
    write::{Buffers, write},
};

pub fn check(model: &[u8]) -> Result<(), Failed> {
    let original = read_copy(model, Limits::default())?.def;
    let written = read_copy(&write(&original, Buffers::Inline)?, Limits::default())?.def;
    if outline(&written) != outline(&original) || !buffers(&written).eq(buffers(&original)) {
        return Err("the model changes when it is written back".into());
    }
    Ok(())
}

/// All but the contents of buffers.
fn outline(def: &ModelDef) -> String {
    let mut def = def.clone();
    for graph in &mut def.graphs {
        graph.id = 0;
    }
    format!("{def:?}")
}

fn buffers(def: &ModelDef) -> impl Iterator<Item = &[u8]> {
    let of_graphs = def.graphs.iter().flat_map(|graph| {
        let constants = graph.tensors.iter().flat_map(|tensor| &tensor.data);
        constants.chain(graph.nodes.iter().map(|node| &node.custom_options))
    });
    let metadata = def.metadata.iter().map(|(_, bytes)| bytes);
    of_graphs.chain(metadata).map(|bytes| &bytes[..])
}
