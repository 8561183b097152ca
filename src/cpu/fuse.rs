//! Merging neighbouring steps while a plan is made. No merge changes an integer result.

use std::array::from_fn;

use super::{plan::Planner, step::Step};
use crate::{
    ThreadPool,
    ops::{
        Kernel, Work,
        fusion::{ADDEND, Form, Guest},
    },
};

impl Planner<'_> {
    /// The kernel that writes `id` and nothing else, with its step's position, if its shapes are
    /// fixed.
    fn writer(&self, id: usize) -> Option<(usize, &Step, &Kernel)> {
        let position = self.usage[id].writer?;
        let step = self.steps[position]
            .as_ref()
            .filter(|step| !step.is_late && step.outputs == [id])?;
        // A variable may have changed by the time that a merged step reads it.
        let reads_state = step
            .inputs
            .iter()
            .flatten()
            .any(|&input| self.scope.graph.tensors[input].is_variable);
        Some((
            position,
            step,
            &step.prepared.as_ref().filter(|_| !reads_state)?.kernel,
        ))
    }

    /// Makes `step` read `id` as its input number `index`, and drops the steps that this leaves
    /// without a reader.
    fn redirect(&mut self, step: &mut Step, index: usize, id: Option<usize>) {
        id.into_iter().for_each(|id| self.usage[id].readers += 1);
        step.inputs.resize(step.inputs.len().max(index + 1), None);
        let mut released: Vec<_> = std::mem::replace(&mut step.inputs[index], id)
            .into_iter()
            .collect();
        while let Some(id) = released.pop() {
            self.usage[id].readers -= 1;
            if let (0, Some((position, _, kernel))) = (self.usage[id].readers, self.writer(id))
                && !kernel.is_stateful
            {
                released.extend(
                    self.steps[position]
                        .take()
                        .into_iter()
                        .flat_map(|step| step.inputs)
                        .flatten(),
                );
            }
        }
    }

    /// What `id` is the padded form of, and the margins.
    fn unpadded(&self, id: usize) -> Option<(usize, &[[usize; 2]])> {
        let (
            _,
            step,
            Kernel {
                form: Some(Form::Padded(margins)),
                ..
            },
        ) = self.writer(id)?
        else {
            return None;
        };
        Some((step.inputs[0]?, margins))
    }

    /// Prepares a convolution to pad its image itself, where an operator before it does that.
    /// Returns whether it did.
    pub(super) fn prepare_unpadded(&mut self, step: &mut Step) -> bool {
        let operator = &*self.scope.graph.nodes[step.node].operator;
        let ("CONV_2D" | "DEPTHWISE_CONV_2D", false, &[padded @ Some(id), ..]) =
            (operator, step.is_late, &step.inputs[..])
        else {
            return false;
        };
        let Some((image, &[[0, 0], rows, columns, [0, 0]])) = self.unpadded(id) else {
            return false;
        };
        (step.inputs[0], step.margins) = (Some(image), [rows, columns]);
        // Only our own convolutions know of margins, and only they are hosts.
        let is_done = step.prepare(self.scope, &self.store, false).is_ok()
            && step
                .prepared
                .as_ref()
                .is_some_and(|prepared| matches!(prepared.kernel.work, Work::Host(_)));
        step.inputs[0] = padded;
        match is_done {
            true => self.redirect(step, 0, Some(image)),
            false => (step.prepared, step.margins) = (None, Default::default()),
        }
        is_done
    }

    /// The tensor that the bytes of `id` are a function of, and that function.
    fn origin(&self, id: usize) -> (usize, [u8; 256]) {
        match self.writer(id) {
            Some((
                _,
                step,
                Kernel {
                    work: Work::Table(table),
                    ..
                },
            )) => step.inputs[0].map(|source| (source, **table)),
            _ => None,
        }
        .unwrap_or((id, from_fn(|byte| byte as u8)))
    }

    /// Makes one table of any 8-bit operators that all start from one tensor, such as `x *
    /// logistic(x)`.
    pub(super) fn tabulate(&mut self, step: &mut Step) {
        let (Some(prepared), &[Some(first), ref others @ ..]) =
            (&mut step.prepared, &step.inputs[..])
        else {
            return;
        };
        let (source, mut table) = self.origin(first);
        match (&prepared.kernel.work, &prepared.kernel.form, others) {
            (Work::Table(then), ..) if self.usage[first].readers == 1 => {
                table = table.map(|code| then[usize::from(code)])
            }
            (_, Some(Form::Pair(pair)), &[Some(second)]) if self.origin(second).0 == source => {
                pair.run(
                    &{ table },
                    &self.origin(second).1,
                    &mut table,
                    &ThreadPool::default(),
                );
            }
            _ => return,
        }
        prepared.kernel = Kernel::table(table);
        self.redirect(step, 0, Some(source));
        (1..step.inputs.len()).for_each(|index| self.redirect(step, index, None));
    }

    /// Leaves the work of `step` to the one that writes an input which nothing else reads.
    pub(super) fn hand_over(&mut self, step: &mut Step) {
        let (Some(prepared), &[output]) = (&step.prepared, &step.outputs[..]) else {
            return;
        };
        let hosted = (0..step.inputs.len().min(2)).find_map(|side| {
            let guest = match (&prepared.kernel.work, &prepared.kernel.form, side) {
                (_, Some(Form::Sum(activation)), _) => Guest::Sum(activation),
                (_, Some(Form::Activation(activation) | Form::Slopes { activation, .. }), 0) => {
                    Guest::Activation(activation)
                }
                (Work::Table(table), _, 0) => Guest::Table(table),
                (Work::Host(host), _, 0) => Guest::Host(&**host),
                _ => return None,
            };
            let between = step.inputs[side].filter(|&id| self.usage[id].readers == 1)?;
            let (position, ..) = self.writer(between)?;
            self.steps[position]
                .as_mut()?
                .prepared
                .as_mut()?
                .kernel
                .absorb(guest)
                .then_some((side, position))
        });
        let Some((side, mut host)) =
            hosted.and_then(|(side, position)| Some((side, self.steps[position].take()?)))
        else {
            return;
        };
        if let (Some(Form::Sum(_)), Some(&Some(addend))) =
            (&prepared.kernel.form, step.inputs.get(1 - side))
        {
            host.inputs.resize(ADDEND, None);
            host.inputs.push(Some(addend));
            if let Some((narrow, [leading @ .., [0, _]])) = self.unpadded(addend)
                && leading.iter().all(|margins| margins == &[0, 0])
            {
                self.redirect(&mut host, ADDEND, Some(narrow));
            }
        }
        if let Some(own) = &mut host.prepared {
            own.kernel.multiply_adds = own
                .kernel
                .multiply_adds
                .saturating_add(prepared.kernel.multiply_adds);
            own.output_shapes.clone_from(&prepared.output_shapes);
        }
        host.outputs = vec![output];
        // The host takes the guest's place, where all that either reads has been written.
        *step = host;
    }
}
