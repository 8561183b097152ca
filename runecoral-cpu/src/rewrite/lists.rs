//! Rebuilds the write to a tensor list, with which a Keras loop keeps each step's result.
//!
//! **Pattern:** the `CONCATENATION` of `list[..i]`, an item and `list[i + 1..]`. Both `SLICE`s have
//! a new shape in every step, and so are prepared again. **Replacement:** one node of fixed shape.

use runecoral_model::{
    graph::{Graph, GraphEditor, NodeDef},
    options::Options,
    tensor::ElementType::Int32,
};

use crate::{internal::SET_ITEM, operator::Registry};

const OPERATORS: [&str; 4] = ["SLICE", "CONCATENATION", "RESHAPE", "ADD"];

pub(super) fn merge(graph: Graph, registry: &Registry) -> Graph {
    let has_slice = graph.nodes.iter().any(|node| &*node.operator == "SLICE");
    if !has_slice || !OPERATORS.iter().all(|name| registry.is_builtin(name)) {
        return graph;
    }
    let mut graph = GraphEditor::new(graph);
    for position in graph.positions() {
        if let Some(merged) = set_item(&graph, position) {
            let join = graph.remove(position);
            graph.replace(position, merged);
            remove_unread(&mut graph, join.iter().flat_map(NodeDef::present_inputs));
        }
    }
    graph.finish()
}

/// The node that does the work of the pattern that ends at `position`.
fn set_item(graph: &GraphEditor, position: usize) -> Option<NodeDef> {
    let join = graph.node(position)?;
    let [head, item, tail] = inputs_of(graph, join, "CONCATENATION")?;
    let [list, head_begin, head_size] = written_by(graph, head, "SLICE")?;
    let [same_list, tail_begin, tail_size] = written_by(graph, tail, "SLICE")?;
    let rank = repeats(graph, head_begin, 0).filter(|&rank| rank > 0)?;
    let index = leading_number(graph, head_size, -1, rank)?;
    let next = leading_number(graph, tail_begin, 0, rank)?;
    let [counter, step] = written_by(graph, next, "ADD")?;

    let info = |id: usize| &graph.tensors()[id].info;
    let is_like_list = |id: usize| {
        info(id).element_type() == info(list).element_type()
            && info(id).channels == info(list).channels
    };
    let is_set_item = same_list == list
        && counter == index
        && repeats(graph, step, 1) == Some(1)
        && repeats(graph, tail_size, -1) == Some(rank)
        && info(list).element_type().size() > 0
        && [head, item, tail, join.only_output()?]
            .into_iter()
            .all(is_like_list);
    is_set_item.then(|| NodeDef {
        operator: SET_ITEM.into(),
        inputs: [list, index, item].map(Some).into(),
        options: Options::new().with("rank", rank as i64),
        ..join.clone()
    })
}

/// The `x` of a vector of `len` that is made as `[x, filler, filler, ...]`.
fn leading_number(graph: &GraphEditor, vector: usize, filler: i32, len: usize) -> Option<usize> {
    let [first, rest] = written_by(graph, vector, "CONCATENATION")?;
    let [number, shape] = written_by(graph, first, "RESHAPE")?;
    let is_plain_int32 = |id: usize| {
        let info = &graph.tensors()[id].info;
        info.element_type() == Int32 && info.channels.is_empty()
    };
    let fits = repeats(graph, shape, 1) == Some(1)
        && repeats(graph, rest, filler) == Some(len - 1)
        && [number, first, vector].into_iter().all(is_plain_int32);
    fits.then_some(number)
}

/// The length of an int32 constant that holds only `value`.
fn repeats(graph: &GraphEditor, id: usize, value: i32) -> Option<usize> {
    let tensor = &graph.tensors()[id];
    let numbers = tensor.constant()?.as_chunks().0;
    let fits = tensor.info.element_type() == Int32
        && numbers.iter().all(|bytes| *bytes == value.to_ne_bytes());
    fits.then_some(numbers.len())
}

/// The inputs of the node that writes `tensor`; see [`inputs_of`].
fn written_by<const N: usize>(
    graph: &GraphEditor,
    tensor: usize,
    operator: &str,
) -> Option<[usize; N]> {
    inputs_of(graph, graph.node(graph.producer(tensor)?)?, operator)
}

/// The inputs of `node`, if it is an `operator` with no activation and no axis but 0. None may be a
/// variable, which could change within the pattern.
fn inputs_of<const N: usize>(
    graph: &GraphEditor,
    node: &NodeDef,
    operator: &str,
) -> Option<[usize; N]> {
    let inputs: [Option<usize>; N] = node.inputs[..].try_into().ok()?;
    let is_plain = |input: &Option<usize>| input.is_some_and(|id| !graph.tensors()[id].is_variable);
    let is_zero = |name: &&str| node.options.get_or(name, 0i64) == Ok(0);
    let fits = &*node.operator == operator
        && node.outputs.len() == 1
        && inputs.iter().all(is_plain)
        && ["axis", "fused_activation_function"].iter().all(is_zero);
    fits.then(|| inputs.map(Option::unwrap_or_default))
}

/// Removes the nodes of the pattern that wrote `released` tensors and now have no reader.
fn remove_unread(graph: &mut GraphEditor, released: impl Iterator<Item = usize>) {
    let mut released: Vec<_> = released.collect();
    while let Some(tensor) = released.pop() {
        if graph.use_count(tensor) == 0
            && let Some(position) = graph.producer(tensor)
            && let Some(node) = graph.remove(position)
        {
            released.extend(node.present_inputs());
        }
    }
}

#[cfg(test)]
mod tests {
    use runecoral_model::build::{GraphBuilder, TensorSpec};

    use super::{
        super::testing::{checked, floats},
        *,
    };
    use crate::operator::{Kernel, Node};

    /// `list[..i]`, an item and `list[i + step..]`, for rows of which the head takes `columns`.
    fn splice(step: i32, columns: i32) -> Graph {
        let mut graph = GraphBuilder::new();
        let list = graph.input(floats(&[3, 2]));
        let index = graph.input(TensorSpec::new("index", Int32, &[]));
        let item = graph.input(floats(&[1, 2]));
        let [step, one] = [(step, &[][..]), (1, &[1])].map(|(n, of)| graph.constant(&[n], of));
        let next = graph.apply("ADD", &[index, step], Options::new());
        let [size, begin] = [(index, columns), (next, 0)].map(|(number, filler)| {
            let first = graph.apply("RESHAPE", &[number, one], Options::new());
            let rest = graph.constant(&[filler], &[1]);
            graph.apply("CONCATENATION", &[first, rest], Options::new())
        });
        let [origin, all] = [0, -1].map(|number| graph.constant(&[number; 2], &[2]));
        let head = graph.apply("SLICE", &[list, origin, size], Options::new());
        let tail = graph.apply("SLICE", &[list, begin, all], Options::new());
        let joined = graph.apply("CONCATENATION", &[head, item, tail], Options::new());
        graph.output(joined);
        checked(graph)
    }

    #[test]
    fn the_slices_and_their_arithmetic_become_one_node() {
        let mut graph = merge(splice(1, -1), &Registry::builtin());
        assert_eq!(graph.check(), Ok(()));
        let [node] = &graph.nodes[..] else {
            panic!("{:?}", graph.nodes)
        };
        assert_eq!(&*node.operator, SET_ITEM);
        assert!(node.present_inputs().eq(graph.inputs.iter().copied()));
        assert_eq!(node.outputs, graph.outputs);
    }

    #[test]
    fn other_slices_and_an_operator_that_a_user_replaced_stay() {
        let builtin = Registry::builtin();
        let copy = |_: &mut Node| Ok(Kernel::identity());
        let replaced = builtin.clone().with_operator("SLICE", "", copy);
        assert_eq!(merge(splice(2, -1), &builtin).nodes.len(), 8);
        assert_eq!(merge(splice(1, 1), &builtin).nodes.len(), 8);
        assert_eq!(merge(splice(1, -1), &replaced).nodes.len(), 8);
    }
}
