//! Rebuilds grouped convolutions, which converters take apart.
//!
//! **Pattern:** an int8 `SPLIT` of channels, a small `CONV_2D` on each part, and their
//! `CONCATENATION`. **Replacement:** one `CONV_2D`, with the groups' weights stacked.

use itertools::Itertools;
use runecoral_model::{
    graph::{Graph, GraphEditor, NodeDef, TensorDef},
    memory::{AlignedBytes, Budget},
    tensor::{
        ElementType::{Int8, Int32},
        TensorInfo,
    },
};

use crate::operator::Registry;

/// Groups with more filters are no slower as layers of their own, and can then use Winograd's
/// method.
const MOST_FILTERS: usize = 15;

/// Many groups may name one large constant, so all merges together look at no more than
/// `allowance` bytes of weights.
pub(super) fn merge(
    graph: Graph,
    registry: &Registry,
    budget: &Budget,
    allowance: &mut usize,
) -> Graph {
    let is_builtin = |name: &&str| registry.is_builtin(name);
    let has_split = graph.nodes.iter().any(|node| &*node.operator == "SPLIT");
    if !has_split || !["SPLIT", "CONV_2D", "CONCATENATION"].iter().all(is_builtin) {
        return graph;
    }
    let mut graph = GraphEditor::new(graph);
    for position in graph.positions() {
        if let Some(groups) = Groups::ending_at(position, &graph)
            && let Some([weights, bias]) = groups.stack_constants(&graph, budget, allowance)
        {
            let inputs = [
                groups.whole,
                graph.add_tensor(weights),
                graph.add_tensor(bias),
            ];
            let merged = NodeDef {
                inputs: inputs.map(Some).into(),
                outputs: vec![groups.joined],
                ..groups.first
            };
            graph.replace(position, merged);
            for part in groups.parts {
                graph.remove(part);
            }
        }
    }
    graph.finish()
}

struct Groups {
    /// The tensor that is split.
    whole: usize,
    /// The result of the concatenation.
    joined: usize,
    first: NodeDef,
    /// The weights and the bias of each group.
    constants: Vec<[usize; 2]>,
    /// The positions of the split and the convolutions.
    parts: Vec<usize>,
}

impl Groups {
    fn ending_at(position: usize, graph: &GraphEditor) -> Option<Groups> {
        let join = graph.node(position).filter(|node| joins_channels(node))?;
        let joined = join.only_output()?;
        let convs = join
            .inputs
            .iter()
            .map(|&id| exclusive_producer(graph, id?, "CONV_2D"));
        let convs: Vec<_> = convs.collect::<Option<_>>()?;
        let (_, first) = convs[0];
        let (split_position, split) = exclusive_producer(graph, first.input(0)?, "SPLIT")?;
        let whole =
            channel_split_of(split, graph).filter(|_| split.outputs.len() == convs.len())?;

        let info = |id: usize| &graph.tensors()[id].info;
        let mut groups = Groups {
            whole,
            joined,
            first: first.clone(),
            constants: Vec::new(),
            parts: vec![split_position],
        };
        for ((position, conv), &part) in convs.into_iter().zip(&split.outputs) {
            let &[Some(input), Some(weights), Some(bias)] = &conv.inputs[..] else {
                return None;
            };
            let is_group = input == part
                && graph.use_count(part) == 1
                && conv.options == first.options
                && is_same_int8(info(part), info(whole))
                && is_same_int8(info(conv.only_output()?), info(joined));
            if !is_group {
                return None;
            }
            groups.constants.push([weights, bias]);
            groups.parts.push(position);
        }
        Some(groups)
    }

    /// The weights and the bias of all groups, if those are alike.
    fn stack_constants(
        &self,
        graph: &GraphEditor,
        budget: &Budget,
        allowance: &mut usize,
    ) -> Option<[TensorDef; 2]> {
        let tensors = graph.tensors();
        let [weights, biases] = [0, 1].map(|index| {
            self.constants
                .iter()
                .map(|ids| &tensors[ids[index]])
                .collect_vec()
        });
        let &[filters @ 1..=MOST_FILTERS, _, _, depth] = weights[0].info.shape() else {
            return None;
        };
        let weight_bytes = weights[0].info.byte_length().checked_mul(weights.len())?;
        *allowance = allowance.checked_sub(weight_bytes)?;

        let divides_into_groups =
            |&channels: &usize| Some(channels) == depth.checked_mul(weights.len());
        let is_bias = |info: &TensorInfo| info.element_type() == Int32 && info.shape() == [filters];
        let are_alike = tensors[self.whole]
            .info
            .shape()
            .last()
            .is_none_or(divides_into_groups)
            && weights
                .iter()
                .all(|own| is_symmetric_int8(&own.info, filters))
            && biases.iter().all(|own| is_bias(&own.info));
        if !are_alike {
            return None;
        }
        let mut all_weights = stack(&weights, budget)?;
        all_weights.info.channels = weights
            .iter()
            .flat_map(|own| own.info.channels.iter().copied().cycle().take(filters))
            .collect();
        all_weights.info.quantized_axis = 0;
        Some([all_weights, stack(&biases, budget)?])
    }
}

/// The node that writes `tensor`, and its position, if it is an `operator` and is read only once.
fn exclusive_producer<'a>(
    graph: &'a GraphEditor,
    tensor: usize,
    operator: &str,
) -> Option<(usize, &'a NodeDef)> {
    let position = graph
        .producer(tensor)
        .filter(|_| graph.use_count(tensor) == 1)?;
    let node = graph
        .node(position)
        .filter(|node| &*node.operator == operator)?;
    Some((position, node))
}

fn is_channel_axis(axis: i32) -> bool {
    axis == 3 || axis == -1
}

fn joins_channels(node: &NodeDef) -> bool {
    &*node.operator == "CONCATENATION"
        && node.inputs.len() >= 2
        && node.options.get("axis").is_ok_and(is_channel_axis)
        && node.options.get("fused_activation_function") == Ok(0i64)
}

/// The tensor whose channels `split` divides. A variable may have changed by the time of the
/// concatenation, so it is none.
fn channel_split_of(split: &NodeDef, graph: &GraphEditor) -> Option<usize> {
    let &[Some(axis), Some(whole)] = &split.inputs[..] else {
        return None;
    };
    let axis = Some(&graph.tensors()[axis]).filter(|axis| axis.info.element_type() == Int32)?;
    let axis = i32::from_ne_bytes(axis.constant()?[..].try_into().ok()?);
    (is_channel_axis(axis) && !graph.tensors()[whole].is_variable).then_some(whole)
}

fn is_same_int8(a: &TensorInfo, b: &TensorInfo) -> bool {
    let are_int8 = a.element_type() == Int8 && b.element_type() == Int8;
    are_int8 && a.channels.len() == 1 && a.channels == b.channels
}

/// Whether weights have no zero point, and one scale or one for each of their `filters`.
fn is_symmetric_int8(weights: &TensorInfo, filters: usize) -> bool {
    let scales = weights.channels.len();
    weights.element_type() == Int8
        && (scales == 1 || scales == filters && weights.quantized_axis == 0)
        && weights
            .channels
            .iter()
            .all(|channel| channel.zero_point == 0)
}

/// Constants of one shape, joined along their first axis, without their quantization.
fn stack(parts: &[&TensorDef], budget: &Budget) -> Option<TensorDef> {
    let mut shape = parts
        .iter()
        .map(|part| part.info.shape())
        .all_equal_value()
        .ok()?
        .to_vec();
    shape[0] = shape[0].checked_mul(parts.len())?;
    let mut info = parts[0].info.clone();
    let length = Some(info.byte_length()).filter(|&length| length > 0)?;
    info.channels = Default::default();
    info.set_shape(&shape).ok()?;

    let values = parts
        .iter()
        .map(|part| part.constant().filter(|values| values.len() == length));
    let values: Vec<_> = values.collect::<Option<_>>()?;
    let mut bytes = AlignedBytes::zeroed(info.byte_length(), budget).ok()?;
    for (to, from) in bytes.chunks_exact_mut(length).zip(values) {
        to.copy_from_slice(from);
    }
    Some(TensorDef {
        info,
        data: Some(bytes.into()),
        is_variable: false,
    })
}

#[cfg(test)]
mod tests {
    use runecoral_model::{build::GraphBuilder, options::Options};

    use super::{
        super::testing::{byte_conv, bytes, checked},
        *,
    };
    use crate::operator::{Kernel, Node};

    /// Two groups of two channels, with so many `filters` each.
    fn groups(filters: usize) -> Graph {
        let mut graph = GraphBuilder::new();
        let image = graph.input(bytes(&[1, 4, 4, 4]));
        let parts = [(); 2].map(|()| graph.tensor(bytes(&[1, 4, 4, 2])));
        let axis = graph.constant(&[3], &[]);
        graph.operator(
            "SPLIT",
            &[axis, image],
            &parts,
            Options::new().with("num_splits", 2),
        );
        let results = parts.map(|part| byte_conv(&mut graph, part, filters));
        let joined = graph.apply("CONCATENATION", &results, Options::new().with("axis", -1));
        graph.output(joined);
        checked(graph)
    }

    fn merged(graph: Graph, registry: &Registry, mut allowance: usize) -> Graph {
        merge(graph, registry, &Budget::new(1 << 20), &mut allowance)
    }

    #[test]
    fn groups_become_one_convolution_with_stacked_weights() {
        let mut graph = merged(groups(3), &Registry::builtin(), 1000);
        assert_eq!(graph.check(), Ok(()));
        let [conv] = &graph.nodes[..] else {
            panic!("{:?}", graph.nodes)
        };
        assert_eq!(&*conv.operator, "CONV_2D");
        assert_eq!(conv.input(0), Some(graph.inputs[0]));
        assert_eq!(conv.outputs, graph.outputs);
        let weights = &graph.tensors[conv.input(1).unwrap()];
        assert_eq!(weights.info.shape(), [6, 1, 1, 2]);
        assert_eq!(weights.info.channels.len(), 6);
        assert_eq!(
            weights.constant().unwrap()[..],
            [0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5]
        );
    }

    #[test]
    fn large_groups_stay_apart() {
        let builtin = Registry::builtin();
        assert_eq!(
            merged(groups(MOST_FILTERS + 1), &builtin, 1000).nodes.len(),
            4
        );
        assert_eq!(merged(groups(3), &builtin, 11).nodes.len(), 4);
    }

    #[test]
    fn an_operator_that_a_user_replaced_stays() {
        let copy = |_: &mut Node| Ok(Kernel::identity());
        let registry = Registry::builtin().with_operator("CONV_2D", "", copy);
        assert_eq!(merged(groups(3), &registry, 1000).nodes.len(), 4);
    }
}
