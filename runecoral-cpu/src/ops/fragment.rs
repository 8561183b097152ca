//! Operators made of other operators.

use std::sync::Arc;

use runecoral_model::{
    build::{GraphBuilder, TensorId, TensorSpec},
    graph::Graph,
    read::read_built,
};

use crate::{
    error::{OpError, OpResult},
    operator::{Backward, Kernel, Node, OnShapeMismatch, Registry, tape::Frame},
};

type Build =
    dyn Fn(&Node<'_>, &mut GraphBuilder, &[TensorId]) -> OpResult<Vec<TensorId>> + Send + Sync;

impl Registry {
    /// Adds an operator that is a graph of others, which are looked up in the context's registry.
    ///
    /// `build` gets the node, an empty graph and the node's inputs in it, and returns the tensors
    /// that are the node's outputs. They must have the types and quantization that the model
    /// declares. It is called again for new shapes. Gradients pass through its operators.
    ///
    /// ```
    /// use runecoral::ops::{Options, Registry};
    ///
    /// let registry = Registry::builtin().with_fragment("Swish", "f32", |_node, graph, inputs| {
    ///     let gate = graph.apply("LOGISTIC", inputs, Options::new());
    ///     Ok(vec![graph.apply("MUL", &[gate, inputs[0]], Options::new())])
    /// });
    /// ```
    #[must_use]
    pub fn with_fragment(
        self,
        name: &str,
        types: &str,
        build: impl Fn(&Node<'_>, &mut GraphBuilder, &[TensorId]) -> OpResult<Vec<TensorId>>
        + Send
        + Sync
        + 'static,
    ) -> Registry {
        self.with_boxed_fragment(name, types, Arc::new(build))
    }

    fn with_boxed_fragment(self, name: &str, types: &str, build: Arc<Build>) -> Registry {
        let again = Arc::clone(&build);
        self.with_operator(name, types, move |node: &mut Node| prepare(node, &*build))
            .with_backward(name, move |call| backward(call, &*again))
    }
}

/// Follows the fragment's operators. Only the inputs whose gradients are not wanted stay constants.
fn backward(call: &Backward, build: &Build) -> OpResult {
    let Fragment { graph, fed, .. } =
        Fragment::new(&call.node(), build, &|index| call.wants(index))?;
    let arguments: Vec<_> = fed
        .iter()
        .filter_map(|&index| call.input_slot(index))
        .collect();
    call.through(&|| {
        let outputs = Frame::new(&call.tape, &graph).run(&arguments, &[])?;
        Ok(outputs
            .iter()
            .map(|&slot| call.tape.value(Ok(slot)))
            .collect())
    })
}

/// The graph that stands for a node.
struct Fragment {
    graph: Graph,
    /// The node's inputs that are the graph's, in order.
    fed: Vec<usize>,
    /// The node's inputs that are constants of the graph.
    constants: Vec<usize>,
}

impl Fragment {
    fn new(node: &Node, build: &Build, must_be_fed: &dyn Fn(usize) -> bool) -> OpResult<Fragment> {
        let mut graph = GraphBuilder::new();
        let mut inputs = Vec::new();
        let mut fed = Vec::new();
        let mut constants = Vec::new();
        for index in 0..node.input_count() {
            inputs.push(match node.optional_input(index) {
                None => TensorId::OMITTED,
                // As constants, weights are packed once and shapes are known at load.
                Some(input) if input.is_constant() && !must_be_fed(index) => {
                    constants.push(index);
                    graph.constant_bytes(input.info().into(), input.bytes()?)
                }
                Some(input) => {
                    fed.push(index);
                    graph.input(TensorSpec::from(input.info()))
                }
            });
        }
        let outputs = build(node, &mut graph, &inputs)?;
        let count = node.output_count();
        ensure!(
            outputs.len() == count,
            "its fragment has {} outputs, but the model expects {count}",
            outputs.len()
        );
        for output in outputs.into_iter() {
            graph.output(output);
        }
        let graph = read_built(graph, *node.limits()).map_err(|error| match error {
            OpError::Invalid(reason) => invalid!("its fragment is not a valid graph: {reason}"),
            other => other,
        })?;
        Ok(Fragment {
            graph,
            fed,
            constants,
        })
    }
}

fn prepare(node: &mut Node, build: &Build) -> OpResult<Kernel> {
    let Fragment {
        graph,
        fed,
        constants,
    } = Fragment::new(node, build, &|_| false)?;
    let count = node.output_count();
    let shapes = graph
        .input_infos()
        .map(|input| input.shape().to_vec())
        .collect();
    let mut fragment = node.plan_subgraph(Arc::new(graph), shapes, OnShapeMismatch::Refuse)?;
    for index in 0..count {
        let result = fragment.output(index)?;
        let declared = node.output(index)?;
        let is_as_declared = result.element_type() == declared.element_type()
            && result.quantization() == declared.quantization();
        if !is_as_declared {
            return Err(unsupported!(
                "the type or quantization of {declared}, where its fragment gives {result},"
            ));
        } else if fragment.output_is_dynamic(index) {
            node.defer_output_shape(index)?;
        } else {
            node.set_output_shape(index, result.shape())?;
        }
    }
    let is_stateful = fragment.is_stateful();
    let kernel = Kernel::new(move |run| {
        for (port, &index) in fed.iter().enumerate() {
            fragment.set_input(port, run.inputs.bytes(index)?)?;
        }
        fragment.run(run.session)?;
        for index in 0..count {
            let result = fragment.output(index)?;
            if fragment.output_is_dynamic(index) {
                run.outputs.resize(index, result.shape())?;
            }
            run.outputs.set_bytes(index, result.bytes()?)?;
        }
        Ok(())
    });
    let kernel = kernel.not_reading(constants);
    Ok(if is_stateful {
        kernel.stateful()
    } else {
        kernel
    })
}
