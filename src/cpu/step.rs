//! Preparing and running one node.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::AtomicBool,
};

use itertools::Itertools;

use super::{Place, Scope, Session, StoreView, store::Store};
use crate::{
    ElementType, OperatorFailure, Strings,
    model::NodeDef,
    ops::{Inputs, Kernel, Node, OpError, OpResult, OutputShape, Outputs, Phase, Run, Target},
    tensor::AlignedBytes,
};

/// A node's kernel, for certain shapes of its inputs.
pub(super) struct Prepared {
    pub kernel: Kernel,
    /// `None` for an output that the kernel resizes.
    pub output_shapes: Vec<Option<Vec<usize>>>,
    input_shapes: Vec<Vec<usize>>,
    /// The variable tensors that the kernel updates.
    variables: Vec<usize>,
    /// The tensors that preparing read and that may differ in the next run, with the values that
    /// they had.
    values_read: Vec<(usize, AlignedBytes)>,
}

impl Prepared {
    /// Whether running would change nothing.
    fn is_idle(&self) -> bool {
        let is_empty =
            |shape: &Option<Vec<usize>>| shape.as_ref().is_some_and(|shape| shape.contains(&0));
        !self.kernel.is_stateful && self.output_shapes.iter().all(is_empty)
    }
}

/// One node in a plan.
pub(super) struct Step {
    /// The node's position in its graph.
    pub node: usize,
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    /// See [`Node::margins`].
    pub margins: [[usize; 2]; 2],
    pub prepared: Option<Prepared>,
    /// Whether shapes may change from run to run, so that the node may have to be prepared again.
    pub is_late: bool,
    /// The part of the arena that holds its outputs.
    block: Range<usize>,
    /// Empty between runs, and kept only for its capacity, unless the step is settled.
    targets: Vec<Target>,
    /// Whether it always runs and writes only to the arena, so that nothing has to be lent or
    /// checked.
    is_settled: bool,
}

impl Step {
    pub fn new(node: usize, definition: &NodeDef) -> Step {
        let (inputs, outputs) = (definition.inputs.clone(), definition.outputs.clone());
        Step {
            node,
            inputs,
            outputs,
            margins: Default::default(),
            prepared: None,
            is_late: false,
            block: 0..0,
            targets: Vec::new(),
            is_settled: false,
        }
    }

    /// Prepares the node. Its inputs' values are visible when `is_running`.
    pub fn prepare(&mut self, scope: &Scope, store: &Store, is_running: bool) -> OpResult {
        let definition = &scope.graph.nodes[self.node];
        let registration = scope
            .program
            .registry
            .get(&definition.operator)
            .ok_or_else(|| unsupported!("this operator"))?;
        let was_read = self
            .inputs
            .iter()
            .map(|_| AtomicBool::new(false))
            .collect_vec();
        let phase = if is_running {
            Phase::LatePlanning(&was_read)
        } else {
            Phase::Planning
        };
        let inputs = Inputs {
            ids: &self.inputs,
            store: store.view(),
            phase,
        };
        let mut node = Node {
            definition,
            scope,
            inputs,
            margins: self.margins,
            output_shapes: vec![OutputShape::Declared; self.outputs.len()],
        };
        let kernel = contain_panic(|| registration.operator.prepare(&mut node))?;

        let variable = |&index: &usize| match self.inputs.get(index) {
            Some(&Some(id)) if node.is_variable(index) => Ok(id),
            _ => Err(invalid!(
                "its input {index} holds state, so it should be a variable tensor"
            )),
        };
        let variables: Vec<_> = kernel.updated.iter().map(variable).try_collect()?;
        ensure!(
            variables.iter().all_unique(),
            "it keeps two states in one tensor"
        );
        let output_shapes =
            node.output_shapes
                .into_iter()
                .zip(&self.outputs)
                .map(|(shape, &id)| match shape {
                    OutputShape::Declared => Some(scope.graph.tensors[id].info.shape().to_vec()),
                    OutputShape::Known(shape) => Some(shape),
                    OutputShape::SetWhenRun => None,
                });
        let output_shapes = output_shapes.collect();
        let input_shapes = self
            .inputs
            .iter()
            .flatten()
            .map(|&id| store.infos[id].shape().to_vec())
            .collect();
        self.targets.reserve(self.outputs.len() + variables.len());
        let read = self
            .inputs
            .iter()
            .zip(was_read)
            .filter_map(|(id, flag)| id.filter(|_| flag.into_inner()));
        let copy = |id| {
            Ok((
                id,
                AlignedBytes::copy_of(
                    store.view().bytes(id).unwrap_or_default(),
                    &scope.program.budget,
                )?,
            ))
        };
        let values_read = read.map(copy).try_collect().map_err(OpError::TooLarge)?;
        self.prepared = Some(Prepared {
            kernel,
            output_shapes,
            input_shapes,
            variables,
            values_read,
        });
        Ok(())
    }

    /// Gives the outputs the shapes that preparing found, and memory of their own.
    pub fn allocate_outputs(&self, scope: &Scope, store: &mut Store) -> OpResult {
        let Some(prepared) = &self.prepared else {
            return Ok(());
        };
        let budget = &scope.program.budget;
        for (&id, shape) in self.outputs.iter().zip(&prepared.output_shapes) {
            let (Some(shape), Place::Heap(bytes)) = (shape, &mut store.places[id]) else {
                continue;
            };
            let mut info = store.infos[id].clone();
            info.set_shape(shape)?;
            bytes
                .set_length(info.byte_length(), budget)
                .map_err(OpError::TooLarge)?;
            store.infos[id] = info;
        }
        store
            .scratch
            .set_length(prepared.kernel.scratch.max(store.scratch.len()), budget)
            .map_err(OpError::TooLarge)
    }

    fn is_current(&self, store: &Store) -> bool {
        self.prepared.as_ref().is_some_and(|prepared| {
            let shapes = self
                .inputs
                .iter()
                .flatten()
                .map(|&id| store.infos[id].shape());
            let mut outputs = self.outputs.iter().zip(&prepared.output_shapes);
            prepared
                .values_read
                .iter()
                .all(|(id, then)| store.view().bytes(*id) == Some(then))
                && shapes
                    .zip(&prepared.input_shapes)
                    .all(|(now, then)| now.iter().eq(then))
                && prepared.kernel.scratch <= store.scratch.len()
                && outputs.all(|(&id, shape)| {
                    shape.as_ref().is_none_or(|shape| store.is_ready(id, shape))
                })
        })
    }

    /// Notes where its outputs lie, once the arena is planned.
    pub fn settle(&mut self, block: Range<usize>, places: &[Place]) {
        self.block = block;
        let is_plain = |prepared: &Prepared| prepared.variables.is_empty() && !prepared.is_idle();
        let target = |&id: &usize| match &places[id] {
            Place::Arena(range) => Some(Target {
                id,
                place: Place::Arena(range.clone()),
                new_shape: None,
                is_resizable: false,
            }),
            _ => None,
        };
        if !self.is_late
            && self.prepared.as_ref().is_some_and(is_plain)
            && let Some(targets) = self.outputs.iter().map(target).collect()
        {
            (self.targets, self.is_settled) = (targets, true);
        }
    }

    #[inline]
    pub fn run(&mut self, scope: &Scope, store: &mut Store, session: &mut Session) -> OpResult {
        if self.is_settled {
            self.run_kernel(scope, store, session)
        } else {
            self.run_lending(scope, store, session)
        }
    }

    fn run_lending(&mut self, scope: &Scope, store: &mut Store, session: &mut Session) -> OpResult {
        if self.is_late && !self.is_current(store) {
            self.prepare(scope, store, true)?;
            // What an interrupted kernel derived may be unfinished.
            session
                .check_interrupt()
                .inspect_err(|_| self.prepared = None)?;
            self.allocate_outputs(scope, store)?;
        }
        let Some(Prepared {
            output_shapes,
            variables,
            ..
        }) = self.prepared.as_ref().filter(|own| !own.is_idle())
        else {
            return Ok(());
        };
        let resizable = output_shapes
            .iter()
            .map(Option::is_none)
            .chain(std::iter::repeat(false));
        for (&id, is_resizable) in self.outputs.iter().chain(variables).zip(resizable) {
            self.targets.push(Target {
                id,
                place: std::mem::take(&mut store.places[id]),
                new_shape: None,
                is_resizable,
            });
        }
        let mut result = self.run_kernel(scope, store, session);
        for Target {
            id,
            place,
            new_shape,
            ..
        } in self.targets.drain(..)
        {
            store.places[id] = place;
            let reshaped = new_shape.map_or(Ok(()), |shape| store.infos[id].set_shape(&shape));
            result = result
                .and(reshaped.map_err(OpError::from))
                .and_then(|()| check_written(store, id));
        }
        result
    }

    fn run_kernel(&mut self, scope: &Scope, store: &mut Store, session: &mut Session) -> OpResult {
        let Some(Prepared { kernel, .. }) = &mut self.prepared else {
            return Ok(());
        };
        let (below, rest) = store.arena.split_at_mut(self.block.start);
        let (block, above) = rest.split_at_mut(self.block.len());
        let (infos, program) = (&store.infos, &*scope.program);
        let view = StoreView {
            infos,
            places: &store.places,
            below,
            above,
            above_start: self.block.end,
        };
        let mut run = Run {
            inputs: Inputs {
                ids: &self.inputs,
                store: view,
                phase: Phase::Running,
            },
            outputs: Outputs {
                infos,
                targets: &mut self.targets,
                block,
                block_start: self.block.start,
                program,
            },
            scratch: &mut store.scratch[..kernel.scratch],
            threads: &program.threads,
            session,
        };
        contain_panic(|| kernel.run(&mut run, program.cpu))?;
        // A kernel that was interrupted may have left its outputs unfinished.
        run.session.check_interrupt()
    }

    /// Adds the node's name and inputs to an error.
    pub fn locate(&self, cause: OpError, scope: &Scope, store: &Store) -> OpError {
        if matches!(
            cause,
            OpError::Cancelled | OpError::TimedOut | OpError::Device(_)
        ) {
            return cause;
        }
        let definition = &scope.graph.nodes[self.node];
        let inputs = self
            .inputs
            .iter()
            .flatten()
            .map(|&id| store.infos[id].clone())
            .collect();
        let failure = OperatorFailure {
            operator: definition.operator.to_string(),
            index: definition.index,
            inputs,
            cause,
        };
        match failure.cause {
            OpError::TooLarge(_) => OpError::TooLarge(failure.to_string()),
            _ => OpError::Inner(Box::new(failure)),
        }
    }
}

/// Later operators trust that a tensor's bytes fit its shape, which for these only the kernel can
/// have seen to.
fn check_written(store: &Store, id: usize) -> OpResult {
    let (info, Place::Heap(bytes)) = (&store.infos[id], &store.places[id]) else {
        return Ok(());
    };
    let fits = match info.element_type() {
        ElementType::String => Strings::parse(bytes, info.element_count()).is_ok(),
        _ => bytes.len() == info.byte_length(),
    };
    ensure!(fits, "it did not write all of {info}");
    Ok(())
}

/// Operators may be a user's, and their panic should not take the application with it.
#[inline(always)]
fn contain_panic<T>(operator: impl FnOnce() -> OpResult<T>) -> OpResult<T> {
    catch_unwind(AssertUnwindSafe(operator)).unwrap_or_else(|panic| {
        let message = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Err(invalid!("it panicked: {}", message.unwrap_or("no message")))
    })
}
