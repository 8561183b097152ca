//! Computes at load what is the same in every inference.
//!
//! **Pattern:** a node without state whose inputs are all constant, or whose result, like that of
//! `SHAPE`, follows from their shapes. **Replacement:** its outputs, as constants.
//!
//! Shapes depend on constants and constants on shapes, so this pass also infers the shapes.

use std::mem;

use runecoral_model::{
    graph::{NodeDef, TensorDef},
    memory::{AlignedBytes, SharedBytes},
    tensor::TensorInfo,
};

use super::{Preparation, Rewriter, shapes};
use crate::{
    error::OpResult,
    operator::{
        OnShapeMismatch, Session, Source, Work,
        environment::Scope,
        session::check_interrupt,
        store::{Place, Store},
    },
    prepare::{Prepared, blame},
    step::Step,
};

pub(super) fn fold(graph: &mut Rewriter, scope: &Scope, on_mismatch: OnShapeMismatch) -> OpResult {
    for position in graph.editor.positions() {
        let outcome = shapes::infer(graph, position, scope, on_mismatch)
            .and_then(|()| fold_node(graph, position, scope));
        if let Err(error) = outcome
            && let Some(node) = graph.editor.node(position)
        {
            return Err(blame(error, node, Source::Graph(graph.editor.tensors())));
        }
        check_interrupt()?;
    }
    Ok(())
}

fn fold_node(graph: &mut Rewriter, position: usize, scope: &Scope) -> OpResult {
    let Some(node) = graph.editor.node(position) else {
        return Ok(());
    };
    let tensors = graph.editor.tensors();
    let prepared = match mem::take(&mut graph.preparations[position]) {
        Preparation::Done(prepared) if is_constant(node, &prepared, tensors) => prepared,
        other => {
            graph.preparations[position] = other;
            return Ok(());
        }
    };
    let results = match prepared.aliased_input(node, tensors) {
        Some(input) => vec![(
            tensors[node.outputs[0]].info.clone(),
            tensors[input].data.clone(),
        )],
        None => evaluate(node, prepared, tensors, scope)?,
    };

    let Some(node) = graph.remove(position) else {
        return Ok(());
    };
    for (&id, (info, data)) in node.outputs.iter().zip(results) {
        *graph.editor.tensor_mut(id) = TensorDef {
            info,
            data,
            is_variable: false,
        };
        graph.has_dynamic_shape[id] = false;
    }
    // Otherwise each stage of a long computation on weights would stay in memory.
    for id in node.present_inputs() {
        if graph.editor.use_count(id) == 0 && graph.editor.tensors()[id].constant().is_some() {
            graph.editor.tensor_mut(id).data = None;
        }
    }
    Ok(())
}

fn is_constant(node: &NodeDef, prepared: &Prepared, tensors: &[TensorDef]) -> bool {
    let ignores_values = matches!(prepared.kernel.work, Work::Constant(_));
    let has_constant_inputs = node
        .present_inputs()
        .all(|id| tensors[id].constant().is_some());
    !prepared.kernel.is_stateful && (ignores_values || has_constant_inputs)
}

/// Runs `node` on a store of only its own tensors, and returns its outputs.
fn evaluate(
    node: &NodeDef,
    prepared: Prepared,
    tensors: &[TensorDef],
    scope: &Scope,
) -> OpResult<Vec<(TensorInfo, Option<SharedBytes>)>> {
    let mut store = Store::default();
    let mut local = node.clone();
    for id in local.inputs.iter_mut().flatten() {
        let values = tensors[*id].constant().cloned();
        *id = store.add(
            tensors[*id].info.clone(),
            values.map_or(Place::Nowhere, Place::Constant),
        );
    }
    let first_output = store.infos.len();
    for id in &mut local.outputs {
        *id = store.add(
            tensors[*id].info.clone(),
            Place::Heap(AlignedBytes::default()),
        );
    }

    let environment = &scope.environment;
    let mut session = Session::new(&environment.limits);
    let mut step = Step::fixed(local, prepared);
    step.allocate_outputs(scope, &mut store)?;
    step.run(scope, &mut store, &mut session)?;

    let outputs = store.infos.into_iter().zip(store.places).skip(first_output);
    Ok(outputs
        .map(|(info, place)| match place {
            Place::Heap(bytes) => (info, Some(bytes.into())),
            _ => (info, None),
        })
        .collect())
}

#[cfg(test)]
mod tests {
    use runecoral_model::{
        build::{GraphBuilder, TensorSpec},
        file::ModelDef,
        limits::Limits,
        options::Options,
        read::read_copy,
        tensor::ElementType::Int32,
        write::{Buffers, write},
    };

    use super::super::testing::{floats, folded, operators};

    /// `x + reshape(-[1, 2, 3, 4], shape(x))`
    fn sum_with_computed_constant() -> GraphBuilder {
        let mut graph = GraphBuilder::new();
        let x = graph.input(floats(&[2, 2]));
        let values = graph.constant(&[1.0f32, 2.0, 3.0, 4.0], &[4]);
        let negated = graph.apply("NEG", &[values], Options::new());
        let shape = graph.tensor(TensorSpec::new("shape", Int32, &[2]));
        graph.operator(
            "SHAPE",
            &[x],
            &[shape],
            Options::new().with("out_type", Int32),
        );
        let matrix = graph.apply("RESHAPE", &[negated, shape], Options::new());
        let sum = graph.apply("ADD", &[x, matrix], Options::new());
        graph.output(sum);
        graph
    }

    #[test]
    fn constants_and_shapes_are_folded_into_a_graph_that_can_be_written() {
        let graph = folded(sum_with_computed_constant()).editor.finish();
        let def = ModelDef {
            graphs: vec![graph],
            ..ModelDef::default()
        };
        let file = read_copy(&write(&def, Buffers::Inline).unwrap(), Limits::default()).unwrap();

        assert_eq!(file.operators().collect::<Vec<_>>(), ["ADD"]);
        let addend = &file.main().tensors[file.main().nodes[0].input(1).unwrap()];
        assert_eq!(addend.info.shape(), [2, 2]);
        let values: &[f32] = bytemuck::cast_slice(addend.constant().unwrap());
        assert_eq!(values, [-1.0, -2.0, -3.0, -4.0]);
    }

    #[test]
    fn only_the_last_stage_of_a_constant_is_kept() {
        let graph = folded(sum_with_computed_constant());
        let tensors = graph.editor.tensors().iter();
        assert_eq!(tensors.filter(|tensor| tensor.data.is_some()).count(), 1);
    }

    #[test]
    fn variables_and_random_numbers_are_not_constants() {
        let mut graph = GraphBuilder::new();
        let state = graph.variable(floats(&[2]));
        let negated = graph.apply("NEG", &[state], Options::new());
        let shape = graph.constant(&[2], &[1]);
        let noise = graph.tensor(floats(&[2]));
        graph.operator("RANDOM_UNIFORM", &[shape], &[noise], Options::new());
        graph.output(negated);
        graph.output(noise);
        assert_eq!(operators(&folded(graph)), ["NEG", "RANDOM_UNIFORM"]);
    }

    #[test]
    fn a_shape_that_depends_on_data_is_dynamic_from_there_on() {
        let mut graph = GraphBuilder::new();
        let x = graph.input(floats(&[4]));
        let shape = graph.input(TensorSpec::new("shape", Int32, &[2]));
        let matrix = graph.apply("RESHAPE", &[x, shape], Options::new());
        let negated = graph.apply("NEG", &[matrix], Options::new());
        graph.output(negated);
        assert_eq!(folded(graph).has_dynamic_shape, [false, false, true, true]);
    }
}
