//! A cgroup of our own in every hierarchy. A node takes one for the root, and sees no other.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use dhcp_lab::PATIENCE;

const ROOT: &str = "/sys/fs/cgroup";

pub struct Cgroup(Vec<Branch>);

/// A cgroup's part in one hierarchy.
#[derive(Clone)]
struct Branch {
    /// As /proc/self/cgroup names them, such as `cpu,cpuacct`. Version 2 has none.
    controllers: String,
    mount_point: PathBuf,
    dir: PathBuf,
}

/// Removes the cgroup when dropped, with all that were made below it.
pub struct Made(Vec<PathBuf>);

impl Cgroup {
    /// Below this process's own, so that its limits hold for the cluster too.
    pub fn named(name: &str) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        Self(own.lines().filter_map(Branch::parse).collect()).child(name)
    }

    pub fn child(&self, name: &str) -> Self {
        let below = |branch: &Branch| Branch { dir: branch.dir.join(name), ..branch.clone() };
        Self(self.0.iter().map(below).collect())
    }

    pub fn make(&self) -> Made {
        let mut made = Made(Vec::new());
        for Branch { controllers, dir, .. } in &self.0 {
            fs::create_dir(dir).unwrap_or_else(|error| {
                panic!("cannot make {}, which takes root: {error}", dir.display())
            });
            made.0.push(dir.clone());
            // In version 1, a new cpuset admits no process until it has cores and memory.
            if controllers.split(',').any(|name| name == "cpuset") {
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    fs::write(dir.join(file), fs::read(dir.with_file_name(file)).unwrap()).unwrap();
                }
            }
        }
        made
    }

    /// Version 2 gives a cgroup only the controllers that its parent hands down.
    pub fn hand_down_controllers(&self) {
        for Branch { dir, .. } in self.0.iter().filter(|branch| branch.is_sole_hierarchy()) {
            for name in
                fs::read_to_string(dir.join("cgroup.controllers")).unwrap().split_whitespace()
            {
                fs::write(dir.join("cgroup.subtree_control"), format!("+{name}")).unwrap();
            }
        }
    }

    pub fn existing(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|branch| branch.dir.as_path()).filter(|dir| dir.exists())
    }

    /// A process joins by writing its id to each of these.
    pub fn entrances(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().map(|branch| branch.dir.join("cgroup.procs"))
    }

    /// Lines of an fstab, which mount each hierarchy where the machine has it.
    pub fn fstab(&self) -> String {
        let line = |Branch { controllers, mount_point, .. }: &Branch| {
            let kind = match controllers.as_str() {
                "" => "cgroup2 rw".into(),
                named if named.starts_with("name=") => format!("cgroup none,{named}"),
                others => format!("cgroup {others}"),
            };
            format!("cgroup {} {kind},X-mount.mkdir\n", mount_point.display())
        };
        self.0.iter().map(line).collect()
    }
}

impl Branch {
    /// From a line such as `4:memory:/user.slice`, if that hierarchy is mounted.
    fn parse(line: &str) -> Option<Self> {
        let (controllers, own) = line.split_once(':')?.1.split_once(":/")?;
        let folder = match controllers {
            "" if Path::new(ROOT).join("cgroup.procs").exists() => "",
            "" => "unified",
            others => others.trim_start_matches("name="),
        };
        let mount_point = Path::new(ROOT).join(folder).canonicalize().ok()?;
        let mut branch =
            Self { controllers: controllers.into(), dir: mount_point.join(own), mount_point };
        // In version 2, a cgroup that has processes hands down no controllers. One above it does.
        while branch.is_sole_hierarchy() && !branch.hands_down_what_a_kubelet_needs() {
            assert!(
                branch.dir != branch.mount_point,
                "a kubelet needs cpu, memory and pids in {ROOT}/cgroup.subtree_control"
            );
            branch.dir.pop();
        }
        Some(branch)
    }

    fn is_sole_hierarchy(&self) -> bool {
        self.mount_point == Path::new(ROOT)
    }

    fn hands_down_what_a_kubelet_needs(&self) -> bool {
        let names = fs::read_to_string(self.dir.join("cgroup.subtree_control")).unwrap();
        ["cpu", "memory", "pids"]
            .iter()
            .all(|&needed| names.split_whitespace().any(|it| it == needed))
    }
}

impl Drop for Made {
    /// The kernel refuses until the last process has ended, so this also waits for that.
    fn drop(&mut self) {
        let start = Instant::now();
        while !self.0.iter().all(|dir| remove(dir)) && start.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(50));
        }
    }
}

fn remove(dir: &Path) -> bool {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| path.is_dir()).all(|child| remove(&child))
        && fs::remove_dir(dir).map_or_else(|error| error.kind() == ErrorKind::NotFound, |()| true)
}
