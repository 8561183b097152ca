//! Lets a layer do the work of the only node that reads its results, before it stores them.
//!
//! | Pattern | Replacement |
//! | --- | --- |
//! | An 8-bit layer, then a lookup | The layer, with the table as its epilogue |
//! | A float layer, then a sum, an activation or both | The layer, with those as its epilogue |
//!
//! The layer takes the reader's place, where all that either reads has been written.

use runecoral_kernels::float::Activation;
use runecoral_model::graph::{EpilogueOp, NodeDef};

use super::{Rewriter, rewriter::Match};
use crate::operator::{Epilogues, Fusable};

pub(super) fn fuse(graph: &mut Rewriter) {
    for position in graph.editor.positions() {
        let Some(reader) = graph.at(position) else {
            continue;
        };
        let Some((layer, fused)) = (0..2).find_map(|input| fuse_into_input(graph, reader, input))
        else {
            continue;
        };
        graph.fusable.swap(layer, position);
        graph.remove(layer);
        graph.replace(position, fused);
    }
}

/// If a layer writes that `input` of `reader` and can do its work, the layer's position and the
/// node that replaces both.
fn fuse_into_input(graph: &Rewriter, reader: Match, input: usize) -> Option<(usize, NodeDef)> {
    let result = reader.node.input(input)?;
    let layer = graph.exclusive_producer(result)?;
    let &Fusable::Layer(accepted) = layer.fusable else {
        return None;
    };
    if !accepts(accepted, &layer.node.fusion.epilogue, reader.fusable, input) {
        return None;
    }

    let mut fused = NodeDef {
        outputs: reader.node.outputs.clone(),
        ..layer.node.clone()
    };
    fused.fusion.unfused_output.get_or_insert(result);
    let epilogue = &mut fused.fusion.epilogue;
    match reader.fusable {
        Fusable::Lookup(table) => epilogue.push(EpilogueOp::Lookup(table.clone())),
        Fusable::Activation(activation) => {
            epilogue.push(EpilogueOp::Activation(activation.clone()))
        }
        Fusable::Add(activation) => {
            epilogue.push(EpilogueOp::Add);
            if *activation != Activation::Identity {
                epilogue.push(EpilogueOp::Activation(activation.clone()));
            }
            fused.inputs.resize(EpilogueOp::ADDEND, None);
            fused.inputs.push(reader.node.input(1 - input));
        }
        _ => return None,
    }
    Some((layer.position, fused))
}

/// Whether a layer with `epilogue` so far can go on with `work`, whose `input` it writes.
fn accepts(accepted: Epilogues, epilogue: &[EpilogueOp], work: &Fusable, input: usize) -> bool {
    let is_activated = matches!(epilogue.last(), Some(EpilogueOp::Activation(_)));
    match work {
        Fusable::Lookup(_) => accepted == Epilogues::Lookup && input == 0,
        Fusable::Activation(_) => accepted == Epilogues::Float && input == 0 && !is_activated,
        Fusable::Add(_) => accepted == Epilogues::Float && epilogue.is_empty(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use runecoral_model::{build::GraphBuilder, options::Options};

    use super::{
        super::testing::{byte_conv, bytes, float_conv, floats, folded, operators},
        *,
    };

    const IMAGE: &[usize] = &[1, 4, 4, 2];

    fn fused(graph: GraphBuilder) -> Rewriter {
        let mut graph = folded(graph);
        fuse(&mut graph);
        graph
    }

    #[test]
    fn a_float_layer_adds_and_then_activates() {
        let mut graph = GraphBuilder::new();
        let x = graph.input(floats(IMAGE));
        let sums = float_conv(&mut graph, x, Options::new());
        let shortcut = graph.apply("NEG", &[x], Options::new());
        let sum = graph.apply("ADD", &[shortcut, sums], Options::new());
        let activated = graph.apply("HARD_SWISH", &[sum], Options::new());
        graph.output(activated);

        let mut graph = fused(graph).editor.finish();
        assert_eq!(graph.check(), Ok(()));
        let [negation, layer] = &graph.nodes[..] else {
            panic!("{:?}", graph.nodes)
        };
        assert_eq!(&*layer.operator, "CONV_2D");
        assert_eq!(
            layer.fusion.epilogue,
            [
                EpilogueOp::Add,
                EpilogueOp::Activation(Activation::HardSwish)
            ]
        );
        assert_eq!(layer.input(EpilogueOp::ADDEND), negation.only_output());
        assert_eq!(layer.outputs, graph.outputs);
    }

    #[test]
    fn nothing_follows_an_activation() {
        let mut graph = GraphBuilder::new();
        let x = graph.input(floats(IMAGE));
        let relu = Options::new().with("fused_activation_function", 1);
        let rectified = float_conv(&mut graph, x, relu);
        let swished = graph.apply("HARD_SWISH", &[rectified], Options::new());
        let sums = float_conv(&mut graph, swished, Options::new());
        let limited = graph.apply("RELU6", &[sums], Options::new());
        let sum = graph.apply("ADD", &[limited, x], Options::new());
        graph.output(sum);
        assert_eq!(
            operators(&fused(graph)),
            ["CONV_2D", "HARD_SWISH", "CONV_2D", "ADD"]
        );
    }

    #[test]
    fn an_8_bit_layer_looks_up_results_of_its_own_quantization() {
        let mut graph = GraphBuilder::new();
        let x = graph.input(bytes(IMAGE));
        let sums = byte_conv(&mut graph, x, 2);
        let activated = graph.apply("HARD_SWISH", &[sums], Options::new());
        graph.output(activated);

        let before = folded(graph.clone());
        let own_output = before.editor.node(0).unwrap().only_output();
        let Some(Fusable::Lookup(table)) = &before.fusable[1] else {
            panic!("no table")
        };
        let after = fused(graph).editor.finish();
        let [layer] = &after.nodes[..] else {
            panic!("{:?}", after.nodes)
        };
        assert_eq!(layer.fusion.epilogue, [EpilogueOp::Lookup(table.clone())]);
        assert_eq!(layer.fusion.unfused_output, own_output);
    }

    #[test]
    fn a_result_that_is_an_output_too_is_stored() {
        let mut graph = GraphBuilder::new();
        let x = graph.input(floats(IMAGE));
        let sums = float_conv(&mut graph, x, Options::new());
        let rectified = graph.apply("RELU", &[sums], Options::new());
        graph.output(sums);
        graph.output(rectified);
        assert_eq!(operators(&fused(graph)), ["CONV_2D", "RELU"]);
    }
}
