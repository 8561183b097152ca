//! Transfers within a tile: between wide memory and narrow memory or the scaling store.

use std::rc::Rc;

use runecoral_model::error::GraphError;

use super::{
    chip::Chip,
    footprint::{AddressSet, Footprint, Unit},
    schedule::{Job, Progress, Task},
    tile::{RowReads, RowWrites, Staged},
};
use crate::emulator::{
    isa::{
        counter::{Counters, Watchers},
        instruction::members,
        transfer::{ToNarrow, ToWide},
        walk::Prologue,
    },
    lower::operands::Scaling,
    plan::{NARROW_BYTES, WIDE_ROWS},
    value::{Byte, Row},
};

const NARROW_WORDS: usize = NARROW_BYTES / 4;

/// For each step, how many steps before it are in the same round.
fn ranks(rounds: &[u32]) -> Vec<u32> {
    let runs = rounds.chunk_by(|a, b| a == b);
    runs.flat_map(|run| 0..run.len() as u32).collect()
}

/// Each word's column, if every round starts a new row. Column 0 starts each of the `rows`.
fn columns(rounds: &[u32], rows: usize) -> Result<Vec<u8>, GraphError> {
    let columns: Vec<u8> = ranks(rounds).iter().map(|rank| (rank % 64) as u8).collect();
    let filled = columns.iter().filter(|&&column| column == 0).count();
    ensure!(filled == rows, "its words fill {filled} rows, not {rows}");
    Ok(columns)
}

struct Widener {
    words: Vec<u32>,
    columns: Vec<u8>,
    /// Where each byte of each word goes in its row.
    offsets: Vec<[u8; 4]>,
    writes: RowWrites,
}

pub fn widened_rows(code: &ToWide, watchers: &Watchers) -> Result<RowWrites, GraphError> {
    Ok(RowWrites {
        rows: code.rows.addresses(WIDE_ROWS)?,
        fills_queues: watchers.watch_any(Counters::WIDE_READERS),
        counter: Counters::WIDE_WRITTEN,
    })
}

/// Gives each channel of `width` bytes a column. The steps of loop 0 fill its lanes.
fn spread(code: &ToWide, row_rounds: &[u32], width: usize) -> Result<Vec<[u8; 4]>, GraphError> {
    let rounds = code.words.rounds(1);
    let lanes = ranks(&rounds);
    let mut offsets = Vec::new();
    for (step, rank) in ranks(row_rounds).into_iter().enumerate() {
        let lane = if code.row_level == 0 { 0 } else { lanes[step] };
        let first_byte = lane as usize * width;
        ensure!(first_byte < 4, "it spreads more words than a column holds");
        let first_column = (rounds[step] - rounds[step - rank as usize]) as usize * (4 / width);
        offsets.push(std::array::from_fn(|byte| {
            let column = (first_column + byte / width) % 64;
            (4 * column + first_byte + byte % width) as u8
        }));
    }
    Ok(offsets)
}

pub fn to_wide(code: &ToWide, watchers: Watchers, tiles: u16) -> Result<Vec<Task>, GraphError> {
    let writes = widened_rows(code, &watchers)?;
    let rounds = code.words.rounds(code.row_level);
    let columns = columns(&rounds, writes.rows.len())?;
    let whole = |&column: &u8| [0, 1, 2, 3].map(|byte| 4 * column + byte);
    let offsets = match code.spread_width {
        Some(width) => spread(code, &rounds, width)?,
        None => columns.iter().map(whole).collect(),
    };
    let job = Rc::new(Widener {
        words: code.words.addresses(NARROW_WORDS)?,
        columns,
        offsets,
        writes,
    });
    let footprint = Footprint::default()
        .using(Unit::ToWide)
        .reading(Some(AddressSet::words(&job.words)))
        .writing(job.writes.footprint());
    let narrow_writers = Counters::MESH.or(Counters::NARROW_WRITTEN);
    let tasks = members(tiles).map(|tile| {
        Task::new(job.clone(), Some(tile), footprint.clone())
            .awaiting(watchers.awaited.and(narrow_writers))
            .advancing(Counters::WIDE_WRITTEN)
    });
    Ok(tasks.collect())
}

impl Job for Widener {
    fn try_run(&self, chip: &mut Chip, tile: usize) -> Result<Progress, GraphError> {
        let tile = &mut chip.tiles[tile];
        let mut rows = Vec::with_capacity(self.writes.rows.len());
        let mut bytes = [Byte::UNWRITTEN; Row::BYTES];
        let mut length = 0;
        let mut size = 0;
        for (step, (&at, offsets)) in self.words.iter().zip(&self.offsets).enumerate() {
            for (byte, &offset) in tile.narrow[at as usize].into_iter().zip(offsets) {
                bytes[usize::from(offset)] = byte;
                length = length.max(usize::from(offset) + 1);
            }
            if self.columns.get(step + 1).is_none_or(|&next| next == 0) {
                let row = Row::new(&bytes[..length]);
                chip.allowance.spend(row.size())?;
                size += row.size();
                rows.push(row);
                bytes[..length].fill(Byte::UNWRITTEN);
                length = 0;
            }
        }
        chip.allowance.refund(size);
        tile.write_rows(&self.writes, rows, &chip.allowance)?;
        Ok(Progress::Done)
    }
}

/// Whether a transfer keeps pace with a tensor operation, which reads its rounds in turn.
pub fn is_staging(code: &ToNarrow, watchers: &Watchers) -> bool {
    !code.loads_scaling && watchers.watch_any(Counters::INPUTS_READ)
}

struct Narrower {
    reads: Rc<RowReads>,
    words: Vec<u32>,
    columns: Vec<u8>,
    staging: Option<Staging>,
}

/// How the rounds of a staging transfer are laid side by side.
struct Staging {
    /// Names the transfer.
    word: usize,
    base: usize,
    round_words: usize,
    rounds: usize,
    /// For each step but a prologue's, the word that it fills.
    places: Vec<Option<usize>>,
}

impl Staging {
    fn new(code: &ToNarrow, word: usize, own_steps: &[u32]) -> Result<Staging, GraphError> {
        let addresses = code.words.addresses(NARROW_WORDS)?;
        let rounds = code.words.rounds(code.words.flip_level);
        let base = code.words.base as usize;
        // A read that starts in the last word may end in the next.
        let round_words = addresses.iter().max().map_or(0, |&at| at as usize) + 2 - base;
        let mut places = vec![None; own_steps.last().map_or(0, |&step| step as usize + 1)];
        for ((&step, at), &round) in own_steps.iter().zip(addresses).zip(&rounds) {
            let offset = (at as usize).checked_sub(base);
            let offset = offset.ok_or_else(|| unsupported!("staging input backwards"))?;
            let start = (round as usize).saturating_mul(round_words);
            places[step as usize] = Some(start.saturating_add(offset));
        }
        Ok(Staging {
            word,
            base,
            round_words,
            rounds: rounds.last().map_or(0, |&round| round as usize + 1),
            places,
        })
    }
}

impl Narrower {
    fn new(
        code: &ToNarrow,
        watchers: &Watchers,
        word: usize,
        reads: Rc<RowReads>,
    ) -> Result<Narrower, GraphError> {
        let words = code.words.flipped(NARROW_WORDS)?;
        let extended = Prologue::extend(code.prologue, &code.words, words, NARROW_WORDS)?;
        // A prologue's steps share the row of the step that follows them.
        let mut rounds = Vec::new();
        for (&place, round) in extended
            .places
            .iter()
            .zip(code.words.rounds(code.row_level))
        {
            rounds.resize(place as usize + 1, round);
        }
        let staging = is_staging(code, watchers);
        let staging = staging.then(|| Staging::new(code, word, &extended.places));
        Ok(Narrower {
            reads,
            words: extended.addresses,
            columns: columns(&rounds, code.rows.steps())?,
            staging: staging.transpose()?,
        })
    }
}

impl Job for Narrower {
    fn try_run(&self, chip: &mut Chip, tile: usize) -> Result<Progress, GraphError> {
        let tile = &mut chip.tiles[tile];
        let Some(rows) = tile.read_rows(&self.reads, &chip.allowance)? else {
            return Ok(Progress::Waiting("rows of wide memory"));
        };
        let mut staged = Vec::new();
        if let Some(staging) = &self.staging {
            let words = staging.rounds.saturating_mul(staging.round_words);
            chip.allowance
                .spend(words.saturating_mul(4 * size_of::<Byte>()))?;
            staged.resize(words, [Byte::UNWRITTEN; 4]);
        }
        let mut started = 0;
        for (step, (&at, &column)) in self.words.iter().zip(&self.columns).enumerate() {
            started += usize::from(column == 0);
            let word = rows[started - 1].column(column.into());
            tile.narrow[at as usize] = word;
            if let Some(place) = self.staging.as_ref().and_then(|its| its.places[step]) {
                staged[place] = word;
            }
        }
        if let Some(staging) = &self.staging {
            let staged = Staged {
                bytes: staged.into_flattened(),
                round_bytes: 4 * staging.round_words,
                base: 4 * staging.base,
            };
            tile.staged.insert(staging.word, staged);
        }
        Ok(Progress::Done)
    }
}

struct ScalingLoader {
    reads: Rc<RowReads>,
    /// For each row, the load that it belongs to, and its address in the store.
    targets: Vec<(usize, u32)>,
}

impl ScalingLoader {
    /// The scales come first in the store.
    const BIASES: u32 = 64;

    fn new(code: &ToNarrow, reads: Rc<RowReads>) -> Result<ScalingLoader, GraphError> {
        let walk = &code.words;
        let addresses = walk.addresses(2 * Self::BIASES as usize)?;
        let load_level = if walk.flip_size == 0 {
            2
        } else {
            walk.flip_level
        };
        let loads = walk.rounds(load_level);
        let steps = ranks(&walk.rounds(1)).into_iter().enumerate();
        let firsts = steps.filter(|&(_, rank)| rank == 0);
        let targets = firsts.map(|(step, _)| (loads[step] as usize, addresses[step]));
        let targets: Vec<_> = targets.collect();
        ensure!(
            targets.len() == code.rows.steps(),
            "its scales and biases fill {} rows, not {}",
            targets.len(),
            code.rows.steps()
        );
        if targets.iter().any(|(_, at)| at % Self::BIASES != 0) {
            return Err(unsupported!("loading the middle of the scaling store"));
        }
        Ok(ScalingLoader { reads, targets })
    }
}

impl Job for ScalingLoader {
    fn try_run(&self, chip: &mut Chip, tile: usize) -> Result<Progress, GraphError> {
        let tile = &mut chip.tiles[tile];
        let Some(rows) = tile.read_rows(&self.reads, &chip.allowance)? else {
            return Ok(Progress::Waiting("scales or biases"));
        };
        let loads = self.targets.last().map_or(0, |(load, _)| load + 1);
        chip.allowance.refund(size_of_val(&tile.scaling[..]));
        chip.allowance.spend(loads * size_of::<Scaling>())?;
        tile.scaling = vec![Scaling::default(); loads];
        for (&(load, at), row) in self.targets.iter().zip(rows) {
            match at {
                Self::BIASES => tile.scaling[load].biases = row,
                _ => tile.scaling[load].scales = row,
            }
        }
        Ok(Progress::Done)
    }
}

/// `word` is where the instruction stands.
pub fn to_narrow(
    chip: &Chip,
    code: &ToNarrow,
    watchers: Watchers,
    tiles: u16,
    word: usize,
) -> Result<Vec<Task>, GraphError> {
    let reads = Rc::new(RowReads::new(code.rows.addresses(WIDE_ROWS)?, watchers));
    let mut footprint = Footprint::default().using(Unit::ToNarrow);
    let job: Rc<dyn Job>;
    let counter;
    if code.loads_scaling {
        footprint = footprint.using(Unit::Scaling);
        job = Rc::new(ScalingLoader::new(code, Rc::clone(&reads))?);
        counter = Counters::SCALING_WRITTEN;
    } else {
        let narrower = Narrower::new(code, &watchers, word, Rc::clone(&reads))?;
        footprint = footprint.writing(Some(AddressSet::words(&narrower.words)));
        job = Rc::new(narrower);
        counter = Counters::NARROW_WRITTEN;
    }
    let tasks = members(tiles).map(|tile| {
        let rows = chip.tiles[tile].footprint(&reads);
        Task::new(job.clone(), Some(tile), footprint.clone().reading(rows))
            .awaiting(watchers.awaited.and(Counters::WIDE_WRITERS))
            .advancing(counter)
    });
    Ok(tasks.collect())
}
