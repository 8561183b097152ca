//! Rebuilds a layer normalisation of floats, which converters spell as five to fourteen operators.
//!
//! **Pattern:** any spelling of `(x - mean) / sqrt(variance + epsilon) * gain + bias` along the
//! last axis, with or without the mean, the gain and the bias. **Replacement:** one node.
//!
//! Each tensor is labelled with the [`Term`] of that formula that it holds, if any.

use runecoral_model::{graph::NodeDef, options::Options};

use super::Rewriter;
use crate::internal::LAYER_NORM;

/// Its number in the schema.
const RELU: i32 = 1;

/// What a normalisation does, so far.
#[derive(Clone, Copy, PartialEq)]
struct Norm {
    centres: bool,
    epsilon: f32,
    gain: Option<usize>,
    bias: Option<usize>,
}

/// A function of `x`. `s` is the gain over the deviation.
#[derive(Clone, Copy)]
enum Term {
    X,
    /// This tensor, which has one number, or one for each column.
    Constant(usize),
    Mean,
    NegatedMean,
    /// `x - mean`
    Centred,
    /// The mean of that, or its square. Both are zero but for rounding, which Keras corrects for.
    Residual,
    /// The squares of `x` or of `x - mean`.
    Squares(Norm),
    Variance(Norm),
    Deviation(Norm),
    /// `s`
    Factor(Norm),
    /// `x * s`
    Uncentred(Norm),
    /// `mean * s`
    ScaledMean(Norm),
    /// `bias - mean * s`
    Offset(Norm),
    Normalized(Norm),
}

/// A tensor's term, and the tensor that is its `x`.
type Label = Option<(Term, usize)>;

pub(super) fn fuse(graph: &mut Rewriter) {
    let mut labels: Vec<Label> = vec![None; graph.editor.tensors().len()];
    for position in graph.editor.positions() {
        let Some(node) = graph.float_node(position) else {
            continue;
        };
        let output = node.outputs[0];
        labels[output] = label(graph, &labels, node);
        if let Some((Term::Normalized(norm), x)) = labels[output] {
            let options = Options::new()
                .with("centres", norm.centres)
                .with("epsilon", norm.epsilon);
            let fused = NodeDef {
                operator: LAYER_NORM.into(),
                inputs: vec![Some(x), norm.gain, norm.bias],
                options,
                ..node.clone()
            };
            graph.replace(position, fused);
        }
    }
}

/// Tries as `x` that of each operand, and then the first operand itself.
fn label(graph: &Rewriter, labels: &[Label], node: &NodeDef) -> Label {
    let first = node.input(0)?;
    let known = node.present_inputs().filter_map(|id| Some(labels[id]?.1));
    known.chain([first]).find_map(|x| {
        let term = |id: usize| match labels[id] {
            _ if id == x => Some(Term::X),
            Some((term, own)) if own == x => Some(term),
            _ => is_by_column(graph, id, x).then_some(Term::Constant(id)),
        };
        let a = term(first)?;
        let operator = &*node.operator;
        let is_two = |id: usize| graph.float_constant(id) == Some(&[2.0]) && term(id).is_some();
        let result = match (operator, node.input(1)) {
            ("MEAN", _) if is_by_row(graph, node.outputs[0], x) => unary(operator, a),
            ("MUL", Some(second)) if second == first => unary("SQUARE", a),
            ("POW", Some(second)) if is_two(second) => unary("SQUARE", a),
            ("ADD" | "MUL" | "SQUARED_DIFFERENCE", Some(second)) => {
                let b = term(second)?;
                binary(graph, operator, a, b).or_else(|| binary(graph, operator, b, a))
            }
            (_, Some(second)) => binary(graph, operator, a, term(second)?),
            (_, None) => unary(operator, a),
        };
        // Keras rectifies the variance, which is never negative.
        match (node.options.get_or("fused_activation_function", 0), result?) {
            (Ok(0), term) => Some((term, x)),
            (Ok(RELU), term @ Term::Variance(norm)) if norm.epsilon >= 0.0 => Some((term, x)),
            _ => None,
        }
    })
}

/// Whether `tensor` is a constant that broadcasts over the rows of `x`.
fn is_by_column(graph: &Rewriter, tensor: usize, x: usize) -> bool {
    let shape = graph.shape(tensor);
    let count = graph.float_constant(tensor).map_or(0, <[f32]>::len);
    let is_row = shape.last() == Some(&count) && shape.last() == graph.shape(x).last();
    shape.len() <= graph.shape(x).len() && (count == 1 || is_row)
}

/// Whether `tensor` has one column, and the rows of `x`.
fn is_by_row(graph: &Rewriter, tensor: usize, x: usize) -> bool {
    let rows = graph.shape(x).split_last().map(|(_, rows)| (&1, rows));
    rows.is_some() && graph.shape(tensor).split_last() == rows
}

fn unary(operator: &str, a: Term) -> Option<Term> {
    use Term::*;
    let squares = |centres| {
        Squares(Norm {
            centres,
            epsilon: 0.0,
            gain: None,
            bias: None,
        })
    };
    Some(match (operator, a) {
        ("MEAN", X) => Mean,
        ("NEG", Mean) => NegatedMean,
        ("MEAN", Centred) | ("SQUARE", Residual) => Residual,
        ("SQUARE", X) => squares(false),
        ("SQUARE", Centred) => squares(true),
        ("MEAN", Squares(norm)) => Variance(norm),
        ("SQRT", Variance(norm)) => Deviation(norm),
        ("RSQRT", Variance(norm)) => Factor(norm),
        _ => return None,
    })
}

fn binary(graph: &Rewriter, operator: &str, a: Term, b: Term) -> Option<Term> {
    use Term::*;
    let gained = |norm: Norm, gain| {
        let is_bare = norm.gain.is_none() && norm.bias.is_none();
        is_bare.then_some(Norm {
            gain: Some(gain),
            ..norm
        })
    };
    let biased = |norm: Norm, bias| {
        norm.bias.is_none().then_some(Norm {
            bias: Some(bias),
            ..norm
        })
    };
    Some(match (operator, a, b) {
        ("SUB", X, Mean) => Centred,
        ("SQUARED_DIFFERENCE", X, Mean) => unary("SQUARE", Centred)?,
        ("SUB", Variance(_), Residual) => a,
        ("ADD", Variance(norm), Constant(id)) => {
            let &[more] = graph.float_constant(id)? else {
                return None;
            };
            let epsilon = norm.epsilon + more;
            Variance(Norm { epsilon, ..norm })
        }
        ("MUL", Factor(norm), Constant(gain)) => Factor(gained(norm, gain)?),
        ("MUL", Centred, Factor(norm)) | ("DIV", Centred, Deviation(norm)) if norm.centres => {
            Normalized(norm)
        }
        ("MUL", X, Factor(norm)) | ("DIV", X, Deviation(norm)) if !norm.centres => Normalized(norm),
        ("MUL", X, Factor(norm)) => Uncentred(norm),
        ("MUL", Mean, Factor(norm)) => ScaledMean(norm),
        ("MUL", NegatedMean, Factor(norm)) => Offset(norm),
        ("SUB", Constant(bias), ScaledMean(norm)) | ("ADD", Offset(norm), Constant(bias)) => {
            Offset(biased(norm, bias)?)
        }
        ("ADD", Uncentred(own), Offset(norm)) | ("SUB", Uncentred(own), ScaledMean(norm))
            if own == Norm { bias: None, ..norm } =>
        {
            Normalized(norm)
        }
        ("MUL", Normalized(norm), Constant(gain)) => Normalized(gained(norm, gain)?),
        ("ADD", Normalized(norm), Constant(bias)) => Normalized(biased(norm, bias)?),
        _ => return None,
    })
}
