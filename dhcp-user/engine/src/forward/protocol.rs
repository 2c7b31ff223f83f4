//! What each family's forwarder does in its own way.

use std::net::IpAddr;
use std::time::Duration;

use super::{Context, Errand, Forwarder};
use crate::leases::Store;

/// An older request may have been overtaken through another node. An old RELEASE would then end the
/// client's new lease.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(1);

/// A frame as it was on the wire.
#[derive(Clone, Copy, Debug)]
pub struct Arrived<'a> {
    pub frame: &'a [u8],
    pub interface: u32,
    /// The NIC has checked the UDP checksum, or a virtual device has left it unfinished.
    pub udp_is_vouched_for: bool,
    /// In the socket, by the kernel's timestamp.
    pub waited: Duration,
}

/// DHCPv4 or DHCPv6.
pub trait Protocol: Store {
    /// Where the kernel's decision is run on the host, and whatever else the forwarder keeps.
    type Work;
    /// What is kept of a client's request until Kea answers.
    type Request;
    /// How many bytes a transaction id has.
    const XID_LEN: usize;

    fn new_work() -> Self::Work;
    /// Whether the frame has a release or a decline.
    fn ends_a_lease(frame: &[u8]) -> bool;
    fn take_request(
        forwarder: &mut Forwarder<Self>,
        arrived: Arrived<'_>,
        cx: &mut Context<'_, Self>,
    );
    /// Returns whether it shows that Kea serves.
    fn reply(
        forwarder: &mut Forwarder<Self>,
        from: IpAddr,
        payload: &[u8],
        cx: Context<'_, Self>,
    ) -> bool;
    /// Sends what a Kea that serves always answers, and what changes nothing there. It does so `as_client` or as the node.
    fn inform(
        forwarder: &mut Forwarder<Self>,
        as_client: bool,
        errand: Errand<Self>,
        cx: &mut Context<'_, Self>,
    );
    /// Gives back a hold.
    fn release(forwarder: &mut Forwarder<Self>, address: IpAddr, cx: &mut Context<'_, Self>);
    /// Has Kea record a lease that the kernel may have granted after its end.
    fn repeat_request(
        forwarder: &mut Forwarder<Self>,
        entry: &Self::Entry,
        cx: &mut Context<'_, Self>,
    );
    /// Once a second.
    fn beat(forwarder: &mut Forwarder<Self>, cx: &mut Context<'_, Self>);
}
