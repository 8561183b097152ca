//! Operators: the registry that names them, and the interface for writing more.
//!
//! An operator works in two steps. [`Operator::prepare`] checks a [`Node`]'s tensors and options,
//! sets its output shapes and returns a [`Kernel`], which then only computes. It is prepared again
//! whenever an input's shape changes.
//!
//! ```
//! use runecoral::{ElementType, ops::{Kernel, Node, OpResult, Registry}};
//!
//! fn running_maximum(node: &mut Node) -> OpResult<Kernel> {
//!     let input = node.input(0)?.of_type(ElementType::Float32)?;
//!     node.output(0)?.of_type(ElementType::Float32)?;
//!     node.set_output_shape(0, input.shape())?;
//!     Ok(Kernel::new(|run| {
//!         let mut largest = f32::NEG_INFINITY;
//!         for (result, &value) in run.outputs.get::<f32>(0)?.iter_mut().zip(run.inputs.get::<f32>(0)?) {
//!             largest = largest.max(value);
//!             *result = largest;
//!         }
//!         Ok(())
//!     }))
//! }
//!
//! let registry = Registry::builtin().with_operator("RunningMaximum", "f32", running_maximum);
//! let builder = runecoral::ContextBuilder::with_registry(registry);
//! ```

pub use runecoral_cpu::{
    elementwise,
    error::{OpError, OpResult},
    operator::{
        Backward, Floats, Inputs, Kernel, Node, Operand, Operator, Outputs, Registration, Registry,
        Run, Value,
    },
};
pub use runecoral_model::options::{FromOption, OptionValue, Options};

#[cfg(doctest)]
#[doc = include_str!("../docs/adding-operators.md")]
struct Guide;
