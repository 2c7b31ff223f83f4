//! A sorted map that stays full when it is filled in order, as by a sync. A `BTreeMap` would be half
//! empty then.

use std::collections::BTreeMap;

/// The most entries in a run.
const RUN: usize = 64;

pub(super) struct Runs<K, V> {
    /// Each under a key that is not above any of its own, and above all of the run before.
    runs: BTreeMap<K, Vec<(K, V)>>,
}

impl<K, V> Default for Runs<K, V> {
    fn default() -> Self {
        Self { runs: BTreeMap::new() }
    }
}

fn place<K: Ord, V>(run: &[(K, V)], key: K) -> Result<usize, usize> {
    run.binary_search_by(|entry| entry.0.cmp(&key))
}

impl<K: Ord + Copy, V> Runs<K, V> {
    pub fn get(&self, key: K) -> Option<&V> {
        let (_, run) = self.runs.range(..=key).next_back()?;
        Some(&run[place(run, key).ok()?].1)
    }

    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        let (_, run) = self.runs.range_mut(..=key).next_back()?;
        place(run, key).ok().map(|at| &mut run[at].1)
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let Some((_, run)) = self.runs.range_mut(..=key).next_back() else {
            // The first run now begins earlier.
            let first = self.runs.pop_first().map(|(_, run)| run).unwrap_or_default();
            self.runs.insert(key, first);
            return self.insert(key, value);
        };
        match place(run, key) {
            Ok(at) => return Some(std::mem::replace(&mut run[at].1, value)),
            Err(at) if run.len() < RUN => run.insert(at, (key, value)),
            Err(RUN) => _ = self.runs.insert(key, vec![(key, value)]),
            Err(_) => {
                let half = run.split_off(RUN / 2);
                self.runs.insert(half[0].0, half);
                self.insert(key, value);
            }
        }
        None
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        let (&start, run) = self.runs.range_mut(..=key).next_back()?;
        let (_, value) = run.remove(place(run, key).ok()?);
        if run.is_empty() {
            self.runs.remove(&start);
        } else if run.len() * 4 <= run.capacity() {
            run.shrink_to(run.len().next_power_of_two());
        }
        Some(value)
    }

    fn start_for(&self, key: K) -> K {
        self.runs.range(..=key).next_back().map_or(key, |(&start, _)| start)
    }

    /// In order, from `first` on.
    pub fn starting_at(&self, first: K) -> impl Iterator<Item = &(K, V)> {
        let runs = self.runs.range(self.start_for(first)..);
        runs.flat_map(move |(_, run)| &run[run.partition_point(|entry| entry.0 < first)..])
    }

    /// Those from `first` to `last`, and some of their neighbours.
    pub fn around_mut(&mut self, first: K, last: K) -> impl Iterator<Item = &mut V> {
        let runs = self.runs.range_mut(self.start_for(first)..=last);
        runs.flat_map(|(_, run)| run).map(|entry| &mut entry.1)
    }
}
