//! Checks that the kernel answers, and that nothing is answered twice.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use dhcp_lab::*;

use crate::rig::Rig;

/// Long enough for a busy machine, and short enough for a run in which many set-ups fail.
const HIT_PATIENCE: Duration = Duration::from_secs(20);
const RENEWAL_INTERVAL: Duration = Duration::from_millis(10);
const MOST_RENEWALS: usize = 20_000;

impl Rig {
    /// A renewal hits, and so does a PXE boot behind a relay.
    pub fn relayed_clients_hit(&self) {
        let client = self.new_client().with(93, [0, 7]);
        let (offer, ack) = self.first_boot(&self.node, &client, |request| request);
        let requests = [client.discover(), client.select(&offer), client.renew(ack.yiaddr())];

        let [our_offer, our_ack, renewed] = self.hit_once(&self.node, requests);

        our_offer.assert_same_as(&offer);
        our_ack.assert_same_as(&ack);
        assert_eq!((renewed.kind(), renewed.yiaddr()), (ack.kind(), ack.yiaddr()));
    }

    /// A PXE boot by broadcast hits, with and without the broadcast flag.
    pub fn clients_on_the_link_hit(&self) {
        let client = self.new_client().with(93, [0, 7]);
        let flagged =
            |request: Request| Request { flags: Request::BROADCAST_FLAG, ..request.unrelayed() };
        let (offer, ack) = self.first_boot(&self.link, &client, flagged);
        assert_eq!(ack.yiaddr().octets()[..3], site::FIRST_NODE.octets()[..3]);
        let requests = [
            flagged(client.discover()),
            flagged(client.select(&offer)),
            client.discover().unrelayed(),
        ];

        let [our_offer, our_ack, unicast] = self.hit_once(&self.link, requests);

        our_offer.assert_same_as(&offer);
        our_ack.assert_same_as(&ack);
        assert_eq!(
            (our_ack.destination_mac, unicast.destination_mac),
            (Mac::BROADCAST, client.mac)
        );
    }

    pub fn kea_answers_a_renewal(&self) {
        let (hits, renewal) = (self.node.hits(), self.node.settle(&self.new_client()));
        exchange(&self.node, &renewal, "a miss");
        self.assert_answered_once(&self.node, &[renewal]);
        assert_eq!(self.node.hits(), hits);
    }

    /// XDP gets such a frame in several parts. It may leave it alone, but not answer it wrongly.
    pub fn a_jumbo_renewal_gets_no_bad_answer(&self) {
        let renewal = self.node.settle(&self.new_client());
        let jumbo = Request { trailer: [&[255][..], &[0; 8000]].concat(), ..renewal.anew() };

        self.node.machine.switch.take_longest_frame();
        self.node.freeze();
        self.node.tell(&jumbo);
        let usual = exchange(&self.node, &renewal, "after a jumbo frame");
        let frames = self.node.endpoint().wire.take();
        self.node.thaw();

        for answer in frames.iter().filter(|frame| is_answer(frame, &jumbo)) {
            answer.assert_same_as(&usual);
            assert!(answer.checksums_ok && answer.payload.len() == usual.payload.len());
        }
        assert!(
            self.node.machine.switch.take_longest_frame() <= 1514,
            "the answer kept the padding"
        );
    }

    /// The daemon takes a moment to notice a change of the interfaces, and forwards until then.
    pub fn wait_for_a_hit_on_the_link(&self) {
        let client = self.new_client().with(93, [0, 7]);
        let (offer, _) = self.first_boot(&self.link, &client, Request::unrelayed);
        let hits = self.node.hits();
        wait_until("a hit on the link", || {
            self.link.ack(&client.select(&offer).unrelayed());
            self.node.hits() > hits
        });
    }

    /// A client renews 100 times a second during `work`, and the kernel answers each time, once.
    pub fn renewals_hit_throughout(&self, work: impl FnOnce()) {
        let renewal = self.node.settle(&self.new_client());
        let (hits, is_done) = (self.node.hits(), AtomicBool::new(false));
        let renew = || {
            let requests = (0..MOST_RENEWALS).map(|_| renewal.anew());
            let requests = requests.take_while(|_| !is_done.load(Ordering::Relaxed));
            Vec::from_iter(requests.inspect(|request| {
                self.node.tell(request);
                thread::sleep(RENEWAL_INTERVAL);
            }))
        };
        let sent = thread::scope(|scope| {
            let sender = scope.spawn(renew);
            {
                let _stop = Raise(&is_done);
                work();
            }
            sender.join().unwrap()
        });

        assert!((1..MOST_RENEWALS).contains(&sent.len()), "the renewals did not last");
        self.assert_answered_once(&self.node, &sent);
        assert_eq!(self.node.hits() - hits, sent.len() as f64, "not every renewal hit");
    }

    /// Kea's offer and ACK, each of which comes once.
    fn first_boot(
        &self,
        way: &impl Server,
        client: &Client,
        shape: impl Fn(Request) -> Request,
    ) -> (Frame, Frame) {
        let ask = |request: Request| {
            let reply = exchange(way, &request, "a miss");
            self.assert_answered_once(way, &[request]);
            reply
        };
        let offer = ask(shape(client.discover()));
        let ack = ask(shape(client.select(&offer)));
        assert_eq!((ack.kind(), &*ack.file()), (Some(MessageType::Ack), "ipxe.efi"));
        (offer, ack)
    }

    /// The answers with the daemon stopped. It drops what has waited, so they are asked for again
    /// while it runs, when it could add answers of its own.
    fn hit_once<const N: usize>(&self, way: &impl Server, requests: [Request; N]) -> [Frame; N] {
        self.node.freeze();
        let hits = requests.each_ref().map(|it| exchange(way, it, "with the daemon stopped"));
        self.node.thaw();
        let again = requests.each_ref().map(Request::anew);
        again.iter().for_each(|it| drop(exchange(way, it, "with the daemon running")));
        self.assert_answered_once(way, &[requests, again].concat());
        hits
    }

    fn assert_answered_once(&self, way: &impl Server, requests: &[Request]) {
        // A second answer, even one of Kea's, comes before that to a later miss.
        exchange(&self.node, &self.new_client().discover(), "a later miss");
        let frames = way.endpoint().wire.take();
        for request in requests {
            let answers = Vec::from_iter(frames.iter().filter(|it| is_answer(it, request)));
            assert!(answers.len() == 1, "{request:?} got these answers: {answers:#?}");
        }
        let strays = self.node.machine.switch.take_strays();
        assert!(strays.is_empty(), "sent in the wrong VLAN: {strays:#?}");
    }
}

/// Sends `request` once. Its answer stays on the wire, to be counted.
fn exchange(way: &impl Server, request: &Request, when: &str) -> Frame {
    way.tell(request);
    let answer = way.endpoint().wire.find(HIT_PATIENCE, |frame| is_answer(frame, request));
    let answer = answer.unwrap_or_else(|| panic!("{when}: no answer to {request:?}"));
    assert!(answer.checksums_ok, "bad checksums in {answer:?}");
    assert_eq!(answer.source_mac, guest::Machine::MAC);
    answer
}

fn is_answer(frame: &Frame, request: &Request) -> bool {
    frame.is_reply() && frame.xid() == request.xid && *frame.source.ip() == SERVED
}

/// Raises a flag when it is dropped, by a panic too.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
