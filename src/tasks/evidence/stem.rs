//! What a graph does to its input before the first layer with weights.

use runecoral_model::graph::NodeDef;

use super::trace::{MAX_STEPS, Trace};

/// The operators from the input up to the first layer.
#[derive(Debug, Default)]
pub struct Stem {
    /// Whether any operator reads the input, or it is an output.
    pub is_read: bool,
    /// The input, or else what it is quantized to before any arithmetic.
    pub quantized: Option<usize>,
    /// The width and height to which the graph resizes its input.
    pub resized_to: Option<[usize; 2]>,
    /// Sums and products with one constant, or one for each colour, in their order.
    pub arithmetic: Vec<Arithmetic>,
    pub first_layer: Option<FirstLayer>,
}

/// Each holds the mean of the constant.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Arithmetic {
    Multiply(f32),
    Subtract(f32),
}

#[derive(Debug)]
pub struct FirstLayer {
    pub filter_shape: Vec<usize>,
    /// The root mean square of its weights.
    pub weight_size: f32,
    /// The number of inputs that one output sums.
    pub fan_in: usize,
}

impl Stem {
    pub fn of(trace: &Trace) -> Stem {
        let mut stem = Stem::default();
        let Some(mut tensor) = trace.graph.inputs.first().copied() else {
            return stem;
        };
        stem.is_read = trace.graph.outputs.contains(&tensor);
        for _ in 0..MAX_STEPS {
            let is_untouched = stem.arithmetic.is_empty() && stem.quantized.is_none();
            if is_untouched && trace.info(tensor).quantization().is_some() {
                stem.quantized = Some(tensor);
            }
            let reads = |node: &&NodeDef| node.inputs.contains(&Some(tensor));
            let mut readers = trace.graph.nodes.iter().filter(reads);
            let Some(node) = readers.find(|node| &*node.operator != "SHAPE") else {
                break;
            };
            stem.is_read = true;
            match stem.pass(trace, node, tensor) {
                Some(next) => tensor = next,
                None => break,
            }
        }
        stem
    }

    /// Notes what `node` does to `tensor`, and returns its output if the stem goes on.
    fn pass(&mut self, trace: &Trace, node: &NodeDef, tensor: usize) -> Option<usize> {
        let operand = || {
            let values = trace.constant(node.present_inputs().find(|&input| input != tensor)?)?;
            (values.len() <= 3).then(|| values.iter().sum::<f32>() / values.len() as f32)
        };
        match &*node.operator {
            "MUL" => self.arithmetic.push(Arithmetic::Multiply(operand()?)),
            "DIV" => self.arithmetic.push(Arithmetic::Multiply(1.0 / operand()?)),
            "SUB" => self.arithmetic.push(Arithmetic::Subtract(operand()?)),
            "ADD" => self.arithmetic.push(Arithmetic::Subtract(-operand()?)),
            "RESIZE_BILINEAR" => {
                if let &[height, width] = &trace.constant(node.input(1)?)?[..] {
                    self.resized_to = Some([width as usize, height as usize]);
                }
            }
            "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" => {
                self.first_layer = FirstLayer::of(trace, node);
                return None;
            }
            "CAST" | "CONCATENATION" | "DEQUANTIZE" | "EXPAND_DIMS" | "GATHER" | "MIRROR_PAD"
            | "PAD" | "PADV2" | "QUANTIZE" | "RESHAPE" | "REVERSE_V2" | "SLICE"
            | "SPACE_TO_DEPTH" | "SPLIT" | "STRIDED_SLICE" | "TRANSPOSE" => {}
            _ => return None,
        }
        node.outputs.first().copied()
    }
}

impl FirstLayer {
    fn of(trace: &Trace, node: &NodeDef) -> Option<FirstLayer> {
        let filter = node.input(1)?;
        let weights = trace.constant(filter)?;
        let info = trace.info(filter);
        let outputs = match &*node.operator {
            "DEPTHWISE_CONV_2D" => info.shape().last(),
            _ => info.shape().first(),
        };
        let squares: f32 = weights.iter().map(|weight| weight * weight).sum();
        Some(FirstLayer {
            filter_shape: info.shape().to_vec(),
            weight_size: (squares / weights.len() as f32).sqrt(),
            fan_in: info.element_count().checked_div(*outputs?)?,
        })
    }
}
