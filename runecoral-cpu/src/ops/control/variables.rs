//! Resource variables, which last from one inference to the next and are shared by all graphs of a
//! context.

use runecoral_model::{
    memory::{AlignedBytes, Lease},
    tensor::ElementType,
};

use crate::{
    error::OpResult,
    operator::{Kernel, Node, Operand},
    ops::common::SortedMap,
};

/// A rough count of the bytes that describe one resource.
pub(super) const BOOKKEEPING: usize = 256;

struct Variable {
    element_type: ElementType,
    shape: Vec<usize>,
    bytes: AlignedBytes,
    _bookkeeping: Lease,
}

#[derive(Default)]
struct Variables(SortedMap<i64, Variable>);

pub(super) fn resource(operand: Operand) -> OpResult<Operand> {
    operand.of_types(&[ElementType::Resource, ElementType::Int32])
}

/// A kernel whose output is the handle `number`.
pub(super) fn constant_handle(node: &mut Node, number: i32) -> OpResult<Kernel> {
    let output = resource(node.output(0)?)?;
    node.output_like(output, if output.rank() == 0 { &[] } else { &[1] })?;
    Ok(Kernel::constant(number.to_ne_bytes()))
}

pub(super) fn handle(node: &mut Node) -> OpResult<Kernel> {
    let name = [node.option("container")?, node.option("shared_name")?];
    constant_handle(node, node.resource_handle(name))
}

pub(super) fn assign(node: &mut Node) -> OpResult<Kernel> {
    resource(node.input(0)?)?;
    node.input(1)?;
    ensure!(node.output_count() == 0, "it should have no outputs");
    let kernel = Kernel::new(|run| {
        let handle = run.inputs.operand(0)?.integer()?;
        let value = run.inputs.operand(1)?;
        let budget = run.budget();
        let element_type = value.element_type();
        let bytes = value.bytes()?;
        let variables = &mut run.session.resource::<Variables>().0;
        match variables.get(handle) {
            Some(variable) => {
                variable.bytes.set_length(bytes.len(), budget)?;
                variable.bytes.copy_from_slice(bytes);
                variable.element_type = element_type;
                value.shape().clone_into(&mut variable.shape);
            }
            None => {
                let variable = Variable {
                    element_type,
                    shape: value.shape().to_vec(),
                    bytes: AlignedBytes::copy_of(bytes, budget)?,
                    _bookkeeping: budget.lease(BOOKKEEPING)?,
                };
                variables.get_or_insert_with(handle, || variable);
            }
        }
        Ok(())
    });
    Ok(kernel.stateful())
}

pub(super) fn read(node: &mut Node) -> OpResult<Kernel> {
    resource(node.input(0)?)?;
    let output = node.output(0)?;
    node.output_like(output, output.shape())?;
    // Converters write no shape where they know none.
    let is_dynamic = output.rank() == 0 || !output.free_axes().is_empty();
    if is_dynamic {
        node.defer_output_shape(0)?;
    }
    let output = output.info().clone();
    let kernel = Kernel::new(move |run| {
        let handle = run.inputs.operand(0)?.integer()?;
        let variable = run.session.resource::<Variables>().0.get(handle);
        let Variable {
            element_type,
            shape,
            bytes,
            ..
        } = variable.ok_or_else(|| invalid!("the variable for {output} has not been assigned"))?;
        let fits = *element_type == output.element_type()
            && (is_dynamic || shape.iter().product::<usize>() == output.element_count());
        ensure!(
            fits,
            "the variable for {output} holds {element_type}{shape:?}"
        );
        if is_dynamic {
            run.outputs.resize(0, shape)?;
        }
        run.outputs.set_bytes(0, bytes)
    });
    Ok(kernel.stateful())
}
