//! Rebuilding grouped convolutions, which converters write as a split, a convolution for each group
//! and a concatenation.

use itertools::Itertools;

use crate::{
    ElementType::{Int8, Int32},
    TensorInfo,
    model::{Graph, NodeDef, TensorDef},
    ops::Registry,
    tensor::{AlignedBytes, Budget},
};

/// Groups with more filters are no slower as layers of their own, and can then use Winograd's
/// method.
const MOST_FILTERS: usize = 15;

/// Replaces each such run of 8-bit operators by one convolution with the same results.
///
/// Many groups may name one large constant, so all merges together look at no more than `allowance`
/// bytes of weights.
pub(super) fn merge(
    graph: &mut Graph,
    registry: &Registry,
    budget: &Budget,
    allowance: &mut usize,
) {
    let is_ours = |name: &&str| {
        registry
            .get(name)
            .is_some_and(|registration| registration.is_builtin)
    };
    let has_split = graph.nodes.iter().any(|node| &*node.operator == "SPLIT");
    if !(has_split && ["SPLIT", "CONV_2D", "CONCATENATION"].iter().all(is_ours)) {
        return;
    }
    let mut flow = Flow {
        writers: vec![None; graph.tensors.len()],
        readers: vec![0; graph.tensors.len()],
    };
    for (position, node) in graph.nodes.iter().enumerate() {
        node.outputs
            .iter()
            .for_each(|&id| flow.writers[id] = Some(position));
        node.inputs
            .iter()
            .flatten()
            .for_each(|&id| flow.readers[id] += 1);
    }
    graph.outputs.iter().for_each(|&id| flow.readers[id] += 1);

    let mut is_merged = vec![false; graph.nodes.len()];
    for position in 0..graph.nodes.len() {
        let Some(groups) = Groups::ending_in(&graph.nodes[position], graph, &flow) else {
            continue;
        };
        let Some(constants) = groups.constants(graph, budget, allowance) else {
            continue;
        };
        let first = graph.tensors.len();
        let (inputs, outputs) = (
            vec![Some(groups.whole), Some(first), Some(first + 1)],
            graph.nodes[position].outputs.clone(),
        );
        graph.nodes[position] = NodeDef {
            inputs,
            outputs,
            ..graph.nodes[groups.convs[0]].clone()
        };
        graph.tensors.extend(constants);
        groups
            .convs
            .iter()
            .chain([&groups.split])
            .for_each(|&merged| is_merged[merged] = true);
        // What it reads is new, so it is no group of another.
        flow.writers[graph.nodes[position].outputs[0]] = None;
    }
    let mut is_merged = is_merged.into_iter();
    graph.nodes.retain(|_| is_merged.next() != Some(true));
}

/// For each tensor, the position of the node that writes it and how often it is read.
struct Flow {
    writers: Vec<Option<usize>>,
    readers: Vec<usize>,
}

/// The positions of a split, and of the convolution that takes each of its parts.
struct Groups {
    split: usize,
    /// The tensor that is split.
    whole: usize,
    convs: Vec<usize>,
}

impl Groups {
    fn ending_in(join: &NodeDef, graph: &Graph, flow: &Flow) -> Option<Groups> {
        let ("CONCATENATION", [_, _, ..], &[joined]) =
            (&*join.operator, &join.inputs[..], &join.outputs[..])
        else {
            return None;
        };
        let only_writer = |id: Option<usize>, operator: &str| {
            let position = flow.writers[id?]
                .filter(|&position| &*graph.nodes[position].operator == operator)?;
            (flow.readers[id?] == 1).then_some(position)
        };
        let convs: Vec<_> = join
            .inputs
            .iter()
            .map(|&id| only_writer(id, "CONV_2D"))
            .collect::<Option<_>>()?;
        let first = &graph.nodes[convs[0]];
        let position = only_writer(*first.inputs.first()?, "SPLIT")?;
        let split = &graph.nodes[position];
        let &[Some(axis), Some(whole)] = &split.inputs[..] else {
            return None;
        };

        let is_last_axis = |axis: i32| axis == 3 || axis == -1;
        let same_codes = |a: usize, b: usize| {
            let [a, b] = [a, b].map(|id| &graph.tensors[id].info);
            (a.element_type(), b.element_type(), a.channels.len()) == (Int8, Int8, 1)
                && a.channels == b.channels
        };
        let is_group = |(&conv, &part): (&usize, &usize)| {
            let conv = &graph.nodes[conv];
            matches!((&conv.inputs[..], &conv.outputs[..]), (&[Some(input), _, _], &[output])
                if input == part && flow.readers[part] == 1 && same_codes(part, whole) && same_codes(output, joined))
                && conv.options == first.options
        };
        let axis = Some(&graph.tensors[axis])
            .filter(|axis| axis.info.element_type() == Int32 && !axis.is_variable)?;
        let fits = is_last_axis(i32::from_ne_bytes(axis.data.as_deref()?.try_into().ok()?))
            && is_last_axis(join.options.get("axis").ok()?)
            && join.options.get::<i64>("fused_activation_function").ok()? == 0
            // A variable may have changed by the time of the concatenation.
            && !graph.tensors[whole].is_variable
            && split.outputs.len() == convs.len()
            && convs.iter().zip(&split.outputs).all(is_group);
        fits.then_some(Groups {
            split: position,
            whole,
            convs,
        })
    }

    /// The weights and the bias of all groups, if those are alike.
    fn constants(
        &self,
        graph: &Graph,
        budget: &Budget,
        allowance: &mut usize,
    ) -> Option<[TensorDef; 2]> {
        let [weights, biases] = [1, 2].map(|input| {
            let tensors = self
                .convs
                .iter()
                .map(|&conv| Some(&graph.tensors[graph.nodes[conv].inputs[input]?]));
            tensors.collect::<Option<Vec<_>>>()
        });
        let (weights, biases) = (weights?, biases?);
        let &[filters @ 1..=MOST_FILTERS, _, _, depth] = weights[0].info.shape() else {
            return None;
        };
        *allowance =
            allowance.checked_sub(weights[0].info.byte_length().checked_mul(weights.len())?)?;
        let divides = |&channels: &usize| Some(channels) == depth.checked_mul(weights.len());
        let has_scales = |info: &TensorInfo| {
            info.channels.len() == 1 || (info.channels.len(), info.quantized_axis) == (filters, 0)
        };
        let is_symmetric =
            |info: &TensorInfo| info.channels.iter().all(|channel| channel.zero_point == 0);
        let fits = graph.tensors[self.whole]
            .info
            .shape()
            .last()
            .is_none_or(divides)
            && weights.iter().all(|own| {
                own.info.element_type() == Int8 && has_scales(&own.info) && is_symmetric(&own.info)
            })
            && biases
                .iter()
                .all(|own| (own.info.element_type(), own.info.shape()) == (Int32, &[filters][..]));
        if !fits {
            return None;
        }
        let mut all = [stacked(&weights, budget)?, stacked(&biases, budget)?];
        let info = &mut all[0].info;
        info.channels = weights
            .iter()
            .flat_map(|own| own.info.channels.iter().copied().cycle().take(filters))
            .collect();
        info.quantized_axis = 0;
        Some(all)
    }
}

/// Constants of one shape, joined along their first axis, without their quantization.
fn stacked(parts: &[&TensorDef], budget: &Budget) -> Option<TensorDef> {
    let mut shape = parts
        .iter()
        .map(|part| part.info.shape())
        .all_equal_value()
        .ok()?
        .to_vec();
    shape[0] = shape[0].checked_mul(parts.len())?;
    let (mut info, len) = (parts[0].info.clone(), parts[0].info.byte_length());
    info.channels = Default::default();
    info.set_shape(&shape).ok()?;
    let is_constant = |part: &&TensorDef| {
        !part.is_variable && part.data.as_ref().is_some_and(|data| data.len() == len)
    };
    if len == 0 || !parts.iter().all(is_constant) {
        return None;
    }
    let mut bytes = AlignedBytes::zeroed(info.byte_length(), budget).ok()?;
    for (to, data) in bytes
        .chunks_exact_mut(len)
        .zip(parts.iter().filter_map(|part| part.data.as_deref()))
    {
        to.copy_from_slice(data);
    }
    Some(TensorDef {
        info,
        data: Some(bytes.into()),
        is_variable: false,
    })
}
