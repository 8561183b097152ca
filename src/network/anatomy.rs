//! Finds a network's head, its embedding and the places where it can be cut.

use runecoral_model::{graph::NodeDef, schema::EDGETPU_OP, tensor::TensorInfo};

use super::Network;

/// Operators that change only the shape or the type.
const CONVERSIONS: [&str; 6] = [
    "CAST",
    "DEQUANTIZE",
    "EXPAND_DIMS",
    "QUANTIZE",
    "RESHAPE",
    "SQUEEZE",
];
/// Besides conversions, these leave logits logits.
const LINEAR: [&str; 6] = [
    "ADD",
    "AVERAGE_POOL_2D",
    "CONCATENATION",
    "MEAN",
    "MUL",
    "SUB",
];
const LAYERS: [&str; 4] = [
    "BATCH_MATMUL",
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "FULLY_CONNECTED",
];
/// Wider vectors are flattened pictures, which take much memory and many photos.
const WIDEST_EMBEDDING: usize = 8192;
/// No head is longer. This bounds the work for any other graph.
const MAX_STEPS: usize = 48;

/// Whether it has one axis of numbers for one picture, at any size of the picture.
#[inline(never)]
pub(crate) fn is_vector(info: &TensorInfo) -> bool {
    info.shape().contains(&info.element_count()) && info.free_axes().iter().all(|&axis| axis == 0)
}

#[inline(never)]
fn is_any(node: &NodeDef, operators: &[&str]) -> bool {
    operators.contains(&&*node.operator)
}

impl Network {
    /// The constant with the weights of `node`, if it is a layer.
    #[inline(never)]
    pub fn weights(&self, node: &NodeDef) -> Option<usize> {
        let is_layer = is_any(node, &LAYERS) && node.input(0).is_some() && node.outputs.len() == 1;
        self.stored(node.input(1).filter(|_| is_layer)?)
    }

    /// The tensor that this one is but for its shape and type.
    pub fn origin(&self, mut tensor: usize) -> usize {
        for _ in 0..MAX_STEPS {
            let conversion = self
                .producer(tensor)
                .filter(|node| is_any(node, &CONVERSIONS));
            match conversion.and_then(|node| node.input(0)) {
                Some(source) => tensor = source,
                None => break,
            }
        }
        tensor
    }

    #[inline(never)]
    pub fn comes_from(&self, tensor: usize, operator: &str) -> bool {
        let node = self.producer(self.origin(tensor));
        node.is_some_and(|node| &*node.operator == operator)
    }

    /// The layer that scores the classes. An extractor has none, and a compiled one is not seen.
    pub fn head(&self) -> Option<&NodeDef> {
        let nodes = &self.graph.nodes;
        let computes = |node: &NodeDef| self.weights(node).is_some() || is_any(node, &[EDGETPU_OP]);
        let position = nodes.iter().rposition(computes)?;
        let layer = &nodes[position];
        let output = self.info(self.output());
        if is_any(layer, &[EDGETPU_OP, "DEPTHWISE_CONV_2D"]) || !is_vector(output) {
            return None;
        }
        let later = &nodes[position + 1..];
        let has_softmax = later
            .iter()
            .any(|node| is_any(node, &["EXP", "LOG_SOFTMAX", "SOFTMAX"]));
        if has_softmax || self.comes_from(self.output(), "LOGISTIC") {
            return Some(layer);
        }
        let is_linear = |node: &NodeDef| is_any(node, &CONVERSIONS) || is_any(node, &LINEAR);
        // SqueezeNet pools rectified logits, for ImageNet.
        let may_be_logits =
            !self.is_rectified(layer) || matches!(output.element_count(), 1000 | 1001);
        let is_head = may_be_logits
            && later.iter().all(is_linear)
            && nodes[..position].iter().any(computes)
            && !output.name().to_lowercase().contains("embedding");
        is_head.then_some(layer)
    }

    /// Converters may leave nothing of an activation but the output's range.
    fn is_rectified(&self, layer: &NodeDef) -> bool {
        let output = self.info(layer.outputs[0]);
        let lowest = output.element_type().range().map(|range| *range.start());
        let zero = output.quantization().map(|codes| codes.zero_point);
        let activation = layer.options.get_or("fused_activation_function", 0);
        activation != Ok(0) || (zero.is_some() && zero == lowest)
    }

    /// The widest vector that the `head` or a dense layer before it reads. Narrower ones have
    /// dropped what did not tell the old classes apart.
    pub fn widest_embedding(&self, head: &NodeDef) -> usize {
        let width = |tensor| self.info(tensor).element_count();
        let mut widest = head.input(0).unwrap_or(self.input());
        let mut tensor = widest;
        for _ in 0..MAX_STEPS {
            let Some(node) = self.producer(tensor) else {
                break;
            };
            let Some(source) = node.present_inputs().find(|&id| self.stored(id).is_none()) else {
                break;
            };
            if !is_vector(self.info(tensor)) || is_any(node, &[EDGETPU_OP, "L2_NORMALIZATION"]) {
                break;
            }
            let is_wider = (width(widest) + 1..=WIDEST_EMBEDDING).contains(&width(source));
            if is_wider && self.weights(node).is_some() && self.origin(source) != self.input() {
                widest = source;
            }
            tensor = source;
        }
        widest
    }

    /// The tensors through which all passes that later nodes know of the input, in order.
    pub fn cuts(&self) -> Vec<usize> {
        let nodes = &self.graph.nodes;
        let mut last_readers = vec![0; self.graph.tensors.len()];
        for (position, node) in nodes.iter().enumerate() {
            node.present_inputs()
                .for_each(|id| last_readers[id] = position);
        }
        last_readers[self.output()] = nodes.len();
        let mut live = vec![self.input()];
        let mut cuts = live.clone();
        for (position, node) in nodes.iter().enumerate() {
            if !node.present_inputs().any(|id| live.contains(&id)) {
                continue;
            }
            live.extend_from_slice(&node.outputs);
            live.retain(|&id| last_readers[id] > position);
            if live.len() == 1 && live[..] == node.outputs[..] {
                cuts.push(live[0]);
            }
        }
        cuts
    }
}
