//! A lock that is handed out in the order asked for, and whose wait has a limit.

use std::{
    collections::VecDeque,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
};

use super::countdown::Countdown;

#[derive(Debug, Default)]
pub(super) struct Turns {
    queue: Mutex<Queue>,
    moved: Condvar,
}

#[derive(Debug, Default)]
struct Queue {
    /// The first has the turn.
    tickets: VecDeque<u64>,
    issued: u64,
}

/// What a countdown limits.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Limit {
    WholeWait,
    /// The queue may be long, as long as it moves.
    EachTurn,
}

/// A place in the queue, given up on drop.
#[derive(Debug)]
pub(super) struct Ticket<'a> {
    turns: &'a Turns,
    number: u64,
}

impl Turns {
    /// Waits until all who asked earlier are done. `None` if `countdown` ends first.
    pub fn take(&self, countdown: &mut Countdown, limit: Limit) -> Option<Ticket<'_>> {
        let allowed = countdown.left();
        let ticket = self.join();
        let mut queue = self.lock();
        while let Some(&holder) = queue.tickets.front()
            && holder != ticket.number
        {
            if countdown.is_over() {
                return None;
            }
            let waited = countdown.step(|time| self.moved.wait_timeout(queue, time));
            queue = waited.unwrap_or_else(PoisonError::into_inner).0;
            if limit == Limit::EachTurn && queue.tickets.front() != Some(&holder) {
                *countdown = Countdown::new(allowed);
            }
        }
        Some(ticket)
    }

    fn join(&self) -> Ticket<'_> {
        let mut queue = self.lock();
        let number = queue.issued;
        queue.issued += 1;
        queue.tickets.push_back(number);
        Ticket {
            turns: self,
            number,
        }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut queue = self.turns.lock();
        queue.tickets.retain(|&number| number != self.number);
        if !queue.tickets.is_empty() {
            self.turns.moved.notify_all();
        }
    }
}
