//! The node that the Edge TPU compiler puts in place of all that it could map.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use itertools::Itertools;
use runecoral_cpu::{
    error::OpResult,
    operator::{Kernel, Node, Operator, Registry, Run},
};
use runecoral_kernels::interrupt;
use runecoral_model::{schema::EDGETPU_OP, tensor::TensorInfo};
use runecoral_sys::edgetpu as sys;

use crate::{
    connection::{Connection, LoadedProgram},
    device::DeviceInfo,
    error::DeviceError,
    program::{Program, Role},
    usual_time::UsualTime,
};

/// The operator that runs one interpreter's compiled nodes on an open device.
///
/// Each program is loaded once, for one item of a batch, so resizing and resetting never call the
/// device. State is in the interpreter's tensors, and crosses with each inference.
#[derive(Debug, Clone)]
pub struct OnDevice {
    programs: Arc<Mutex<Programs>>,
    timeout: Option<Duration>,
    learns_timeout: bool,
}

#[derive(Debug)]
struct Programs {
    /// A program is not loaded if it was prepared for a device that has since been replaced.
    entries: Vec<(Program, Option<Loaded>)>,
    connection: Arc<Connection>,
}

#[derive(Debug)]
struct Loaded {
    program: LoadedProgram,
    usual_time: UsualTime,
}

impl From<LoadedProgram> for Loaded {
    fn from(program: LoadedProgram) -> Loaded {
        let usual_time = UsualTime::default();
        Loaded {
            program,
            usual_time,
        }
    }
}

impl OnDevice {
    /// `timeout` is for each item of a batch, if a worker process has the device.
    pub fn new(connection: Arc<Connection>, timeout: Option<Duration>) -> Self {
        let programs = Programs {
            entries: Vec::new(),
            connection,
        };
        Self {
            programs: Arc::new(Mutex::new(programs)),
            timeout,
            learns_timeout: false,
        }
    }

    /// Gives the device only a multiple of each program's usual time, once it has that program.
    pub fn learning_timeout(self) -> Self {
        Self {
            learns_timeout: true,
            ..self
        }
    }

    /// `registry` with this in it.
    pub fn added_to(&self, registry: &Registry) -> Registry {
        let registry = registry.clone();
        registry.with_operator(EDGETPU_OP, "as compiled", self.clone())
    }

    /// The device that it runs on.
    pub fn device(&self) -> DeviceInfo {
        self.programs().connection.device().clone()
    }

    /// Runs on the device of `other` from now on, with the programs that that has loaded.
    pub fn move_to(&self, other: OnDevice) {
        let mut own = self.programs();
        let mut other = other.programs();
        for (program, loaded) in &mut own.entries {
            let same = other.entries.iter_mut().find(|entry| entry.0 == *program);
            *loaded = same.and_then(|(_, loaded)| loaded.take());
        }
        mem::swap(&mut own.connection, &mut other.connection);
    }

    fn programs(&self) -> MutexGuard<'_, Programs> {
        self.programs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Programs {
    /// The position of this program, which is loaded if it is new.
    fn find_or_load(
        &mut self,
        code: &[u8],
        operands: Vec<(Role, sys::Operand)>,
    ) -> Result<usize, DeviceError> {
        let is_same = |known: &Program| known.operands == operands && *known.code == *code;
        if let Some(position) = self.entries.iter().position(|(known, _)| is_same(known)) {
            return Ok(position);
        }
        let program = Program {
            code: code.into(),
            operands,
        };
        let loaded = self.connection.load(&program)?;
        self.entries.push((program, Some(loaded.into())));
        Ok(self.entries.len() - 1)
    }

    fn loaded(&mut self, position: usize) -> Result<&mut Loaded, DeviceError> {
        match &mut self.entries[position] {
            (_, Some(loaded)) => Ok(loaded),
            (program, absent) => Ok(absent.insert(self.connection.load(program)?.into())),
        }
    }
}

impl Operator for OnDevice {
    fn prepare(&self, node: &mut Node<'_>) -> OpResult<Kernel> {
        let items = batch_factor(node)?;
        let mut operands = Vec::new();
        let mut item_bytes = 0usize;
        for index in 0..node.input_count() {
            let role = if node.is_variable(index) {
                Role::State
            } else {
                Role::Input
            };
            let input = node.input(index)?;
            operands.push((role, describe(&input, compiled_shape(node, index))));
            item_bytes = item_bytes.saturating_add(input.byte_length() / items);
        }
        for index in 0..node.output_count() {
            let output = node.output(index)?;
            ensure!(
                items == 1 || output.rank() > 0,
                "{output} has no dimension for a batch"
            );
            node.set_output_shape(index, &batched(output.shape(), items))?;
            operands.push((Role::Output, describe(&output, output.shape())));
            item_bytes = item_bytes.saturating_add(output.byte_length());
        }
        let lease = node.lease(item_bytes)?;

        let states = operands.iter().positions(|(role, _)| *role == Role::State);
        let states = states.collect_vec();
        let code = node.custom_options();
        let compiled = CompiledNode {
            program: self.programs().find_or_load(code, operands)?,
            operator: self.clone(),
            input_count: node.input_count(),
            output_count: node.output_count(),
            states: states.clone(),
            items,
        };
        let kernel = Kernel::new(move |run| compiled.run(run)).keeping(lease);
        Ok(if states.is_empty() {
            kernel
        } else {
            kernel.updating(states)
        })
    }
}

fn compiled_shape<'a>(node: &Node<'a>, input: usize) -> &'a [usize] {
    node.declared_input(input).map_or(&[], TensorInfo::shape)
}

/// How many times the compiled batch size the inputs hold. The device runs once for each.
pub(crate) fn batch_factor(node: &Node<'_>) -> OpResult<usize> {
    let factor = growth(node.input(0)?.shape(), compiled_shape(node, 0));
    for index in 0..node.input_count() {
        let input = node.input(index)?;
        let compiled = compiled_shape(node, index);
        ensure!(
            factor == 1 || !node.is_variable(index),
            "a model with state takes no batch"
        );
        ensure!(
            factor == 1 || !compiled.is_empty(),
            "{input} has no dimension for a batch"
        );
        ensure!(
            input.shape() == batched(compiled, factor),
            "{input} was compiled as {compiled:?}; only the first dimension may grow, by one \
             factor for all inputs"
        );
    }
    Ok(factor)
}

/// How many times the first dimension of `item` fits into that of `batch`, and at least 1.
pub fn growth(batch: &[usize], item: &[usize]) -> usize {
    let sizes = batch.first().zip(item.first());
    let factor = sizes.and_then(|(batch, item)| batch.checked_div(*item));
    factor.unwrap_or(1).max(1)
}

/// The shape of a batch of `factor` items.
pub fn batched(item: &[usize], factor: usize) -> Vec<usize> {
    let mut shape = item.to_vec();
    if let Some(first) = shape.first_mut() {
        *first = first.saturating_mul(factor);
    }
    shape
}

/// `shape` has been checked, so its sizes fit.
fn describe(info: &TensorInfo, shape: &[usize]) -> sys::Operand {
    let quantization = info.quantization();
    sys::Operand {
        element_type: info.element_type().into(),
        shape: shape.iter().map(|&size| size as i32).collect(),
        scale: quantization.map_or(0.0, |quantization| quantization.scale),
        zero_point: quantization.map_or(0, |quantization| quantization.zero_point),
    }
}

struct CompiledNode {
    operator: OnDevice,
    /// Its position among the operator's programs.
    program: usize,
    input_count: usize,
    output_count: usize,
    /// The inputs that hold state.
    states: Vec<usize>,
    items: usize,
}

impl CompiledNode {
    fn run(&self, run: &mut Run<'_>) -> OpResult {
        let mut programs = self.operator.programs();
        let has_own_deadline = programs.connection.in_process().is_none();
        let program = programs.loaded(self.program)?;
        for item in 0..self.items {
            run.check_interrupt()?;
            let started = Instant::now();
            self.run_item(program, item, run)?;
            if has_own_deadline {
                interrupt::postpone_deadline(started.elapsed());
            }
        }
        Ok(())
    }

    fn run_item(&self, loaded: &mut Loaded, item: usize, run: &mut Run<'_>) -> OpResult {
        let part = |length: usize| {
            let size = length / self.items;
            item * size..(item + 1) * size
        };
        let mut inference = loaded
            .program
            .begin(self.operator.timeout, &loaded.usual_time)?;
        for input in 0..self.input_count {
            let bytes = match self.states.binary_search(&input) {
                Ok(state) => run.outputs.bytes(self.output_count + state)?,
                Err(_) => run.inputs.bytes(input)?,
            };
            inference.write(input, &bytes[part(bytes.len())])?;
        }
        let started = Instant::now();
        inference.run()?;
        if self.operator.learns_timeout {
            loaded.usual_time.note(started.elapsed());
        }
        let outputs = self.input_count..self.input_count + self.output_count;
        for (target, operand) in outputs.chain(self.states.iter().copied()).enumerate() {
            let bytes = run.outputs.bytes(target)?;
            let part = part(bytes.len());
            inference.read(operand, &mut bytes[part])?;
        }
        Ok(())
    }
}
