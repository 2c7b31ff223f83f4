//! Records by address and by key, in about 70 bytes each where their addresses follow each other.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::digest;

use super::Record;
use super::runs::Runs;
use crate::address::Range;

/// One table has one family, and the other's half stays empty.
#[derive(Default)]
pub(super) struct Records {
    /// By the first 24 bits of the address. A tree of single records would be half empty, as a sync
    /// fills it in order.
    blocks: BTreeMap<u32, Block>,
    /// Every address under the tag of each of its record's keys.
    index: BTreeSet<(u32, u32)>,
    /// Prefixes and random addresses are far apart, so blocks would gain nothing here.
    singles: Runs<Ipv6Addr, Record>,
    singles_index: BTreeSet<(u32, Ipv6Addr)>,
    len: usize,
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

type Half<A> = Option<(A, A)>;

/// The part of a range that each half has.
fn halves(range: Range) -> (Half<Ipv4Addr>, Half<Ipv6Addr>) {
    match range {
        (IpAddr::V4(first), IpAddr::V4(last)) if first <= last => (Some((first, last)), None),
        (IpAddr::V6(first), IpAddr::V6(last)) if first <= last => (None, Some((first, last))),
        _ => (None, None),
    }
}

impl Records {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, address: IpAddr) -> Option<&Record> {
        let (network, host) = match address {
            IpAddr::V4(address) => split(address),
            IpAddr::V6(address) => return self.singles.get(address),
        };
        let block = self.blocks.get(&network)?;
        block.records.get(block.place(host).ok()?)
    }

    /// For a change that leaves the record's keys as they are.
    pub fn get_mut(&mut self, address: IpAddr) -> Option<&mut Record> {
        let (network, host) = match address {
            IpAddr::V4(address) => split(address),
            IpAddr::V6(address) => return self.singles.get_mut(address),
        };
        let block = self.blocks.get_mut(&network)?;
        block.place(host).ok().map(|place| &mut block.records[place])
    }

    pub fn all(&self) -> impl Iterator<Item = &Record> {
        let singles = self.singles.starting_at(Ipv6Addr::UNSPECIFIED).map(|it| &it.1);
        self.blocks.values().flat_map(|block| &block.records).chain(singles)
    }

    /// Changes those in `range` and some of their neighbours, as [`Records::get_mut`] allows.
    pub fn change_around(&mut self, range: Range, change: impl FnMut(&mut Record)) {
        match halves(range) {
            (Some((first, last)), _) => {
                let blocks = self.blocks.range_mut(split(first).0..=split(last).0);
                blocks.flat_map(|(_, block)| &mut block.records).for_each(change)
            }
            (_, Some((first, last))) => self.singles.around_mut(first, last).for_each(change),
            _ => {}
        }
    }

    /// In order.
    pub fn within(&self, range: Range) -> impl Iterator<Item = (IpAddr, &Record)> {
        let (v4, v6) = halves(range);
        let v4 = v4.into_iter().flat_map(|(first, last)| {
            self.starting_at(first).take_while(move |(address, _)| *address <= last)
        });
        let v6 = v6.into_iter().flat_map(|(first, last)| {
            self.singles.starting_at(first).take_while(move |it| it.0 <= last)
        });
        v4.map(|(at, it)| (at.into(), it)).chain(v6.map(|(at, it)| ((*at).into(), it)))
    }

    fn starting_at(&self, first: Ipv4Addr) -> impl Iterator<Item = (Ipv4Addr, &Record)> {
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
        except: Option<IpAddr>,
    ) -> impl Iterator<Item = (IpAddr, &Record)> {
        let tag = self.tag(key);
        let v4 = self.index.range((tag, 0)..).take_while(move |entry| entry.0 == tag);
        let v6 = self.singles_index.range((tag, Ipv6Addr::UNSPECIFIED)..);
        let v6 = v6.take_while(move |entry| entry.0 == tag).map(|entry| entry.1.into());
        v4.map(|entry| IpAddr::from(Ipv4Addr::from_bits(entry.1)))
            .chain(v6)
            .filter(move |&address| Some(address) != except)
            .filter_map(|address| Some((address, self.get(address)?)))
            .filter(move |(_, record)| record.keys().contains(&Some(key)))
    }

    pub fn set(&mut self, address: IpAddr, record: Option<Record>) {
        let before = self.replace(address, record);
        let [old, new] = [before, record].map(|record| self.tags(record.as_ref()));
        match address {
            _ if old == new => {}
            IpAddr::V4(address) => relist(&mut self.index, address.to_bits(), old, new),
            IpAddr::V6(address) => relist(&mut self.singles_index, address, old, new),
        }
    }

    fn replace(&mut self, address: IpAddr, record: Option<Record>) -> Option<Record> {
        let before = match (address, record) {
            (IpAddr::V4(address), _) => self.replace_in_block(address, record),
            (IpAddr::V6(address), Some(record)) => self.singles.insert(address, record),
            (IpAddr::V6(address), None) => self.singles.remove(address),
        };
        self.len = self.len + usize::from(record.is_some()) - usize::from(before.is_some());
        before
    }

    fn replace_in_block(&mut self, address: Ipv4Addr, record: Option<Record>) -> Option<Record> {
        let (network, host) = split(address);
        let block = self.blocks.entry(network).or_default();
        let before = match (block.place(host), record) {
            (Ok(place), Some(record)) => Some(std::mem::replace(&mut block.records[place], record)),
            (Err(place), Some(record)) => {
                block.hosts.insert(host);
                block.records.insert(place, record);
                None
            }
            (Ok(place), None) => {
                block.hosts.remove(host);
                Some(block.records.remove(place))
            }
            (Err(_), None) => None,
        };
        if block.records.is_empty() {
            self.blocks.remove(&network);
        }
        before
    }

    fn tags(&self, record: Option<&Record>) -> Tags {
        record.map_or([None; 2], Record::keys).map(|key| Some(self.tag(key?)))
    }

    fn tag(&self, key: u64) -> u32 {
        digest::mix(digest::mix(self.salt, key), self.salt) as u32
    }
}

type Tags = [Option<u32>; 2];

fn relist<A: Ord + Copy>(index: &mut BTreeSet<(u32, A)>, address: A, old: Tags, new: Tags) {
    old.into_iter().flatten().for_each(|tag| _ = index.remove(&(tag, address)));
    index.extend(new.into_iter().flatten().map(|tag| (tag, address)));
}

/// Several times quicker than [`Records::set`] for each, which matters at a start.
impl FromIterator<(IpAddr, Record)> for Records {
    fn from_iter<I: IntoIterator<Item = (IpAddr, Record)>>(all: I) -> Self {
        let mut records = Self { salt: RandomState::new().hash_one(0), ..Self::default() };
        let (mut v4, mut v6) = (Vec::new(), Vec::new());
        for (address, record) in all {
            match address {
                IpAddr::V4(address) => v4.push((address, record)),
                IpAddr::V6(address) => v6.push((address, record)),
            }
        }
        v4.sort_unstable_by_key(|(address, _)| address.to_bits());
        v4.into_iter().for_each(|(address, it)| _ = records.replace(address.into(), Some(it)));
        v6.sort_unstable_by_key(|(address, _)| address.to_bits());
        v6.into_iter().for_each(|(address, it)| _ = records.replace(address.into(), Some(it)));
        let singles = records.singles.starting_at(Ipv6Addr::UNSPECIFIED);
        let tags = |record| records.tags(Some(record)).into_iter().flatten();
        let in_blocks = records.starting_at(Ipv4Addr::UNSPECIFIED);
        let index = in_blocks.flat_map(|(at, it)| tags(it).map(move |tag| (tag, at.to_bits())));
        let singles_index = singles.flat_map(|(at, it)| tags(it).map(move |tag| (tag, *at)));
        let (index, singles_index) = (index.collect(), singles_index.collect());
        Self { index, singles_index, ..records }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::super::record::mac_key;
    use super::*;
    use crate::address::{Family, with_bits};

    fn address(family: Family, n: u32) -> IpAddr {
        with_bits(family.all().0, (10 << 24 | n).into())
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
            first in 0..600_u32,
            family in prop_oneof![Just(Family::V4), Just(Family::V6)],
        ) {
            let address = |n| address(family, n);
            let first = address(first);
            let mut plain: BTreeMap<_, _> = adopted.iter().map(|&(n, client)| (address(n), client)).collect();
            let mut records: Records = plain.iter().rev().map(|(at, client)| (*at, record(*client))).collect();
            for (n, client) in changes {
                records.set(address(n), client.map(record));
                match client {
                    Some(client) => plain.insert(address(n), client),
                    None => plain.remove(&address(n)),
                };
            }

            for (at, client) in &plain {
                prop_assert_eq!(records.get(*at).map(|it| it.lifetime.0), Some((*client).into()));
            }
            prop_assert_eq!(records.len(), plain.len());
            prop_assert_eq!(records.index.len() + records.singles_index.len(), plain.len());
            let listed = records.within((first, family.all().1)).map(|(at, record)| (at, record.lifetime.0 as u8));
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
            records.set(
                address(Family::V4, at),
                Some(Record { mac: Some(mac(n)), ..Record::default() }),
            );
            assert_eq!(records.under(mac_key(0, mac(n)), None).count(), 1);
        }
    }
}
