//! Runs each task once its data is there. Later ones overtake it, unless they share a unit or
//! memory with it.

use std::rc::Rc;

use runecoral_cpu::operator::check_interrupt;
use runecoral_model::error::GraphError;

use super::{chip::Chip, footprint::Footprint};
use crate::emulator::{
    allowance::Reservation,
    isa::{counter::Counters, instruction::Place},
};

/// Far more than the chip's own queues of instructions hold.
const MAX_WAITING: usize = 1 << 13;

pub enum Progress {
    Done,
    /// Nothing has changed, for want of this.
    Waiting(&'static str),
}

/// The work of an instruction, which its tiles share.
pub trait Job {
    fn try_run(&self, chip: &mut Chip, tile: usize) -> Result<Progress, GraphError>;
}

/// One instruction on one tile, or on the scalar core.
pub struct Task {
    pub job: Rc<dyn Job>,
    pub tile: Option<usize>,
    pub footprint: Footprint,
    /// The counters that must have advanced before it starts.
    pub awaits: Counters,
    pub advances: Counters,
}

impl Task {
    pub fn new(job: Rc<dyn Job>, tile: Option<usize>, footprint: Footprint) -> Task {
        Task {
            job,
            tile,
            footprint,
            awaits: Counters::NONE,
            advances: Counters::NONE,
        }
    }

    pub fn awaiting(self, awaits: Counters) -> Task {
        Task { awaits, ..self }
    }

    pub fn advancing(self, advances: Counters) -> Task {
        Task { advances, ..self }
    }

    fn must_follow(&self, earlier: &Task) -> bool {
        self.footprint.shares_with(&earlier.footprint)
            || self.tile == earlier.tile && self.footprint.conflicts_with(&earlier.footprint)
    }

    fn try_run(&self, chip: &mut Chip) -> Result<Progress, GraphError> {
        let Some(tile) = self.tile else {
            return self.job.try_run(chip, 0);
        };
        if self.awaits.without(chip.tiles[tile].advanced) != Counters::NONE {
            return Ok(Progress::Waiting("a counter that nothing advances"));
        }
        // A read that starts in the last word may end in the next.
        chip.tiles[tile].reserve_narrow(self.footprint.narrow_end() + 1, &chip.allowance)?;
        let progress = self.job.try_run(chip, tile)?;
        if let Progress::Done = progress {
            let advanced = &mut chip.tiles[tile].advanced;
            *advanced = advanced.or(self.advances);
        }
        Ok(progress)
    }
}

struct Entry {
    task: Task,
    place: Place,
    /// Entries are in the order of this number.
    serial: u64,
    /// The tasks that it may not overtake.
    after: Vec<u64>,
    wants: &'static str,
    is_done: bool,
    _memory: Rc<Reservation>,
}

#[derive(Default)]
pub struct Schedule {
    waiting: Vec<Entry>,
    issued: u64,
}

impl Schedule {
    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Adds an instruction's tasks, which hold `memory`, and runs all that can run.
    pub fn issue(
        &mut self,
        chip: &mut Chip,
        place: Place,
        tasks: Vec<Task>,
        memory: Reservation,
    ) -> Result<(), GraphError> {
        let memory = Rc::new(memory);
        for task in tasks {
            let earlier = self.waiting.iter();
            let blocking = earlier.filter(|entry| task.must_follow(&entry.task));
            let after: Vec<u64> = blocking.map(|entry| entry.serial).collect();
            chip.allowance.spend(8 * after.capacity())?;
            self.waiting.push(Entry {
                after,
                task,
                place,
                serial: self.issued,
                wants: "an earlier instruction",
                is_done: false,
                _memory: Rc::clone(&memory),
            });
            self.issued += 1;
        }
        while self.run_ready(chip)? {
            self.waiting.retain(|entry| !entry.is_done);
        }
        if self.waiting.len() > MAX_WAITING {
            self.check_idle()?;
        }
        Ok(())
    }

    /// Whether any task ran.
    fn run_ready(&mut self, chip: &mut Chip) -> Result<bool, GraphError> {
        let mut has_run = false;
        for index in 0..self.waiting.len() {
            let (earlier, rest) = self.waiting.split_at_mut(index);
            let entry = &mut rest[0];
            let is_done = |serial: &mut u64| {
                let found = earlier.binary_search_by_key(serial, |other| other.serial);
                found.ok().is_none_or(|at| earlier[at].is_done)
            };
            while entry.after.pop_if(is_done).is_some() {}
            if !entry.after.is_empty() {
                continue;
            }
            let progress = entry.task.try_run(chip);
            match progress.map_err(|error| entry.place.blame(error))? {
                Progress::Waiting(wants) => entry.wants = wants,
                Progress::Done => {
                    chip.allowance.refund(8 * entry.after.capacity());
                    entry.is_done = true;
                    has_run = true;
                    check_interrupt()?;
                }
            }
        }
        Ok(has_run)
    }

    pub fn check_idle(&self) -> Result<(), GraphError> {
        match self.waiting.first() {
            Some(entry) => Err(invalid!("{} waits for {}", entry.place, entry.wants)),
            None => Ok(()),
        }
    }
}
