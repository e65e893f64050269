//! Follows `docs/tutorial.md`: types each of its `sh` blocks into one shell, and compares what that
//! prints with the `text` block that follows it. A block with no such block must print nothing.
//!
//! Only [`INSTALL_COMMANDS`] are not run. `scripts/test` runs `scripts/setup` itself, and
//! `scripts/check-install` tests `cargo install`. The programs under test stand in for installed ones.

use std::fs::{self, File};
use std::io::Write;
use std::net::UdpSocket;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use sandstep_testkit::net::isolated;
use sandstep_testkit::{Backend, docker, wait_for};
use tempfile::TempDir;

const PAGE: &str = include_str!("../../docs/tutorial.md");
const INSTALL_COMMANDS: &str = "scripts/setup\ncargo install --locked --path .\n";
const IMAGE_PREFIX: &str = "sandstep/tutorial";
/// In the page's output, this stands for any text within one line.
const WILDCARD: char = '…';

/// Commands of the page, and the output that it shows for them.
struct Example {
    commands: String,
    output: String,
}

fn examples(page: &str) -> Vec<Example> {
    let mut examples = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n') {
            Some(("sh", commands)) => {
                examples.push(Example { commands: commands.into(), output: String::new() });
            }
            Some(("text", output)) => {
                examples.last_mut().expect("commands come before output").output += output;
            }
            _ => panic!("this block would not be tested: {block}"),
        }
    }
    examples
}

/// The widths of a table's columns depend on what is in them, so runs of spaces count as one.
fn output_matches(shown: &str, printed: &str) -> bool {
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut pairs = shown.lines().map(squeeze).zip(printed.lines().map(squeeze));
    shown.lines().count() == printed.lines().count()
        && pairs.all(|(shown, printed)| line_matches(&shown, &printed))
}

fn line_matches(shown: &str, printed: &str) -> bool {
    let Some((start, shown_rest)) = shown.split_once(WILDCARD) else { return shown == printed };
    let Some(rest) = printed.strip_prefix(start) else { return false };
    (1..=rest.len())
        .filter_map(|skipped| rest.get(skipped..))
        .any(|end| line_matches(shown_rest, end))
}

/// One shell that starts in the source directory, with an empty home directory.
struct Terminal {
    shell: Child,
    directory: TempDir,
    /// The page's image, which is removed here if the test fails before the page does it.
    image: String,
}

impl Terminal {
    fn open(image: String) -> Self {
        let directory = TempDir::new().expect("make a directory");
        let home = directory.path().join("home");
        fs::create_dir(&home).expect("make a directory");
        let screen =
            File::options().create(true).append(true).open(directory.path().join("screen"));
        let screen = screen.expect("create the file for the output");
        let programs = Path::new(env!("CARGO_BIN_EXE_sandstep")).parent().expect("a directory");
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").expect("a PATH"));
        // On the native backend, the page must work with no engine.
        let engine = match Backend::under_test() {
            Backend::Docker => docker::socket(),
            Backend::Native => directory.path().join("no-docker.sock"),
        };
        let shell = Command::new("sh")
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .env_clear()
            .env("PATH", path)
            .env("HOME", home)
            .env(Backend::VARIABLE, Backend::under_test().name())
            .env("DOCKER_HOST", format!("unix://{}", engine.display()))
            .stdin(Stdio::piped())
            .stdout(screen.try_clone().expect("share the file"))
            .stderr(screen)
            .spawn();
        Self { shell: shell.expect("start sh"), directory, image }
    }

    /// Runs the commands, the last of which must succeed, and returns what they printed.
    fn type_in(&mut self, commands: &str) -> String {
        let screen = self.directory.path().join("screen");
        let status_file = self.directory.path().join("status");
        for file in [&screen, &status_file] {
            fs::write(file, "").expect("empty the file");
        }
        let keyboard = self.shell.stdin.as_mut().expect("the shell's input");
        writeln!(keyboard, "{commands}echo $? >'{}'", status_file.display()).expect("type");

        let read = |file| fs::read_to_string(file).expect("read the file");
        // As the page says, the reader waits for a line from a program in the background.
        let starts_in_background = commands.ends_with("&\n");
        let status = wait_for(|| {
            let status = read(&status_file);
            let printed = read(&screen);
            if status.is_empty() || (starts_in_background && !printed.ends_with('\n')) {
                return Err(format!("{commands}has printed only: {printed}"));
            }
            Ok(status)
        });
        let printed = read(&screen);
        assert_eq!(status, "0\n", "{commands}printed:\n{printed}");
        printed
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // After a failure the runner may still be in the background, with containers to remove.
        if std::thread::panicking() {
            if let Some(keyboard) = &mut self.shell.stdin {
                let _ = writeln!(keyboard, "kill $!; wait");
            }
            let log = self.directory.path().join("home/sandstep-tutorial/runner.log");
            eprintln!("--- the runner's log ---\n{}", fs::read_to_string(log).unwrap_or_default());
        }
        let _ = self.shell.wait();
        let _ = Command::new("docker").args(["rmi", &self.image]).output();
    }
}

/// How many IP packets this network namespace has sent, or has refused to send for lack of a route.
fn packets_attempted() -> u64 {
    let ipv4 = fs::read_to_string("/proc/net/snmp").expect("read the kernel's counters");
    let mut rows = ipv4.lines().filter(|row| row.starts_with("Ip:")).map(str::split_whitespace);
    let names = rows.next().expect("a row of names");
    let values = rows.next().expect("a row of values");
    let ipv6 = fs::read_to_string("/proc/net/snmp6").unwrap_or_default();
    let ipv6_counters = ipv6.lines().filter_map(|row| row.split_once(char::is_whitespace));

    let mut packets = 0;
    for (name, value) in names.zip(values).chain(ipv6_counters) {
        if matches!(name.trim_start_matches("Ip6"), "OutRequests" | "OutNoRoutes") {
            packets += value.trim().parse::<u64>().expect("a count");
        }
    }
    packets
}

/// The shell and the runner are in a network namespace from which nothing leads out. Docker is not,
/// but it has no registry to ask: the image is built from scratch, and the runner never pulls a name
/// that starts with `sandstep/`.
#[test]
fn tutorial_works_as_written_and_sends_no_packet() {
    isolated(|| {
        // The image gets a name of its own, so that the image of a reader is never replaced.
        let own_prefix = format!("{IMAGE_PREFIX}-{}", std::process::id());
        let examples = examples(&PAGE.replace(IMAGE_PREFIX, &own_prefix));
        let (install, examples) = examples.split_first().unwrap();
        assert_eq!(install.commands, INSTALL_COMMANDS);

        let packets_before = packets_attempted();
        let mut terminal = Terminal::open(format!("{own_prefix}/base"));
        for Example { commands, output } in examples {
            let printed = terminal.type_in(commands);
            assert!(
                output_matches(output, &printed),
                "{commands}printed:\n{printed}\nbut the page shows:\n{output}"
            );
        }
        assert_eq!(docker::inspect("image", &terminal.image), None);
        assert_eq!(packets_attempted(), packets_before);

        // The control: even one packet on loopback would have been counted.
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.send_to(b"x", socket.local_addr().unwrap()).unwrap();
        assert!(packets_attempted() > packets_before);
    });
}

#[test]
fn output_that_differs_from_the_page_is_noticed() {
    assert!(output_matches("pushed … to  a\n", "pushed 12ab to a\n"));
    for printed in ["pushed 12ab to b\n", "pushed to a\n", "pushed 12ab to a\nmore\n", ""] {
        assert!(!output_matches("pushed … to a\n", printed), "{printed}");
    }
}
