//! Makes one node of attention over floats, which then never stores all its scores.
//!
//! **Pattern:** a `BATCH_MATMUL`, optionally scaled and then masked by an `ADD` or a `SELECT_V2`,
//! its `SOFTMAX`, and a second product. A `TRANSPOSE` may come before or after any of them.
//! **Replacement:** one node that reads and writes each matrix where it lies.

use runecoral_model::{graph::NodeDef, options::Options, tensor::ElementType};

use super::{Rewriter, rewriter::integers};
use crate::internal::{ATTENTION, AXIS_ORDERS};

/// A tensor whose axis `order[n]` counts as the `n`th.
#[derive(Clone)]
struct View {
    tensor: usize,
    order: Vec<usize>,
}

impl View {
    /// `tensor` as it is.
    fn of(graph: &Rewriter, tensor: usize) -> View {
        let order = (0..graph.shape(tensor).len()).collect();
        View { tensor, order }
    }

    /// With its matrices transposed, `if_so`.
    fn swapped(mut self, if_so: bool) -> Option<View> {
        if if_so {
            self.order.last_chunk_mut::<2>()?.reverse();
        }
        Some(self)
    }

    /// Whether it transposes its matrices, unless it moves other axes too.
    fn is_swapped(&self) -> Option<bool> {
        let (batch, [rows, columns]) = self.order.split_last_chunk()?;
        batch
            .iter()
            .copied()
            .eq(0..batch.len())
            .then_some(rows > columns)
    }

    fn matrices(&self, graph: &Rewriter) -> usize {
        let batch = self.order.iter().rev().skip(2);
        batch.map(|&axis| graph.shape(self.tensor)[axis]).product()
    }

    /// The same elements, in the input of the `TRANSPOSE` that writes them.
    fn before_transposes(mut self, graph: &Rewriter) -> View {
        while let Some(node) = written_by(graph, self.tensor, "TRANSPOSE")
            && let Some((tensor, order)) = node.input(0).zip(graph.listed_axes(node))
        {
            let order = self.order.iter().map(|&axis| order[axis]).collect();
            self = View { tensor, order };
        }
        self
    }
}

/// What a softmax is taken of.
struct Scores {
    queries: View,
    keys: View,
    scale: f32,
    mask: Option<View>,
    /// With this, the mask has flags and not addends.
    replacement: Option<f32>,
}

pub(super) fn fuse(graph: &mut Rewriter) {
    // Backwards, so that a transposed result is met first.
    for position in graph.editor.positions().rev() {
        if let Some(fused) = attention(graph, position) {
            graph.replace(position, fused);
        }
    }
}

/// The node that does the work of the pattern that ends at `position`.
fn attention(graph: &Rewriter, position: usize) -> Option<NodeDef> {
    let mut product = graph.float_node(position)?;
    let output = product.outputs[0];
    let mut result = View::of(graph, output);
    if &*product.operator == "TRANSPOSE" {
        for (place, axis) in graph.listed_axes(product)?.into_iter().enumerate() {
            result.order[axis] = place;
        }
        product = written_by(graph, product.input(0)?, "BATCH_MATMUL")?;
    }
    // The transpose of a product is that of the transposes, in the other order.
    [false, true].into_iter().find_map(|is_swapped| {
        let [shares, values] = factors(graph, product, is_swapped)?;
        let softmax = written_by(graph, shares.tensor, "SOFTMAX")?;
        let scores = scores(graph, View::of(graph, softmax.input(0)?))?;
        let is_packed = |view: &View| graph.editor.tensors()[view.tensor].constant().is_some();
        let is_shared = |view: &View| view.matrices(graph) != result.matrices(graph);
        // A product of its own packs a constant at load, and a matrix that heads share only once.
        let is_better_apart = [&scores.keys, &values].into_iter().any(is_packed)
            || [&scores.queries, &scores.keys, &values]
                .into_iter()
                .any(is_shared);
        if shares.is_swapped()? || is_better_apart {
            return None;
        }
        let operands = [
            Some(scores.queries),
            Some(scores.keys),
            Some(values),
            scores.mask,
        ];
        let inputs = operands
            .iter()
            .map(|view| Some(view.as_ref()?.tensor))
            .collect();
        let mut options = Options::new()
            .with("scale", scores.scale)
            .with("beta", softmax.options.get::<f32>("beta").ok()?)
            .with("shape", integers(graph.shape(output)));
        if let Some(replacement) = scores.replacement {
            options = options.with("replacement", replacement);
        }
        let views = operands
            .into_iter()
            .chain([result.clone().swapped(is_swapped)]);
        for (name, view) in AXIS_ORDERS.into_iter().zip(views) {
            options = options.with(name, integers(&view.map_or(Vec::new(), |view| view.order)));
        }
        Some(NodeDef {
            index: product.index,
            operator: ATTENTION.into(),
            inputs,
            outputs: vec![output],
            options,
            ..NodeDef::default()
        })
    })
}

/// The two operands of `product`, or of its transpose if it `is_swapped`.
fn factors(graph: &Rewriter, product: &NodeDef, is_swapped: bool) -> Option<[View; 2]> {
    if &*product.operator != "BATCH_MATMUL" {
        return None;
    }
    let factor = |index: usize| {
        let tensor = product.input(index)?;
        let info = &graph.editor.tensors()[tensor].info;
        if info.element_type() != ElementType::Float32 || info.element_count() == 0 {
            return None;
        }
        let is_adjoint: bool = product.options.get(["adj_x", "adj_y"][index]).ok()?;
        let view = View::of(graph, tensor).swapped(is_adjoint != is_swapped)?;
        Some(view.before_transposes(graph))
    };
    let first = usize::from(is_swapped);
    Some([factor(first)?, factor(1 - first)?])
}

/// How the elements of `view` come from a product.
fn scores(graph: &Rewriter, view: View) -> Option<Scores> {
    let view = view.before_transposes(graph);
    let masked = |node: &NodeDef, [own, mask]: [usize; 2], replacement| {
        let tensor = node
            .input(own)
            .filter(|&id| graph.shape(id) == graph.shape(view.tensor))?;
        let mask = View::of(graph, node.input(mask)?).swapped(view.is_swapped()?)?;
        let order = view.order.clone();
        Some(Scores {
            mask: Some(mask),
            replacement,
            ..unmasked_scores(graph, View { tensor, order })?
        })
    };
    if let Some(sum) = written_by(graph, view.tensor, "ADD") {
        return masked(sum, [0, 1], None).or_else(|| masked(sum, [1, 0], None));
    }
    if let Some(choice) = written_by(graph, view.tensor, "SELECT_V2")
        && let &[replacement] = graph.float_constant(choice.input(2)?)?
    {
        return masked(choice, [1, 0], Some(replacement));
    }
    unmasked_scores(graph, view)
}

fn unmasked_scores(graph: &Rewriter, view: View) -> Option<Scores> {
    let mut view = view.before_transposes(graph);
    let mut scale = 1.0;
    if let Some((tensor, factor)) = scaling(graph, view.tensor) {
        view = View { tensor, ..view }.before_transposes(graph);
        scale = factor;
    }
    let product = written_by(graph, view.tensor, "BATCH_MATMUL")?;
    let [queries, keys] = factors(graph, product, view.is_swapped()?)?;
    Some(Scores {
        queries,
        keys,
        scale,
        mask: None,
        replacement: None,
    })
}

/// The tensor of which `scaled` is a constant multiple, and that multiple.
fn scaling(graph: &Rewriter, scaled: usize) -> Option<(usize, f32)> {
    let operands = |node: &NodeDef, index: usize| {
        let &[number] = graph.float_constant(node.input(1 - index)?)? else {
            return None;
        };
        let tensor = node.input(index)?;
        (number.is_normal() && graph.shape(tensor) == graph.shape(scaled))
            .then_some((tensor, number))
    };
    if let Some(quotient) = written_by(graph, scaled, "DIV") {
        return operands(quotient, 0).map(|(tensor, divisor)| (tensor, 1.0 / divisor));
    }
    let product = written_by(graph, scaled, "MUL")?;
    operands(product, 0).or_else(|| operands(product, 1))
}

/// The node that writes `tensor`, if it is an `operator` with no activation and one reader.
fn written_by<'a>(graph: &'a Rewriter, tensor: usize, operator: &str) -> Option<&'a NodeDef> {
    let node = graph.float_node(graph.editor.producer(tensor)?)?;
    let fits = &*node.operator == operator
        && node.options.get_or("fused_activation_function", 0) == Ok(0)
        && graph.editor.use_count(tensor) == 1;
    fits.then_some(node)
}
