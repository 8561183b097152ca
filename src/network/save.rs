//! From a network to a file, or to something that runs.

use runecoral_model::{
    archive::Member,
    file::{ModelDef, ModelFile},
    graph::{Graph, TensorDef},
    memory::SharedBytes,
    write::{Buffers, write},
};

use super::Network;
use crate::{context::ContextBuilder, error::Error, gradients::Differentiable, model::Model};

impl Network {
    /// A `.tflite` file with these embedded `files`. Nodes keep their positions.
    pub fn to_bytes(&self, files: &[Member]) -> Result<Vec<u8>, Error> {
        let bytes = write(&self.to_def(), Buffers::Inline)?;
        if files.is_empty() {
            return Ok(bytes);
        }
        let file = ModelFile {
            def: ModelDef::default(),
            bytes: SharedBytes::copy_of(&bytes)?,
            limits: self.limits,
        };
        Ok(file.with_embedded_files(files)?)
    }

    pub fn to_model(&self, files: &[Member]) -> Result<Model, Error> {
        Model::from_bytes_within(&self.to_bytes(files)?, self.limits)
    }

    /// Loads it for gradients, with the ids that its tensors have here.
    pub fn differentiable(&self, builder: &ContextBuilder) -> Result<Differentiable, Error> {
        let mut def = self.rest.clone();
        def.graphs[0] = self.graph.clone();
        let file = ModelFile {
            def,
            bytes: SharedBytes::default(),
            limits: self.limits,
        };
        builder.on_cpu().load_differentiable(&Model::new(file))
    }

    /// The network in a file that this one was `saved` to, and the id that `tensor` has there.
    pub fn find_in(&self, saved: &Model, tensor: usize) -> Result<(Network, usize), Error> {
        let found = Network::of(saved).and_then(|reread| {
            let Some(position) = self.position(tensor) else {
                return Some((reread.input(), reread));
            };
            let outputs = &self.graph.nodes[position].outputs;
            let index = outputs.iter().position(|&id| id == tensor)?;
            Some((
                *saved.file.main().nodes.get(position)?.outputs.get(index)?,
                reread,
            ))
        });
        let (tensor, reread) =
            found.ok_or_else(|| Error::InvalidModel("it is not what was saved".into()))?;
        Ok((reread, tensor))
    }

    fn to_def(&self) -> ModelDef {
        let mut def = self.rest.clone();
        def.graphs[0] = self.graph.clone();
        // Block scales refer to a tensor by its id.
        let has_blocks = |tensor: &TensorDef| tensor.info.blocks.is_some();
        if !self.graph.tensors.iter().any(has_blocks) {
            drop_unused_tensors(&mut def.graphs[0]);
        }
        def
    }
}

fn drop_unused_tensors(graph: &mut Graph) {
    let old = std::mem::take(&mut graph.tensors);
    let mut new_ids = vec![None; old.len()];
    let renumber: &mut dyn FnMut(&mut usize) = &mut |id| {
        *id = *new_ids[*id].get_or_insert_with(|| {
            graph.tensors.push(old[*id].clone());
            graph.tensors.len() - 1
        });
    };
    renumber(&mut graph.inputs[0]);
    for node in &mut graph.nodes {
        node.inputs.iter_mut().flatten().for_each(&mut *renumber);
        node.outputs.iter_mut().for_each(&mut *renumber);
        node.intermediates.iter_mut().for_each(&mut *renumber);
    }
    renumber(&mut graph.outputs[0]);
}
