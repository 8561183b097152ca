//! Turns 8-bit operators that all start from one tensor into one table of 256 bytes.
//!
//! | Pattern | Replacement |
//! | --- | --- |
//! | `h(f(x), g(x))`, such as `x * logistic(x)` | One lookup in `x` |
//! | The `QUANTIZE` of the `CAST` of `x` to floats | One lookup in `x` |
//! | `g(f(x))`, where nothing else reads `f(x)` | One lookup in `x` |

use std::array;

use itertools::iproduct;
use runecoral_kernels::ThreadPool;
use runecoral_model::{
    graph::{LookupTable, NodeDef},
    options::Options,
};

use super::{Rewriter, rewriter::Match};
use crate::{internal::LOOKUP_TABLE, operator::Fusable};

/// A function of each byte of the tensor `source`.
#[derive(Clone, Copy)]
struct Lookup {
    source: usize,
    table: LookupTable,
}

impl Lookup {
    fn identity(source: usize) -> Lookup {
        Lookup {
            source,
            table: array::from_fn(|byte| byte as u8),
        }
    }

    fn of(matched: Match) -> Option<Lookup> {
        let Fusable::Lookup(table) = matched.fusable else {
            return None;
        };
        Some(Lookup {
            source: matched.node.input(0)?,
            table: **table,
        })
    }
}

pub(super) fn fuse(graph: &mut Rewriter) {
    for position in graph.editor.positions() {
        for pattern in [binary_of_one_source, by_way_of_floats, lookup_of_lookup] {
            if let Some(lookup) = pattern(graph, position) {
                replace(graph, position, lookup);
            }
        }
    }
}

fn binary_of_one_source(graph: &Rewriter, position: usize) -> Option<Lookup> {
    let binary = graph.at(position)?;
    let Fusable::BinaryOnBytes(arithmetic) = binary.fusable else {
        return None;
    };
    let readings = |index: usize| {
        let input = binary.node.input(index);
        let through_producer = input.and_then(|input| Lookup::of(graph.producer(input)?));
        input
            .map(Lookup::identity)
            .into_iter()
            .chain(through_producer)
    };
    let (left, right) =
        iproduct!(readings(0), readings(1)).find(|(left, right)| left.source == right.source)?;
    let mut table = [0; 256];
    arithmetic.run(
        &left.table,
        &right.table,
        &mut table,
        &ThreadPool::default(),
    );
    Some(Lookup { table, ..left })
}

fn by_way_of_floats(graph: &Rewriter, position: usize) -> Option<Lookup> {
    let second = graph.at(position)?;
    let first = graph.producer(second.node.input(0)?)?;
    let (Fusable::ByteToFloat(widen), Fusable::FloatToByte(narrow)) =
        (first.fusable, second.fusable)
    else {
        return None;
    };
    Some(Lookup {
        source: first.node.input(0)?,
        table: array::from_fn(|byte| narrow(widen(byte as u8))),
    })
}

fn lookup_of_lookup(graph: &Rewriter, position: usize) -> Option<Lookup> {
    let second = Lookup::of(graph.at(position)?)?;
    let first = Lookup::of(graph.exclusive_producer(second.source)?)?;
    Some(Lookup {
        source: first.source,
        table: first.table.map(|byte| second.table[usize::from(byte)]),
    })
}

fn replace(graph: &mut Rewriter, position: usize, Lookup { source, table }: Lookup) {
    let Some(replaced) = graph.editor.node(position) else {
        return;
    };
    let node = NodeDef {
        index: replaced.index,
        operator: LOOKUP_TABLE.into(),
        inputs: vec![Some(source)],
        outputs: replaced.outputs.clone(),
        options: Options::new().with("table", &table[..]),
        ..NodeDef::default()
    };
    graph.replace(position, node);
    graph.fusable[position] = Some(Fusable::Lookup(Box::new(table)));
}

#[cfg(test)]
mod tests {
    use runecoral_model::build::{GraphBuilder, TensorId};

    use super::{
        super::testing::{bytes, folded, operators},
        *,
    };

    fn apply(graph: &mut GraphBuilder, operator: &str, inputs: &[TensorId]) -> TensorId {
        graph.apply(operator, inputs, Options::new())
    }

    fn fused(graph: GraphBuilder) -> Rewriter {
        let mut graph = folded(graph);
        fuse(&mut graph);
        graph
    }

    #[test]
    fn functions_of_one_tensor_become_one_table() {
        // min(max(x, 0), 6) + x, with a scale of 0.5
        let mut graph = GraphBuilder::new();
        let x = graph.input(bytes(&[4]));
        let rectified = apply(&mut graph, "RELU", &[x]);
        let limited = apply(&mut graph, "RELU6", &[rectified]);
        let sum = apply(&mut graph, "ADD", &[limited, x]);
        graph.output(sum);

        let graph = fused(graph);
        assert_eq!(operators(&graph), [LOOKUP_TABLE]);
        let lookup = Lookup::of(graph.at(2).unwrap()).unwrap();
        assert_eq!(lookup.source, 0);
        for value in i8::MIN..=i8::MAX {
            let expected = value.saturating_add(value.clamp(0, 12));
            assert_eq!(lookup.table[usize::from(value as u8)] as i8, expected);
        }
    }

    #[test]
    fn a_result_that_is_read_twice_stays() {
        let mut graph = GraphBuilder::new();
        let x = graph.input(bytes(&[4]));
        let rectified = apply(&mut graph, "RELU", &[x]);
        let limited = apply(&mut graph, "RELU6", &[rectified]);
        graph.output(rectified);
        graph.output(limited);
        assert_eq!(operators(&fused(graph)), ["RELU", "RELU6"]);
    }

    #[test]
    fn a_function_of_two_tensors_is_no_table() {
        let mut graph = GraphBuilder::new();
        let x = graph.input(bytes(&[4]));
        let y = graph.input(bytes(&[4]));
        let rectified = apply(&mut graph, "RELU", &[y]);
        let sum = apply(&mut graph, "ADD", &[x, rectified]);
        graph.output(sum);
        assert_eq!(operators(&fused(graph)), ["RELU", "ADD"]);
    }

    #[test]
    fn a_variable_is_read_when_the_model_says() {
        let mut graph = GraphBuilder::new();
        let state = graph.variable(bytes(&[4]));
        let rectified = apply(&mut graph, "RELU", &[state]);
        let limited = apply(&mut graph, "RELU6", &[rectified]);
        graph.output(limited);
        assert_eq!(operators(&fused(graph)), ["RELU", "RELU6"]);
    }
}
