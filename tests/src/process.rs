//! Programs that the lab starts. Each writes to a log, and ends when its handle is dropped.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Output, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{wait_for, wait_until};

pub struct Process {
    child: Child,
    log: PathBuf,
    /// Where this run's part of the log starts.
    log_start: usize,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        let log_start = file.metadata().unwrap().len() as usize;
        let child =
            command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")),
            log: log.into(),
            log_start,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// A figure of its memory in KiB, such as `VmRSS`.
    pub fn memory(&self, name: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let (_, rest) = status.split_once(&format!("\n{name}:")).unwrap();
        rest.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()[self.log_start..]).into()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("`{text}` in {}", self.log.display()), || {
            let running = self.is_running();
            let found = self.log().contains(text);
            assert!(found || running, "the writer of {} ended before `{text}`", self.log.display());
            found
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    /// Stops every thread with SIGSTOP.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        wait_until("a process to stop", || self.thread_states().all(|state| state == 'T'));
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    pub fn is_running(&self) -> bool {
        self.thread_states().any(|state| state != 'Z')
    }

    #[track_caller]
    pub fn wait(mut self) -> ExitStatus {
        wait_for("a process to end", || self.child.try_wait().unwrap())
    }

    fn thread_states(&self) -> impl Iterator<Item = char> {
        let threads =
            fs::read_dir(format!("/proc/{}/task", self.id())).into_iter().flatten().flatten();
        threads.filter_map(|thread| {
            fs::read_to_string(thread.path().join("stat")).ok()?.rsplit(") ").next()?.chars().next()
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn output(command: &mut Command) -> Output {
    command
        .stdin(Stdio::null())
        .output()
        .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"))
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = output(command);
    let stdout = String::from_utf8_lossy(&stdout);
    assert!(
        status.success(),
        "{command:?} failed ({status}): {stdout}{}",
        String::from_utf8_lossy(&stderr)
    );
    stdout.into()
}
