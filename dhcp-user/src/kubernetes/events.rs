//! Findings as Events on the object at fault, at a rate that no fault can raise.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use tokio::sync::watch;
use tokio::time::sleep;

use super::trouble::{Trouble, promptly};
use crate::text::Plain;
use dhcp_config::resources::{Finding, FindingKind, Object};

/// Between any two Events of one daemon.
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// Every edit is drift until Kea has it, which is no cause for an Event.
const DRIFT_GRACE: Duration = Duration::from_secs(10);
/// Within six minutes the recorder would patch the last Event, and keep its old note.
const REPEAT_CHANGED: Duration = Duration::from_secs(7 * 60);
/// The API server drops an Event after an hour.
const REPEAT_UNCHANGED: Duration = Duration::from_secs(30 * 60);
const MAX_NOTE_BYTES: usize = 1024;

pub async fn report(client: Client, findings: watch::Receiver<Vec<Finding>>) {
    // A pod on the host's network has the node's name.
    let node =
        std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "unknown".into());
    let reporter =
        Reporter { controller: "dhcp-fastpath".into(), instance: Some(node.trim().into()) };
    let (recorder, mut schedule) = (Recorder::new(client, reporter), Schedule::default());
    while findings.has_changed().is_ok() {
        sleep(PAUSE).await;
        let Some(due) = schedule.next(&findings.borrow(), Instant::now()) else { continue };
        let (event, regarding) = event(&due);
        let created = promptly(recorder.publish(&event, &regarding)).await;
        let failed = |error| Trouble::of(&error, "create", "events.events.k8s.io");
        if let Err(trouble) = created.and_then(|created| created.map_err(failed)) {
            tracing::warn!("no Event for {}: {trouble}", due.object);
            schedule.failed(due);
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}

fn event(Finding { object, kind, message }: &Finding) -> (Event, ObjectReference) {
    let event = Event {
        type_: EventType::Warning,
        reason: format!("{kind:?}"),
        note: Some(message[..message.floor_char_boundary(MAX_NOTE_BYTES)].to_owned()),
        action: "Serve".into(),
        secondary: None,
    };
    let regarding = ObjectReference {
        api_version: Some(object.api_version.clone()),
        kind: Some(object.kind.clone()),
        namespace: Some(object.namespace.clone()),
        name: Some(object.name.clone()),
        uid: object.uid.clone(),
        ..Default::default()
    };
    (event, regarding)
}

/// All findings of one kind about one object share an Event.
type Topic = (Object, FindingKind);

#[derive(Default)]
struct Schedule {
    since: BTreeMap<Topic, Instant>,
    /// Outlives the finding, so that one that comes and goes is limited too.
    sent: BTreeMap<Topic, (Instant, String)>,
}

impl Schedule {
    /// The Event that has waited longest, if one is due. It counts as sent.
    fn next(&mut self, findings: &[Finding], now: Instant) -> Option<Finding> {
        let mut notes = BTreeMap::<Topic, Vec<String>>::new();
        for Finding { object, kind, message } in findings.iter().filter(|f| f.object.uid.is_some())
        {
            let note = match object.field.as_str() {
                "" => Plain(message).to_string(),
                field => format!("{}: {}", Plain(field), Plain(message)),
            };
            let object = Object { field: String::new(), ..object.clone() };
            notes.entry((object, *kind)).or_default().push(note);
        }
        self.sent.retain(|_, (at, _)| now - *at < REPEAT_UNCHANGED);
        self.since.retain(|topic, _| notes.contains_key(topic));
        let due = notes.into_iter().filter_map(|(topic, notes)| {
            let note = notes.join(". ");
            let since = *self.since.entry(topic.clone()).or_insert(now);
            let sent = self.sent.get(&topic);
            let due = (topic.1 != FindingKind::Drift || now - since >= DRIFT_GRACE)
                && sent.is_none_or(|(at, last)| *last != note && now - *at >= REPEAT_CHANGED);
            due.then(|| (sent.map(|(at, _)| *at), since, topic, note))
        });
        let (.., (object, kind), note) = due.min()?;
        self.sent.insert((object.clone(), kind), (now, note.clone()));
        Some(object.finding(kind, note))
    }

    fn failed(&mut self, event: Finding) {
        let topic = (event.object, event.kind);
        self.sent.remove(&topic);
        self.since.remove(&topic);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finding(name: &str, kind: FindingKind, message: &str) -> Finding {
        Object { name: name.into(), uid: Some(name.into()), ..Object::default() }
            .finding(kind, message)
    }

    /// The seconds of an hour at which an Event goes out, with the name of its object.
    fn hour(findings: impl Fn(u64) -> Vec<Finding>) -> Vec<(u64, String)> {
        let (mut schedule, start) = (Schedule::default(), Instant::now());
        let sent = |second| {
            let due = schedule.next(&findings(second), start + Duration::from_secs(second))?;
            Some((second, due.object.name))
        };
        (0..3600).filter_map(sent).collect()
    }

    #[test]
    fn a_lasting_or_flapping_finding_is_repeated_every_half_hour() {
        let expected = [(0, "a".to_owned()), (1800, "a".to_owned())];
        let invalid = || finding("a", FindingKind::Invalid, "bad");
        assert_eq!(hour(|_| vec![invalid()]), expected);
        assert_eq!(hour(|s| (s % 2 == 0).then(invalid).into_iter().collect()), expected);
    }

    #[test]
    fn a_message_that_keeps_changing_is_limited_and_starves_no_other() {
        let sent = hour(|second| {
            let full = |name| finding(name, FindingKind::PoolTooFull, &second.to_string());
            vec![full("a"), full("b")]
        });
        assert_eq!(sent.len(), 18);
        assert_eq!(sent[..3], [(0, "a".into()), (1, "b".into()), (420, "a".into())]);
    }

    #[test]
    fn drift_that_kea_soon_catches_up_with_raises_no_event() {
        let drift_until = |end| {
            move |second| {
                (second < end).then(|| finding("a", FindingKind::Drift, "x")).into_iter().collect()
            }
        };
        assert_eq!(hour(drift_until(8)), []);
        assert_eq!(hour(drift_until(20)), [(10, "a".into())]);
    }
}
