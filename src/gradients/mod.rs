//! Gradients of a model's outputs with respect to its inputs, weights and other tensors.
//!
//! [`ContextBuilder::load_differentiable`](crate::ContextBuilder::load_differentiable) gives a
//! [`Differentiable`]. Its [`forward`](Differentiable::forward) pass gives a [`Recording`], which
//! has the outputs and turns their gradients into those of the tensors that were asked for.
//!
//! ```
//! use runecoral::{InferenceContext, Model, Tensor};
//! # use runecoral::{ElementType, GraphBuilder, ModelBuilder, TensorSpec};
//! # let mut graph = GraphBuilder::new();
//! # let x = graph.input(TensorSpec::new("x", ElementType::Float32, &[2]));
//! # let gains = graph.constant_as(TensorSpec::new("gains", ElementType::Float32, &[2]), &[3.0f32, 4.0]);
//! # let y = graph.apply("MUL", &[x, gains], Default::default());
//! # graph.output(y);
//! # let x_times_gains = Model::from_bytes(&ModelBuilder::new(graph).to_bytes()?)?;
//!
//! let model = InferenceContext::builder().load_differentiable(&x_times_gains)?;
//! let wanted = [model.find("x")?, model.find("gains")?];
//! let recording = model.forward(&[Tensor::from_slice(&[1.0f32, 2.0], &[2])], &wanted)?;
//! assert_eq!(recording.output(0)?.as_slice::<f32>()?, [3.0, 8.0]);
//! assert_eq!(recording.backward(&[&[1.0, 10.0]])?, [[3.0, 40.0], [1.0, 20.0]]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod differentiable;
mod recording;

#[cfg(feature = "tasks")]
pub(crate) use differentiable::bypass_densify;
pub use differentiable::{Differentiable, Layer};
pub use recording::Recording;
pub use runecoral_cpu::recorder::TensorRef;
