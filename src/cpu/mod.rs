//! The interpreter: it rewrites a model's graphs, plans their memory and runs them.

mod arena;
mod calls;
mod executor;
mod fuse;
mod groups;
mod interpreter;
mod plan;
mod program;
mod session;
mod step;
mod store;

pub(crate) use executor::Executor;
pub(crate) use interpreter::Interpreter;
pub(crate) use program::{Program, Scope};
pub(crate) use session::Session;
pub use session::{Canceller, OperatorProfile};
pub(crate) use store::{Place, StoreView};
