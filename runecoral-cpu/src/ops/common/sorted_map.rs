//! A small map for state that lasts between inferences.

/// Entries in the order of their keys. `BTreeMap` would compile thousands of lines for each type of
/// value, and these maps rarely change.
pub(crate) struct SortedMap<K, V>(Vec<(K, V)>);

impl<K, V> Default for SortedMap<K, V> {
    fn default() -> Self {
        SortedMap(Vec::new())
    }
}

impl<K: Ord + Copy, V> SortedMap<K, V> {
    fn search(&self, key: K) -> Result<usize, usize> {
        self.0.binary_search_by_key(&key, |entry| entry.0)
    }

    pub fn get(&mut self, key: K) -> Option<&mut V> {
        let index = self.search(key).ok()?;
        Some(&mut self.0[index].1)
    }

    pub fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        let index = self.search(key).unwrap_or_else(|index| {
            self.0.insert(index, (key, make()));
            index
        });
        &mut self.0[index].1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_value_of_each_key_stays() {
        let mut map = SortedMap::default();
        for (key, value) in [(5, 'a'), (1, 'b'), (3, 'c'), (1, 'd')] {
            map.get_or_insert_with(key, || value);
        }
        let values = [1, 2, 3, 5].map(|key| map.get(key).copied());
        assert_eq!(values, [Some('b'), None, Some('c'), Some('a')]);
    }
}
