//! The table of an HTTP client's origins, each of which has its own health.

use std::collections::{BTreeMap, HashMap};
use std::string::String;

/// Entries by origin, in order of last use.
#[derive(Debug)]
pub(super) struct OriginTable<P> {
    entries: HashMap<String, (u64, P)>,
    origins_by_use: BTreeMap<u64, String>,
    use_count: u64,
}

impl<P> Default for OriginTable<P> {
    fn default() -> Self {
        Self { entries: HashMap::new(), origins_by_use: BTreeMap::new(), use_count: 0 }
    }
}

impl<P: Clone> OriginTable<P> {
    pub(super) fn get_or_insert(&mut self, origin: &str, create: impl FnOnce() -> P) -> P {
        self.use_count += 1;
        let (last_use, entry) = self.entries.entry(origin.into()).or_insert_with(|| (0, create()));
        let key = self.origins_by_use.remove(last_use).unwrap_or_else(|| origin.into());
        *last_use = self.use_count;
        self.origins_by_use.insert(self.use_count, key);
        entry.clone()
    }

    /// If there are more than `max_len` entries, removes the least recently used one that `is_idle`.
    pub(super) fn evict(&mut self, max_len: usize, is_idle: impl Fn(&P) -> bool) -> Option<P> {
        if self.entries.len() <= max_len {
            return None;
        }
        let is_evictable =
            |origin: &String| self.entries.get(origin).is_some_and(|(_, entry)| is_idle(entry));
        let mut candidates = self.origins_by_use.range(..self.use_count);
        let last_use = *candidates.find(|(_, origin)| is_evictable(origin))?.0;
        self.entries.remove(&self.origins_by_use.remove(&last_use)?).map(|(_, entry)| entry)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &P> {
        self.entries.values().map(|(_, entry)| entry)
    }
}
