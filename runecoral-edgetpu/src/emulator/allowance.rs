//! Bounds the memory that a program can make us spend.

use std::{cell::Cell, rc::Rc};

use runecoral_model::{error::GraphError, limits};

/// The bytes that preparing one program may hold at once. Clones share the count.
#[derive(Clone)]
pub struct Allowance {
    used: Rc<Cell<usize>>,
    limit: usize,
}

impl Allowance {
    pub fn new(limit: usize) -> Allowance {
        Allowance {
            used: Rc::default(),
            limit,
        }
    }

    pub fn spend(&self, bytes: usize) -> Result<(), GraphError> {
        let total = self.used.get().saturating_add(bytes);
        let what = "bytes to prepare an Edge TPU program";
        limits::check(what, total, "tensor_bytes", self.limit)?;
        self.used.set(total);
        Ok(())
    }

    pub fn refund(&self, bytes: usize) {
        self.used.set(self.used.get().saturating_sub(bytes));
    }

    /// Spends `bytes` until the reservation is dropped.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation, GraphError> {
        self.spend(bytes)?;
        Ok(Reservation {
            allowance: self.clone(),
            bytes,
        })
    }
}

pub struct Reservation {
    allowance: Allowance,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.allowance.refund(self.bytes);
    }
}
