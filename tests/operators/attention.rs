//! Attention becomes one step, and batched products are regrouped, with the same results.

use itertools::{Itertools, iproduct};
use runecoral::{ElementType, GraphBuilder, Tensor, TensorId, TensorSpec, ops::Options};

use super::{assert_close, first_output, floats, load, waves};

const QUERIES: usize = 9;
const KEYS: usize = 11;
const SWAP: [i32; 4] = [0, 1, 3, 2];

#[derive(Debug, Clone, Copy)]
struct Spelling {
    /// With 1, all heads share their keys and values, and the operators stay apart.
    key_heads: usize,
    scaling: Option<&'static str>,
    mask: Option<&'static [usize]>,
    /// Whether the mask is compared with zero and selects scores, rather than being added.
    selects: bool,
    transposes_scores: bool,
    transposes_result: bool,
}

impl Spelling {
    fn input_shapes(self) -> Vec<Vec<usize>> {
        let heads = self.key_heads;
        let shapes = [[2, QUERIES, 3, 5], [2, KEYS, heads, 5], [2, KEYS, heads, 7]];
        shapes
            .into_iter()
            .map(Vec::from)
            .chain(self.mask.map(Vec::from))
            .collect()
    }

    /// The second output, if wanted, keeps its operators apart.
    fn graph(self, shows_shares: bool) -> GraphBuilder {
        let mut graph = GraphBuilder::new();
        let shapes = self.input_shapes();
        let inputs = shapes
            .iter()
            .map(|shape| graph.input(floats("x", shape)))
            .collect_vec();
        let [queries, keys, values] =
            [0, 1, 2].map(|index| transpose(&mut graph, inputs[index], [0, 2, -3, 3]));
        let mut scores = if self.transposes_scores {
            let scores = product(&mut graph, [keys, queries], [false, true]);
            transpose(&mut graph, scores, SWAP)
        } else {
            let keys = transpose(&mut graph, keys, SWAP);
            product(&mut graph, [queries, keys], [false; 2])
        };
        if let Some(operator) = self.scaling {
            let number = graph.constant(&[1.7f32], &[]);
            scores = graph.apply(operator, &[scores, number], Options::new());
        }
        if let Some(&mask) = inputs.get(3) {
            scores = if self.selects {
                select(&mut graph, mask, scores)
            } else {
                graph.apply("ADD", &[mask, scores], Options::new())
            };
        }
        let shares = graph.apply("SOFTMAX", &[scores], Options::new().with("beta", 0.8));
        let result = if self.transposes_result {
            let result = product(&mut graph, [values, shares], [true; 2]);
            transpose(&mut graph, result, [0, 3, 1, 2])
        } else {
            product(&mut graph, [shares, values], [false; 2])
        };
        graph.output(result);
        if shows_shares {
            graph.output(shares);
        }
        graph
    }
}

fn transpose(graph: &mut GraphBuilder, tensor: TensorId, order: [i32; 4]) -> TensorId {
    let order = graph.constant(&order, &[4]);
    graph.apply("TRANSPOSE", &[tensor, order], Options::new())
}

fn select(graph: &mut GraphBuilder, mask: TensorId, scores: TensorId) -> TensorId {
    let [zero, lowest] = [0.0f32, -1e9].map(|number| graph.constant(&[number], &[]));
    let flags = graph.tensor(TensorSpec::new("flags", ElementType::Bool, &[]));
    graph.operator("LESS", &[mask, zero], &[flags], Options::new());
    let selected = graph.tensor(floats("selected", &[]));
    graph.operator(
        "SELECT_V2",
        &[flags, scores, lowest],
        &[selected],
        Options::new(),
    );
    selected
}

fn product(graph: &mut GraphBuilder, factors: [TensorId; 2], [x, y]: [bool; 2]) -> TensorId {
    let options = Options::new().with("adj_x", x).with("adj_y", y);
    graph.apply("BATCH_MATMUL", &factors, options)
}

#[test]
fn every_spelling_is_one_step_with_the_results_of_its_operators() {
    let masks: [Option<&[usize]>; 5] = [
        None,
        Some(&[KEYS]),
        Some(&[QUERIES, KEYS]),
        Some(&[2, 1, 1, KEYS]),
        Some(&[3, QUERIES, 1]),
    ];
    let masks =
        iproduct!(masks, [false, true]).filter(|&(mask, selects)| mask.is_some() || !selects);
    let scalings = [None, Some("MUL"), Some("DIV")];
    for (key_heads, scaling, (mask, selects), transposes_scores, transposes_result) in
        iproduct!([1, 3], scalings, masks, [false, true], [false, true])
    {
        let spelling = Spelling {
            key_heads,
            scaling,
            mask,
            selects,
            transposes_scores,
            transposes_result,
        };
        let shapes = spelling.input_shapes();
        let values = (0..)
            .zip(&shapes)
            .map(|(seed, shape)| waves(shape.iter().product(), seed))
            .collect_vec();
        let inputs = values
            .iter()
            .zip(&shapes)
            .map(|(own, shape)| Tensor::from_slice(own, shape))
            .collect_vec();
        let [mut fused, mut apart] = [false, true].map(|shows| load(spelling.graph(shows)));
        let expected = first_output(&mut apart, &inputs);
        assert_close(&first_output(&mut fused, &inputs), &expected, spelling);
        assert_eq!(
            fused.output(0).unwrap().shape,
            apart.output(0).unwrap().shape
        );
        let steps = fused.profile().unwrap();
        if key_heads == 1 {
            assert_eq!(steps.len(), apart.profile().unwrap().len(), "{spelling:?}");
        } else {
            assert_eq!(steps.len(), 1 + usize::from(selects), "{spelling:?}");
            assert_eq!(steps.last().unwrap().operator, "runecoral.ATTENTION");
        }
        assert!(apart.profile().unwrap().len() > 3, "{spelling:?}");
    }
}

#[test]
fn products_that_share_a_matrix_match_those_of_its_copies() {
    let batches: [&[usize]; 6] = [&[], &[3], &[4, 1, 1], &[2, 1], &[4, 1, 3], &[4, 2, 3]];
    for (left, right, columns, x, y) in
        iproduct!(batches, batches, [1, 6], [false, true], [false, true])
    {
        let matrices = [
            if x { [5, 7] } else { [7, 5] },
            if y { [columns, 5] } else { [5, columns] },
        ];
        let shapes = [
            [left, &matrices[0]].concat(),
            [right, &matrices[1]].concat(),
        ];
        let values = [0, 1].map(|side| waves(shapes[side].iter().product(), side));
        let inputs = [0, 1].map(|side| Tensor::from_slice(&values[side], &shapes[side]));
        let [got, expected] = [false, true].map(|copies| {
            let mut graph = GraphBuilder::new();
            let widen = |graph: &mut GraphBuilder, tensor, [rows, columns]: [usize; 2]| {
                let shape = graph.constant(&[4, 2, 3, rows as i32, columns as i32], &[5]);
                graph.apply("BROADCAST_TO", &[tensor, shape], Options::new())
            };
            let factors = [0, 1].map(|side| {
                let input = graph.input(floats("x", &shapes[side]));
                if copies {
                    widen(&mut graph, input, matrices[side])
                } else {
                    input
                }
            });
            let result = product(&mut graph, factors, [x, y]);
            let result = widen(&mut graph, result, [7, columns]);
            graph.output(result);
            first_output::<f32>(&mut load(graph), &inputs)
        });
        assert_close(&got, &expected, (shapes, x, y));
    }
}
