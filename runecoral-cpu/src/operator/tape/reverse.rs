//! Carrying gradients from the end of a tape to its start.

use std::mem;

use runecoral_model::memory::{AlignedBytes, SharedBytes};

use super::{Record, Tape, floats, no_rule};
use crate::{
    error::{OpResult, contain_panic},
    operator::{Backward, check_interrupt, registry::Gradient},
};

/// The terms of a gradient so far, as the bytes of `f32`s.
#[derive(Default)]
enum Sum {
    #[default]
    Zero,
    /// Most gradients have one term, which need not be copied.
    One(SharedBytes),
    Several(AlignedBytes),
}

/// The gradient of each slot, while a tape is read backwards.
pub(crate) struct Gradients<'a> {
    tape: &'a Tape,
    sums: Vec<Sum>,
    /// The slots whose gradients stay after they have been passed on.
    kept: &'a [usize],
}

impl Tape {
    /// From the gradients of some slots, finds those of the `wanted` ones. `None` stands for zeros.
    pub fn pull_back(
        &self,
        seeds: &[(usize, SharedBytes)],
        wanted: &[usize],
    ) -> OpResult<Vec<Option<SharedBytes>>> {
        let mut gradients = Gradients {
            tape: self,
            sums: Vec::new(),
            kept: wanted,
        };
        let count = self.slots.borrow().len();
        gradients.sums.resize_with(count, Sum::default);
        for (slot, seed) in seeds {
            gradients.add(*slot, seed)?;
        }
        for record in self.records.borrow().iter().rev() {
            gradients.pass_through(record)?;
        }
        let mut found = Vec::new();
        for &slot in wanted {
            found.push(gradients.take(slot));
        }
        Ok(found)
    }
}

impl Gradients<'_> {
    fn pass_through(&mut self, record: &Record) -> OpResult {
        let is_zero = |&slot: &usize| matches!(self.sums[slot], Sum::Zero);
        if record.outputs.iter().all(is_zero) {
            return Ok(());
        }
        let Some(scope) = &record.scope else {
            return match (record.inputs[0], self.take(record.outputs[0])) {
                (Some(input), Some(gradient)) => self.add(input, &gradient),
                _ => Ok(()),
            };
        };
        let tape = self.tape;
        let node = &scope.graph.nodes[0];
        let mut apply_rule = || {
            let Some(Gradient::Rule(rule)) = tape.gradient_of(node) else {
                return Err(no_rule());
            };
            let call = Backward::new(tape, scope, record, self)?;
            let outcome = contain_panic(|| rule(&call));
            for (index, gradient) in &call.finish(outcome)? {
                if let Some(input) = record.inputs[*index] {
                    self.add(input, gradient)?;
                }
            }
            check_interrupt()
        };
        apply_rule().map_err(|error| tape.blame(error, node, &record.inputs))
    }

    /// The whole gradient of `slot`, once every call that read it has been passed through.
    #[inline(never)]
    pub fn take(&mut self, slot: usize) -> Option<SharedBytes> {
        let gradient = match mem::take(&mut self.sums[slot]) {
            Sum::Zero => return None,
            Sum::One(bytes) => bytes,
            Sum::Several(bytes) => bytes.into(),
        };
        if self.kept.contains(&slot) {
            self.sums[slot] = Sum::One(gradient.clone());
        }
        Some(gradient)
    }

    #[inline(never)]
    fn add(&mut self, slot: usize, gradient: &SharedBytes) -> OpResult {
        let info = &self.tape.tensor(slot).info;
        let terms = floats(gradient);
        ensure!(
            terms.len() == info.element_count(),
            "a gradient of {} numbers does not fit {info}",
            terms.len()
        );
        if terms.is_empty() || !self.tape.is_watched(slot) {
            return Ok(());
        }
        let mut sums = match mem::take(&mut self.sums[slot]) {
            Sum::Zero => {
                self.sums[slot] = Sum::One(gradient.clone());
                return Ok(());
            }
            Sum::One(first) => AlignedBytes::copy_of(&first, self.tape.budget())?,
            Sum::Several(sums) => sums,
        };
        let numbers: &mut [f32] = bytemuck::cast_slice_mut(&mut sums);
        for (sum, term) in numbers.iter_mut().zip(terms) {
            *sum += term;
        }
        self.sums[slot] = Sum::Several(sums);
        Ok(())
    }
}
