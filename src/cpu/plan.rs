//! From a graph and its input shapes to steps and memory.

use super::{
    Place, Scope, Session,
    arena::{self, Block},
    session::{check_interrupt, plan_in_time},
    step::Step,
    store::{self, Store},
};
use crate::{
    ElementType,
    ops::{OpError, OpResult, Work},
    tensor::{AlignedBytes, Lease, SharedBytes},
};

/// A rough count of the bytes that describe one tensor or node, so that the memory limit also
/// bounds the number of subgraph instances.
const BOOKKEEPING: usize = 1024;

/// A graph, ready to run for one set of input shapes.
pub(super) struct Plan {
    pub steps: Vec<Step>,
    pub store: Store,
    /// For each tensor, whether its shape is known only when the graph runs.
    pub is_dynamic: Vec<bool>,
    _bookkeeping: Lease,
}

/// What to do with a node that refuses the shapes of its inputs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Misfit {
    Refuse,
    /// The shapes are placeholders that the caller may yet replace, so fail only if they are run.
    Postpone,
}

impl Plan {
    pub fn new(scope: &Scope, misfit: Misfit) -> OpResult<Plan> {
        plan_in_time(&scope.program.limits, || Plan::make(scope, misfit))
    }

    fn make(scope: &Scope, misfit: Misfit) -> OpResult<Plan> {
        let graph = &scope.graph;
        let bookkeeping = (graph.tensors.len() + graph.nodes.len() + 1).saturating_mul(BOOKKEEPING);
        let bookkeeping = scope
            .program
            .budget
            .lease(bookkeeping)
            .map_err(OpError::TooLarge)?;
        let mut planner = Planner::new(scope, misfit)?;
        for (position, node) in graph.nodes.iter().enumerate() {
            let mut step = Step::new(position, node);
            match planner.add(&mut step) {
                Ok(true) => planner.keep(step),
                Ok(false) => {}
                Err(error) => return Err(step.locate(error, scope, &planner.store)),
            }
            planner.release_constants(position);
            check_interrupt()?;
        }
        planner.place_in_arena()?;
        let is_dynamic = planner.usage.iter().map(|usage| usage.is_dynamic).collect();
        Ok(Plan {
            steps: planner.steps.into_iter().flatten().collect(),
            store: planner.store,
            is_dynamic,
            _bookkeeping: bookkeeping,
        })
    }
}

/// What the planner knows of one tensor.
#[derive(Clone, Default)]
pub(super) struct Usage {
    /// Its shape is known only when the graph runs.
    is_dynamic: bool,
    /// The number of nodes' inputs and graph outputs that it is.
    pub readers: usize,
    /// The last node that reads it; past the end for an output of the graph.
    last_reader: usize,
    is_read_when_running: bool,
    /// The step that writes it.
    pub writer: Option<usize>,
}

pub(super) struct Planner<'a> {
    pub scope: &'a Scope,
    misfit: Misfit,
    pub store: Store,
    /// `None` where a step was merged into a later one.
    pub steps: Vec<Option<Step>>,
    pub usage: Vec<Usage>,
}

impl<'a> Planner<'a> {
    fn new(scope: &'a Scope, misfit: Misfit) -> OpResult<Planner<'a>> {
        let (graph, budget) = (&scope.graph, &scope.program.budget);
        let mut store = Store::default();
        for tensor in &graph.tensors {
            store.infos.push(tensor.info.clone());
            store.places.push(match &tensor.data {
                _ if tensor.is_variable => {
                    Place::Heap(store::initial_state(tensor, &tensor.info, budget)?)
                }
                Some(data) => Place::Constant(data.clone()),
                None => Place::Nowhere,
            });
        }
        for (&id, shape) in graph.inputs.iter().zip(&*scope.input_shapes) {
            scope.program.check_shape(shape)?;
            store.infos[id].set_shape(shape)?;
            store.places[id] = Place::Heap(store::initial_state(
                &graph.tensors[id],
                &store.infos[id],
                budget,
            )?);
        }
        let mut usage = vec![Usage::default(); graph.tensors.len()];
        let reads = graph
            .nodes
            .iter()
            .enumerate()
            .flat_map(|(at, node)| node.inputs.iter().flatten().map(move |&id| (at, id)));
        for (position, id) in reads.chain(graph.outputs.iter().map(|&id| (usize::MAX, id))) {
            usage[id].readers += 1;
            usage[id].last_reader = position;
        }
        Ok(Planner {
            scope,
            misfit,
            store,
            steps: Vec::new(),
            usage,
        })
    }

    /// Prepares a node and decides where its outputs live. Returns whether it has to run in an
    /// inference.
    fn add(&mut self, step: &mut Step) -> OpResult<bool> {
        step.is_late = step
            .inputs
            .iter()
            .flatten()
            .any(|&id| self.usage[id].is_dynamic);
        // With unknown shapes this is a trial on the declared ones, which finds unsupported options
        // at load.
        let outcome = if self.prepare_unpadded(step) {
            Ok(())
        } else {
            step.prepare(self.scope, &self.store, false)
        };
        match outcome {
            Ok(()) => {}
            Err(OpError::ValueNeeded) => step.is_late = true,
            Err(error) if !is_unsupported(&error) && (step.is_late || self.postpones(&error)) => {
                step.is_late = true
            }
            Err(error) => return Err(error),
        }
        let Some(prepared) = step.prepared.as_ref().filter(|_| !step.is_late) else {
            return step
                .outputs
                .iter()
                .try_for_each(|&id| self.make_dynamic(id))
                .map(|()| true);
        };
        for (&id, shape) in step.outputs.iter().zip(&prepared.output_shapes) {
            match shape {
                Some(shape) => self.store.infos[id].set_shape(shape)?,
                None => self.make_dynamic(id)?,
            }
        }

        let is_constant = |&id: &usize| matches!(self.store.places[id], Place::Constant(_));
        let kernel = &prepared.kernel;
        if !kernel.is_stateful
            && (matches!(kernel.work, Work::Constant(_))
                || step.inputs.iter().flatten().all(is_constant))
        {
            if !self.share_memory(step) {
                self.fold(step)?;
            }
            return Ok(false);
        }
        if self.share_memory(step) {
            return Ok(false);
        }
        for &id in step
            .outputs
            .iter()
            .filter(|&&id| self.store.infos[id].element_type() == ElementType::String)
        {
            self.store.places[id] = Place::Heap(store::blank(
                &self.store.infos[id],
                &self.scope.program.budget,
            )?);
        }
        self.tabulate(step);
        self.hand_over(step);
        Ok(true)
    }

    fn postpones(&self, error: &OpError) -> bool {
        self.misfit == Misfit::Postpone && !matches!(error, OpError::TooLarge(_))
    }

    fn make_dynamic(&mut self, id: usize) -> OpResult {
        self.usage[id].is_dynamic = true;
        self.store.places[id] = Place::Heap(store::blank(
            &self.store.infos[id],
            &self.scope.program.budget,
        )?);
        Ok(())
    }

    /// Lets the output of an identity be its input, unless that is a variable, which may change
    /// under it.
    fn share_memory(&mut self, step: &Step) -> bool {
        let (Some(prepared), [Some(input), ..], [output]) =
            (&step.prepared, &step.inputs[..], &step.outputs[..])
        else {
            return false;
        };
        let layout = |id: usize| {
            (
                self.store.infos[id].element_type().size(),
                self.store.infos[id].element_count(),
            )
        };
        let is_identity =
            matches!(prepared.kernel.work, Work::Identity) && layout(*input) == layout(*output);
        if !is_identity
            || self.scope.graph.tensors[*input].is_variable
            || self.usage[*output].is_dynamic
        {
            return false;
        }
        self.store.places[*output] = match &self.store.places[*input] {
            Place::Constant(bytes) => Place::Constant(bytes.clone()),
            Place::Alias(original) => Place::Alias(*original),
            _ => Place::Alias(*input),
        };
        true
    }

    /// Runs a node now, and makes constants of its outputs.
    fn fold(&mut self, step: &mut Step) -> OpResult {
        let program = &self.scope.program;
        step.outputs
            .iter()
            .for_each(|&id| self.store.places[id] = Place::Heap(AlignedBytes::default()));
        step.allocate_outputs(self.scope, &mut self.store)?;
        let mut session = Session::new(&program.limits, program.budget.clone());
        step.run(self.scope, &mut self.store, &mut session)?;
        for &id in &step.outputs {
            if let Place::Heap(bytes) = std::mem::take(&mut self.store.places[id]) {
                self.store.places[id] = Place::Constant(bytes.into());
                self.usage[id].is_dynamic = false;
            }
        }
        Ok(())
    }

    fn keep(&mut self, step: Step) {
        let unread = step
            .prepared
            .as_ref()
            .filter(|_| !step.is_late)
            .map_or(&[][..], |prepared| &prepared.kernel.unread);
        for (index, id) in step
            .inputs
            .iter()
            .enumerate()
            .filter_map(|(index, id)| Some((index, (*id)?)))
        {
            self.usage[id].is_read_when_running |= !unread.contains(&index);
        }
        step.outputs
            .iter()
            .for_each(|&id| self.usage[id].writer = Some(self.steps.len()));
        self.steps.push(Some(step));
    }

    /// Frees the constants that only preparing needed, once the last node that reads them is done.
    fn release_constants(&mut self, position: usize) {
        for &id in self.scope.graph.nodes[position].inputs.iter().flatten() {
            let usage = &self.usage[id];
            if let Place::Constant(bytes) = &mut self.store.places[id]
                && usage.last_reader == position
                && !usage.is_read_when_running
            {
                *bytes = SharedBytes::default();
            }
        }
    }

    /// Each step's outputs lie side by side in one block, so that running can split the arena
    /// around it.
    fn place_in_arena(&mut self) -> OpResult {
        let Store {
            infos,
            places,
            arena: memory,
            scratch,
        } = &mut self.store;
        let (mut steps, mut last_use) = (
            self.steps.iter_mut().flatten().collect::<Vec<_>>(),
            vec![0; places.len()],
        );
        let reads = (0..)
            .zip(&steps)
            .flat_map(|(time, step)| step.inputs.iter().flatten().map(move |&id| (time, id)));
        for (time, id) in reads.chain(self.scope.graph.outputs.iter().map(|&id| (usize::MAX, id))) {
            last_use[if let Place::Alias(original) = places[id] {
                original
            } else {
                id
            }] = time;
        }
        let padded = |id: usize| {
            infos[id]
                .byte_length()
                .checked_next_multiple_of(AlignedBytes::ALIGNMENT)
                .unwrap_or(usize::MAX)
        };
        let block = |(time, step): (usize, &&mut Step)| {
            let outputs = step
                .outputs
                .iter()
                .filter(|&&id| matches!(places[id], Place::Nowhere));
            let (size, last) = outputs.fold((0usize, time), |(size, last), &id| {
                (size.saturating_add(padded(id)), last.max(last_use[id]))
            });
            Block {
                size,
                first: time,
                last,
            }
        };
        let blocks: Vec<_> = steps.iter().enumerate().map(block).collect();
        let (offsets, size) = arena::place(&blocks);

        let budget = &self.scope.program.budget;
        let kernels = steps
            .iter()
            .filter(|step| !step.is_late)
            .filter_map(|step| step.prepared.as_ref());
        let largest = kernels
            .map(|prepared| prepared.kernel.scratch)
            .max()
            .unwrap_or(0);
        scratch
            .set_length(largest, budget)
            .map_err(OpError::TooLarge)?;
        *memory = AlignedBytes::zeroed(size, budget).map_err(OpError::TooLarge)?;
        for (step, start) in steps.iter_mut().zip(offsets) {
            let mut end = start;
            for &id in &step.outputs {
                if matches!(places[id], Place::Nowhere) {
                    places[id] = Place::Arena(end..end + infos[id].byte_length());
                    end += padded(id);
                }
            }
            step.settle(start..end, places);
        }
        Ok(())
    }
}

fn is_unsupported(error: &OpError) -> bool {
    match error {
        OpError::Inner(failure) => is_unsupported(&failure.cause),
        other => matches!(other, OpError::Unsupported(_)),
    }
}
