//! A private authority, for git and in steps.
//!
//! The runner's `SSL_CERT_FILE` makes an authority of the test's stand in for the public ones.

use std::fs;
use std::path::PathBuf;

use sandstep_testkit::git::{Authority, HttpServer};
use sandstep_testkit::net::{Web, isolated};

use super::clients::{node_image, pip_image, serve_wheel};
use super::world::{GOOD, World, egress_step};
use crate::site::{Setup, assert_mentions, repository, text};
use crate::step::Step;

const EGRESS: &str = "egress = ['good.example.com']";

fn read(path: PathBuf) -> String {
    fs::read_to_string(path).expect("read an authority's file")
}

#[test]
fn curl_pip_and_node_trust_the_private_authority_beside_the_public_ones() {
    isolated(|| {
        let [private, public, stranger] = [(); 3].map(|()| Authority::generate());
        let setup = Setup::new().team(EGRESS).tables("[network]\nca_file = 'ca.pem'");
        let world = World::start_with(setup, |launch| {
            launch.file("ca.pem", read(private.ca_file())).env("SSL_CERT_FILE", public.ca_file())
        });
        for (port, authority) in [(443, &private.intermediate()), (444, &public), (445, &stranger)]
        {
            serve_wheel(&Web::https_under(&format!("{GOOD}:{port}"), authority));
        }
        let (pip, install) = pip_image();
        let install = format!("{install} --index-url $1/simple --target $(mktemp -d) demo");
        // Node adds to the roots that it was built with, so it does not get the runner's.
        for (image, client, ports) in [
            (text(&egress_step("").body["image"]).to_owned(), "get $1", "443 444"),
            (pip.build("pip"), &install, "443 444"),
            (node_image().build("node"), "node -e \"fetch('$1')\"", "443"),
        ] {
            let script = format!(
                "fetch() {{ {client}; }}
                 for port in {ports}; do fetch https://good.example.com:$port; done
                 no fetch https://good.example.com:445"
            );
            let outcome = world.run_step(&egress_step(&script).image(&image));
            assert_eq!(outcome.reached().len(), ports.split(' ').count() + 1, "{client}");
        }
    });
}

#[test]
fn git_trusts_the_private_authority_beside_the_public_ones() {
    let remote = repository();
    let [private, public, stranger] = [(); 3].map(|()| HttpServer::https(&remote));
    let table = |(name, server): (&str, &HttpServer)| {
        let url = server.url();
        let token = server.token_file();
        format!("[connections.{name}]\nteam = 'web'\nurl = {url:?}\ntoken_file = {token:?}\n")
    };
    let tables = [("private", &private), ("public", &public), ("stranger", &stranger)].map(table);
    let team = format!("ca_file = {:?}", private.ca_file());
    let setup = Setup::on(remote).team(&team).tables(&tables.concat());
    let site = setup.start_with(|launch| launch.env("SSL_CERT_FILE", public.ca_file()));
    let step = |connection| Step::shell("date +%N >> log").with("connection", connection);
    site.passes(&step("private"));
    site.passes(&step("public"));
    let refused = site.run(&step("stranger"));
    assert_mentions(&String::from_utf8_lossy(&refused.body), "certificate is not trusted");
}

#[test]
fn step_gets_only_the_certificates_and_none_in_its_workspace() {
    let [first, second] = [(); 2].map(|()| Authority::generate());
    let saved = format!("{}# a note\n{}", read(first.key_file()), read(first.ca_file()));
    let setup = Setup::new().team(&format!("{EGRESS}\nca_file = 'ca.pem'"));
    let site = setup.start_with(|launch| {
        let launch = launch.file("ca.pem", saved.replace('\n', "\r\n"));
        launch.env("SSL_CERT_FILE", second.ca_file())
    });
    let step = |script| Step::shell(script).with("network", "egress");
    let show = step(
        "cat $NODE_EXTRA_CA_CERTS $SSL_CERT_FILE; find $HOME $TMPDIR -type f
         if touch $SSL_CERT_FILE 2>/dev/null; then echo writable; fi",
    );
    let expected = [&first, &first, &second].map(|authority| read(authority.ca_file()));
    assert_eq!(site.printed(&show), expected.concat().trim());

    let file = site.runner.policy_file().with_file_name("ca.pem");
    fs::write(&file, read(first.key_file())).expect("replace the file");
    let refused = String::from_utf8_lossy(&site.run(&show).body).into_owned();
    assert_mentions(&refused, "ca.pem: it holds no certificate");
    site.passes(&Step::shell("test -z \"$SSL_CERT_FILE\""));
    fs::write(&file, read(second.ca_file())).expect("replace the file");
    assert_eq!(site.printed(&step("cat $NODE_EXTRA_CA_CERTS")), read(second.ca_file()).trim());
}

#[test]
fn teams_variables_lie_between_the_images_and_the_requests() {
    let team = "env = { PATH = '/bin:/team', INDEX = '$HOME \"x\"', MODE = 'team' }";
    let mut site = Setup::new().team(team).start();
    let script = "echo \"$PATH|$INDEX|$MODE\"";
    for step in [Step::shell(script), Step::container(script)] {
        let step = step.with("env", serde_json::json!({"MODE": "request"}));
        assert_eq!(site.printed(&step), "/bin:/team|$HOME \"x\"|request");
    }
    site.reload("MODE = 'team'", "MODE = 'reloaded'");
    assert_eq!(site.printed(&Step::shell("echo $MODE")), "reloaded");
}

#[test]
fn javas_options_name_the_trust_store_before_the_steps_own() {
    let setup = Setup::new().team(&format!("{EGRESS}\nca_file = 'ca.pem'"));
    let site =
        setup.start_with(|launch| launch.file("ca.pem", read(Authority::generate().ca_file())));
    let step = Step::container("set -- $JAVA_TOOL_OPTIONS; test -s ${1#*trustStore=}; echo $2");
    let step = step
        .with("network", "egress")
        .with("env", serde_json::json!({"JAVA_TOOL_OPTIONS": "-Xmx1g"}));
    assert_eq!(site.printed(&step), "-Xmx1g");
}
