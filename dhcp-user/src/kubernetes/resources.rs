//! The operator's resources, and Metal3's claims on their pools, as the API server has them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use kube::Client;
use kube::runtime::reflector::Store;
use tokio::sync::watch;

use super::mirror::{self, Mirror, Stored, Target};
use super::trouble::Trouble;
use dhcp_config::resources::{self, Finding, Resources, plans};

/// A burst of changes, such as one `kubectl apply`, is read as one.
const GATHER: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// Most clusters never get Metal3.
const LONGEST_METAL3_RETRY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Watched {
    /// `None` until the API server has told which there are.
    pub resources: Option<Arc<Resources>>,
    /// Trouble with the API, and collisions.
    pub findings: Vec<Finding>,
    /// How many watches have expired.
    pub expiries: u64,
}

pub fn watch(
    client: &Client,
    namespace: &str,
    cluster: Option<String>,
) -> watch::Receiver<Watched> {
    let kea = resources::KINDS.map(|kind| Target {
        group: resources::GROUP,
        kind,
        namespace: Some(namespace.to_owned()),
        longest_retry: LONGEST_RETRY,
    });
    let metal3 = ["IPPool", "IPAddress"].map(|kind| Target {
        group: plans::METAL3_GROUP,
        kind,
        namespace: None,
        longest_retry: LONGEST_METAL3_RETRY,
    });
    let spawn = |target: Target| (target.kind, mirror::spawn(client.clone(), target));
    let (mut kea, mut metal3) = (kea.map(spawn), metal3.map(spawn));
    let (sender, receiver) = watch::channel(Watched::default());
    tokio::spawn(async move {
        while !sender.is_closed() {
            let changes = kea.iter_mut().chain(&mut metal3).map(|(_, m)| Box::pin(m.changed()));
            if select_all(changes).await.0.is_err() {
                return;
            }
            tokio::time::sleep(GATHER).await;
            let (kea, metal3) = (View::of(&mut kea), View::of(&mut metal3));
            let (last, cluster) = (sender.borrow().resources.clone(), cluster.clone());
            // Thousands of subnets take longer to read than a forwarded request should wait.
            let read = move || combine(kea, metal3, cluster.as_deref(), last);
            let Ok(next) = tokio::task::spawn_blocking(read).await else { return };
            sender.send_if_modified(|watched| std::mem::replace(watched, next) != *watched);
        }
    });
    receiver
}

/// Several mirrors at one moment.
#[derive(Default)]
struct View {
    objects: Vec<Arc<Stored>>,
    troubles: Vec<(&'static str, Trouble)>,
    incomplete: bool,
    expiries: u64,
}

impl View {
    fn of(mirrors: &mut [(&'static str, watch::Receiver<Mirror>)]) -> Self {
        let mut view = Self::default();
        for (kind, mirror) in mirrors {
            let mirror = mirror.borrow_and_update();
            view.objects.extend(mirror.objects.iter().flat_map(Store::state));
            view.troubles.extend(mirror.trouble.clone().map(|trouble| (*kind, trouble)));
            view.expiries += mirror.expiries;
            // Kea's running config can stand in for every kind but the subnets.
            view.incomplete |= match (&mirror.objects, &mirror.trouble) {
                (Some(_), _) | (_, Some(Trouble::Absent { .. })) => false,
                (_, Some(Trouble::Denied { .. })) => *kind == resources::SUBNET,
                _ => true,
            };
        }
        view
    }
}

fn combine(
    mut kea: View,
    mut metal3: View,
    cluster: Option<&str>,
    last: Option<Arc<Resources>>,
) -> Watched {
    // In a fixed order, or the same objects would give other findings each time.
    kea.objects.sort_unstable();
    metal3.objects.sort_unstable();
    let denied = metal3.troubles.iter().filter(|(_, why)| matches!(why, Trouble::Denied { .. }));
    let troubles = kea.troubles.iter().chain(denied);
    let mut findings: Vec<_> = troubles.map(|(kind, trouble)| trouble.finding(kind)).collect();
    let resources = (!kea.incomplete).then(|| {
        let documents = kea.objects.iter().map(|object| object.document());
        let resources = Resources::read(documents, cluster, &last.unwrap_or_default());
        let claims: Vec<_> =
            metal3.objects.iter().flat_map(|it| plans::claims(&it.document()).0).collect();
        findings.extend(plans::collisions(&resources, &claims));
        Arc::new(resources)
    });
    Watched { resources, findings, expiries: kea.expiries + metal3.expiries }
}
