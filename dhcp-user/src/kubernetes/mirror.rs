//! A local copy of all objects of one kind, in whatever version the API server offers.

use std::borrow::Cow;
use std::pin::pin;
use std::time::Duration;

use dhcp_config::resources::Document;
use futures_util::TryStreamExt;
use kube::api::{Api, ApiResource, DynamicObject, TypeMeta};
use kube::error::DiscoveryError;
use kube::runtime::reflector::{Lookup, Store, reflector, store::Writer};
use kube::runtime::utils::Backoff;
use kube::runtime::watcher::{self, DefaultBackoff, Event, watcher};
use kube::{Client, ResourceExt};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::info;

use super::trouble::{Trouble, promptly};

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

#[derive(Default)]
pub struct Mirror {
    /// `None` until the first list; after it, trouble leaves them as they were.
    pub objects: Option<Store<Stored>>,
    pub trouble: Option<Trouble>,
    /// How often the watch has expired.
    pub expiries: u64,
}

/// An object as text, which takes a tenth of the memory of its tree.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored {
    namespace: Option<String>,
    name: String,
    json: Box<str>,
}

pub fn spawn(client: Client, target: Target) -> watch::Receiver<Mirror> {
    let (mirror, receiver) = watch::channel(Mirror::default());
    tokio::spawn(async move {
        let mut backoff = DefaultBackoff::default();
        while !mirror.is_closed() {
            if let Err(trouble) = follow(&client, &target, &mirror, &mut backoff).await {
                mirror.send_if_modified(|mirror| {
                    mirror.trouble.replace(trouble.clone()) != Some(trouble)
                });
            }
            sleep(backoff.next().unwrap_or(Duration::MAX).min(target.longest_retry)).await;
        }
    });
    receiver
}

/// Discovers, lists and watches, until something fails or the watch has expired.
async fn follow(
    client: &Client,
    target: &Target,
    mirror: &watch::Sender<Mirror>,
    backoff: &mut DefaultBackoff,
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
    let events = watcher(api, watcher::Config::default().timeout(WATCH_SECONDS));
    let writer = Writer::new(());
    let store = writer.as_reader();
    let mut events = pin!(reflector(writer, events.map_ok(|event| stored(event, &resource))));
    let mut listing = true;
    loop {
        let event = if listing {
            promptly(events.try_next()).await?
        } else if let Ok(event) = tokio::time::timeout(SETTLED, events.try_next()).await {
            event
        } else {
            backoff.reset();
            mirror.send_if_modified(|mirror| mirror.trouble.take().is_some());
            events.try_next().await
        };
        match event {
            Ok(None) => return Ok(()),
            Ok(Some(Event::Init | Event::InitApply(_))) => listing = true,
            Ok(Some(Event::InitDone | Event::Apply(_) | Event::Delete(_))) => {
                listing = false;
                mirror.send_modify(|mirror| mirror.objects = Some(store.clone()));
            }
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

fn stored(event: Event<DynamicObject>, resource: &ApiResource) -> Event<Stored> {
    let store = |mut object: DynamicObject| {
        (object.metadata.managed_fields, object.metadata.annotations) = (None, None);
        let (api_version, kind) = (resource.api_version.clone(), resource.kind.clone());
        object.types = Some(TypeMeta { api_version, kind });
        let json = serde_json::to_string(&object).unwrap_or_default().into();
        Stored { name: object.name_any(), namespace: object.metadata.namespace, json }
    };
    match event {
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(store(object)),
        Event::InitDone => Event::InitDone,
        Event::Apply(object) => Event::Apply(store(object)),
        Event::Delete(object) => Event::Delete(store(object)),
    }
}

impl Stored {
    pub fn document(&self) -> Document {
        Document::from_api(serde_json::from_str(&self.json).unwrap_or_default())
    }
}

/// A store holds one kind, and finds an object by its namespace and name alone.
impl Lookup for Stored {
    type DynamicType = ();

    fn kind((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn name(&self) -> Option<Cow<'_, str>> {
        Some(self.name.as_str().into())
    }

    fn namespace(&self) -> Option<Cow<'_, str>> {
        self.namespace.as_deref().map(Cow::from)
    }

    fn resource_version(&self) -> Option<Cow<'_, str>> {
        None
    }

    fn uid(&self) -> Option<Cow<'_, str>> {
        None
    }
}
