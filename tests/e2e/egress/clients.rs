//! Real clients, unmodified and with no proxy settings.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sandstep_testkit::Image;
use sandstep_testkit::git::{GitDaemon, HttpServer, SshServer};
use sandstep_testkit::net::{Web, isolated};

use super::world::{BAD, GOOD, World, egress_step, tools};
use crate::site::{assert_mentions, repository};
use crate::step::Step;

const WHEEL: &str = "demo-1.0-py3-none-any.whl";
const MAKE_WHEEL: &str = r#"
import io, sys, zipfile
wheel = io.BytesIO()
with zipfile.ZipFile(wheel, "w") as files:
    files.writestr("demo.py", "print('installed')")
    files.writestr("demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
    files.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    files.writestr("demo-1.0.dist-info/RECORD", "")
sys.stdout.buffer.write(wheel.getvalue())
"#;

/// Runs `fetch HOST`, a shell function, for an allowed name and for another with the same server.
fn assert_only_allowed_name_works(
    world: &World,
    image: &Image,
    name: &str,
    script: &str,
    expected: &str,
) {
    let script = format!("{script}\nfetch good.example.com; no fetch neighbour.example.com");
    let outcome = world.run_step(&egress_step(&script).image(&image.build(name)));
    assert_mentions(&outcome.printed, expected);
    assert_eq!(outcome.refused(), ["neighbour.example.com not_listed"], "{script}");
    assert_eq!(world.dns.asked(), ["good.example.com"]);
}

fn save(path: &str, content: &str) -> String {
    format!("(umask 077; cat >{path}) <<'END'\n{}\nEND\n", content.trim())
}

fn python(code: &str) -> Vec<u8> {
    let output = Command::new("/usr/bin/python3").args(["-I", "-c", code]).output();
    output.ok().filter(|output| output.status.success()).expect("run python3").stdout
}

fn entries(directory: impl AsRef<Path>) -> impl Iterator<Item = (String, PathBuf)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
}

/// Makes `index` a package index that has `demo`.
pub fn serve_wheel(index: &Web) {
    index.put("/simple/demo/", format!("<!DOCTYPE html><a href='/{WHEEL}'>{WHEEL}</a>"));
    index.put(&format!("/{WHEEL}"), python(MAKE_WHEEL));
}

/// Python with pip, and the start of a command that installs.
pub fn pip_image() -> (Image, String) {
    let library = python("import os; print(os.path.dirname(os.__file__), end='')");
    let unneeded = ["config-", "test", "site", "EXTERNALLY", "lib2to3", "pydoc_data"];
    let modules = entries(String::from_utf8_lossy(&library).into_owned())
        .filter(|(name, _)| name == "site.py" || !unneeded.iter().any(|u| name.starts_with(u)));
    let pip = entries("/usr/share/python-wheels").find(|(name, _)| name.starts_with("pip-"));
    let (_, pip) = pip.expect("pip's wheel (try `scripts/setup --tests`)");
    let image = Image::busybox().program("python3").host_tree(&pip);
    let image = modules.fold(image, |image, (_, path)| image.host_tree(path));
    let options = "-q --disable-pip-version-check --retries 0";
    (image, format!("python3 {}/pip install {options}", pip.display()))
}

pub fn node_image() -> Image {
    // Debian's Node keeps some of its built-in modules in files.
    let built_in = ["acorn", "acorn-walk", "cjs-module-lexer", "minimatch", "undici"];
    let modules = entries("/usr/share/nodejs").filter(|(name, _)| built_in.contains(&&**name));
    let image = Image::busybox().program("node");
    modules.fold(image, |image, (_, path)| image.host_tree(path))
}

#[test]
fn curl_wget_and_musl_reach_an_allowed_name_and_no_other() {
    isolated(|| {
        let world = World::start("egress = ['good.example.com']");
        let http = Web::http(&format!("{GOOD}:80"));
        let https = Web::https(&format!("{GOOD}:443"));
        let trust = save("/tmp/ca", &https.certificate);
        let image = tools();
        for client in [
            "get http://$1/",
            "get --http2 http://$1/",
            "get --cacert /tmp/ca https://$1/",
            "get --cacert /tmp/ca --tls-max 1.2 https://$1/",
            "wget -qO- http://$1/",
            "probe get $1 80",
        ] {
            let script = format!("{trust}fetch() {{ {client}; }}");
            assert_only_allowed_name_works(
                &world,
                &image,
                "network",
                &script,
                "hello good.example.com",
            );
        }
        assert_eq!([http.hosts(), https.hosts()].concat(), ["good.example.com"; 6]);
    });
}

#[test]
fn git_and_ssh_reach_an_allowed_name_and_no_other() {
    isolated(|| {
        let world = World::start("egress = ['good.example.com']\nprivate_ranges = ['127.0.0.1']");
        world.dns.set("good.example.com", &["127.0.0.1"]);
        world.dns.set("neighbour.example.com", &["127.0.0.1"]);
        let remote = repository();
        let daemon = GitDaemon::serve(&remote);
        let ssh = SshServer::serve(&remote);
        let http = HttpServer::http(&remote);
        let https = HttpServer::https_named(&remote, "DNS:*.example.com");

        let helpers = ["http", "https"].map(|name| format!("/usr/lib/git-core/git-remote-{name}"));
        let image = Image::busybox().program("git").program("ssh");
        let image = helpers.iter().fold(image, Image::host_tree);
        let read = |path| fs::read_to_string(path).expect("read a fixture's file");
        let files = [
            save("/tmp/ca", &read(https.ca_file())),
            save("/tmp/key", &read(ssh.key_file())),
            save("/tmp/known", &format!("* {}", ssh.host_key())),
        ];
        let with_token = |url: String| url.replace("://", &format!("://x:{}@", HttpServer::TOKEN));
        for url in [daemon.url(), with_token(http.url()), with_token(https.url()), ssh.url()] {
            let script = format!(
                "{}export GIT_SSL_CAINFO=/tmp/ca
                 export GIT_SSH_COMMAND='ssh -i /tmp/key -o UserKnownHostsFile=/tmp/known'
                 fetch() {{ git clone -q {} $1 && cat $1/README.md; }}",
                files.concat(),
                url.replace("127.0.0.1", "$1"),
            );
            assert_only_allowed_name_works(&world, &image, "git-network", &script, "hello");
        }
    });
}

#[test]
fn pip_installs_from_an_allowed_index_and_no_other() {
    isolated(|| {
        let world = World::start("egress = ['good.example.com']");
        let index = Web::https(&format!("{GOOD}:443"));
        serve_wheel(&index);
        let (image, install) = pip_image();
        let script = format!(
            "{}fetch() {{
                {install} --cert /tmp/ca \
                    --index-url https://$1/simple --target $1 demo && python3 $1/demo.py
            }}",
            save("/tmp/ca", &index.certificate),
        );
        assert_only_allowed_name_works(&world, &image, "pip", &script, "installed");
        assert_eq!(index.hosts(), ["good.example.com"; 2]);
    });
}

#[test]
fn node_fetches_from_an_allowed_name_and_no_other() {
    isolated(|| {
        let world = World::start("egress = ['good.example.com']");
        let http = Web::http(&format!("{GOOD}:80"));
        let https = Web::https(&format!("{GOOD}:443"));
        let script = format!(
            "{}fetch() {{
                NODE_EXTRA_CA_CERTS=/tmp/ca node --input-type=module -e \"
                    for (const scheme of ['http', 'https'])
                        console.log(await (await fetch(scheme + '://$1/')).text())\"
            }}",
            save("/tmp/ca", &https.certificate),
        );
        assert_only_allowed_name_works(
            &world,
            &node_image(),
            "node",
            &script,
            "hello good.example.com",
        );
        assert_eq!([http.hosts(), https.hosts()].concat(), ["good.example.com"; 2]);
    });
}

#[test]
fn failed_step_learns_what_was_refused() {
    isolated(|| {
        let world = World::start("egress = ['good.example.com']");
        let [good, bad] = [GOOD, BAD].map(|address| Web::http(&format!("{address}:80")));
        good.put("/large", vec![b'x'; 1 << 20]);
        let script = "for n in 1 2; do wget -qO/dev/null http://good.example.com/large; done
                      wget -qO- http://bad.example.com/ 2>/dev/null";
        let output = world.site.fails(&Step::shell(script).with("network", "egress"));
        assert_mentions(&output["summary"].to_string(), "bad.example.com");

        let reached = &output["egress"]["reached"][0];
        let refused = &output["egress"]["refused"][0];
        assert_eq!((&reached["port"], &reached["connections"]), (&80.into(), &2.into()));
        let bytes = |field: &str| reached[field].as_u64().expect("a count");
        assert!((2 << 20..(2 << 20) + 500).contains(&bytes("bytesReceived")), "{reached}");
        assert!((100..500).contains(&bytes("bytesSent")), "{reached}");
        assert_eq!(refused["reason"], "not_listed");
        assert_eq!(bad.server.connections(), 0);
    });
}
