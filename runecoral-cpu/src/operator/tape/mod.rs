//! Runs operators one at a time, and keeps what it takes to carry gradients back through them.
//!
//! Every value lies in a slot. A slot is *watched* if its gradient is wanted, or if it is a real
//! number that was computed from a watched one. Only the calls that read a watched slot are
//! recorded.

mod forward;
mod reverse;

use std::{cell::RefCell, sync::Arc};

pub(crate) use forward::{Frame, has_gradient};
pub(super) use reverse::Gradients;
use runecoral_model::{
    graph::{Graph, NodeDef, TensorDef},
    memory::{AlignedBytes, Budget, Lease, SharedBytes},
    tensor::TensorInfo,
};

use super::{
    Session,
    environment::{Environment, Scope},
    registry::Gradient,
};
use crate::error::{OpError, OpResult};

/// The slot of each input of a call, unless it is left out.
pub(crate) type Arguments<'a> = &'a [Option<usize>];

/// One use of an operator, with the values of its inputs.
pub(crate) struct Call<'a> {
    /// A graph of the one node, whose inputs have data. The outputs' ids follow theirs.
    pub scope: &'a Scope,
    /// Those inputs that are constants of the model.
    pub constants: &'a [usize],
    /// For a node of the model, the position of its graph.
    pub graph: Option<usize>,
}

/// Lets a tape run operators without knowing how.
pub(crate) trait Evaluator: Send + Sync {
    /// The node's outputs and then the variables that it has updated, each with its id.
    fn evaluate(&self, call: &Call, session: &mut Session) -> OpResult<Vec<(usize, TensorDef)>>;

    /// What a variable holds at load.
    fn initial_value(&self, variable: &TensorDef, budget: &Budget) -> OpResult<AlignedBytes>;
}

/// What all the tapes of one model have in common.
#[derive(Clone)]
pub(crate) struct Program {
    /// The model's graphs, with their weights as they now are.
    pub graphs: Vec<Arc<Graph>>,
    pub environment: Arc<Environment>,
    pub evaluator: Arc<dyn Evaluator>,
}

struct Slot {
    tensor: Arc<TensorDef>,
    is_watched: bool,
}

/// One call that gradients may pass through.
pub(super) struct Record {
    /// A graph of the one node. Without one the call changed only the shape or the type of its
    /// input.
    scope: Option<Scope>,
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
}

pub(crate) struct Tape {
    pub program: Arc<Program>,
    slots: RefCell<Vec<Slot>>,
    records: RefCell<Vec<Record>>,
    /// The latest slot of each tensor, by the position of its graph and its id.
    latest: RefCell<Vec<Vec<Option<usize>>>>,
    /// Counts the slots and records themselves, which a long loop piles up.
    bookkeeping: RefCell<Vec<Lease>>,
    pub session: RefCell<Session>,
    /// The first failure of arithmetic on [`Value`](super::Value)s.
    pub(super) mistake: RefCell<Option<OpError>>,
}

impl Tape {
    pub fn new(program: &Arc<Program>) -> Tape {
        Tape {
            program: Arc::clone(program),
            slots: RefCell::default(),
            records: RefCell::default(),
            latest: RefCell::default(),
            bookkeeping: RefCell::default(),
            session: RefCell::new(Session::new(&program.environment.limits)),
            mistake: RefCell::default(),
        }
    }

    pub fn budget(&self) -> &Budget {
        &self.program.environment.budget
    }

    /// Adds a value that is not watched, and returns its slot.
    #[inline(never)]
    pub fn add(&self, tensor: Arc<TensorDef>) -> usize {
        let mut slots = self.slots.borrow_mut();
        slots.push(Slot {
            tensor,
            is_watched: false,
        });
        slots.len() - 1
    }

    /// Adds the tensor that has these `bytes`.
    #[inline(never)]
    pub fn add_bytes(&self, info: TensorInfo, bytes: SharedBytes) -> usize {
        self.add(Arc::new(TensorDef {
            info,
            data: Some(bytes),
            is_variable: false,
        }))
    }

    /// A slot for the bytes of `slot` as `info` describes them. Gradients pass unchanged.
    #[inline(never)]
    pub fn alias(&self, slot: usize, info: TensorInfo) -> usize {
        let alias = self.add_bytes(info, self.bytes(slot));
        self.link(slot, alias);
        alias
    }

    /// Notes that `copy` has the real numbers of `original`.
    #[inline(never)]
    pub fn link(&self, original: usize, copy: usize) {
        if self.is_watched(original) {
            self.watch(copy);
            self.record(None, &[Some(original)], &[copy]);
        }
    }

    #[inline(never)]
    pub fn tensor(&self, slot: usize) -> Arc<TensorDef> {
        Arc::clone(&self.slots.borrow()[slot].tensor)
    }

    #[inline(never)]
    pub fn bytes(&self, slot: usize) -> SharedBytes {
        self.tensor(slot).data.clone().unwrap_or_default()
    }

    #[inline(never)]
    pub fn watch(&self, slot: usize) {
        self.slots.borrow_mut()[slot].is_watched = true;
    }

    #[inline(never)]
    pub fn is_watched(&self, slot: usize) -> bool {
        self.slots.borrow()[slot].is_watched
    }

    #[inline(never)]
    fn record(&self, scope: Option<Scope>, inputs: Arguments, outputs: &[usize]) {
        self.records.borrow_mut().push(Record {
            scope,
            inputs: inputs.to_vec(),
            outputs: outputs.to_vec(),
        });
    }

    fn gradient_of(&self, node: &NodeDef) -> Option<&Gradient> {
        let registration = self.program.environment.registry.get(&node.operator)?;
        registration.gradient.as_ref()
    }

    /// Adds the name and the inputs of `node` to its error.
    #[cold]
    pub(super) fn blame(&self, error: OpError, node: &NodeDef, inputs: Arguments) -> OpError {
        let mut infos = Vec::new();
        for &slot in inputs.iter().flatten() {
            infos.push(self.tensor(slot).info.clone());
        }
        error.in_operator(&node.operator, node.index, infos)
    }
}

/// The elements of a tensor of `f32`.
pub(crate) fn floats(bytes: &[u8]) -> &[f32] {
    bytemuck::try_cast_slice(bytes).unwrap_or_default()
}

fn no_rule() -> OpError {
    invalid!("it has no backward rule, so no gradient can pass through it")
}
