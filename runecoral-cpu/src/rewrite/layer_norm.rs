//! Rebuilds a layer normalisation of floats, which converters spell as five to fourteen operators.
//!
//! **Pattern:** any spelling of `(x - mean) / sqrt(variance + epsilon) * gain + bias` along the
//! last axis, with or without the mean, the gain and the bias. **Replacement:** one node.
//!
//! Keras 2 spells it as a batch normalisation down the columns, between two `TRANSPOSE`s.
//!
//! Each tensor is labelled with the [`Term`] of that formula that it holds, if any.

use runecoral_model::{graph::NodeDef, options::Options};

use super::{Rewriter, rewriter::integers};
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

/// The values that have one mean.
#[derive(Clone, Copy, PartialEq)]
enum Along {
    Row,
    Column,
}

pub(super) fn fuse(graph: &mut Rewriter) {
    for along in [Along::Row, Along::Column] {
        let mut labels: Vec<Label> = vec![None; graph.editor.tensors().len()];
        for position in graph.editor.positions() {
            let Some(node) = graph.float_node(position) else {
                continue;
            };
            labels[node.outputs[0]] = label(graph, &labels, node, along);
            let fused = match along {
                Along::Row => of_rows(graph, &labels, node),
                Along::Column => of_transposed_rows(graph, &labels, node),
            };
            if let Some(fused) = fused {
                graph.replace(position, fused);
            }
        }
    }
}

/// The replacement of a `node` that completes a normalisation of rows.
fn of_rows(graph: &Rewriter, labels: &[Label], node: &NodeDef) -> Option<NodeDef> {
    let (Term::Normalized(norm), x) = labels[node.outputs[0]]? else {
        return None;
    };
    Some(layer_norm(graph, node, norm, x, *graph.shape(x).last()?))
}

/// The replacement of a `node` that turns normalized columns back into the rows that they were.
fn of_transposed_rows(graph: &Rewriter, labels: &[Label], node: &NodeDef) -> Option<NodeDef> {
    let (Term::Normalized(norm), x) = labels[node.input(0)?]? else {
        return None;
    };
    let first = graph.float_node(graph.editor.producer(x)?)?;
    let [rows, columns] = transposed_matrix(graph, first)?;
    let is_zero = |id| {
        graph
            .float_constant(id)
            .is_some_and(|all| all.iter().all(|&own| own == 0.0))
    };
    let fits = transposed_matrix(graph, node)? == [columns, rows]
        && graph.shape(x).last() == Some(&rows)
        && norm.gain.is_none()
        && norm.bias.is_none_or(is_zero);
    let norm = Norm { bias: None, ..norm };
    fits.then_some(layer_norm(graph, node, norm, first.input(0)?, columns))
}

/// The rows and columns of the input of a `TRANSPOSE` that, but for axes of size 1, is of a matrix.
fn transposed_matrix(graph: &Rewriter, node: &NodeDef) -> Option<[usize; 2]> {
    let shape = graph.shape(node.input(0).filter(|_| &*node.operator == "TRANSPOSE")?);
    let mut order = graph.listed_axes(node)?;
    order.retain(|&axis| shape[axis] > 1);
    let [columns, rows] = order.try_into().ok()?;
    (rows < columns).then(|| [shape[rows], shape[columns]])
}

fn layer_norm(graph: &Rewriter, node: &NodeDef, norm: Norm, x: usize, columns: usize) -> NodeDef {
    let options = Options::new()
        .with("centres", norm.centres)
        .with("epsilon", norm.epsilon)
        .with("columns", columns as i64)
        .with("shape", integers(graph.shape(node.outputs[0])));
    NodeDef {
        operator: LAYER_NORM.into(),
        inputs: vec![Some(x), norm.gain, norm.bias],
        options,
        ..node.clone()
    }
}

/// Tries as `x` that of each operand, and then the first operand itself.
fn label(graph: &Rewriter, labels: &[Label], node: &NodeDef, along: Along) -> Label {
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
            ("MEAN", _) if reduces(graph, node, x, along) => unary(operator, a),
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

/// Whether `mean` has a result for each row or each column of `x`, which broadcasts back over that.
fn reduces(graph: &Rewriter, mean: &NodeDef, x: usize, along: Along) -> bool {
    let Some((&columns, rows)) = graph.shape(x).split_last() else {
        return false;
    };
    let shape = graph.shape(mean.outputs[0]);
    let keeps_columns = || {
        graph
            .listed_axes(mean)
            .is_some_and(|axes| !axes.contains(&rows.len()))
    };
    match along {
        Along::Row => shape.split_last() == Some((&1, rows)),
        Along::Column => shape.iter().product::<usize>() == columns && keeps_columns(),
    }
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
