//! The map `orders`, through which commands reach the daemon. It outlives both.

use anyhow::{Context, Result};
use dhcp_ebpf::maps::Order;

use super::maps::{Array, Pod, Source, open};

pub struct Orders(Array<u64>);

impl Orders {
    pub(super) fn open(source: Source<'_>) -> Result<Self> {
        open(source, "orders").map(Self)
    }

    pub fn get(&self, order: Order) -> Result<u64> {
        Ok(self.0.get(&(order as u32), 0).context("cannot read the map orders")?.0)
    }

    pub fn set(&mut self, order: Order, value: u64) -> Result<()> {
        self.0.set(order as u32, Pod(value), 0).context("cannot write the map orders")
    }

    /// A bypass that is on already keeps its time.
    pub fn set_bypass(&mut self, is_on: bool, now_ms: u64) -> Result<()> {
        match (self.get(Order::Bypass)?, is_on) {
            (1.., true) => Ok(()),
            (_, true) => self.set(Order::Bypass, now_ms.max(1)),
            (_, false) => self.set(Order::Bypass, 0),
        }
    }
}
