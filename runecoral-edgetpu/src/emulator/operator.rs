//! The compiled node as an operator of the CPU interpreter.

use std::sync::Arc;

use runecoral_cpu::{
    error::OpResult,
    operator::{Kernel, Node, Operator, Registry, Run},
};
use runecoral_model::{
    error::{ExternalError, GraphError},
    memory::Lease,
    schema::EDGETPU_OP,
    tensor::TensorInfo,
};

use super::{interface::Port, program::Program};
use crate::{
    executable::Layer,
    operator::{batch_factor, batched},
};

/// An output with this suffix is the next value of the input that is named by the rest.
const STATE_SUFFIX: &str = "_variable_output";

/// `registry` with its compiled nodes running their own programs on the CPU.
pub fn on_cpu(registry: &Registry) -> Registry {
    (registry.clone()).with_operator(EDGETPU_OP, "as compiled", OnCpu)
}

/// What is not understood in a program.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// No other shape would help, so the interpreter must not wait for one.
fn refuse(error: GraphError) -> GraphError {
    match error {
        GraphError::Invalid(_) | GraphError::Unsupported(_) => {
            GraphError::External(ExternalError::new(Refusal(error.to_string())))
        }
        other => other,
    }
}

struct OnCpu;

/// What the contexts of one model share.
struct Shared {
    program: Program,
    _lease: Lease,
}

impl Operator for OnCpu {
    fn prepare(&self, node: &mut Node<'_>) -> OpResult<Kernel> {
        let batch = batch_factor(node)?;
        for index in 0..node.output_count() {
            let output = node.output(index)?;
            ensure!(
                batch == 1 || !output.shape().is_empty(),
                "{output} has no dimension for a batch"
            );
            node.set_output_shape(index, &batched(output.shape(), batch))?;
        }
        let shared = node.shared_by_options(|| {
            let program = Program::prepare(node.custom_options(), node.cpu(), node.limits());
            let program = program.map_err(refuse)?;
            let _lease = node.lease(program.size())?;
            Ok(Shared { program, _lease })
        })?;
        let program = &shared.program;
        let binding = Binding::new(node, batch, &shared).map_err(refuse)?;
        let states = binding.states.clone();
        let multiply_adds = program
            .multiply_adds()
            .saturating_mul(binding.samples as u64);
        let kernel = Kernel::new(move |run| binding.run(run))
            .with_scratch(program.scratch_bytes(node.threads()))
            .with_multiply_adds(multiply_adds);
        Ok(if states.is_empty() {
            kernel
        } else {
            kernel.updating(states)
        })
    }
}

/// Connects a node's tensors to a program's layers. Like libedgetpu, it goes by their order.
struct Binding {
    shared: Arc<Shared>,
    /// How often the program runs in an inference.
    samples: usize,
    /// Of one sample.
    input_bytes: Vec<usize>,
    output_count: usize,
    /// The inputs that hold state, in the order of the program's further outputs.
    states: Vec<usize>,
}

impl Binding {
    fn new(node: &Node, batch: usize, shared: &Arc<Shared>) -> OpResult<Binding> {
        let program = &shared.program;
        let has_all = program.inputs().len() == node.input_count()
            && program.outputs().len() >= node.output_count();
        ensure!(has_all, "its layers are not the node's tensors");
        let first = node.input(0)?;
        let samples = first.byte_length() / Port::of(&program.inputs()[0])?.bytes;
        let mut input_bytes = Vec::new();
        for (index, layer) in program.inputs().iter().enumerate() {
            let input = node.input(index)?;
            input_bytes.push(check_tensor(layer, &input, input.byte_length(), samples)?);
        }
        let (outputs, further) = program.outputs().split_at(node.output_count());
        for (index, layer) in outputs.iter().enumerate() {
            let output = node.output(index)?;
            let bytes = output.byte_length().saturating_mul(batch);
            check_tensor(layer, &output, bytes, samples)?;
        }
        let mut states = Vec::new();
        for layer in further {
            let name = layer.name.strip_suffix(STATE_SUFFIX);
            let mut inputs = program.inputs().iter();
            let state = inputs.position(|input| Some(&*input.name) == name);
            let state = state.filter(|state| node.is_variable(*state) && !states.contains(state));
            let state = state.ok_or_else(|| invalid!("an output of it goes to no tensor"))?;
            let input = node.input(state)?;
            check_tensor(layer, &input, input.byte_length(), 1)?;
            states.push(state);
        }
        Ok(Binding {
            shared: Arc::clone(shared),
            samples,
            input_bytes,
            output_count: node.output_count(),
            states,
        })
    }

    fn run(&self, run: &mut Run<'_>) -> OpResult {
        let program = &self.shared.program;
        let threads = run.threads();
        for sample in 0..self.samples {
            for (index, &bytes) in self.input_bytes.iter().enumerate() {
                let all = match self.states.iter().position(|&state| state == index) {
                    Some(state) => run.outputs.bytes(self.output_count + state)?,
                    None => run.inputs.bytes(index)?,
                };
                program.write_input(index, &all[sample * bytes..], run.scratch);
            }
            program.run(run.scratch, threads)?;
            for (index, bytes) in program.output_bytes().enumerate() {
                let all = run.outputs.bytes(index)?;
                program.read_output(index, run.scratch, &mut all[sample * bytes..]);
            }
        }
        Ok(())
    }
}

/// Checks that a tensor of so many `bytes` holds `samples` of `layer`. Returns the size of one.
fn check_tensor(layer: &Layer, info: &TensorInfo, bytes: usize, samples: usize) -> OpResult<usize> {
    let port = Port::of(layer)?;
    let fits = samples > 0 && port.bytes.checked_mul(samples) == Some(bytes);
    ensure!(
        fits && info.element_type() == port.element_type,
        "{info} was compiled as {} of {:?}",
        port.element_type,
        layer.shape
    );
    Ok(port.bytes)
}
