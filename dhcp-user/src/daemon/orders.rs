//! Brings the orders of `sync` and `bypass` to the engine. Those to the whole fleet go through the
//! map `orders` too, so that it alone says what is in force.

use std::time::Duration;

use anyhow::Result;
use dhcp_datapath::clock::now_ms;
use dhcp_datapath::{Datapath, Orders};
use dhcp_ebpf::maps::Order;
use dhcp_ebpf::wire::UNSET;
use dhcp_engine::Event;
use tokio::sync::watch;

use super::family::Served;
use super::mailbox::Mailbox;
use crate::kubernetes::orders::FleetOrders;

const EVERY: Duration = Duration::from_millis(100);

/// Tells the engine of a bypass that is on, which it must know before it writes `control`. The future
/// that it gives follows the orders from then on.
pub(super) async fn tell<P: Served>(
    mut orders: Orders,
    fleet: watch::Receiver<FleetOrders>,
    mailbox: Mailbox<P>,
) -> Result<impl Future<Output = Result<()>>> {
    let (mut bypass, mut sync) = (orders.get(Order::Bypass)? != 0, orders.get(Order::Sync)?);
    mailbox.tell(Event::Bypass(bypass)).await?;
    Ok(async move {
        loop {
            tokio::time::sleep(EVERY).await;
            let given = *fleet.borrow();
            take(&mut orders, given)?;
            if std::mem::replace(&mut bypass, orders.get(Order::Bypass)? != 0) != bypass {
                mailbox.tell(Event::Bypass(bypass)).await?;
            }
            if std::mem::replace(&mut sync, orders.get(Order::Sync)?) != sync {
                mailbox.tell(Event::Sync).await?;
            }
        }
    })
}

/// A family that was not served until now takes over the other's bypass, which is of the whole node.
pub(super) fn share_bypass(datapath: &Datapath) -> Result<()> {
    let (ipv4, Ok(ipv6)) = (datapath.node_maps()?, datapath.node_maps6()) else { return Ok(()) };
    let (old, mut new) = match (ipv4.control()?.served[0], ipv6.control()?.layout_version) {
        (_, 0) => (ipv4, ipv6),
        (UNSET, _) => (ipv6, ipv4),
        _ => return Ok(()),
    };
    new.orders.set(Order::Bypass, old.orders.get(Order::Bypass)?)
}

/// A serial is written last: whoever sees it, sees its order too.
fn take(orders: &mut Orders, fleet: FleetOrders) -> Result<()> {
    if ![0, orders.get(Order::FleetBypass)?].contains(&fleet.bypass_serial) {
        orders.set_bypass(fleet.bypass, now_ms())?;
        orders.set(Order::FleetBypass, fleet.bypass_serial)?;
    }
    if ![0, orders.get(Order::FleetSync)?].contains(&fleet.sync_serial) {
        orders.set(Order::Sync, now_ms())?;
        orders.set(Order::FleetSync, fleet.sync_serial)?;
    }
    Ok(())
}
