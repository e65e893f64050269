//! This machine's database servers, with the `ENV`, `VOLUME`s and habits of their official images.
//!
//! `scripts/setup --slow-tests` installs them.

use super::recipe::Image;
use crate::postgres;

impl Image {
    /// PostgreSQL. Its entrypoint makes a database on the first start, under a server that listens
    /// only on a Unix socket, and then starts the server for good.
    pub fn postgres() -> Self {
        let initdb = postgres::program("initdb");
        let home = initdb.ancestors().nth(2).expect("initdb is in a bin directory");
        let version = home.file_name().expect("a version").to_str().expect("digits");
        Self::toolchain(&format!("{}/bin:", home.display()))
            .host_tree_at(home, home, &["bitcode", "llvmjit.so", "pgxs"])
            .host_tree_at(
                format!("/usr/share/postgresql/{version}"),
                format!("/usr/share/postgresql/{version}"),
                &["man"],
            )
            .host_tree("/usr/share/zoneinfo/UTC")
            .host_tree("/usr/lib/locale/C.utf8")
            .file(
                "/etc/passwd",
                "root:x:0:0::/root:/bin/sh\npostgres:x:999:999::/var/lib/postgresql:/bin/sh\n",
            )
            .directory("/var/lib/postgresql/data", 0o1777)
            .directory("/run/postgresql", 0o3777)
            .link("/var/run", "/run")
            .directory("/docker-entrypoint-initdb.d", 0o755)
            .script(
                "/usr/local/bin/docker-entrypoint.sh",
                include_str!("../../servers/postgres.sh"),
            )
            .env("LANG", "C.UTF-8")
            .env("PG_MAJOR", version)
            .env("PGDATA", "/var/lib/postgresql/data")
            .volume("/var/lib/postgresql/data")
            .entrypoint(&["docker-entrypoint.sh"])
            .cmd(&["postgres"])
    }

    /// Redis, which keeps its data in its working directory.
    pub fn redis() -> Self {
        Self::toolchain("")
            .program("redis-server")
            .program("redis-cli")
            .directory("/data", 0o755)
            .script("/usr/local/bin/docker-entrypoint.sh", include_str!("../../servers/redis.sh"))
            .volume("/data")
            .workdir("/data")
            .entrypoint(&["docker-entrypoint.sh"])
            .cmd(&["redis-server"])
    }
}
