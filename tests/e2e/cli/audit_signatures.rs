//! `sandstep audit --verify --key`, on logs that a real runner signed and that a forger then changed.

use std::fs;
use std::path::PathBuf;

use sandstep_audit::{Event, Kind, Writer};
use sandstep_testkit::{Signal, wait_for};
use serde_json::Value;

use super::recorded::log_of;
use super::user::{Printed, Run, User};
use crate::delivery::fixture::Key;
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::Step;

const MANUAL: &str = include_str!("../../../docs/audit.md");

struct SignedSite {
    site: Site,
    key: Key,
    user: User,
}

impl SignedSite {
    /// A runner that has run the step `echo 111`.
    fn start(interval: &str) -> Self {
        let key = Key::new();
        let site = Setup::new().start_with(|launch| {
            launch.arg("--audit-key").arg(key.file()).arg("--audit-sign-interval").arg(interval)
        });
        site.result(&Step::container("echo 111"));
        Self { site, key, user: User::new() }
    }

    fn file(&self) -> PathBuf {
        self.site.runner.state_dir().join("audit/000000000001.jsonl")
    }

    #[track_caller]
    fn verify(&self, flags: &[&str], status: i32) -> Printed {
        let mut command = self.user.sandstep(&["audit", "--verify", "--key"]);
        command.arg(self.key.file().with_extension("pub")).arg("--log").arg(self.file());
        command.args(flags).exits(status)
    }

    /// Does what someone with no key can: changes the step's command, and computes the hashes again.
    fn rewrite(&self, keeps_signatures: bool) {
        let log = log_of(&self.site);
        let lines: Vec<&str> = log.split_inclusive('\n').collect();
        let first_change = lines.iter().position(|line| line.contains("echo 111")).expect("a step");
        self.cut_after(first_change);
        let mut writer = Writer::open(self.file().parent().expect("a parent")).expect("open it");
        for line in &lines[first_change..] {
            let event: Event =
                serde_json::from_str(&line.replace("echo 111", "echo 999")).expect("an entry");
            if keeps_signatures || event.event != Kind::Signature {
                writer.append(event).expect("append it");
            }
        }
        // The hashes alone do not show it.
        self.user.sandstep(&["audit", "--verify", "--log"]).arg(self.file()).exits(0);
    }

    fn cut_after(&self, entries: usize) {
        let kept: String = log_of(&self.site).split_inclusive('\n').take(entries).collect();
        fs::write(self.file(), kept).expect("write the log");
    }

    fn last_entry(&self) -> Value {
        self.site.audit().pop().expect("an entry")
    }
}

#[test]
fn head_is_signed_at_intervals_and_at_the_stop_and_ssh_keygen_agrees() {
    let mut signed = SignedSite::start("1s");
    // Two in a row show that an idle runner signs too.
    wait_for(|| {
        let log = log_of(&signed.site);
        let is_signed = log.lines().rev().take(2).all(|line| line.contains("SSH SIGNATURE"));
        if is_signed { Ok(()) } else { Err(log) }
    });
    signed.verify(&["--signed-since", "1h"], 0);
    assert_mentions(&signed.verify(&["--closed"], 1).stderr, "does not end in a closing signature");

    signed.site.runner.restart();
    signed.site.runner.stop(Signal::SIGTERM);
    let last = signed.last_entry();
    let report = signed.verify(&["--closed", "--json"], 0).json();
    assert_eq!(report["signatures"]["unsignedTail"], 0);
    assert_eq!(report["signatures"]["last"]["time"], last["time"]);

    let table = |flags: &[&str]| {
        signed.user.sandstep(&["audit", "--log"]).arg(signed.file()).args(flags).exits(0).stdout
    };
    assert_mentions(&table(&["--event", "signature"]), "closes the log");
    assert!(!table(&[]).contains("signature"));

    let signed_text = "sandstep-audit 1 SEQ TIME PREV SINCE CLOSING";
    assert_mentions(MANUAL, signed_text);
    let signed_text = signed_text
        .replace("SEQ", &last["seq"].to_string())
        .replace("TIME", text(&last["time"]))
        .replace("PREV", text(&last["prev"]))
        .replace("SINCE", &last["signature"]["since"].to_string())
        .replace("CLOSING", "true");
    signed.user.write("text", signed_text + "\n");
    signed.user.write("signature", text(&last["signature"]["ssh"]));
    let script =
        "ssh-keygen -Y verify -n sandstep-audit -I runner@example.com -f \"$0\" -s signature <text";
    signed.user.command("sh").args(["-c", script, &signed.key.allowed_signers()]).exits(0);

    signed.key = Key::new();
    assert_mentions(&signed.verify(&[], 1).stderr, "not among the given keys");
}

#[test]
fn rewritten_log_shows_even_after_the_runner_has_signed_on_top_of_it() {
    let mut signed = SignedSite::start("24h");
    signed.site.runner.stop(Signal::SIGTERM);
    signed.verify(&["--closed"], 0);

    signed.rewrite(true);
    assert_mentions(&signed.verify(&[], 1).stderr, "the signature in entry 5 does not fit");

    signed.cut_after(4);
    assert_mentions(&signed.verify(&[], 0).stdout, "2, from entry 3 on; no signature covers them");
    signed.verify(&["--closed"], 1);

    signed.site.runner.restart();
    signed.site.runner.stop(Signal::SIGTERM);
    assert_mentions(&signed.verify(&["--closed"], 1).stderr, "entries 3 to 4 unsigned");
}

#[test]
fn log_with_every_signature_removed_fails() {
    let mut signed = SignedSite::start("24h");
    signed.site.runner.stop(Signal::SIGTERM);
    signed.rewrite(false);
    signed.cut_after(1);
    assert_mentions(&signed.verify(&[], 1).stderr, "no entry has a sound signature");
    signed.site.runner.restart();
    assert_mentions(&signed.verify(&[], 1).stderr, "entries 1 to 1 unsigned");
}

#[test]
fn cut_just_after_a_signature_shows_in_its_time_or_against_a_later_head() {
    let mut signed = SignedSite::start("24h");
    signed.site.runner.stop(Signal::SIGTERM);
    let head = signed.last_entry();
    let demands = [["--signed-since", text(&head["time"])], ["--expect", text(&head["hash"])]];
    for demand in &demands {
        signed.verify(demand, 0);
    }

    signed.cut_after(2);
    assert_mentions(&signed.verify(&[], 0).stdout, "last signed       entry 2");
    for demand in &demands {
        assert_mentions(&signed.verify(demand, 1).stderr, "cut short");
    }
    signed.site.runner.restart();
    assert_mentions(&signed.verify(&[], 1).stderr, "at entry 3 on a log that was not closed");
}

#[test]
fn crash_fails_the_check_until_the_last_hash_before_it_is_vouched_for() {
    let mut signed = SignedSite::start("24h");
    let before_the_crash = signed.last_entry();
    signed.site.runner.stop(Signal::SIGKILL);
    signed.site.runner.restart();
    let after_the_crash = signed.last_entry();
    let hash = text(&after_the_crash["hash"]);
    let last = before_the_crash["seq"].as_u64().unwrap();
    let advice = format!("--accept-seam the hash that entry {last} has");
    assert_mentions(&signed.verify(&[], 1).stderr, &advice);
    signed.verify(&["--expect", hash], 1);
    signed.verify(&["--accept-seam", hash], 1);
    let accepted = signed.verify(&["--accept-seam", text(&before_the_crash["hash"])], 0);
    assert_mentions(&accepted.stderr, &format!("seam at entry {} is accepted", last + 1));
}

#[test]
fn runner_does_not_start_with_a_key_that_cannot_sign() {
    let key = Key::new();
    let launch = Setup::new().launch().arg("--audit-key").arg(key.file().with_extension("pub"));
    let stderr = launch.try_start().err().unwrap().stderr;
    assert_mentions(&stderr, "--audit-key /");
    assert_mentions(&stderr, "is not a private Ed25519");
}
