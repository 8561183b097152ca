//! The functions of two elements that StableHLO applies directly, to windows and to updates.

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::BinaryOp,
};

/// What the subgraph in the option `name` computes. It must be one operator, or give its second
/// input.
pub(super) fn op_of_subgraph(node: &Node, name: &str) -> OpResult<BinaryOp> {
    let graph = node.subgraph(node.option(name)?)?;
    let only = match &graph.nodes[..] {
        [] => return Ok(BinaryOp::Second),
        [only] => only
            .operator
            .trim_start_matches("STABLEHLO_")
            .trim_start_matches("LOGICAL_"),
        _ => return Err(unsupported!("a computation of more than one operator")),
    };
    Ok(match only {
        "ADD" => BinaryOp::Add,
        "MUL" | "MULTIPLY" => BinaryOp::Multiply,
        "MINIMUM" => BinaryOp::Minimum,
        "MAXIMUM" => BinaryOp::Maximum,
        "AND" => BinaryOp::And,
        "OR" => BinaryOp::Or,
        other => return Err(unsupported!("the computation {other:?}")),
    })
}

pub(super) fn binary(node: &mut Node, op: BinaryOp) -> OpResult<Kernel> {
    let [left, right] = node.inputs()?;
    let combine = op.on(left)?;
    ensure!(
        right.of_type(left.element_type())?.shape() == left.shape(),
        "{left} and {right} differ in shape"
    );
    node.output_like(left, left.shape())?;
    Ok(Kernel::new(move |run| {
        run.outputs.set_bytes(0, run.inputs.bytes(0)?)?;
        combine(run.outputs.bytes(0)?, run.inputs.bytes(1)?);
        Ok(())
    }))
}
