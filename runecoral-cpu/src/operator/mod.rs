//! The interface between an operator and the interpreter.
//!
//! An [`Operator`] turns a [`Node`] into a [`Kernel`], which computes on a [`Run`]. Its backward
//! rule computes gradients with the [`Value`]s of a [`Backward`].

mod backward;
pub(crate) mod cache;
pub(crate) mod environment;
mod fusable;
mod kernel;
mod node;
mod operand;
mod registry;
mod run;
pub(crate) mod session;
pub(crate) mod store;
mod subgraph;
pub(crate) mod tape;
mod value;

pub use backward::Backward;
pub use cache::Cache;
pub(crate) use fusable::{Epilogues, Fusable};
pub use kernel::Kernel;
pub(crate) use kernel::Work;
pub use node::Node;
pub(crate) use node::{OutputShape, Stage};
pub use operand::Operand;
pub(crate) use registry::{Gradient, Row, Rule, Tracer};
pub use registry::{Operator, Registration, Registry};
pub use run::{Inputs, Outputs, Run};
pub(crate) use run::{Source, Target};
pub(crate) use session::Session;
pub use session::{Canceller, check_interrupt};
pub(crate) use subgraph::{OnShapeMismatch, Subgraph};
pub use value::{Floats, Value};
