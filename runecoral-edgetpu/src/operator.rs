//! The node that the Edge TPU compiler puts in place of all that it could map.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;
use runecoral_cpu::{
    error::OpResult,
    operator::{Kernel, Node, Operator, Registry, Run},
};
use runecoral_model::{schema::EDGETPU_OP, tensor::TensorInfo};
use runecoral_sys::edgetpu as sys;

use crate::{
    connection::{Connection, LoadedProgram},
    program::{Program, Role},
};

/// `registry` with its compiled nodes running on an open device.
pub fn on_device(
    registry: &Registry,
    connection: Arc<Connection>,
    timeout: Option<Duration>,
) -> Registry {
    registry.clone().with_operator(
        EDGETPU_OP,
        "as compiled",
        OnDevice {
            connection,
            timeout,
        },
    )
}

struct OnDevice {
    connection: Arc<Connection>,
    timeout: Option<Duration>,
}

impl Operator for OnDevice {
    fn prepare(&self, node: &mut Node<'_>) -> OpResult<Kernel> {
        let batch = batch_factor(node)?;
        let mut operands = Vec::new();
        for index in 0..node.input_count() {
            let role = if node.is_variable(index) {
                Role::State
            } else {
                Role::Input
            };
            let input = node.input(index)?;
            operands.push((role, describe(&input, input.shape())));
        }
        for index in 0..node.output_count() {
            let output = node.output(index)?;
            let shape = batched(output.shape(), batch);
            ensure!(
                batch == 1 || !shape.is_empty(),
                "{output} has no dimension for a batch"
            );
            node.set_output_shape(index, &shape)?;
            operands.push((Role::Output, describe(&output, &shape)));
        }
        let inputs = (0..node.input_count())
            .filter_map(|index| Some(node.optional_input(index)?.byte_length()));
        let outputs = (0..node.output_count())
            .filter_map(|index| Some(node.output(index).ok()?.byte_length()));
        let bytes = inputs
            .chain(outputs.map(|bytes| bytes.saturating_mul(batch)))
            .fold(0, usize::saturating_add);
        let lease = node.lease(bytes)?;

        let program = Program {
            code: node.custom_options().into(),
            operands,
        };
        let roles = program.roles().filter(|role| role.is_sent()).collect_vec();
        let states = roles
            .iter()
            .positions(|&role| role == Role::State)
            .collect_vec();
        let mut loaded = Loaded {
            program: self.connection.load(&program)?,
            output_count: node.output_count(),
            input_count: roles.len(),
            states: states.clone(),
            timeout: self.timeout,
        };
        let kernel = Kernel::new(move |run| loaded.run(run)).keeping(lease);
        Ok(if states.is_empty() {
            kernel
        } else {
            kernel.updating(states)
        })
    }
}

/// How many times the compiled batch size the inputs hold. The device runs once for each.
fn batch_factor(node: &Node<'_>) -> OpResult<usize> {
    let declared = |index: usize| node.declared_input(index).map(TensorInfo::shape);
    let first = node.input(0)?;
    let factor = match (first.shape(), declared(0)) {
        ([given, ..], Some([compiled, ..])) => given.checked_div(*compiled).unwrap_or(1).max(1),
        _ => 1,
    };
    for index in 0..node.input_count() {
        let input = node.input(index)?;
        let compiled = declared(index).unwrap_or_default();
        ensure!(
            factor == 1 || !node.is_variable(index),
            "a model with state takes no batch"
        );
        ensure!(
            input.shape() == batched(compiled, factor),
            "{input} was compiled as {compiled:?}; only the first dimension may grow, by one \
             factor for all inputs"
        );
    }
    Ok(factor)
}

fn batched(shape: &[usize], factor: usize) -> Vec<usize> {
    shape
        .iter()
        .enumerate()
        .map(|(axis, &size)| {
            if axis == 0 {
                size.saturating_mul(factor)
            } else {
                size
            }
        })
        .collect()
}

/// `shape` has been checked, so its sizes fit.
fn describe(info: &TensorInfo, shape: &[usize]) -> sys::Operand {
    let (scale, zero_point) = info
        .quantization()
        .map_or((0.0, 0), |q| (q.scale, q.zero_point));
    let shape = shape.iter().map(|&size| size as i32).collect();
    sys::Operand {
        element_type: info.element_type().into(),
        shape,
        scale,
        zero_point,
    }
}

struct Loaded {
    program: LoadedProgram,
    input_count: usize,
    output_count: usize,
    /// The inputs that hold state.
    states: Vec<usize>,
    timeout: Option<Duration>,
}

impl Loaded {
    fn run(&mut self, run: &mut Run<'_>) -> OpResult {
        for input in 0..self.input_count {
            let bytes = match self.states.binary_search(&input) {
                Ok(state) => run.outputs.bytes(self.output_count + state)?,
                Err(_) => run.inputs.bytes(input)?,
            };
            let buffer = self.program.buffer(input);
            ensure!(
                buffer.len() == bytes.len(),
                "the device takes {} bytes for input {input}",
                buffer.len()
            );
            buffer.copy_from_slice(bytes);
        }
        self.program.invoke(self.timeout)?;
        let results = (self.input_count..self.input_count + self.output_count)
            .chain(self.states.iter().copied());
        results.enumerate().try_for_each(|(target, operand)| {
            run.outputs.set_bytes(target, self.program.buffer(operand))
        })
    }
}
