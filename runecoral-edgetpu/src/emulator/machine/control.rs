//! Follows a program's branches and loops, and issues its instructions.

use std::borrow::Cow;

use runecoral_cpu::operator::check_interrupt;
use runecoral_model::{error::GraphError, limits};

use super::{
    chip::Chip,
    core::Core,
    memory, mesh, ring,
    schedule::{Schedule, Task},
    tensor,
};
use crate::emulator::{
    isa::{
        counter::Counters,
        instruction::{Action, Instruction, TileInstruction, Work, members},
        walk::Walk,
    },
    plan::Plan,
};

/// A loop that is under way, by the indices of its body.
struct Loop {
    start: usize,
    end: usize,
    rounds_left: usize,
}

/// One run of a program.
struct Control<'a> {
    program: &'a [Instruction],
    /// The index of the instruction after the current one.
    next: usize,
    /// The index of the next barrier.
    phase_end: usize,
    loops: Vec<Loop>,
    iterations: usize,
    iteration_limit: usize,
    schedule: Schedule,
}

/// Runs `program` to its end, where nothing may be left waiting.
pub fn run(
    program: &[Instruction],
    core: &mut Core,
    chip: &mut Chip,
    iteration_limit: usize,
) -> Result<(), GraphError> {
    let mut control = Control {
        program,
        next: 0,
        phase_end: 0,
        loops: Vec::new(),
        iterations: 0,
        iteration_limit,
        schedule: Schedule::default(),
    };
    while let Some(instruction) = program.get(control.next) {
        check_interrupt()?;
        control.next += 1;
        if control.next > control.phase_end || is_barrier(instruction) {
            control.begin_phase(instruction, chip)?;
        }
        if core.holds(instruction.condition) {
            control.execute(instruction, core, chip)?;
        }
        control.close_loops()?;
    }
    control.schedule.check_idle()?;
    chip.check_drained()
}

fn is_barrier(instruction: &Instruction) -> bool {
    matches!(instruction.action, Action::Fence(fence) if fence.is_barrier)
}

impl Control<'_> {
    /// The instructions up to the next barrier.
    fn ahead(&self) -> &[Instruction] {
        &self.program[self.next.min(self.phase_end)..self.phase_end]
    }

    /// Notes which rows of wide memory act as queues up to the next barrier.
    fn begin_phase(&mut self, first: &Instruction, chip: &mut Chip) -> Result<(), GraphError> {
        let rest = &self.program[self.next..];
        self.phase_end = self.next + rest.iter().position(is_barrier).unwrap_or(rest.len());
        if self.schedule.is_idle() {
            chip.end_phase().map_err(|error| first.place.blame(error))?;
            if let Action::Fence(fence) = first.action {
                for tile in &mut chip.tiles {
                    tile.advanced = tile.advanced.without(fence.resets);
                }
            }
        }
        for instruction in self.ahead() {
            if let Action::Tiles(code) = &instruction.action {
                let _walks = chip.allowance.reserve(size(&instruction.action))?;
                make_queues(code, chip).map_err(|error| instruction.place.blame(error))?;
            }
        }
        Ok(())
    }

    fn execute(
        &mut self,
        instruction: &Instruction,
        core: &mut Core,
        chip: &mut Chip,
    ) -> Result<(), GraphError> {
        let place = instruction.place;
        let memory = chip.allowance.reserve(size(&instruction.action))?;
        let tasks = self.interpret(instruction, core, chip);
        let tasks = tasks.map_err(|error| place.blame(error))?;
        if tasks.is_empty() {
            return Ok(());
        }
        self.schedule.issue(chip, place, tasks, memory)
    }

    /// Does what the scalar core does at once, and returns the rest.
    fn interpret(
        &mut self,
        instruction: &Instruction,
        core: &mut Core,
        chip: &mut Chip,
    ) -> Result<Vec<Task>, GraphError> {
        let word = instruction.place.word;
        match &instruction.action {
            Action::Tiles(code) => {
                let code = with_operands(code, core)?;
                return tile_tasks(&code, word, self.ahead(), chip);
            }
            Action::Pop(code) => return Ok(vec![ring::pop(*code)]),
            Action::Infeed(code) => return Ok(vec![ring::infeed(*code)]),
            Action::Outfeed(code) => return Ok(vec![ring::outfeed(chip, code)]),
            Action::Scalar(bundle) => core.execute(bundle, chip)?,
            Action::Unknown(error) => return Err((**error).clone()),
            Action::Branch { taken, words } if core.holds(*taken) => {
                self.count_iteration()?;
                self.next = self.index_of(word.wrapping_add_signed(*words as isize))?;
            }
            Action::Loop { rounds, words } => {
                ensure!(*rounds > 0 && *words > 0, "its loop is empty");
                self.count_iteration()?;
                self.loops.push(Loop {
                    start: self.next,
                    end: self.index_of(word + 1 + words)?,
                    rounds_left: *rounds,
                });
            }
            Action::Fence(fence) => {
                for tile in members(fence.tiles) {
                    let advanced = &mut chip.tiles[tile].advanced;
                    *advanced = advanced.or(fence.advances);
                }
            }
            Action::Branch { .. } | Action::Nothing => {}
        }
        Ok(Vec::new())
    }

    fn index_of(&self, word: usize) -> Result<usize, GraphError> {
        let found = (self.program).binary_search_by_key(&word, |other| other.place.word);
        found.map_err(|_| invalid!("it jumps to where no instruction starts"))
    }

    fn count_iteration(&mut self) -> Result<(), GraphError> {
        self.iterations += 1;
        let what = "iterations in an Edge TPU program";
        limits::check(
            what,
            self.iterations,
            "loop_iterations",
            self.iteration_limit,
        )
    }

    fn close_loops(&mut self) -> Result<(), GraphError> {
        while let Some(inner) = self.loops.last_mut().filter(|its| its.end == self.next) {
            inner.rounds_left -= 1;
            if inner.rounds_left > 0 {
                self.next = inner.start;
                return self.count_iteration();
            }
            self.loops.pop();
        }
        Ok(())
    }
}

fn make_queues(code: &TileInstruction, chip: &mut Chip) -> Result<(), GraphError> {
    if !code.watchers.watch_any(Counters::WIDE_READERS) {
        return Ok(());
    }
    let mut rows = match &code.work {
        Work::Consume(consume) => ring::consumed_rows(consume, &code.watchers)?.rows,
        Work::ToWide(to_wide) => memory::widened_rows(to_wide, &code.watchers)?.rows,
        _ => return Ok(()),
    };
    check_interrupt()?;
    rows.sort_unstable();
    rows.dedup();
    for tile in members(code.tiles_register.map_or(code.tiles, |_| u16::MAX)) {
        for &row in &rows {
            chip.tiles[tile].make_queue(row as usize);
        }
    }
    Ok(())
}

/// A bound on the memory that an instruction's tasks take.
fn size(action: &Action) -> usize {
    const BYTES_PER_STEP: usize = 64;
    let Action::Tiles(code) = action else {
        return 0;
    };
    let steps = |walk: &Option<Walk>| walk.as_ref().map_or(0, Walk::steps);
    let steps = match &code.work {
        Work::Tensor(op) => return Plan::size(op),
        Work::LoadSpline(_) => 0,
        Work::Produce(its) => its.rows.steps(),
        Work::Consume(its) => its.rows.steps() + its.prologue.map_or(0, |p| p.steps(&its.rows)),
        Work::ToWide(its) => its.words.steps() + its.rows.steps(),
        Work::ToNarrow(its) => {
            let extra = its
                .prologue
                .map_or(0, |prologue| prologue.steps(&its.words));
            its.words.steps() + its.rows.steps() + extra
        }
        Work::Mesh(its) => steps(&its.sent) + steps(&its.received),
    };
    BYTES_PER_STEP * steps
}

/// Fills in the tiles and the first address that an instruction takes from registers.
fn with_operands<'a>(
    code: &'a TileInstruction,
    core: &Core,
) -> Result<Cow<'a, TileInstruction>, GraphError> {
    let mut code = Cow::Borrowed(code);
    if let Some(register) = code.tiles_register {
        code.to_mut().tiles = core.constant(register)? as u16;
    }
    if let Some(register) = code.address_register {
        let base = core.constant(register)? & 0xFFFF;
        match &mut code.to_mut().work {
            Work::Produce(produce) => produce.rows.base = base,
            Work::ToWide(to_wide) => to_wide.words.base = base,
            _ => {}
        }
    }
    Ok(code)
}

fn tile_tasks(
    code: &TileInstruction,
    word: usize,
    ahead: &[Instruction],
    chip: &Chip,
) -> Result<Vec<Task>, GraphError> {
    let TileInstruction {
        tiles, watchers, ..
    } = *code;
    match &code.work {
        Work::Tensor(op) => tensor::operate(chip, op, watchers, tiles, ahead),
        Work::LoadSpline(spline) => Ok(tensor::load_spline(*spline, tiles)),
        Work::Produce(its) => ring::produce(chip, its, watchers, tiles),
        Work::Consume(its) => ring::consume(its, watchers, tiles),
        Work::ToWide(its) => memory::to_wide(its, watchers, tiles),
        Work::ToNarrow(its) => memory::to_narrow(chip, its, watchers, tiles, word),
        Work::Mesh(its) => mesh::transfer(its, watchers, tiles),
    }
}
