//! A compiled node, prepared to run on a CPU.

use std::{collections::HashSet, sync::Arc};

use runecoral_cpu::operator::check_interrupt;
use runecoral_kernels::{Cpu, ThreadPool, indirect::Sources};
use runecoral_model::{error::GraphError, limits::Limits};

use super::{
    allowance::Allowance,
    graph::{Graph, Stream},
    interface::Port,
    link::{Linked, link},
    lower::lowering::{Folding, Lowering},
    machine::trace::{Trace, trace},
    step::{Step, Workers},
    value::Byte,
};
use crate::executable::{Executable, Layer, Package};

/// The executables of a compiled node, with all that does not depend on the input worked out.
pub struct Program {
    cpu: Cpu,
    inputs: Vec<Layer>,
    outputs: Vec<Layer>,
    linked: Linked,
    /// For each thread.
    step_scratch: usize,
}

impl Program {
    /// Prepares the custom options of an `edgetpu-custom-op`, or says what is not understood in
    /// them. The current [`Interrupt`](runecoral_kernels::interrupt::Interrupt) can stop it.
    pub fn prepare(custom_options: &[u8], cpu: Cpu, limits: &Limits) -> Result<Self, GraphError> {
        let package = Package::read(custom_options)?;
        let executables = package.in_running_order()?;
        let main = main_executable(&executables)?;
        let mut graph = Graph::new(Allowance::new(limits.tensor_bytes));
        let mut inputs = Vec::new();
        for layer in &main.inputs {
            inputs.push(graph.add_input(Port::of(layer)?.bytes)?);
        }
        let lowering = Lowering::new(graph, cpu, Folding::Small);
        let Trace { outputs, lowering } = trace(&executables, inputs, lowering, limits)?;
        let outputs = outputs.into_iter().map(|bytes| Stream::of(&bytes));
        let linked = link(lowering.into_graph(), outputs.collect())?;
        let step_scratch = linked.steps.iter().map(Step::scratch_bytes).max();
        Ok(Program {
            cpu,
            inputs: main.inputs.clone(),
            outputs: main.outputs.clone(),
            step_scratch: step_scratch.unwrap_or(0).next_multiple_of(64),
            linked,
        })
    }

    /// What it reads, in order.
    pub fn inputs(&self) -> &[Layer] {
        &self.inputs
    }

    /// What it writes, in order.
    pub fn outputs(&self) -> &[Layer] {
        &self.outputs
    }

    /// The size of each input.
    pub fn input_bytes(&self) -> impl Iterator<Item = usize> {
        self.linked.inputs.iter().map(|place| place.len())
    }

    /// The size of each output.
    pub fn output_bytes(&self) -> impl Iterator<Item = usize> {
        self.linked.outputs.iter().map(|gather| gather.bytes())
    }

    /// Runs once on whole `inputs`, in memory of its own, and returns the outputs.
    pub fn infer(
        &self,
        inputs: &[&[u8]],
        threads: &ThreadPool,
    ) -> Result<Vec<Vec<u8>>, GraphError> {
        ensure!(
            self.input_bytes()
                .eq(inputs.iter().map(|input| input.len())),
            "the inputs are not those that it was compiled for"
        );
        let mut scratch = vec![0; self.scratch_bytes(threads.threads())];
        for (index, input) in inputs.iter().enumerate() {
            self.write_input(index, input, &mut scratch);
        }
        self.run(&mut scratch, threads)?;
        let mut outputs = Vec::new();
        for (index, bytes) in self.output_bytes().enumerate() {
            outputs.push(vec![0; bytes]);
            self.read_output(index, &scratch, &mut outputs[index]);
        }
        Ok(outputs)
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        let mut counted = HashSet::new();
        let mut size = self.linked.constants.len();
        for step in &self.linked.steps {
            size += step.size();
            if counted.insert(Arc::as_ptr(&step.operation)) {
                size += step.operation.size();
            }
        }
        size + self
            .linked
            .outputs
            .iter()
            .map(|its| its.size())
            .sum::<usize>()
    }

    /// The multiply-adds of one run.
    pub fn multiply_adds(&self) -> u64 {
        let counts = self.linked.steps.iter().map(Step::multiply_adds);
        counts.fold(0, |sum, count| sum.saturating_add(count as u64))
    }

    /// The memory that a run on so many threads works in.
    pub fn scratch_bytes(&self, threads: usize) -> usize {
        let steps = self.step_scratch.saturating_mul(threads);
        steps.saturating_add(self.linked.arena_bytes)
    }

    /// Copies an input to the `scratch` of the next run, which overwrites it.
    ///
    /// # Panics
    /// If there is no such input, or `from` is shorter than it.
    pub fn write_input(&self, index: usize, from: &[u8], scratch: &mut [u8]) {
        let place = self.linked.inputs[index].clone();
        let from = &from[..place.len()];
        scratch[place].copy_from_slice(from);
    }

    /// Computes the outputs from the inputs, all in `scratch`.
    pub fn run(&self, scratch: &mut [u8], threads: &ThreadPool) -> Result<(), GraphError> {
        ensure!(
            scratch.len() >= self.scratch_bytes(threads.threads()),
            "it has too little memory to work in"
        );
        let (arena, scratch) = scratch.split_at_mut(self.linked.arena_bytes);
        arena[..self.linked.constants.len()].copy_from_slice(&self.linked.constants);
        let mut workers = Workers {
            cpu: self.cpu,
            threads,
            scratch,
        };
        for step in &self.linked.steps {
            step.run(arena, &mut workers);
            check_interrupt()?;
        }
        Ok(())
    }

    /// Copies an output from the `scratch` of the latest run.
    ///
    /// # Panics
    /// If there is no such output, or `to` is shorter than it.
    pub fn read_output(&self, index: usize, scratch: &[u8], to: &mut [u8]) {
        let gather = &self.linked.outputs[index];
        let to = &mut to[..gather.bytes()];
        gather.copy(0..to.len(), Sources::new(scratch), to);
    }
}

/// Runs a compiled node one instruction at a time, with plain arithmetic, and returns its outputs.
/// It is slow, and is what every [`Program`] must agree with.
pub fn run_reference(
    custom_options: &[u8],
    inputs: &[&[u8]],
    limits: &Limits,
) -> Result<Vec<Vec<u8>>, GraphError> {
    let package = Package::read(custom_options)?;
    let executables = package.in_running_order()?;
    let layers = &main_executable(&executables)?.inputs;
    ensure!(
        inputs.len() == layers.len(),
        "it takes {} inputs",
        layers.len()
    );
    let mut given = Vec::new();
    for (layer, input) in layers.iter().zip(inputs) {
        let bytes = Port::of(layer)?.bytes;
        ensure!(input.len() == bytes, "an input must have {bytes} bytes");
        given.push(input.iter().copied().map(Byte::constant).collect());
    }
    // With inputs that are known, tracing leaves no arithmetic for later.
    let graph = Graph::new(Allowance::new(limits.tensor_bytes));
    let lowering = Lowering::new(graph, Cpu::SCALAR, Folding::All);
    let outputs = trace(&executables, given, lowering, limits)?.outputs;
    let values = |bytes: Vec<Byte>| bytes.iter().filter_map(|byte| byte.value()).collect();
    Ok(outputs.into_iter().map(values).collect())
}

fn main_executable<'a, 'b>(
    executables: &[&'a Executable<'b>],
) -> Result<&'a Executable<'b>, GraphError> {
    match executables.last() {
        Some(main) if main.batch_size <= 1 => Ok(main),
        _ => Err(unsupported!("an executable that is compiled for batches")),
    }
}
