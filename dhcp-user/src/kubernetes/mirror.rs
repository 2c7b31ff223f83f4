//! A local copy of all objects of one kind, in whatever version the API server offers.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use kube::api::{Api, DynamicObject};
use kube::error::DiscoveryError;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Client, ResourceExt};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::info;

use super::trouble::{Trouble, promptly};
use dhcp_config::resources::Document;

const FIRST_RETRY: Duration = Duration::from_millis(500);
/// A watch gives no sign of having started, so trouble is over once it has lasted this long.
const SETTLED: Duration = Duration::from_secs(1);
/// Also how long a connection that has died in silence goes unnoticed.
const WATCH_SECONDS: u32 = 60;

#[derive(Clone, Debug)]
pub struct Target {
    pub group: &'static str,
    pub kind: &'static str,
    /// `None` for all namespaces.
    pub namespace: Option<String>,
    pub longest_retry: Duration,
}

#[derive(Debug, Default)]
pub struct Mirror {
    /// By namespace and name. `None` until the first list; after it, trouble leaves them as they
    /// were.
    pub objects: Option<Objects>,
    pub trouble: Option<Trouble>,
    /// How often the watch has expired.
    pub expiries: u64,
}

type Objects = BTreeMap<(Option<String>, String), Arc<Document>>;

pub fn spawn(client: Client, target: Target) -> watch::Receiver<Mirror> {
    let (mirror, receiver) = watch::channel(Mirror::default());
    tokio::spawn(async move {
        let mut retry = FIRST_RETRY;
        while !mirror.is_closed() {
            if let Err(trouble) = follow(&client, &target, &mirror, &mut retry).await {
                mirror.send_if_modified(|mirror| {
                    mirror.trouble.replace(trouble.clone()) != Some(trouble)
                });
            }
            sleep(retry).await;
            retry = (retry * 2).min(target.longest_retry);
        }
    });
    receiver
}

/// Discovers, lists and watches, until something fails or the watch has expired.
async fn follow(
    client: &Client,
    target: &Target,
    mirror: &watch::Sender<Mirror>,
    retry: &mut Duration,
) -> Result<(), Trouble> {
    let resource = match promptly(kube::discovery::group(client, target.group)).await? {
        Ok(group) => group.resources_by_stability().into_iter().find(|r| r.0.kind == target.kind),
        Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => None,
        Err(error) => return Err(Trouble::of(&error, "get", "API discovery")),
    };
    let Some((resource, _)) = resource else {
        return Err(Trouble::Absent { group: target.group });
    };
    let api: Api<DynamicObject> = match &target.namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let name = format!("{}.{}", resource.plural, resource.group);
    let key = |object: &DynamicObject| (object.namespace(), object.name_any());
    let document = |mut object: DynamicObject| {
        object.metadata.managed_fields = None;
        object.metadata.annotations = None;
        object.types = Some(kube::api::TypeMeta {
            api_version: resource.api_version.clone(),
            kind: resource.kind.clone(),
        });
        Arc::new(Document::from_api(serde_json::to_value(object).unwrap_or_default()))
    };

    let mut events = pin!(watcher(api, watcher::Config::default().timeout(WATCH_SECONDS)));
    let mut listed = Objects::new();
    let mut listing = true;
    loop {
        let event = if listing {
            promptly(events.try_next()).await?
        } else if let Ok(event) = tokio::time::timeout(SETTLED, events.try_next()).await {
            event
        } else {
            *retry = FIRST_RETRY;
            mirror.send_if_modified(|mirror| mirror.trouble.take().is_some());
            events.try_next().await
        };
        match event {
            Ok(None) => return Ok(()),
            Ok(Some(Event::Init)) => (listing, listed) = (true, Objects::new()),
            Ok(Some(Event::InitApply(object))) => {
                drop(listed.insert(key(&object), document(object)))
            }
            Ok(Some(Event::InitDone)) => {
                listing = false;
                mirror.send_modify(|mirror| mirror.objects = Some(std::mem::take(&mut listed)));
            }
            Ok(Some(Event::Apply(object))) => mirror.send_modify(|mirror| {
                mirror.objects.get_or_insert_default().insert(key(&object), document(object));
            }),
            Ok(Some(Event::Delete(object))) => mirror.send_modify(|mirror| {
                mirror.objects.get_or_insert_default().remove(&key(&object));
            }),
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {
                info!(
                    "the watch of {name} has expired; the last list holds until they are listed again"
                );
                mirror.send_modify(|mirror| mirror.expiries += 1);
                return Ok(());
            }
            Err(watcher::Error::WatchError(status)) => {
                return Err(Trouble::of(&kube::Error::Api(status), "watch", &name));
            }
            Err(watcher::Error::InitialListFailed(error)) => {
                return Err(Trouble::of(&error, "list", &name));
            }
            Err(watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error)) => {
                return Err(Trouble::of(&error, "watch", &name));
            }
            Err(error) => return Err(Trouble::Away(error.to_string())),
        }
    }
}
