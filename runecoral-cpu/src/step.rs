//! Running one node.

use std::{iter, mem, ops::Range, sync::atomic::AtomicBool};

use itertools::Itertools;
use runecoral_model::{
    graph::NodeDef,
    memory::AlignedBytes,
    tensor::{ElementType, Strings},
};

use crate::{
    error::{OpResult, contain_panic},
    operator::{
        Inputs, Outputs, Run, Session, Source, Stage, Target,
        environment::Scope,
        store::{Place, Store, StoreView},
    },
    prepare::Prepared,
};

/// One node in a plan.
pub(crate) struct Step {
    pub node: NodeDef,
    pub prepared: Option<Prepared>,
    /// Whether its inputs' shapes, or values that it is prepared for, may change from run to run.
    pub is_dynamic: bool,
    /// The tensors that preparing read and that may differ in the next run, with the values that
    /// they had.
    values_read: Vec<(usize, AlignedBytes)>,
    /// The part of the arena that holds its outputs.
    block: Range<usize>,
    /// Empty between runs, and kept only for its capacity, unless the step is direct.
    targets: Vec<Target>,
    /// Whether it always runs and writes only to the arena, so that nothing has to be lent or
    /// checked.
    is_direct: bool,
}

impl Step {
    /// A step that is prepared once.
    pub fn fixed(node: NodeDef, prepared: Prepared) -> Step {
        Step {
            is_dynamic: false,
            ..Step::dynamic(node, Some(prepared))
        }
    }

    /// A step that is prepared before any run that its kernel, if it has one, does not fit.
    pub fn dynamic(node: NodeDef, prepared: Option<Prepared>) -> Step {
        let variables = prepared
            .as_ref()
            .map_or(0, |prepared| prepared.variables.len());
        Step {
            targets: Vec::with_capacity(node.outputs.len() + variables),
            node,
            prepared,
            is_dynamic: true,
            values_read: Vec::new(),
            block: 0..0,
            is_direct: false,
        }
    }

    /// Its kernel, if that is the same in every run.
    pub fn fixed_kernel(&self) -> Option<&Prepared> {
        self.prepared.as_ref().filter(|_| !self.is_dynamic)
    }

    /// Notes where its outputs lie, once the arena is planned.
    pub fn bind(&mut self, block: Range<usize>, places: &[Place]) {
        self.block = block;
        let only_writes_outputs =
            |prepared: &Prepared| prepared.variables.is_empty() && !prepared.is_idle();
        let target = |&id: &usize| match &places[id] {
            Place::Arena(range) => Some(Target {
                id,
                place: Place::Arena(range.clone()),
                new_shape: None,
                is_resizable: false,
            }),
            _ => None,
        };
        if self.fixed_kernel().is_some_and(only_writes_outputs)
            && let Some(targets) = self.node.outputs.iter().map(target).collect()
        {
            self.targets = targets;
            self.is_direct = true;
        }
    }

    /// Gives the outputs that are on the heap the shapes that preparing found, and memory to match.
    pub fn allocate_outputs(&self, scope: &Scope, store: &mut Store) -> OpResult {
        let Some(prepared) = &self.prepared else {
            return Ok(());
        };
        let budget = &scope.environment.budget;
        for (&id, shape) in self.node.outputs.iter().zip(&prepared.output_shapes) {
            if let Some(shape) = shape
                && let Place::Heap(bytes) = &mut store.places[id]
            {
                let mut info = store.infos[id].clone();
                info.set_shape(shape)?;
                bytes.set_length(info.byte_length(), budget)?;
                store.infos[id] = info;
            }
        }
        let scratch = prepared.kernel.scratch.max(store.scratch.len());
        store.scratch.set_length(scratch, budget)
    }

    #[inline]
    pub fn run(&mut self, scope: &Scope, store: &mut Store, session: &mut Session) -> OpResult {
        if self.is_direct {
            return self.run_kernel(scope, store, session);
        }
        if self.is_dynamic && !self.is_current(store) {
            self.prepare(scope, store)?;
            // What an interrupted operator derived may be unfinished.
            session
                .check_interrupt()
                .inspect_err(|_| self.prepared = None)?;
            self.allocate_outputs(scope, store)?;
        }
        self.run_lending(scope, store, session)
    }

    /// Whether its kernel fits the tensors as they now are.
    fn is_current(&self, store: &Store) -> bool {
        let Some(prepared) = &self.prepared else {
            return false;
        };
        let is_unchanged =
            |(id, then): &(usize, AlignedBytes)| store.view().bytes(*id) == Some(then);
        let input_shapes = self.node.present_inputs().map(|id| store.infos[id].shape());
        let mut outputs = self.node.outputs.iter().zip(&prepared.output_shapes);
        self.values_read.iter().all(is_unchanged)
            && input_shapes
                .zip(&prepared.input_shapes)
                .all(|(now, then)| now.iter().eq(then))
            && prepared.kernel.scratch <= store.scratch.len()
            && outputs
                .all(|(&id, shape)| shape.as_ref().is_none_or(|shape| store.is_ready(id, shape)))
    }

    fn prepare(&mut self, scope: &Scope, store: &Store) -> OpResult {
        let view = store.view();
        let was_read = self
            .node
            .inputs
            .iter()
            .map(|_| AtomicBool::new(false))
            .collect_vec();
        let prepared = Prepared::new(
            scope,
            &self.node,
            Source::Watched(view, &was_read),
            Stage::Execution,
        )?;
        let mut values_read = Vec::new();
        for (id, was_read) in self.node.inputs.iter().zip(was_read) {
            if let Some(id) = id.filter(|_| was_read.into_inner()) {
                let bytes = view.bytes(id).unwrap_or_default();
                values_read.push((id, AlignedBytes::copy_of(bytes, &scope.environment.budget)?));
            }
        }
        self.targets
            .reserve(self.node.outputs.len() + prepared.variables.len());
        self.values_read = values_read;
        self.prepared = Some(prepared);
        Ok(())
    }

    /// Takes the tensors that the kernel writes out of the store for the run.
    fn run_lending(&mut self, scope: &Scope, store: &mut Store, session: &mut Session) -> OpResult {
        let Some(prepared) = self.prepared.as_ref().filter(|own| !own.is_idle()) else {
            return Ok(());
        };
        let written = self.node.outputs.iter().chain(&prepared.variables);
        let resizable = prepared.output_shapes.iter().map(Option::is_none);
        for (&id, is_resizable) in written.zip(resizable.chain(iter::repeat(false))) {
            self.targets.push(Target {
                id,
                place: mem::take(&mut store.places[id]),
                new_shape: None,
                is_resizable,
            });
        }
        let mut result = self.run_kernel(scope, store, session);
        for target in self.targets.drain(..) {
            let returned = take_back(store, target);
            result = result.and(returned);
        }
        result
    }

    fn run_kernel(&mut self, scope: &Scope, store: &mut Store, session: &mut Session) -> OpResult {
        let Some(Prepared { kernel, .. }) = &mut self.prepared else {
            return Ok(());
        };
        let environment = &*scope.environment;
        let (below, rest) = store.arena.split_at_mut(self.block.start);
        let (block, above) = rest.split_at_mut(self.block.len());
        let view = StoreView {
            infos: &store.infos,
            places: &store.places,
            below,
            above,
            above_start: self.block.end,
        };
        let mut run = Run {
            inputs: Inputs {
                ids: &self.node.inputs,
                source: Source::Store(view),
            },
            outputs: Outputs {
                infos: &store.infos,
                targets: &mut self.targets,
                block,
                block_start: self.block.start,
                environment,
            },
            scratch: &mut store.scratch[..kernel.scratch],
            threads: &environment.threads,
            session,
        };
        contain_panic(|| kernel.run(&mut run, environment.cpu))?;
        // A kernel that was interrupted may have left its outputs unfinished.
        run.session.check_interrupt()
    }
}

/// Later operators trust that a tensor's bytes fit its shape, which for one on the heap only the
/// kernel can have seen to.
fn take_back(store: &mut Store, target: Target) -> OpResult {
    let info = &mut store.infos[target.id];
    store.places[target.id] = target.place;
    if let Some(shape) = target.new_shape {
        info.set_shape(&shape)?;
    }
    let Place::Heap(bytes) = &store.places[target.id] else {
        return Ok(());
    };
    let fits = match info.element_type() {
        ElementType::String => Strings::parse(bytes, info.element_count()).is_ok(),
        _ => bytes.len() == info.byte_length(),
    };
    ensure!(fits, "it did not write all of {info}");
    Ok(())
}
