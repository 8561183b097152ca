//! Sorts the steps of a tensor operation into results and their terms. Every tile that runs the
//! instruction follows the same plan.

use std::{cell::OnceCell, collections::HashMap, ops::Range, rc::Rc};

use itertools::Itertools;
use runecoral_model::error::GraphError;

use super::{
    compute::reduction::Reduction,
    isa::{
        counter::{Counters, Watchers},
        tensor::{Resize, TensorOp},
    },
};

pub const NARROW_BYTES: usize = 1 << 18;
pub const WIDE_ROWS: usize = 1 << 12;

/// Which of an operation's rows arrive through queues, so that each round reads new ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Queued {
    pub weights: bool,
    pub zeros: bool,
}

/// The weights of one step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Cell {
    /// An index into [`Plan::rows`].
    pub slot: u32,
    /// The first byte in each column.
    pub lane: u8,
    /// The step only pads a sum that a short last round ended early. Its weights count as zero.
    pub is_padding: bool,
}

/// What results that differ only in their inputs have in common.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Class {
    /// A part of [`Plan::cells`], with one for each term.
    cells: Range<usize>,
    /// The row of zero points, as an index into [`Plan::rows`].
    pub zero_slot: Option<usize>,
    /// Which load of the scaling store it sees.
    pub load: usize,
    /// The channels that are stored.
    pub channels: usize,
}

/// The results of one group of channels: one for each pixel.
pub struct Group {
    pub class: usize,
    pub results: Vec<u32>,
}

pub struct Plan {
    pub op: Rc<TensorOp>,
    /// Steps in each result.
    pub terms: usize,
    /// `[result][term]`: the step's number. A shorter sum is padded with its first step.
    pub steps: Vec<u32>,
    /// `[result][term]`: the step's address in narrow memory, unless there are no inputs.
    pub input_addresses: Vec<u32>,
    /// `[result][term]`: what a resize multiplies the step's pixel by.
    pub blend: Vec<u16>,
    /// The rows of wide memory that it reads, in order.
    pub rows: Vec<u32>,
    cells: Vec<Cell>,
    pub classes: Vec<Class>,
    /// For each result.
    pub class_of: Vec<u32>,
    /// For each result, the row that keeps its sums, if they are kept.
    pub sum_rows: Vec<u32>,
    /// The address of each word of each result.
    pub output_addresses: Vec<u32>,
    /// The loads of the scaling store that it needs.
    pub loads: usize,
    /// For each result, its round of the group loop and those outside it.
    rounds: Vec<u32>,
    groups: OnceCell<Vec<Group>>,
    by_address: OnceCell<Vec<u32>>,
}

impl Plan {
    /// A bound on the memory that a plan for `op` takes.
    pub fn size(op: &TensorOp) -> usize {
        // A damaged walk can be longer than the loops that it goes with.
        let walks = [&op.inputs, &op.weights, &op.sums].map(|walk| walk.steps());
        let steps = walks
            .into_iter()
            .fold(op.main.grid().iter().product(), usize::max);
        64 * steps + 16 * op.outputs.steps()
    }

    pub fn new(op: &Rc<TensorOp>, watchers: &Watchers, queued: Queued) -> Result<Plan, GraphError> {
        let (terms, steps) = arrange(op);
        let mut plan = Plan {
            op: Rc::clone(op),
            terms,
            steps,
            input_addresses: Vec::new(),
            blend: Vec::new(),
            rows: Vec::new(),
            cells: Vec::new(),
            classes: Vec::new(),
            class_of: Vec::new(),
            sum_rows: Vec::new(),
            output_addresses: op.outputs.flipped(NARROW_BYTES - 3)?,
            loads: 0,
            rounds: Vec::new(),
            groups: OnceCell::new(),
            by_address: OnceCell::new(),
        };
        plan.rounds = plan.of_results(&op.main.rounds(op.group_level));
        if op.reduction == Reduction::Products {
            plan.input_addresses = plan.arranged(&op.inputs.flipped(NARROW_BYTES - 3)?)?;
        }
        if let Some(resize) = &op.resize {
            plan.place_pixels(resize)?;
        }
        if op.keeps_sums {
            let addresses = plan.arranged(&op.sums.addresses(4 * WIDE_ROWS)?)?;
            plan.sum_rows = addresses.iter().step_by(terms).map(|at| at / 4).collect();
        }
        plan.classify(watchers, queued)?;
        let words: usize = (0..plan.results()).map(|result| plan.words(result)).sum();
        ensure!(
            words == plan.output_addresses.len(),
            "its results fill {words} words, but its output has {}",
            plan.output_addresses.len()
        );
        Ok(plan)
    }

    pub fn results(&self) -> usize {
        self.steps.len() / self.terms
    }

    /// The elements that each result reads.
    pub fn depth(&self) -> usize {
        self.terms * self.op.products
    }

    /// The room that each result's values get: whole words.
    pub fn stride(&self) -> usize {
        (self.op.channels * self.op.stage.width).next_multiple_of(4)
    }

    pub fn class(&self, result: usize) -> &Class {
        &self.classes[self.class_of[result] as usize]
    }

    pub fn cells(&self, class: &Class) -> &[Cell] {
        &self.cells[class.cells.clone()]
    }

    /// The words that a result stores.
    pub fn words(&self, result: usize) -> usize {
        (self.class(result).channels * self.op.stage.width).div_ceil(4)
    }

    /// Puts something that each step has into the order of `[result][term]`.
    pub fn arranged<T: Copy>(&self, of_steps: &[T]) -> Result<Vec<T>, GraphError> {
        let expected = self.op.main.steps();
        ensure!(
            of_steps.len() == expected,
            "a walk of {} steps goes with loops of {expected}",
            of_steps.len()
        );
        let steps = self.steps.iter();
        Ok(steps.map(|&step| of_steps[step as usize]).collect())
    }

    fn of_results(&self, of_steps: &[u32]) -> Vec<u32> {
        let firsts = self.steps.iter().step_by(self.terms);
        firsts.map(|&step| of_steps[step as usize]).collect()
    }

    fn group_index(&self, result: usize) -> usize {
        self.rounds[result] as usize % self.op.main.counts[self.op.group_level]
    }

    /// The results, by their group of channels.
    pub fn groups(&self) -> &[Group] {
        self.groups.get_or_init(|| {
            let mut groups = Vec::new();
            let mut known = HashMap::new();
            let key = |&result: &usize| (self.group_index(result), self.class_of[result] as usize);
            for ((index, class), results) in &(0..self.results()).chunk_by(key) {
                let group = *known.entry((index, class)).or_insert(groups.len());
                if group == groups.len() {
                    let results = Vec::new();
                    groups.push(Group { class, results });
                }
                groups[group].results.extend(results.map(|at| at as u32));
            }
            groups
        })
    }

    /// The results, in the order that they lie in narrow memory.
    pub fn by_address(&self) -> &[u32] {
        self.by_address.get_or_init(|| {
            let mut word = 0;
            let mut keys = Vec::new();
            for result in 0..self.results() {
                keys.push(u64::from(self.output_addresses[word]) << 32 | result as u64);
                word += self.words(result);
            }
            keys.sort_unstable();
            keys.iter().map(|&key| key as u32).collect()
        })
    }

    fn place_pixels(&mut self, resize: &Resize) -> Result<(), GraphError> {
        let main = &self.op.main;
        ensure!(
            self.steps.len() == main.steps(),
            "its pixels have unequal numbers of neighbours"
        );
        self.blend = vec![1; self.steps.len()];
        for (neighbour_level, axis) in resize.axes.iter().enumerate() {
            let indices = self.arranged(&main.positions(&|level| level == axis.level))?;
            let neighbours = self.arranged(&main.rounds(neighbour_level))?;
            for (step, address) in self.input_addresses.iter_mut().enumerate() {
                let mut position = axis.start + u64::from(indices[step]) * axis.step;
                let fraction = (position % 128) as u16;
                if resize.takes_nearest {
                    position += 64;
                } else if neighbours[step] % 2 == 1 {
                    self.blend[step] *= fraction;
                } else {
                    self.blend[step] *= 128 - fraction;
                }
                let moved = u64::from(*address) + position / 128 * axis.pitch;
                ensure!(
                    moved + 4 <= NARROW_BYTES as u64,
                    "it resizes from outside the chip's memory"
                );
                *address = moved as u32;
            }
        }
        Ok(())
    }

    /// Lists the rows of weights, and returns each step's cell among them.
    fn list_rows(&mut self, round_level: Option<usize>) -> Result<Vec<Cell>, GraphError> {
        if self.op.resize.is_some() {
            return Ok(vec![Cell::default(); self.steps.len()]);
        }
        let addresses = self.op.weights.addresses(4 * WIDE_ROWS)?;
        let rounds = round_level.map_or(Vec::new(), |level| self.op.main.rounds(level));
        let mut latest: Vec<Option<(u32, u32)>> = vec![None; WIDE_ROWS];
        let mut cells = Vec::with_capacity(addresses.len());
        for (step, address) in addresses.into_iter().enumerate() {
            let round = rounds.get(step).copied().unwrap_or(0);
            let latest = &mut latest[address as usize / 4];
            let slot = match *latest {
                Some((read_in, slot)) if read_in == round => slot,
                _ => {
                    self.rows.push(address / 4);
                    self.rows.len() as u32 - 1
                }
            };
            *latest = Some((round, slot));
            cells.push(Cell {
                slot,
                lane: (address % 4) as u8,
                is_padding: false,
            });
        }
        let mut cells = self.arranged(&cells)?;
        for (cells, steps) in cells
            .chunks_mut(self.terms)
            .zip(self.steps.chunks(self.terms))
        {
            for (cell, &step) in cells.iter_mut().zip(steps).skip(1) {
                cell.is_padding = step == steps[0];
            }
        }
        Ok(cells)
    }

    /// Lists a row of zero points for each round of groups, and returns the first one's slot.
    fn list_zero_rows(&mut self, queued: Queued) -> Result<Option<usize>, GraphError> {
        let Some(zeros) = self.op.zero_rows else {
            return Ok(None);
        };
        let span = (zeros.last + zeros.pitch)
            .saturating_sub(zeros.first)
            .max(1);
        let pitch = if queued.zeros { 0 } else { zeros.pitch };
        let first_slot = self.rows.len();
        for round in 0..=self.rounds.iter().copied().max().unwrap_or(0) {
            let row = zeros.first + (u64::from(round) * pitch as u64 % span as u64) as usize;
            ensure!(row < WIDE_ROWS, "its zero points leave the chip's memory");
            self.rows.push(row as u32);
        }
        Ok(Some(first_slot))
    }

    /// For each result, which load of the scaling store it sees.
    fn list_loads(&mut self, watchers: &Watchers) -> Vec<u32> {
        if !self.op.has_biases && !self.op.has_scales {
            return vec![0; self.results()];
        }
        let level = watchers.level(Counters::SCALING_WRITTEN).unwrap_or(0);
        let mut loads = self.rounds.clone();
        let mut together = 1;
        if level > self.op.group_level {
            // Both halves of the store are loaded once for a whole round of groups.
            together = 2;
            let outer = self.of_results(&self.op.main.rounds(level));
            for (load, round) in loads.iter_mut().zip(outer) {
                *load = 2 * round + *load % 2;
            }
        }
        let highest = loads.iter().copied().max().unwrap_or(0) as usize;
        self.loads = (highest + 1).next_multiple_of(together);
        loads
    }

    fn classify(&mut self, watchers: &Watchers, queued: Queued) -> Result<(), GraphError> {
        let op = Rc::clone(&self.op);
        let round_level = watchers.level(Counters::WIDE_WRITERS);
        let cells = self.list_rows(round_level.filter(|_| queued.weights))?;
        let first_zero_slot = self.list_zero_rows(queued)?;
        let loads = self.list_loads(watchers);
        let stored = |channels: usize| channels.next_multiple_of(4 / op.stage.width);
        ensure!(
            stored(op.last_channels) <= stored(op.channels),
            "its last group has more channels than the others"
        );
        // The latest class whose first step reads each cell.
        let mut latest: Vec<Option<u32>> = vec![None; 4 * self.rows.len().max(1)];
        for (result, own) in cells.chunks_exact(self.terms).enumerate() {
            let is_last = self.group_index(result) + 1 == op.main.counts[op.group_level];
            let stated = if is_last {
                op.last_channels
            } else {
                op.channels
            };
            let class = Class {
                cells: self.cells.len()..self.cells.len() + self.terms,
                zero_slot: first_zero_slot.map(|slot| slot + self.rounds[result] as usize),
                load: loads[result] as usize,
                channels: stored(stated).min(op.channels),
            };
            let latest = &mut latest[4 * own[0].slot as usize + usize::from(own[0].lane)];
            let same = latest.filter(|&known| {
                let known = &self.classes[known as usize];
                let cells = class.cells.clone();
                self.cells(known) == own && Class { cells, ..*known } == class
            });
            let index = same.unwrap_or_else(|| {
                self.cells.extend_from_slice(own);
                self.classes.push(class);
                self.classes.len() as u32 - 1
            });
            *latest = Some(index);
            self.class_of.push(index);
        }
        Ok(())
    }
}

/// The number of terms in a result, and the steps' numbers as `[result][term]`.
fn arrange(op: &TensorOp) -> (usize, Vec<u32>) {
    let summed = op.summed_loops();
    let positions = op.main.positions(&|level| summed >> level & 1 == 0);
    let highest = positions.iter().copied().max().unwrap_or(0);
    let mut next = vec![0u32; highest as usize + 1];
    for &position in &positions {
        next[position as usize] += 1;
    }
    let terms = next.iter().copied().max().unwrap_or(1);
    let mut start = 0;
    // A short last round leaves some positions without steps.
    for count in next.iter_mut().filter(|count| **count != 0) {
        *count = start;
        start += terms;
    }
    let mut steps = vec![u32::MAX; start as usize];
    for (step, &position) in positions.iter().enumerate() {
        let place = &mut next[position as usize];
        steps[*place as usize] = step as u32;
        *place += 1;
    }
    for own in steps.chunks_mut(terms as usize) {
        let taken = own.partition_point(|&step| step != u32::MAX);
        let first = own[0];
        own[taken..].fill(first);
    }
    (terms as usize, steps)
}
