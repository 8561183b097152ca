//! Lets the contexts of one model share what their operators derive from its constants.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use runecoral_kernels::Isa;

/// Everything that a derived value may depend on.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct CacheKey {
    pub graph: u64,
    pub node: usize,
    pub registry: u64,
    pub isa: Isa,
    pub shapes: Vec<Vec<usize>>,
    pub entry_shapes: Arc<[Vec<usize>]>,
    pub value: TypeId,
}

/// Holds its values weakly, so each goes when the last kernel that uses it does.
#[derive(Debug, Default)]
pub struct Cache(Mutex<HashMap<CacheKey, Weak<dyn Any + Send + Sync>>>);

impl Cache {
    pub(crate) fn get(&self, key: &CacheKey) -> Option<Arc<dyn Any + Send + Sync>> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(key)?
            .upgrade()
    }

    pub(crate) fn insert(&self, key: CacheKey, value: Weak<dyn Any + Send + Sync>) {
        let mut values = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
            // Room for as many again keeps this sweep rare.
            let alive = values.len();
            values.reserve(alive);
        }
        values.insert(key, value);
    }
}
