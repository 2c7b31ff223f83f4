//! A real PostgreSQL server, with the schema of Kea 2.2.

use std::{fs, net::Ipv4Addr, os::unix::fs::chown};

use nix::{
    mount::MsFlags,
    sched::{CloneFlags, unshare},
};
use serde_json::{Value, json};

use crate::{Host, Lab, Process, lab::bind, run, tools};

const ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 19, 31);
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    host: Host,
    server: Option<Process>,
}

impl Postgres {
    pub const PASSWORD: &str = "battery-staple";

    pub fn start(lab: &Lab) -> Self {
        let host = lab.server("postgres", ADDRESS);
        // A killed server would leave its shared memory behind.
        unshare(CloneFlags::CLONE_NEWIPC).unwrap();
        // The tools may be in a home folder that others cannot enter.
        let tools = host.dir.join("tools");
        bind(&tools::file(""), &tools, MsFlags::MS_RDONLY);
        chown(&host.dir, Some(NOBODY), Some(NOBODY)).unwrap();
        let as_nobody = |program: &str, args: &str| {
            let mut command = host.tool("setpriv");
            command.args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")]);
            command.args(["--clear-groups", "--pdeathsig=keep"]).env("TZ", "GMT");
            command.arg(tools.join("bin").join(program)).args(args.split_whitespace());
            command
        };

        host.write("password", Self::PASSWORD);
        let flags = "-D data --username=kea --pwfile=password --no-locale --no-sync -L";
        run(as_nobody("initdb", flags).arg(tools.join("bookworm/usr/share/postgresql/15")));
        fs::write(host.dir.join("data/pg_hba.conf"), "host all kea all scram-sha-256").unwrap();
        let flags = "-D data -F -h * --unix_socket_directories= --dynamic_shared_memory_type=mmap";
        let server = host.spawn("postgres", &mut as_nobody("postgres", flags));
        server.wait_for_log("ready to accept connections");

        let postgres = Self { host, server: Some(server) };
        let schema = tools::file("bookworm/usr/share/kea/scripts/pgsql/dhcpdb_create.pgsql");
        postgres.query(&fs::read_to_string(schema).unwrap());
        postgres
    }

    /// Its host stays, and refuses connections.
    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Kea's `lease-database`.
    pub fn for_kea(&self) -> Value {
        json!({"type": "postgresql", "host": self.host.address, "name": "postgres", "user": "kea", "password": Self::PASSWORD})
    }

    pub fn query(&self, sql: &str) -> String {
        let mut psql = self.host.tool("psql");
        psql.args("-X -A -t -q -v ON_ERROR_STOP=1 -h 127.0.0.1 -U kea -d postgres -f".split(' '));
        run(psql.arg(self.host.write("query.sql", sql)).env("PGPASSWORD", Self::PASSWORD))
    }
}
