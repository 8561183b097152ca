//! The memories and queues of one tile.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use itertools::Itertools;
use runecoral_model::error::GraphError;

use super::footprint::AddressSet;
use crate::emulator::{
    allowance::Allowance,
    compute::requantize::Spline,
    isa::counter::{Counters, Watchers},
    lower::operands::Scaling,
    plan::WIDE_ROWS,
    value::{Byte, Row, Word},
};

/// What can wait in a [`Queue`].
pub trait Item {
    fn size(&self) -> usize {
        size_of_val(self)
    }
}

impl Item for Byte {}
impl Item for Word {}
impl Item for Row {
    fn size(&self) -> usize {
        Row::size(self)
    }
}

/// First in, first out, and counted against an allowance.
#[derive(Clone, Default)]
pub struct Queue<T>(VecDeque<T>);

impl<T: Item> Queue<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn put(&mut self, items: &[T], allowance: &Allowance) -> Result<(), GraphError>
    where
        T: Clone,
    {
        allowance.spend(items.iter().map(T::size).sum())?;
        self.0.extend(items.iter().cloned());
        Ok(())
    }

    /// Takes all or nothing.
    pub fn take(&mut self, count: usize, allowance: &Allowance) -> Option<Vec<T>> {
        let items = (count <= self.len()).then(|| self.0.drain(..count).collect_vec())?;
        allowance.refund(items.iter().map(T::size).sum());
        if self.0.is_empty() {
            self.0 = VecDeque::new();
        }
        Some(items)
    }

    fn pop(&mut self, allowance: &Allowance) -> Option<T> {
        self.0
            .pop_front()
            .inspect(|item| allowance.refund(item.size()))
    }
}

/// The rows of wide memory that an instruction reads, in order.
pub struct RowReads {
    rows: Vec<u32>,
    /// Each row, and how often it is read.
    counts: Vec<(usize, usize)>,
    set: Rc<AddressSet>,
    watchers: Watchers,
}

impl RowReads {
    pub fn new(rows: Vec<u32>, watchers: Watchers) -> RowReads {
        let mut counts = vec![0; WIDE_ROWS];
        for &row in &rows {
            counts[row as usize] += 1;
        }
        let counts = counts.into_iter().enumerate();
        RowReads {
            counts: counts.filter(|&(_, count)| count > 0).collect(),
            set: AddressSet::rows(&rows),
            rows,
            watchers,
        }
    }
}

/// The rows of wide memory that an instruction writes, in order.
pub struct RowWrites {
    pub rows: Vec<u32>,
    /// Whether it keeps pace with a reader, which makes each row a queue.
    pub fills_queues: bool,
    /// What it advances.
    pub counter: Counters,
}

impl RowWrites {
    /// Queues keep their own order.
    pub fn footprint(&self) -> Option<Rc<AddressSet>> {
        (!self.fills_queues).then(|| AddressSet::rows(&self.rows))
    }
}

/// A row of wide memory that acts as a queue until the next barrier.
#[derive(Default)]
struct RowQueue {
    rows: Queue<Row>,
    /// The counters of those who filled it.
    writers: Counters,
    has_been_read: bool,
}

impl RowQueue {
    /// A tile gets its neighbours' parts of an input too, in rows that it never reads.
    fn is_drained(&self) -> bool {
        self.rows.len() <= usize::from(!self.has_been_read)
    }

    fn pop(&mut self, allowance: &Allowance) -> Option<Row> {
        self.has_been_read = true;
        self.rows.pop(allowance)
    }
}

/// The rounds of a transfer that keeps pace with a tensor operation, side by side.
pub struct Staged {
    pub bytes: Vec<Byte>,
    pub round_bytes: usize,
    /// The address at which each round starts.
    pub base: usize,
}

#[derive(Default)]
pub struct Tile {
    /// It grows as it is used.
    pub narrow: Vec<Word>,
    pub wide: Vec<Row>,
    row_queues: Vec<Option<Box<RowQueue>>>,
    queued_rows: Vec<usize>,
    /// Every load of the scaling store by the latest instruction that loaded it.
    pub scaling: Vec<Scaling>,
    pub spline: Option<Spline>,
    /// Whether an operation has applied that spline.
    pub has_used_spline: bool,
    /// By the word at which the transfer stands.
    pub staged: BTreeMap<usize, Staged>,
    pub inlets: [Queue<Row>; 2],
    /// By the direction of travel.
    pub mesh: [Queue<Word>; 4],
    /// By the address of the relay's buffer.
    pub relays: BTreeMap<u32, Queue<Word>>,
    /// The counters that have advanced since they were reset.
    pub advanced: Counters,
}

impl Tile {
    pub fn new() -> Tile {
        Tile {
            wide: vec![Row::default(); WIDE_ROWS],
            row_queues: (0..WIDE_ROWS).map(|_| None).collect(),
            ..Tile::default()
        }
    }

    pub fn reserve_narrow(
        &mut self,
        words: usize,
        allowance: &Allowance,
    ) -> Result<(), GraphError> {
        let more = words.saturating_sub(self.narrow.len());
        if more > 0 {
            allowance.spend(more * size_of::<Word>())?;
            self.narrow.reserve_exact(more);
            self.narrow.resize(words, [Byte::UNWRITTEN; 4]);
        }
        Ok(())
    }

    pub fn set_row(
        &mut self,
        at: usize,
        row: Row,
        allowance: &Allowance,
    ) -> Result<(), GraphError> {
        allowance.spend(row.size())?;
        allowance.refund(std::mem::replace(&mut self.wide[at], row).size());
        Ok(())
    }

    pub fn make_queue(&mut self, row: usize) -> &mut Counters {
        let queue = self.row_queues[row].get_or_insert_with(|| {
            self.queued_rows.push(row);
            Box::default()
        });
        &mut queue.writers
    }

    /// Ends the queues in wide memory, which must be drained, and the staged inputs.
    pub fn end_phase(&mut self, allowance: &Allowance) -> Result<(), GraphError> {
        for row in self.queued_rows.drain(..) {
            let mut queue = self.row_queues[row].take().unwrap_or_default();
            ensure!(
                queue.is_drained(),
                "data is left unread in row {row} of wide memory"
            );
            queue.pop(allowance);
        }
        for staged in std::mem::take(&mut self.staged).into_values() {
            allowance.refund(size_of_val(&staged.bytes[..]));
        }
        Ok(())
    }

    /// Nothing in an operation is known to select a one-sided spline. So one that goes unused means
    /// that its operation was not recognised.
    pub fn check_spline_used(&self) -> Result<(), GraphError> {
        let is_one_sided = self.spline.is_some_and(|spline| spline.is_one_sided);
        ensure!(
            !is_one_sided || self.has_used_spline,
            "no operation is known to apply its one-sided spline"
        );
        Ok(())
    }

    /// Where data waits that nobody has read.
    pub fn unread(&self) -> Option<&'static str> {
        let mut mesh = self.mesh.iter().chain(self.relays.values());
        if !mesh.all(Queue::is_empty) {
            return Some("the mesh");
        }
        (!self.inlets.iter().all(Queue::is_empty)).then_some("the ring")
    }

    /// Whether an instruction with these watchers reads `row` as a queue.
    pub fn is_queued(&self, row: usize, watchers: &Watchers) -> bool {
        let is_queue = self.row_queues.get(row).is_some_and(Option::is_some);
        is_queue && watchers.watch_any(Counters::WIDE_WRITERS)
    }

    /// Queues keep their own order.
    pub fn footprint(&self, reads: &RowReads) -> Option<Rc<AddressSet>> {
        let first = *reads.rows.first()? as usize;
        (!self.is_queued(first, &reads.watchers)).then(|| Rc::clone(&reads.set))
    }

    /// Reads all the rows, or none if a queue is still too short.
    pub fn read_rows(
        &mut self,
        reads: &RowReads,
        allowance: &Allowance,
    ) -> Result<Option<Vec<Row>>, GraphError> {
        let reads_queues = reads.watchers.watch_any(Counters::WIDE_WRITERS);
        for &(row, count) in reads.counts.iter().filter(|_| reads_queues) {
            let Some(queue) = &self.row_queues[row] else {
                continue;
            };
            if queue.rows.len() < count {
                return Ok(None);
            }
            ensure!(
                reads.watchers.watch_any(queue.writers),
                "it reads row {row} from a unit that it does not watch"
            );
        }
        let rows = reads.rows.iter().map(|&row| {
            let queue = self.row_queues[row as usize].as_mut();
            let queued = queue.filter(|_| reads_queues);
            let taken = queued.and_then(|queue| queue.pop(allowance));
            taken.unwrap_or_else(|| self.wide[row as usize].clone())
        });
        Ok(Some(rows.collect()))
    }

    pub fn write_rows(
        &mut self,
        writes: &RowWrites,
        rows: Vec<Row>,
        allowance: &Allowance,
    ) -> Result<(), GraphError> {
        for (&at, row) in writes.rows.iter().zip(rows) {
            let at = at as usize;
            if writes.fills_queues {
                let writers = self.make_queue(at);
                *writers = writers.or(writes.counter);
                if let Some(queue) = &mut self.row_queues[at] {
                    queue.rows.put(std::slice::from_ref(&row), allowance)?;
                }
            }
            self.set_row(at, row, allowance)?;
        }
        Ok(())
    }
}
