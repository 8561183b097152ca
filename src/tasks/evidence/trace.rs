//! Follows tensors through a graph, to learn what their numbers are without running it.

use std::collections::HashMap;

use runecoral_model::{
    graph::{Graph, NodeDef},
    schema::{EDGETPU_OP, ETHOS_U_OP},
    tensor::{ElementType, TensorInfo},
};

use crate::tasks::numbers::{dequantize, quantized_span};

/// Operators that change only a tensor's shape, type or resolution.
const TRANSPARENT: [&str; 9] = [
    "CAST",
    "DEQUANTIZE",
    "EXPAND_DIMS",
    "QUANTIZE",
    "RESHAPE",
    "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR",
    "SQUEEZE",
    "TRANSPOSE",
];
/// Operators whose outputs are of the order of 1, whatever they read.
const LAYERS: [&str; 8] = [
    "BATCH_MATMUL",
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "FULLY_CONNECTED",
    "LOGISTIC",
    "SOFTMAX",
    "TANH",
    "TRANSPOSE_CONV",
];
/// No exporter's decoding is longer. This bounds the work for any other graph.
pub const MAX_STEPS: usize = 48;
const MAX_VISITS: usize = 512;
/// Enough of a constant to tell what it is.
const MAX_CONSTANT_BYTES: usize = 1 << 20;

/// A graph, with the node that writes each tensor.
pub struct Trace<'a> {
    pub graph: &'a Graph,
    producers: Vec<Option<&'a NodeDef>>,
}

/// Whether the node stands for operators that cannot be seen.
pub fn is_opaque(node: &NodeDef) -> bool {
    [EDGETPU_OP, ETHOS_U_OP].contains(&&*node.operator)
}

impl<'a> Trace<'a> {
    pub fn new(graph: &'a Graph) -> Trace<'a> {
        let mut producers = vec![None; graph.tensors.len()];
        for node in &graph.nodes {
            for &output in &node.outputs {
                producers[output] = Some(node);
            }
        }
        Trace { graph, producers }
    }

    pub fn info(&self, tensor: usize) -> &'a TensorInfo {
        &self.graph.tensors[tensor].info
    }

    pub fn has_operator(&self, name: &str) -> bool {
        self.graph.nodes.iter().any(|node| &*node.operator == name)
    }

    /// The tensor that this one is but for its shape and type, and for the operators `also`.
    pub fn origin_past(&self, mut tensor: usize, also: &[&str]) -> usize {
        for _ in 0..MAX_STEPS {
            let passes = |node: &&NodeDef| {
                TRANSPARENT.contains(&&*node.operator) || also.contains(&&*node.operator)
            };
            match self.producers[tensor]
                .filter(passes)
                .and_then(|node| node.input(0))
            {
                Some(input) => tensor = input,
                None => break,
            }
        }
        tensor
    }

    pub fn origin(&self, tensor: usize) -> usize {
        self.origin_past(tensor, &[])
    }

    /// The real numbers that the tensor can hold, if it is quantized or has just been.
    pub fn span(&self, tensor: usize) -> Option<[f32; 2]> {
        let dequantizing = self.producers[tensor].filter(|node| &*node.operator == "DEQUANTIZE");
        let quantized = dequantizing.and_then(|node| node.input(0));
        quantized_span(self.info(quantized.unwrap_or(tensor)))
    }

    /// The node that computes the tensor's values.
    pub fn source(&self, tensor: usize) -> Option<&'a NodeDef> {
        self.producers[self.origin(tensor)]
    }

    pub fn comes_from(&self, tensor: usize, operator: &str) -> bool {
        self.source(tensor)
            .is_some_and(|node| &*node.operator == operator)
    }

    /// The real values of a constant, or the first of a large one.
    pub fn constant(&self, tensor: usize) -> Option<Vec<f32>> {
        let definition = &self.graph.tensors[self.origin(tensor)];
        let bytes = definition.constant()?;
        let info = &definition.info;
        let mut reals = Vec::new();
        let start = &bytes[..bytes.len().min(MAX_CONSTANT_BYTES)];
        dequantize(info.element_type(), start, info.quantization(), &mut reals);
        if let channels @ [_, _, ..] = info.channel_quantization() {
            let inner = info.shape().iter().skip(info.quantized_axis() + 1);
            let run = inner.product::<usize>().max(1);
            reals.clear();
            dequantize(info.element_type(), start, None, &mut reals);
            for (run, codes) in reals.chunks_mut(run).zip(channels.iter().cycle()) {
                for value in run {
                    *value = (*value - codes.zero_point as f32) * codes.scale;
                }
            }
        }
        (!reals.is_empty()).then_some(reals)
    }

    /// The tensors that are joined to make each box's fields, past any joining of whole grids.
    pub fn joined_fields(&self, mut tensor: usize, fields: usize) -> Vec<usize> {
        for _ in 0..MAX_STEPS {
            let Some(node) = self.source(tensor) else {
                break;
            };
            let (Some(first), "CONCATENATION") = (node.input(0), &*node.operator) else {
                break;
            };
            let whole = self.info(self.origin(tensor)).shape();
            let mut lengths = whole.iter().zip(self.info(first).shape());
            if lengths.any(|(&whole, &part)| whole == fields && part < whole) {
                return node.present_inputs().collect();
            }
            tensor = first;
        }
        Vec::new()
    }

    /// Whether one of `operators` lies between the last layers and the tensor.
    pub fn is_decoded_by(&self, tensor: usize, operators: &[&str]) -> bool {
        let mut visited = vec![tensor];
        let mut next = 0;
        while let Some(&tensor) = visited.get(next).filter(|_| next < MAX_VISITS) {
            next += 1;
            let Some(node) = self.producers[tensor] else {
                continue;
            };
            if operators.contains(&&*node.operator) {
                return true;
            }
            if is_opaque(node) || LAYERS.contains(&&*node.operator) {
                continue;
            }
            for input in node.present_inputs().take(MAX_STEPS) {
                if !visited.contains(&input) {
                    visited.push(input);
                }
            }
        }
        false
    }

    /// Roughly how large the tensor's first field gets. Exporters place boxes with constant grids
    /// and strides, so this tells pixels from fractions.
    pub fn magnitude(&self, tensor: usize) -> f32 {
        self.magnitude_within(tensor, MAX_STEPS, &mut HashMap::new())
    }

    fn magnitude_within(
        &self,
        tensor: usize,
        steps: usize,
        known: &mut HashMap<usize, f32>,
    ) -> f32 {
        if let Some(&magnitude) = known.get(&tensor) {
            return magnitude;
        }
        if steps == 0 || known.len() > MAX_VISITS {
            return 1.0;
        }
        let traced = match self.producers[tensor] {
            Some(node) if is_opaque(node) => None,
            Some(node) => Some(self.magnitude_of_node(node, steps - 1, known)),
            None => self.constant(tensor).map(|values| largest(&values)),
        };
        let calibrated = quantized_span(self.info(tensor)).map(|span| largest(&span));
        let magnitude = traced.into_iter().chain(calibrated).reduce(f32::min);
        *known.entry(tensor).or_insert(magnitude.unwrap_or(1.0))
    }

    fn magnitude_of_node(
        &self,
        node: &NodeDef,
        steps: usize,
        known: &mut HashMap<usize, f32>,
    ) -> f32 {
        let mut of = |tensor| self.magnitude_within(tensor, steps, known);
        let is_index = |tensor: usize| {
            let element_type = self.info(tensor).element_type();
            matches!(element_type, ElementType::Int32 | ElementType::Int64)
        };
        match (&*node.operator, &node.inputs[..]) {
            (layer, _) if LAYERS.contains(&layer) => 1.0,
            ("MUL", &[Some(left), Some(right)]) => of(left) * of(right),
            ("DIV", &[Some(left), Some(right)]) => of(left) / of(right),
            ("CONCATENATION" | "PACK" | "MINIMUM", &[Some(first), ..]) => of(first),
            _ => {
                let data = node.present_inputs().filter(|&input| !is_index(input));
                data.map(of).reduce(f32::max).unwrap_or(1.0)
            }
        }
    }
}

/// The largest absolute value that is a number of an ordinary size.
fn largest(values: &[f32]) -> f32 {
    let sizes = values.iter().map(|value| value.abs());
    sizes.filter(|&size| size < 1e9).fold(0.0, f32::max)
}
