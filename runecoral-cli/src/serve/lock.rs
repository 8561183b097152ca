//! Locking for the server's threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic in one connection's thread must not end the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
