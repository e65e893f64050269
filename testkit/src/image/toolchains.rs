//! This machine's toolchains, with the `ENV` of their official images.
//!
//! `scripts/setup --slow-tests` installs them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::recipe::Image;
use crate::postgres;
use crate::process::{find_program, stdout_of};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";
/// What the linker reads for a Rust program.
const LINKER_INPUTS: &str = "Scrt1.o crti.o crtn.o crtbeginS.o crtendS.o libc.so libc_nonshared.a \
    libdl.a libgcc.a libgcc_s.so libgcc_s.so.1 liblto_plugin.so libm.so libm.so.6 libmvec.so.1 \
    libpthread.a librt.a libutil.a";

impl Image {
    /// Node and npm.
    pub fn node() -> Self {
        let npm = real_path("npm");
        let npm = npm.ancestors().nth(2).expect("npm-cli.js is in npm's bin");
        let image = Self::toolchain("")
            .host_tree_at(find_program("node"), "/usr/local/bin/node", &[])
            .host_tree_at(npm, "/usr/local/lib/node_modules/npm", &["docs", "man"])
            .link("/usr/local/bin/npm", "../lib/node_modules/npm/bin/npm-cli.js")
            .link("/usr/local/bin/npx", "../lib/node_modules/npm/bin/npx-cli.js")
            .env("NODE_VERSION", &program_output("node", &["--print", "process.versions.node"]));
        // Debian takes npm's dependencies, and some of Node's own modules, out into this directory.
        if npm.starts_with("/usr/share/nodejs") {
            return image.host_tree("/usr/share/nodejs").link("/usr/local/share", "../share");
        }
        image
    }

    /// Python, pip and `venv`. As in the official image, pip does not insist on a `venv`.
    pub fn python() -> Self {
        let ask = |code: &str| program_output("python3", &["-I", "-c", code]);
        let library = ask("import sysconfig; print(sysconfig.get_path('stdlib'))");
        let pip = "#!/usr/bin/python3\nimport sys\nfrom pip._internal.cli.main import main\n\
                   sys.exit(main())\n";
        Self::toolchain("/usr/local/bin:")
            .program("python3")
            .link("/usr/bin/python", "python3")
            .host_tree_at(&library, &library, &["EXTERNALLY-MANAGED", "test", "sitecustomize.py"])
            .host_tree("/usr/lib/python3/dist-packages/pip")
            .host_tree("/usr/share/python-wheels")
            .script("/usr/local/bin/pip", pip)
            .env("LANG", "C.UTF-8")
            .env("PYTHON_VERSION", &ask("import platform; print(platform.python_version())"))
    }

    /// Go, with `GOPATH` on the image's own file system.
    pub fn go() -> Self {
        let unwanted = ["api", "cmd", "doc", "misc", "test", "testdata"];
        Self::toolchain("/go/bin:/usr/local/go/bin:")
            .host_tree_at(program_output("go", &["env", "GOROOT"]), "/usr/local/go", &unwanted)
            .directory("/go", 0o1777)
            .directory("/go/bin", 0o1777)
            .directory("/go/src", 0o1777)
            .env(
                "GOLANG_VERSION",
                program_output("go", &["env", "GOVERSION"]).trim_start_matches("go"),
            )
            .env("GOTOOLCHAIN", "local")
            .env("GOPATH", "/go")
            // Go 1.20 and later conclude this from the lack of a C compiler.
            .env("CGO_ENABLED", "0")
    }

    /// Rust behind rustup's proxies, with `CARGO_HOME` on the image's own file system.
    pub fn rust() -> Self {
        let sysroot = PathBuf::from(program_output("rustc", &["--print", "sysroot"]));
        let host = program_output("rustc", &["--print", "host-tuple"]);
        let version = program_output("rustc", &["--version"]);
        let version = version.split(' ').nth(1).expect("a version");
        let destination = PathBuf::from(format!("/usr/local/rustup/toolchains/{version}-{host}"));
        let settings = format!("version = \"12\"\ndefault_toolchain = \"{version}-{host}\"\n");

        let mut image = Self::toolchain("/usr/local/cargo/bin:")
            .linker()
            .host_tree_at(find_program("rustup"), "/usr/local/cargo/bin/rustup", &[])
            .host_tree_at(sysroot.join("lib"), destination.join("lib"), &["src", "etc"])
            .file("/usr/local/rustup/settings.toml", settings);
        for made_by_installing in ["downloads", "tmp", "update-hashes"] {
            image = image.directory(&format!("/usr/local/rustup/{made_by_installing}"), 0o777);
        }
        for tool in ["cargo", "rustc", "rustdoc"] {
            image = image
                .host_tree_at(
                    sysroot.join("bin").join(tool),
                    destination.join("bin").join(tool),
                    &[],
                )
                .link(&format!("/usr/local/cargo/bin/{tool}"), "rustup");
        }
        image
            .env("RUSTUP_HOME", "/usr/local/rustup")
            .env("CARGO_HOME", "/usr/local/cargo")
            .env("RUST_VERSION", version)
    }

    /// Java, which can run a program from its source.
    pub fn java() -> Self {
        let compiler = real_path("javac");
        let home = compiler.ancestors().nth(2).expect("javac is in the JDK's bin");
        let unwanted = ["docs", "include", "jmods", "legal", "man", "src.zip"];
        Self::toolchain("/opt/java/openjdk/bin:")
            .host_tree_at(home, "/opt/java/openjdk", &unwanted)
            .env("JAVA_HOME", "/opt/java/openjdk")
    }

    /// PostgreSQL's client.
    pub fn psql() -> Self {
        Self::toolchain("")
            .host_tree_at(postgres::program("psql"), "/usr/local/bin/psql", &[])
            .env("PGDATA", "/var/lib/postgresql/data")
            .volume("/var/lib/postgresql/data")
    }

    /// curl.
    pub fn curl() -> Self {
        Self::toolchain("").program("curl")
    }

    /// What all of them have: a shell, `env` where scripts look for it, and the public roots.
    pub(super) fn toolchain(path: &str) -> Self {
        Self::busybox()
            .link("/usr/bin/env", "/bin/busybox")
            .host_tree(ROOTS)
            .link("/usr/lib/ssl/cert.pem", ROOTS)
            .env("PATH", &format!("{path}{PATH}"))
    }

    /// As much of GCC as links a program.
    fn linker(self) -> Self {
        let programs = ["collect2", "lto-wrapper"].map(|name| format!("-print-prog-name={name}"));
        let files = LINKER_INPUTS.split_whitespace().map(|name| format!("-print-file-name={name}"));
        let found =
            files.chain(programs).map(|option| PathBuf::from(program_output("cc", &[&option])));
        // A name that comes back bare is of a file that this architecture does without.
        found.filter(|file| file.is_absolute()).fold(
            self.program("cc").program("ld"),
            |image, file| {
                let directory = fs::canonicalize(file.parent().expect("a directory"));
                let destination =
                    directory.expect("it exists").join(file.file_name().expect("a name"));
                // Linker scripts count on /lib and /usr/lib being one directory.
                let outside_usr =
                    Path::new("/").join(destination.strip_prefix("/usr").unwrap_or(&destination));
                image.host_tree_at(&file, &destination, &[]).host_tree_at(&file, outside_usr, &[])
            },
        )
    }
}

fn program_output(program: &str, args: &[&str]) -> String {
    stdout_of(Command::new(find_program(program)).args(args))
}

fn real_path(program: &str) -> PathBuf {
    fs::canonicalize(find_program(program)).expect("follow the program's links")
}
