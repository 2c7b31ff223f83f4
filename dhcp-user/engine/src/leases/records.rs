//! Records by address and by key, in about 70 bytes each.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::net::Ipv4Addr;

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::digest;

use super::{Range, Record};

pub(super) struct Records {
    /// By the first 24 bits of the address. A tree of single records would be half empty, as a sync
    /// fills it in order.
    blocks: BTreeMap<u32, Block>,
    len: usize,
    /// Every address under the tag of each of its record's keys.
    index: BTreeSet<(u32, u32)>,
    /// Keeps a client from choosing ids whose tags collide.
    salt: u64,
}

#[derive(Default)]
struct Block {
    hosts: Bits,
    /// One for each of `hosts`, in order.
    records: Vec<Record>,
}

impl Block {
    /// Where a host's record is, or else where it belongs.
    fn place(&self, host: u8) -> Result<usize, usize> {
        let (word, bit) = (usize::from(host / 64), host % 64);
        let earlier: u32 = self.hosts.words[..word].iter().map(|word| word.count_ones()).sum();
        let place = (earlier + (self.hosts.words[word] & !(u64::MAX << bit)).count_ones()) as usize;
        if self.hosts.contains(host) { Ok(place) } else { Err(place) }
    }
}

fn split(address: Ipv4Addr) -> (u32, u8) {
    (address.to_bits() >> 8, address.to_bits() as u8)
}

impl Records {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, address: Ipv4Addr) -> Option<&Record> {
        let (network, host) = split(address);
        let block = self.blocks.get(&network)?;
        block.records.get(block.place(host).ok()?)
    }

    /// For a change that leaves the record's keys as they are.
    pub fn get_mut(&mut self, address: Ipv4Addr) -> Option<&mut Record> {
        let (network, host) = split(address);
        let block = self.blocks.get_mut(&network)?;
        block.place(host).ok().map(|place| &mut block.records[place])
    }

    pub fn all(&self) -> impl Iterator<Item = &Record> {
        self.blocks.values().flat_map(|block| &block.records)
    }

    /// Those in `range` and some of their neighbours, as [`Records::get_mut`] gives them.
    pub fn around_mut(&mut self, (first, last): Range) -> impl Iterator<Item = &mut Record> {
        let blocks = self.blocks.range_mut(split(first).0..=split(last).0);
        blocks.flat_map(|(_, block)| &mut block.records)
    }

    pub fn within(&self, (first, last): Range) -> impl Iterator<Item = (Ipv4Addr, &Record)> {
        self.starting_at(first).take_while(move |(address, _)| *address <= last)
    }

    /// In order, from `first` on.
    pub fn starting_at(&self, first: Ipv4Addr) -> impl Iterator<Item = (Ipv4Addr, &Record)> {
        let records = self.blocks.range(split(first).0..).flat_map(|(network, block)| {
            let address = move |host| Ipv4Addr::from_bits(network << 8 | u32::from(host));
            block.hosts.iter().map(address).zip(&block.records)
        });
        records.skip_while(move |(address, _)| *address < first)
    }

    /// The records that have `key`, but for the one at `except`.
    pub fn under(
        &self,
        key: u64,
        except: Option<Ipv4Addr>,
    ) -> impl Iterator<Item = (Ipv4Addr, &Record)> {
        let tag = self.tag(key);
        let tagged = self.index.range((tag, 0)..).take_while(move |entry| entry.0 == tag);
        tagged
            .map(|entry| Ipv4Addr::from_bits(entry.1))
            .filter(move |&address| Some(address) != except)
            .filter_map(|address| Some((address, self.get(address)?)))
            .filter(move |(_, record)| record.keys().contains(&Some(key)))
    }

    pub fn set(&mut self, address: Ipv4Addr, record: Option<Record>) {
        let before = self.replace(address, record);
        let [old, new] = [before, record].map(|record| self.listings(address, record.as_ref()));
        if old != new {
            old.iter().flatten().for_each(|listing| _ = self.index.remove(listing));
            self.index.extend(new.into_iter().flatten());
        }
    }

    fn replace(&mut self, address: Ipv4Addr, record: Option<Record>) -> Option<Record> {
        let (network, host) = split(address);
        let block = self.blocks.entry(network).or_default();
        let before = match (block.place(host), record) {
            (Ok(place), Some(record)) => Some(std::mem::replace(&mut block.records[place], record)),
            (Err(place), Some(record)) => {
                block.hosts.insert(host);
                block.records.insert(place, record);
                self.len += 1;
                None
            }
            (Ok(place), None) => {
                block.hosts.remove(host);
                self.len -= 1;
                Some(block.records.remove(place))
            }
            (Err(_), None) => None,
        };
        if block.records.is_empty() {
            self.blocks.remove(&network);
        }
        before
    }

    fn listings(&self, address: Ipv4Addr, record: Option<&Record>) -> [Option<(u32, u32)>; 2] {
        let keys = record.map_or([None; 2], Record::keys);
        keys.map(|key| Some((self.tag(key?), address.to_bits())))
    }

    fn tag(&self, key: u64) -> u32 {
        digest::mix(digest::mix(self.salt, key), self.salt) as u32
    }
}

/// Several times quicker than [`Records::set`] for each, which matters at a start.
impl FromIterator<(Ipv4Addr, Record)> for Records {
    fn from_iter<I: IntoIterator<Item = (Ipv4Addr, Record)>>(all: I) -> Self {
        let salt = RandomState::new().hash_one(0);
        let mut records = Self { blocks: BTreeMap::new(), len: 0, index: BTreeSet::new(), salt };
        let mut all = Vec::from_iter(all);
        all.sort_unstable_by_key(|(address, _)| address.to_bits());
        all.into_iter().for_each(|(address, record)| _ = records.replace(address, Some(record)));
        let all = records.starting_at(Ipv4Addr::UNSPECIFIED);
        let listings = all.flat_map(|(address, record)| records.listings(address, Some(record)));
        let index = listings.flatten().collect();
        Self { index, ..records }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::super::record::mac_key;
    use super::*;

    fn address(n: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(10 << 24 | n)
    }

    fn record(client: u8) -> Record {
        Record {
            mac: Some([client; 6]),
            lifetime: crate::Seconds(client.into()),
            ..Record::default()
        }
    }

    proptest! {
        #[test]
        fn records_behave_as_a_plain_map_does(
            adopted in vec((0..600_u32, 0..9_u8), 0..300),
            changes in vec((0..600_u32, proptest::option::of(0..9_u8)), 0..300),
            first in (0..600_u32).prop_map(address),
        ) {
            let mut plain: BTreeMap<_, _> = adopted.iter().map(|&(n, client)| (address(n), client)).collect();
            let mut records: Records = plain.iter().rev().map(|(at, client)| (*at, record(*client))).collect();
            for (n, client) in changes {
                records.set(address(n), client.map(record));
                match client {
                    Some(client) => plain.insert(address(n), client),
                    None => plain.remove(&address(n)),
                };
            }

            prop_assert_eq!(records.len(), plain.len());
            prop_assert_eq!(records.index.len(), plain.len());
            let listed = records.starting_at(first).map(|(at, record)| (at, record.lifetime.0 as u8));
            prop_assert!(listed.eq(plain.range(first..).map(|(at, client)| (*at, *client))));
            for client in 0..9 {
                let theirs = plain.iter().filter(|entry| *entry.1 == client && *entry.0 != first);
                let found = records.under(mac_key(0, [client; 6]), Some(first));
                prop_assert!(found.map(|found| found.0).eq(theirs.map(|entry| *entry.0)));
            }
        }
    }

    #[test]
    fn keys_whose_tags_collide_are_told_apart() {
        let mut records = Records::from_iter([]);
        let mac = |n: u32| *u64::from(n).to_le_bytes().first_chunk().unwrap();
        let mut tags = std::collections::HashMap::new();
        let pair = (0..).find_map(|n| Some([tags.insert(records.tag(mac_key(0, mac(n))), n)?, n]));

        for (at, n) in (0..).zip(pair.unwrap()) {
            records.set(address(at), Some(Record { mac: Some(mac(n)), ..Record::default() }));
            assert_eq!(records.under(mac_key(0, mac(n)), None).count(), 1);
        }
    }
}
