//! Aligned memory for tensors, counted against a limit.

use std::{
    fmt,
    ops::{Deref, DerefMut, Range},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use runecoral_kernels::Aligned;

use crate::{error::GraphError, limits};

/// The bytes that a group of allocations may hold at once. Clones share the count.
#[derive(Debug, Clone)]
pub struct Budget {
    used: Arc<AtomicUsize>,
    limit: usize,
}

impl Budget {
    /// A budget of `limit` bytes, of which none are used.
    pub fn new(limit: usize) -> Budget {
        Budget {
            used: Arc::default(),
            limit,
        }
    }

    /// Counts `bytes` as used until the lease is dropped.
    pub fn lease(&self, bytes: usize) -> Result<Lease, GraphError> {
        let total = self.used.load(Relaxed).saturating_add(bytes);
        limits::check("bytes of tensors", total, "tensor_bytes", self.limit)?;
        self.used.fetch_add(bytes, Relaxed);
        Ok(Lease {
            budget: self.clone(),
            bytes,
        })
    }
}

/// A share of a [`Budget`].
#[derive(Debug)]
pub struct Lease {
    budget: Budget,
    bytes: usize,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

/// Bytes that start on a cache line.
#[derive(Default)]
pub struct AlignedBytes {
    room: Aligned<u8>,
    length: usize,
    _lease: Option<Lease>,
}

impl AlignedBytes {
    /// The size of a cache line.
    pub const ALIGNMENT: usize = 64;

    /// So many zeros, counted against `budget`.
    pub fn zeroed(length: usize, budget: &Budget) -> Result<AlignedBytes, GraphError> {
        let lease = budget.lease(length)?;
        let room = Aligned::try_zeroed(length)
            .ok_or_else(|| GraphError::TooLarge(format!("out of memory for {length} bytes")))?;
        Ok(AlignedBytes {
            room,
            length,
            _lease: Some(lease),
        })
    }

    /// A copy of `bytes`, counted against `budget`.
    pub fn copy_of(bytes: &[u8], budget: &Budget) -> Result<AlignedBytes, GraphError> {
        let mut copy = AlignedBytes::zeroed(bytes.len(), budget)?;
        copy.copy_from_slice(bytes);
        Ok(copy)
    }

    /// Changes the length, allocating only to grow past the longest so far. The contents are then
    /// unspecified.
    pub fn set_length(&mut self, length: usize, budget: &Budget) -> Result<(), GraphError> {
        if length > self.room.len() {
            *self = AlignedBytes::zeroed(length, budget)?;
        }
        self.length = length;
        Ok(())
    }
}

impl Deref for AlignedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.room[..self.length]
    }
}

impl DerefMut for AlignedBytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.room[..self.length]
    }
}

/// A read-only part of some [`AlignedBytes`], cheap to clone.
#[derive(Clone, Default)]
pub struct SharedBytes {
    whole: Arc<AlignedBytes>,
    range: Range<usize>,
}

impl SharedBytes {
    /// A copy of `bytes`, counted against no limit.
    pub fn copy_of(bytes: &[u8]) -> Result<SharedBytes, GraphError> {
        AlignedBytes::copy_of(bytes, &Budget::new(bytes.len())).map(SharedBytes::from)
    }

    /// A part of these bytes, unless `range` goes past their end.
    pub fn slice(&self, range: Range<usize>) -> Option<SharedBytes> {
        self.get(range.clone())?;
        let start = self.range.start;
        Some(SharedBytes {
            whole: Arc::clone(&self.whole),
            range: start + range.start..start + range.end,
        })
    }
}

impl From<AlignedBytes> for SharedBytes {
    fn from(bytes: AlignedBytes) -> SharedBytes {
        SharedBytes {
            range: 0..bytes.len(),
            whole: Arc::new(bytes),
        }
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.whole[self.range.clone()]
    }
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}
