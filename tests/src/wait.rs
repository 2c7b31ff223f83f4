//! Waiting for conditions, and the clock that Kea's leases are on.

use std::{
    thread,
    time::{Duration, Instant, SystemTime},
};

/// How long anything may take on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, probe)
}

#[track_caller]
pub fn wait_within<T>(patience: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < patience, "gave up waiting for {what}");
        thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_millis(250)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Seconds since 1970.
pub fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// Lets a lease age: the one thing that only the clock can bring about.
pub fn sleep_until(instant: f64) {
    thread::sleep(Duration::from_secs_f64((instant - now()).max(0.0)));
}
