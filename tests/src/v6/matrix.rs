//! What every version of Kea and of Linux must pass for DHCPv6.

use std::net::SocketAddrV6;

use super::{Client, Endpoint, Message, SERVED, SERVER_PORT, code};
use crate::{Daemon, Kea};

/// `port` leads to `node`, which has synced with `kea`.
pub fn every_kind_of_hit_equals_keas_answer(node: &impl Daemon, port: &Endpoint, kea: &Kea) {
    let clients = [
        Client::new(1),
        Client::new(2).on_lan(14).only_prefix(),
        Client::new(3).on_lan(17).with_prefix(),
    ];
    for client in clients {
        let reply = port.lease(&client);
        assert!(kea.leases6_in(&reply).iter().all(|lease| lease.duid == client.duid_text()));
        let mut requests: Vec<Message> = vec![
            client.renew(&reply),
            client.renew(&reply).without(code::REQUEST_LIST),
            client.renew(&reply).relayed_again(),
            client.rebind(&reply),
            client.solicit(),
            client.request(&reply),
            client.inform(),
        ];
        requests.extend(reply.option(code::IA_NA).map(|_| client.confirm(&reply)));

        node.freeze();
        let answers = Vec::from_iter(requests.iter().map(|request| port.ask(request)));
        node.thaw();

        for (request, ours) in requests.iter().zip(answers) {
            let keas = kea.v6().ask(request);
            ours.assert_same_as(&keas);
            // Kea's lease cache tells what is left of a lease.
            let mut times = ours.times().into_iter().flatten().zip(keas.times().concat());
            assert!(times.all(|(a, b)| a.abs_diff(b) <= b / 10), "{ours:?} against {keas:?}");
            assert_eq!(
                (ours.source, ours.destination),
                (SocketAddrV6::new(SERVED, SERVER_PORT, 0, 0), keas.destination)
            );
        }
    }
}
