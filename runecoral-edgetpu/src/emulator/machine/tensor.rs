//! The tensor unit: fetches an operation's operands, and stores its results.

use std::{borrow::Cow, rc::Rc};

use runecoral_model::error::GraphError;

use super::{
    chip::Chip,
    footprint::{AddressSet, Footprint, Unit},
    memory::is_staging,
    schedule::{Job, Progress, Task},
    tile::{RowReads, Staged, Tile},
};
use crate::emulator::{
    allowance::Allowance,
    compute::requantize::{Curve, OutputStage, Spline, SplineUse},
    isa::{
        counter::{Counters, Watchers},
        instruction::{Action, Instruction, TileInstruction, Work, members},
        tensor::TensorOp,
    },
    lower::operands::{Operands, Results},
    plan::{NARROW_BYTES, Plan, Queued},
    value::{Byte, Row},
};

/// The limit that the compiler puts on the input of a TANH, where its spline ends.
const TANH_LIMIT: f32 = 6.8748;

pub fn load_spline(spline: Spline, tiles: u16) -> Vec<Task> {
    let job = Rc::new(spline);
    let footprint = Footprint::default().using(Unit::Tensor);
    let tasks = members(tiles).map(|tile| Task::new(job.clone(), Some(tile), footprint.clone()));
    tasks.collect()
}

impl Job for Spline {
    fn try_run(&self, chip: &mut Chip, tile: usize) -> Result<Progress, GraphError> {
        let tile = &mut chip.tiles[tile];
        tile.check_spline_used()?;
        tile.spline = Some(*self);
        tile.has_used_spline = false;
        Ok(Progress::Done)
    }
}

/// What the tiles that read their rows alike have in common.
struct Shared {
    queued: Queued,
    plan: Plan,
    reads: RowReads,
    inputs: Rc<AddressSet>,
    footprint: Footprint,
}

impl Shared {
    fn new(op: &Rc<TensorOp>, watchers: Watchers, queued: Queued) -> Result<Shared, GraphError> {
        let plan = Plan::new(op, &watchers, queued)?;
        let mut footprint = Footprint::default()
            .using(Unit::Tensor)
            .writing(Some(AddressSet::bytes(&plan.output_addresses)))
            .writing(op.keeps_sums.then(|| AddressSet::rows(&plan.sum_rows)));
        if plan.loads > 0 {
            footprint = footprint.using(Unit::Scaling);
        }
        Ok(Shared {
            queued,
            reads: RowReads::new(plan.rows.clone(), watchers),
            inputs: AddressSet::bytes(&plan.input_addresses),
            footprint,
            plan,
        })
    }
}

struct TensorJob {
    shared: Rc<Shared>,
    /// The word at which the transfer stands whose rounds are the inputs.
    feeder: Option<usize>,
    yields_sums: bool,
}

fn for_tiles(program: &[Instruction]) -> impl Iterator<Item = (usize, &TileInstruction)> {
    program
        .iter()
        .filter_map(|instruction| match &instruction.action {
            Action::Tiles(code) => Some((instruction.place.word, &**code)),
            _ => None,
        })
}

fn find_feeder(ahead: &[Instruction], tile: usize) -> Option<usize> {
    let feeder = for_tiles(ahead).find(|(_, code)| {
        let stages = matches!(&code.work, Work::ToNarrow(its) if is_staging(its, &code.watchers));
        stages && code.tiles >> tile & 1 == 1
    });
    feeder.map(|(word, _)| word)
}

/// Whether sums that are kept may be read again. Most are kept only between an operation's own
/// steps; theirs then count as unwritten, so a wrong answer here is an error.
fn are_sums_wanted(plan: &Plan, ahead: &[Instruction]) -> bool {
    let continues = |code: &TileInstruction| match &code.work {
        Work::Tensor(op) => op.continues_sums,
        _ => false,
    };
    plan.op.keeps_sums && (plan.terms == 1 || for_tiles(ahead).any(|(_, code)| continues(code)))
}

/// `ahead` is the rest of the program up to the next barrier.
pub fn operate(
    chip: &Chip,
    op: &Rc<TensorOp>,
    watchers: Watchers,
    tiles: u16,
    ahead: &[Instruction],
) -> Result<Vec<Task>, GraphError> {
    let writers = Counters::WIDE_WRITERS
        .or(Counters::MESH)
        .or(Counters::NARROW_WRITTEN)
        .or(Counters::SCALING_WRITTEN);
    let mut variants: Vec<Rc<Shared>> = Vec::new();
    let mut tasks = Vec::new();
    for index in members(tiles) {
        let tile = &chip.tiles[index];
        let zero_row = op.zero_rows.map(|zeros| zeros.first);
        let queued = Queued {
            weights: tile.is_queued(op.weights.base as usize / 4, &watchers),
            zeros: zero_row.is_some_and(|row| tile.is_queued(row, &watchers)),
        };
        let shared = match variants.iter().find(|known| known.queued == queued) {
            Some(known) => Rc::clone(known),
            None => Rc::new(Shared::new(op, watchers, queued)?),
        };
        variants.push(Rc::clone(&shared));
        let is_fed = watchers.watch_any(Counters::NARROW_WRITTEN);
        let feeder = is_fed.then(|| find_feeder(ahead, index)).flatten();
        let footprint = (shared.footprint.clone())
            .reading(feeder.is_none().then(|| Rc::clone(&shared.inputs)))
            .reading(tile.footprint(&shared.reads));
        let job = TensorJob {
            yields_sums: are_sums_wanted(&shared.plan, ahead),
            shared,
            feeder,
        };
        let task = Task::new(Rc::new(job), Some(index), footprint);
        tasks.push(task.awaiting(watchers.awaited.and(writers)));
    }
    Ok(tasks)
}

/// Where each step's inputs lie among the rounds of its feeder.
fn staged_addresses(plan: &Plan, staged: &Staged) -> Result<Vec<u32>, GraphError> {
    let walk = &plan.op.inputs;
    let mut addresses = walk.addresses(NARROW_BYTES)?;
    for (address, round) in addresses.iter_mut().zip(walk.rounds(walk.flip_level)) {
        let offset = (*address as usize).wrapping_sub(staged.base);
        let start = (round as usize).saturating_mul(staged.round_bytes);
        let is_inside = offset <= staged.round_bytes - 4 && start < staged.bytes.len();
        ensure!(
            is_inside,
            "it reads outside the input that is staged for it"
        );
        *address = (start + offset) as u32;
    }
    plan.arranged(&addresses)
}

/// The operation's output stage, with the tile's spline if it applies that.
fn output_stage(op: &TensorOp, tile: &mut Tile) -> Result<OutputStage, GraphError> {
    let is_one_sided = tile.spline.is_some_and(|spline| spline.is_one_sided);
    let has_tanh_limits = [-op.stage.lower, op.stage.upper]
        .iter()
        .all(|limit| (limit - TANH_LIMIT).abs() < 1e-4);
    let is_tanh = has_tanh_limits && tile.spline.is_some_and(|spline| spline.is_tanh());
    let usage = match op.spline_use {
        // No known field says that a TANH applies the spline.
        None if is_one_sided && is_tanh => SplineUse::Odd,
        None => return Ok(op.stage),
        Some(SplineUse::Odd) => SplineUse::Odd,
        Some(_) if is_one_sided => return Err(unsupported!("this use of a one-sided spline")),
        Some(usage) => usage,
    };
    let spline = tile.spline.ok_or_else(|| invalid!("no spline is loaded"))?;
    tile.has_used_spline = true;
    Ok(OutputStage {
        curve: Some(Curve { spline, usage }),
        ..op.stage
    })
}

impl Job for TensorJob {
    fn try_run(&self, chip: &mut Chip, tile: usize) -> Result<Progress, GraphError> {
        let plan = &self.shared.plan;
        let tile = &mut chip.tiles[tile];
        if self
            .feeder
            .is_some_and(|word| !tile.staged.contains_key(&word))
        {
            return Ok(Progress::Waiting("staged input"));
        }
        let Some(rows) = tile.read_rows(&self.shared.reads, &chip.allowance)? else {
            return Ok(Progress::Waiting("weights"));
        };
        ensure!(
            plan.loads == 0 || plan.loads == tile.scaling.len(),
            "it needs {} loads of the scaling store, and has {}",
            plan.loads,
            tile.scaling.len()
        );
        let stage = output_stage(&plan.op, tile)?;
        let mut memory = tile.narrow.as_flattened();
        let mut addresses = Cow::from(&plan.input_addresses);
        if let Some(staged) = self.feeder.and_then(|word| tile.staged.get(&word)) {
            if plan.op.resize.is_some() {
                return Err(unsupported!("resizing staged input"));
            }
            memory = &staged.bytes;
            addresses = staged_addresses(plan, staged)?.into();
        }
        let carried = plan.sum_rows.iter().filter(|_| plan.op.continues_sums);
        let results = chip.lowering.tensor(&Operands {
            plan,
            memory,
            addresses: &addresses,
            rows: &rows,
            scaling: &tile.scaling[..plan.loads],
            carried: carried.map(|&row| &tile.wide[row as usize]).collect(),
            yields_sums: self.yields_sums,
            stage,
        })?;
        store(plan, &results, tile, &chip.allowance)?;
        Ok(Progress::Done)
    }
}

fn store(
    plan: &Plan,
    results: &Results,
    tile: &mut Tile,
    allowance: &Allowance,
) -> Result<(), GraphError> {
    let narrow = tile.narrow.as_flattened_mut();
    let mut addresses = plan.output_addresses.iter();
    for (result, values) in results.values.chunks_exact(plan.stride()).enumerate() {
        let words: &[[Byte; 4]] = values.as_chunks().0;
        for (word, &at) in words[..plan.words(result)].iter().zip(&mut addresses) {
            narrow[at as usize..][..4].copy_from_slice(word);
        }
    }
    let mut sums = results.sums.chunks_exact(4 * plan.op.channels);
    for &row in &plan.sum_rows {
        let kept = sums.next().map(Row::new).unwrap_or_default();
        tile.set_row(row as usize, kept, allowance)?;
    }
    Ok(())
}
