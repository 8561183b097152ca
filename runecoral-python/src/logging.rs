//! Passes the library's log to Python's.
//!
//! Records wait here for the end of a call. A thread that took the GIL to log could deadlock with a
//! fork, or outlive Python.

use std::{
    mem,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use log::{Level, LevelFilter, Log, Metadata, Record};
use pyo3::prelude::*;

/// Bounds the records of a program that makes no more calls.
const MAX_WAITING: usize = 256;

static WAITING: Mutex<Vec<(Level, String)>> = Mutex::new(Vec::new());
static HAS_RECORDS: AtomicBool = AtomicBool::new(false);

struct Deferred;

impl Log for Deferred {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let message = record.args().to_string();
        let mut waiting = WAITING.lock().unwrap_or_else(PoisonError::into_inner);
        if waiting.len() < MAX_WAITING {
            waiting.push((record.level(), message));
            HAS_RECORDS.store(true, SeqCst);
        }
    }

    fn flush(&self) {}
}

/// Not done on import, since the command has a logger of its own.
pub fn start() {
    if log::set_logger(&Deferred).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

pub fn deliver(py: Python<'_>) -> PyResult<()> {
    if !HAS_RECORDS.load(SeqCst) {
        return Ok(());
    }
    HAS_RECORDS.store(false, SeqCst);
    let records = mem::take(&mut *WAITING.lock().unwrap_or_else(PoisonError::into_inner));
    let logger = py
        .import("logging")?
        .call_method1("getLogger", ("runecoral",))?;
    for (level, message) in records {
        let method = match level {
            Level::Error => "error",
            Level::Warn => "warning",
            _ => "info",
        };
        logger.call_method1(method, ("%s", message))?;
    }
    Ok(())
}
