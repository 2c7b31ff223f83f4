//! Our daemon, on a node of the lab or in a guest.

use crate::{Server, wait_until};

pub trait Daemon: Server {
    fn metrics(&self) -> String;

    /// Stops the daemon, so that only the kernel can answer.
    fn freeze(&self);

    fn thaw(&self);

    /// The sum of the series of `dhcp_fastpath_NAME` whose labels contain `label`.
    fn metric(&self, name: &str, label: &str) -> f64 {
        let value = |line: &str| {
            let (labels, value) =
                line.strip_prefix("dhcp_fastpath_")?.strip_prefix(name)?.rsplit_once(' ')?;
            ((labels.is_empty() || labels.starts_with('{')) && labels.contains(label))
                .then(|| value.parse::<f64>().unwrap())
        };
        self.metrics().lines().filter_map(value).sum()
    }

    fn hits(&self) -> f64 {
        self.metric("hits_total", "")
    }

    /// Waits until a sync that started after this call has ended.
    #[track_caller]
    fn wait_for_sync(&self) {
        let syncs = || self.metric("syncs_total", r#"result="ok""#);
        let before = syncs();
        wait_until("a sync", || syncs() >= before + 2.0);
    }
}
