//! The named entry points of a model.

use crate::graph::Graph;

/// A named entry point of a model, with names for its inputs and outputs.
///
/// ```no_run
/// use runecoral::{InferenceContext, Tensor};
///
/// let mut context = InferenceContext::builder().load_file("translator.tflite")?;
/// context.select_signature("encode")?;
/// context.set_input(context.input_index("tokens")?, &Tensor::from_slice(&[7, 3, 0, 0], &[1, 4]))?;
/// context.invoke()?;
/// let encoded = context.output(context.output_index("encoded")?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signature {
    pub(crate) name: String,
    pub(crate) graph: usize,
    pub(crate) inputs: Vec<(String, usize)>,
    pub(crate) outputs: Vec<(String, usize)>,
}

impl Signature {
    /// The entry point to `graph`, the model's number `index`, that names tensors as the graph
    /// does.
    #[doc(hidden)]
    pub fn of_graph(name: &str, index: usize, graph: &Graph) -> Signature {
        let named = |ids: &[usize]| {
            let names = ids
                .iter()
                .map(|&id| graph.tensors[id].info.name().into_owned());
            names.zip(0..).collect()
        };
        Signature {
            name: name.to_owned(),
            graph: index,
            inputs: named(&graph.inputs),
            outputs: named(&graph.outputs),
        }
    }

    /// The position of its graph in the model.
    #[doc(hidden)]
    pub fn graph(&self) -> usize {
        self.graph
    }

    /// The name, such as `serving_default`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of each input, with its position among a context's inputs.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, usize)> + Clone {
        self.inputs
            .iter()
            .map(|(name, position)| (name.as_str(), *position))
    }

    /// The name of each output, with its position among a context's outputs.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, usize)> + Clone {
        self.outputs
            .iter()
            .map(|(name, position)| (name.as_str(), *position))
    }
}
