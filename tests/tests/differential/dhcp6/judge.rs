//! Our answer beside Kea's own, for the same request.

use std::collections::BTreeMap;
use std::time::Duration;

use dhcp_lab::v6::{Client, Frame, Kind, Message, code};
use dhcp_lab::{Kea, Verdict};

use super::node::Node;

/// How many requests are judged at once. Those that go to Kea fit in its socket's buffer.
const WINDOW: usize = 48;
const KEA_PATIENCE: Duration = Duration::from_secs(20);

/// One verdict for each request. Kea is asked only those that hit.
pub fn judge(node: &Node, kea: &Kea, requests: &[Message]) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for window in requests.chunks(WINDOW) {
        let ours = Vec::from_iter(window.iter().map(|request| node.answer(request)));
        let hits = window.iter().zip(&ours).filter(|(_, answer)| answer.is_ok());
        let keas = kea_answers(kea, hits.map(|(request, _)| request), &node.server);
        verdicts.extend(window.iter().zip(ours).map(|(request, ours)| {
            let differences = match (ours, keas.get(&request.xid)) {
                (Err(verdict), _) => return verdict,
                (Ok(ours), None) => vec![format!("Kea does not answer, and we sent {ours:?}")],
                (Ok(ours), Some(keas)) => differences(&ours, keas),
            };
            if differences.is_empty() { Verdict::Same } else { Verdict::Differs(differences) }
        }));
    }
    verdicts
}

/// By transaction id.
fn kea_answers<'a>(
    kea: &Kea,
    requests: impl Iterator<Item = &'a Message>,
    server: &[u8],
) -> BTreeMap<u32, Frame> {
    let port = kea.v6();
    port.wire.take();
    for request in requests {
        // To these Kea repeats the lifetimes of the lease's last renewal, which was any request.
        if [Kind::SOLICIT, Kind::REQUEST].contains(&request.kind) {
            port.tell(&request.anew().into_kind(Kind::RENEW).with(code::SERVER_ID, server));
        }
        port.tell(request);
    }
    // Kea runs one thread, so this reply comes last.
    let last = Client::new(0).inform();
    port.tell(&last);
    let found = port.wire.find(KEA_PATIENCE, |frame| frame.answers(&last));
    assert!(found.is_some(), "Kea has crashed or hangs");
    port.wire.take().into_iter().filter(|it| it.is_answer()).map(|it| (it.xid, it)).collect()
}

fn differences(ours: &Frame, keas: &Frame) -> Vec<String> {
    let mut differences = ours.differences(keas);
    if ours.destination != keas.destination || !ours.checksum_ok {
        differences.push(format!("not a sound frame to {}: {ours:?}", keas.destination));
    }
    let [our_times, kea_times] = [ours, keas].map(|answer| {
        let mut answer = answer.message.clone();
        answer.options.sort();
        answer.times()
    });
    if !our_times.iter().zip(&kea_times).all(|(ours, keas)| are_alike(*ours, *keas)) {
        differences.push(format!("times: ours {our_times:?}, Kea's {kea_times:?}"));
    }
    differences
}

/// Ours are Kea's, unless Kea tells a time that outlasts the lease, as a config can make it do.
fn are_alike(ours: [u32; 4], keas @ [valid, preferred, t1, t2]: [u32; 4]) -> bool {
    let is_sound = ours[0] == valid && ours[1] <= valid && ours[2] <= ours[3] && ours[3] < valid;
    ours == keas
        || (is_sound && (preferred > valid || (ours[1] == preferred && t1.max(t2) >= valid)))
}
