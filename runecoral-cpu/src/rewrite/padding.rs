//! Lets a layer supply the zeros that a `PAD` before it would.
//!
//! | Pattern | Replacement |
//! | --- | --- |
//! | A convolution of an image whose rows and columns are padded | It pads the image itself |
//! | An epilogue that adds a tensor whose last channels are padding | It adds the narrow tensor |

use runecoral_model::graph::{EpilogueOp, NodeDef};

use super::Rewriter;
use crate::operator::Fusable;

const UNPADDED: [usize; 2] = [0, 0];

pub(super) fn fuse(graph: &mut Rewriter) {
    for position in graph.editor.positions() {
        for pattern in [padded_image, padded_addend] {
            let layer = graph
                .at(position)
                .filter(|node| matches!(node.fusable, Fusable::Layer(_)));
            if let Some(fused) = layer.and_then(|layer| pattern(graph, layer.node)) {
                graph.replace(position, fused);
            }
        }
    }
}

fn padded_image(graph: &Rewriter, layer: &NodeDef) -> Option<NodeDef> {
    if !matches!(&*layer.operator, "CONV_2D" | "DEPTHWISE_CONV_2D") {
        return None;
    }
    let (image, padding) = before_padding(graph, layer.input(0)?)?;
    let &[UNPADDED, rows, columns, UNPADDED] = padding else {
        return None;
    };
    let mut fused = layer.clone();
    fused.inputs[0] = Some(image);
    fused.fusion.padding = [rows, columns];
    Some(fused)
}

fn padded_addend(graph: &Rewriter, layer: &NodeDef) -> Option<NodeDef> {
    if !layer.fusion.epilogue.contains(&EpilogueOp::Add) {
        return None;
    }
    let (narrow, padding) = before_padding(graph, layer.input(EpilogueOp::ADDEND)?)?;
    if !only_appends_channels(padding) {
        return None;
    }
    let mut fused = layer.clone();
    fused.inputs[EpilogueOp::ADDEND] = Some(narrow);
    Some(fused)
}

/// The tensor that `padded` is the padded form of, and the zeros along each axis.
fn before_padding(graph: &Rewriter, padded: usize) -> Option<(usize, &[[usize; 2]])> {
    let pad = graph.producer(padded)?;
    let Fusable::ZeroPad(padding) = pad.fusable else {
        return None;
    };
    Some((pad.node.input(0)?, padding))
}

fn only_appends_channels(padding: &[[usize; 2]]) -> bool {
    let Some(([before, _], leading)) = padding.split_last() else {
        return false;
    };
    *before == 0 && leading.iter().all(|axis| *axis == UNPADDED)
}

#[cfg(test)]
mod tests {
    use runecoral_model::{
        build::{GraphBuilder, TensorId},
        options::Options,
    };

    use super::{
        super::{
            epilogues,
            testing::{float_conv, floats, folded, operators},
        },
        *,
    };

    fn pad(graph: &mut GraphBuilder, input: TensorId, padding: [[i32; 2]; 4]) -> TensorId {
        let padding = graph.constant(padding.as_flattened(), &[4, 2]);
        graph.apply("PAD", &[input, padding], Options::new())
    }

    fn fused(graph: GraphBuilder) -> Rewriter {
        let mut graph = folded(graph);
        epilogues::fuse(&mut graph);
        fuse(&mut graph);
        graph
    }

    /// A convolution of an image of so many `channels`, which `padding` must bring to two.
    fn padded_conv(channels: usize, padding: [[i32; 2]; 4]) -> GraphBuilder {
        let mut graph = GraphBuilder::new();
        let x = graph.input(floats(&[1, 4, 4, channels]));
        let padded = pad(&mut graph, x, padding);
        let sums = float_conv(&mut graph, padded, Options::new());
        graph.output(sums);
        graph
    }

    #[test]
    fn a_convolution_pads_rows_and_columns() {
        let graph = fused(padded_conv(2, [[0, 0], [2, 1], [0, 4], [0, 0]]))
            .editor
            .finish();
        let [layer] = &graph.nodes[..] else {
            panic!("{:?}", graph.nodes)
        };
        assert_eq!(layer.input(0), Some(graph.inputs[0]));
        assert_eq!(layer.fusion.padding, [[2, 1], [0, 4]]);
    }

    #[test]
    fn a_convolution_pads_neither_images_nor_channels() {
        for graph in [
            padded_conv(2, [[1, 0], [1, 1], [1, 1], [0, 0]]),
            padded_conv(1, [[0, 0], [1, 1], [1, 1], [0, 1]]),
        ] {
            assert_eq!(operators(&fused(graph)), ["PAD", "CONV_2D"]);
        }
    }

    #[test]
    fn a_value_other_than_zero_is_no_padding() {
        let mut graph = GraphBuilder::new();
        let x = graph.input(floats(&[1, 4, 4, 2]));
        let padding = graph.constant(&[0, 0, 1, 1, 1, 1, 0, 0], &[4, 2]);
        let value = graph.constant(&[7.0f32], &[]);
        let padded = graph.apply("PADV2", &[x, padding, value], Options::new());
        let sums = float_conv(&mut graph, padded, Options::new());
        graph.output(sums);
        assert_eq!(operators(&fused(graph)), ["PADV2", "CONV_2D"]);
    }

    #[test]
    fn an_addend_may_lack_only_its_last_channels() {
        for (channels, expected) in [([0, 1], &["CONV_2D"][..]), ([1, 0], &["PAD", "CONV_2D"])] {
            let mut graph = GraphBuilder::new();
            let x = graph.input(floats(&[1, 4, 4, 2]));
            let narrow = graph.input(floats(&[1, 4, 4, 1]));
            let sums = float_conv(&mut graph, x, Options::new());
            let shortcut = pad(&mut graph, narrow, [[0, 0], [0, 0], [0, 0], channels]);
            let sum = graph.apply("ADD", &[sums, shortcut], Options::new());
            graph.output(sum);
            assert_eq!(operators(&fused(graph)), expected);
        }
    }
}
