//! The ring: packets between the scalar core and the tiles' wide memories.

use std::rc::Rc;

use itertools::Itertools;
use runecoral_model::error::GraphError;

use super::{
    chip::{Chip, SCALAR_WORDS},
    footprint::{Footprint, Shared, Unit},
    schedule::{Job, Progress, Task},
    tile::{RowReads, RowWrites},
};
use crate::emulator::{
    isa::{
        counter::{Counters, Watchers},
        instruction::members,
        transfer::{Consume, Feed, Infeed, Inlet, Outfeed, Pop, Produce, Sink, Targets},
        walk::Prologue,
    },
    plan::WIDE_ROWS,
    value::{Byte, Row},
};

/// The circular buffers of the scalar core, in the units of their feeds.
const PARAMETER_BUFFER: usize = 0x800;
const INPUT_BUFFER: usize = 0x8000;

fn send(chip: &mut Chip, targets: Targets, packets: &[Row]) -> Result<Progress, GraphError> {
    for tile in members(targets.tiles) {
        chip.tiles[tile].inlets[targets.inlet as usize].put(packets, &chip.allowance)?;
    }
    if targets.includes_core {
        chip.feeds.inlet.put(packets, &chip.allowance)?;
    }
    Ok(Progress::Done)
}

struct Producer {
    reads: RowReads,
    targets: Targets,
}

pub fn produce(
    chip: &Chip,
    code: &Produce,
    watchers: Watchers,
    tiles: u16,
) -> Result<Vec<Task>, GraphError> {
    let job = Rc::new(Producer {
        reads: RowReads::new(code.rows.addresses(WIDE_ROWS)?, watchers),
        targets: code.targets,
    });
    let tasks = members(tiles).map(|tile| {
        let footprint = Footprint::default()
            .using(Unit::Producer)
            .sharing(Shared::Inlets(code.targets))
            .reading(chip.tiles[tile].footprint(&job.reads));
        Task::new(job.clone(), Some(tile), footprint)
            .awaiting(watchers.awaited.and(Counters::WIDE_WRITERS))
    });
    Ok(tasks.collect())
}

impl Job for Producer {
    fn try_run(&self, chip: &mut Chip, tile: usize) -> Result<Progress, GraphError> {
        match chip.tiles[tile].read_rows(&self.reads, &chip.allowance)? {
            Some(packets) => send(chip, self.targets, &packets),
            None => Ok(Progress::Waiting("rows to send")),
        }
    }
}

struct Consumer {
    inlet: Inlet,
    writes: RowWrites,
}

pub fn consumed_rows(code: &Consume, watchers: &Watchers) -> Result<RowWrites, GraphError> {
    let rows = code.rows.addresses(WIDE_ROWS)?;
    Ok(RowWrites {
        rows: Prologue::extend(code.prologue, &code.rows, rows, WIDE_ROWS)?.addresses,
        fills_queues: watchers.watch_any(Counters::WIDE_READERS),
        counter: code.inlet.counter(),
    })
}

pub fn consume(code: &Consume, watchers: Watchers, tiles: u16) -> Result<Vec<Task>, GraphError> {
    let job = Rc::new(Consumer {
        inlet: code.inlet,
        writes: consumed_rows(code, &watchers)?,
    });
    let footprint = Footprint::default()
        .using(Unit::Consumer(code.inlet))
        .writing(job.writes.footprint());
    let tasks = members(tiles).map(|tile| {
        Task::new(job.clone(), Some(tile), footprint.clone()).advancing(job.writes.counter)
    });
    Ok(tasks.collect())
}

impl Job for Consumer {
    fn try_run(&self, chip: &mut Chip, tile: usize) -> Result<Progress, GraphError> {
        let tile = &mut chip.tiles[tile];
        let inlet = &mut tile.inlets[self.inlet as usize];
        let Some(rows) = inlet.take(self.writes.rows.len(), &chip.allowance) else {
            return Ok(Progress::Waiting("packets from the ring"));
        };
        tile.write_rows(&self.writes, rows, &chip.allowance)?;
        Ok(Progress::Done)
    }
}

pub fn pop(code: Pop) -> Task {
    let footprint = Footprint::default().sharing(Shared::Feed(code.feed));
    Task::new(Rc::new(code), None, footprint)
}

impl Job for Pop {
    fn try_run(&self, chip: &mut Chip, _: usize) -> Result<Progress, GraphError> {
        // Parameters stay where the host put them.
        if self.feed == Feed::Inputs {
            let Some(bytes) = chip.host.sent_inputs.take(8 * self.units, &chip.allowance) else {
                return Ok(Progress::Waiting("inputs from the host"));
            };
            chip.feeds.popped = bytes;
            chip.feeds.inputs_fed = 0;
        }
        Ok(Progress::Done)
    }
}

pub fn infeed(code: Infeed) -> Task {
    let footprint = Footprint::default()
        .sharing(Shared::Feed(code.feed))
        .sharing(Shared::Inlets(code.targets));
    Task::new(Rc::new(code), None, footprint)
}

/// The place in a stream that lies at `address` of a circular buffer, within half the buffer of
/// where the latest infeed ended.
fn place_in_stream(address: usize, latest: usize, buffer: usize) -> usize {
    let ahead = (address + buffer - latest % buffer) % buffer;
    let behind = (latest + ahead).checked_sub(buffer);
    behind
        .filter(|_| ahead >= buffer / 2)
        .unwrap_or(latest + ahead)
}

impl Infeed {
    fn packets<T>(
        &self,
        chip: &Chip,
        bytes: &[T],
        packet: fn(&[T]) -> Row,
    ) -> Result<Vec<Row>, GraphError> {
        let packets = bytes.chunks(self.packet_bytes);
        let size = size_of_val(bytes) + packets.len() * Row::default().size();
        let _packets = chip.allowance.reserve(size)?;
        Ok(packets.map(packet).collect())
    }
}

impl Job for Infeed {
    fn try_run(&self, chip: &mut Chip, _: usize) -> Result<Progress, GraphError> {
        let packets = match self.feed {
            Feed::Parameters => {
                let latest = chip.feeds.parameters_fed;
                let start = place_in_stream(self.address, latest, PARAMETER_BUFFER);
                let end = start + self.units;
                let Some(bytes) = chip.host.sent_parameters.get(64 * start..64 * end) else {
                    return Ok(Progress::Waiting("parameters from the host"));
                };
                chip.feeds.parameters_fed = end;
                self.packets(chip, bytes, Row::constant)?
            }
            Feed::Inputs => {
                let start = place_in_stream(self.address, chip.feeds.inputs_fed, INPUT_BUFFER);
                let end = start + self.units;
                let bytes = chip.feeds.popped.get(8 * start..8 * end);
                let bytes = bytes.ok_or_else(|| invalid!("it reads past its input"))?;
                chip.feeds.inputs_fed = end;
                self.packets(chip, bytes, Row::new)?
            }
            Feed::Loopback => {
                let Some(bytes) = chip.feeds.loopback.pop_front() else {
                    return Ok(Progress::Waiting("an outfeed"));
                };
                chip.allowance.refund(size_of_val(&bytes[..]));
                let bytes = bytes.get(..4 * self.units);
                let bytes = bytes.ok_or_else(|| invalid!("it reads past its outfeed"))?;
                self.packets(chip, bytes, Row::new)?
            }
        };
        send(chip, self.targets, &packets)
    }
}

pub fn outfeed(chip: &mut Chip, code: &Outfeed) -> Task {
    chip.feeds.waiting_outfeeds += 1;
    let footprint = Footprint::default().sharing(Shared::Outfeed);
    Task::new(Rc::new(code.clone()), None, footprint)
}

impl Job for Outfeed {
    fn try_run(&self, chip: &mut Chip, _: usize) -> Result<Progress, GraphError> {
        let unit = if self.sink == Sink::Host { 8 } else { 4 };
        let length = unit * self.walk.steps();
        let inlet = &mut chip.feeds.inlet;
        let Some(packets) = inlet.take(length.div_ceil(Row::BYTES), &chip.allowance) else {
            return Ok(Progress::Waiting("packets from the ring"));
        };
        let _bytes = chip.allowance.reserve(length * size_of::<Byte>())?;
        let bytes = (0..length).map(|at| packets[at / Row::BYTES].byte(at % Row::BYTES));
        let bytes = bytes.collect_vec();
        match self.sink {
            Sink::Host => chip.host.receive(&bytes, &chip.allowance)?,
            Sink::Loopback => {
                chip.allowance.spend(size_of_val(&bytes[..]))?;
                chip.feeds.loopback.push_back(bytes);
            }
            Sink::ScalarMemory => {
                let addresses = self.walk.addresses(SCALAR_WORDS)?;
                for (at, word) in addresses.into_iter().zip(bytes.as_chunks().0) {
                    chip.scalar_memory[at as usize] = *word;
                }
            }
        }
        chip.feeds.waiting_outfeeds -= 1;
        Ok(Progress::Done)
    }
}
