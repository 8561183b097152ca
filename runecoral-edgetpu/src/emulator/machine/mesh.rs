//! The mesh: words between the narrow memories of neighbours.

use std::rc::Rc;

use runecoral_model::error::GraphError;

use super::{
    chip::Chip,
    footprint::{AddressSet, Footprint, Unit},
    schedule::{Job, Progress, Task},
};
use crate::emulator::{
    isa::{
        counter::{Counters, Watchers},
        instruction::{Action, Instruction, Work, members},
        transfer::{Direction, Mesh},
        walk::Walk,
    },
    plan::NARROW_BYTES,
    value::Byte,
};

/// Where a transfer's words lie.
enum Words {
    Narrow(Vec<u32>),
    /// They only pass through the double buffer at `base`.
    Relayed {
        base: u32,
        count: usize,
    },
}

impl Words {
    fn new(walk: &Walk) -> Result<Words, GraphError> {
        Ok(match walk.flip_size {
            0 => Words::Narrow(walk.addresses(NARROW_BYTES / 4)?),
            _ => Words::Relayed {
                base: walk.base,
                count: walk.steps(),
            },
        })
    }

    fn count(&self) -> usize {
        match self {
            Words::Narrow(addresses) => addresses.len(),
            Words::Relayed { count, .. } => *count,
        }
    }

    fn footprint(&self) -> Option<Rc<AddressSet>> {
        match self {
            Words::Narrow(addresses) => Some(AddressSet::words(addresses)),
            Words::Relayed { .. } => None,
        }
    }
}

struct Receiver {
    direction: Direction,
    words: Words,
    constant: Option<u32>,
}

impl Job for Receiver {
    fn try_run(&self, chip: &mut Chip, tile: usize) -> Result<Progress, GraphError> {
        let tile = &mut chip.tiles[tile];
        let count = self.words.count();
        let words = match self.constant {
            Some(constant) => Some(vec![Byte::word(constant); count]),
            None => tile.mesh[self.direction as usize].take(count, &chip.allowance),
        };
        let Some(words) = words else {
            return Ok(Progress::Waiting("words from a neighbour"));
        };
        match &self.words {
            Words::Narrow(addresses) => {
                for (&at, word) in addresses.iter().zip(words) {
                    tile.narrow[at as usize] = word;
                }
            }
            Words::Relayed { base, .. } => {
                let relay = tile.relays.entry(*base).or_default();
                relay.put(&words, &chip.allowance)?;
            }
        }
        Ok(Progress::Done)
    }
}

struct Sender {
    direction: Direction,
    words: Words,
}

impl Job for Sender {
    fn try_run(&self, chip: &mut Chip, tile: usize) -> Result<Progress, GraphError> {
        let neighbour = self.direction.neighbour(tile);
        let neighbour = neighbour.ok_or_else(|| invalid!("it sends words off the grid"))?;
        let tile = &mut chip.tiles[tile];
        let words = match &self.words {
            Words::Narrow(addresses) => Some(
                addresses
                    .iter()
                    .map(|&at| tile.narrow[at as usize])
                    .collect(),
            ),
            Words::Relayed { base, count } => {
                let relay = tile.relays.get_mut(base);
                relay.and_then(|relay| relay.take(*count, &chip.allowance))
            }
        };
        let Some(words) = words else {
            return Ok(Progress::Waiting("words to relay"));
        };
        chip.tiles[neighbour].mesh[self.direction as usize].put(&words, &chip.allowance)?;
        Ok(Progress::Done)
    }
}

pub fn transfer(code: &Mesh, watchers: Watchers, tiles: u16) -> Result<Vec<Task>, GraphError> {
    let direction = code.direction;
    let mut tasks = Vec::new();
    if let Some(walk) = &code.received {
        let words = Words::new(walk)?;
        let footprint = Footprint::default()
            .using(Unit::Receiver(direction))
            .writing(words.footprint());
        let job = Rc::new(Receiver {
            direction,
            words,
            constant: code.constant,
        });
        tasks.extend(members(tiles).map(|tile| {
            Task::new(job.clone(), Some(tile), footprint.clone()).advancing(direction.counter())
        }));
    }
    if let Some(walk) = &code.sent {
        let words = Words::new(walk)?;
        let footprint = Footprint::default()
            .using(Unit::Sender(direction))
            .reading(words.footprint());
        let job = Rc::new(Sender { direction, words });
        tasks.extend(members(tiles).map(|tile| {
            Task::new(job.clone(), Some(tile), footprint.clone())
                .awaiting(watchers.awaited.and(Counters::MESH))
        }));
    }
    Ok(tasks)
}

/// Sorts each run of mesh transfers so that the axis which waits for the other comes second.
///
/// An image's corners reach a diagonal neighbour in two hops. Older compilers list the hops in any
/// order, and leave it to the counters.
pub fn put_corners_last(program: &mut [Instruction]) -> Result<(), GraphError> {
    let mut run: Vec<Hop> = Vec::new();
    for index in 0..program.len() {
        let ends_run = match &program[index].action {
            Action::Tiles(code) => match &code.work {
                Work::Mesh(mesh) => {
                    run.push(Hop::new(index, mesh, &code.watchers));
                    false
                }
                work => matches!(work, Work::Tensor(_) | Work::ToWide(_) | Work::ToNarrow(_)),
            },
            action => matches!(action, Action::Fence(_)),
        };
        if ends_run {
            sort_run(program, &std::mem::take(&mut run))?;
        }
    }
    Ok(())
}

struct Hop {
    index: usize,
    is_vertical: bool,
    /// Whether it passes on what arrives along the other axis.
    waits_across: bool,
}

impl Hop {
    fn new(index: usize, mesh: &Mesh, watchers: &Watchers) -> Hop {
        let is_vertical = mesh.direction.is_vertical();
        let across = if is_vertical {
            Counters::HORIZONTAL
        } else {
            Counters::VERTICAL
        };
        let relays = mesh.sent.as_ref().is_some_and(|walk| walk.flip_size != 0);
        Hop {
            index,
            is_vertical,
            waits_across: watchers.watch_any(across) && !relays,
        }
    }
}

fn sort_run(program: &mut [Instruction], run: &[Hop]) -> Result<(), GraphError> {
    let mut waiting = run.iter().filter(|hop| hop.waits_across);
    let Some(second) = waiting.next() else {
        return Ok(());
    };
    ensure!(
        waiting.all(|hop| hop.is_vertical == second.is_vertical),
        "{}: both axes of the mesh wait for each other",
        program[second.index].place
    );
    let firsts = run
        .iter()
        .filter(|hop| hop.is_vertical != second.is_vertical);
    let seconds = run
        .iter()
        .filter(|hop| hop.is_vertical == second.is_vertical);
    let sorted = firsts.chain(seconds).map(|hop| program[hop.index].clone());
    let sorted: Vec<Instruction> = sorted.collect();
    for (hop, mut moved) in run.iter().zip(sorted) {
        // Branches keep their targets.
        moved.place.word = program[hop.index].place.word;
        program[hop.index] = moved;
    }
    Ok(())
}
