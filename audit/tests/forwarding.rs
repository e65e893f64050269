//! What a receiver gets of the log, when it is there, slow or absent.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use sandstep_audit::{Backlog, Event, Forwarder, Kind, Receiver, Writer, files};
use tempfile::TempDir;

/// Turns a hang into a failure.
const TIMEOUT: Duration = Duration::from_secs(120);

struct Log {
    directory: TempDir,
    writer: Writer,
    forwarder: Forwarder,
}

impl Log {
    fn new(receiver: Receiver) -> Self {
        let directory = TempDir::new().unwrap();
        let forwarder = Forwarder::start(receiver, &directory.path().join("socket")).unwrap();
        let writer = Writer::open_with(directory.path(), vec![forwarder.clone()]).unwrap();
        Self { directory, writer, forwarder }
    }

    fn listen(&self) -> UnixDatagram {
        let path = self.directory.path().join("socket");
        let _ = fs::remove_file(&path);
        let socket = UnixDatagram::bind(path).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket
    }

    fn append(&mut self, command: &str) {
        let command = Some(command.to_owned());
        self.writer.append(Event { event: Kind::Started, command, ..Event::default() }).unwrap();
    }

    fn last_line(&self) -> String {
        let file = files(self.directory.path()).unwrap().pop().unwrap();
        fs::read_to_string(file).unwrap().lines().last().unwrap().to_owned()
    }
}

fn receive(socket: &UnixDatagram) -> String {
    let mut buffer = vec![0; 128 << 10];
    let length = socket.recv(&mut buffer).unwrap();
    String::from_utf8(buffer[..length].to_vec()).unwrap()
}

#[test]
fn no_text_in_an_entry_can_add_a_field_to_the_journal() {
    let mut log = Log::new(Receiver::Journal);
    let socket = log.listen();
    log.append("a\nPRIORITY=0\r\0");
    let datagram = receive(&socket);
    let names: Vec<&str> = datagram.lines().map(|line| line.split('=').next().unwrap()).collect();
    assert_eq!(names.join(" "), "SYSLOG_IDENTIFIER SYSLOG_FACILITY PRIORITY SANDSTEP_SEQ MESSAGE");
    assert!(datagram.ends_with(&format!("\nMESSAGE={}\n", log.last_line())), "{datagram}");
}

#[test]
fn long_entry_comes_in_parts_that_join_to_its_line() {
    let mut log = Log::new(Receiver::Syslog);
    let socket = log.listen();
    let mut random = fastrand::Rng::with_seed(21);
    for seq in 1..=20 {
        let length = random.usize(8000..20_000);
        let characters = (0..length).filter_map(|_| random.choice([' ', 'é', '😀', ']', '\n']));
        log.append(&String::from_iter(characters));

        let line = log.last_line();
        let mut joined = String::new();
        let mut number = 0;
        while joined.len() < line.len() {
            number += 1;
            let datagram = receive(&socket);
            assert!(datagram.len() < 8000);
            let (head, part) = datagram.split_once(" [").unwrap();
            assert!(head.contains(&format!(": entry {seq} part {number}/")), "{head}");
            joined += part.strip_suffix(']').unwrap();
            assert_eq!(head.ends_with(&format!("/{number}")), joined == line);
        }
        assert_eq!(joined, line);
    }
}

#[test]
fn receiver_that_starts_late_or_restarts_misses_nothing() {
    let mut log = Log::new(Receiver::Syslog);
    for command in ["before its start", "during its restart"] {
        log.append(command);
        let expected = format!("<86>sandstep-audit[{}]: {}", std::process::id(), log.last_line());
        assert_eq!(receive(&log.listen()), expected);
    }
    log.forwarder.close(TIMEOUT);
    assert_eq!(log.forwarder.backlog(), Backlog { waiting: 0, missed: 0 });
}

#[test]
fn full_receiver_blocks_no_entry_and_what_it_missed_is_counted_and_shows_in_seq() {
    const ENTRIES: u64 = 160;
    let mut log = Log::new(Receiver::Journal);
    let socket = log.listen();
    for _ in 0..ENTRIES {
        log.append(&"x".repeat(60 << 10));
    }
    let missed = log.forwarder.backlog().missed;
    assert!(missed > 0);

    let mut numbers: Vec<u64> = Vec::new();
    while numbers.last() != Some(&ENTRIES) {
        let datagram = receive(&socket);
        let seq = datagram.lines().find_map(|line| line.strip_prefix("SANDSTEP_SEQ="));
        numbers.push(seq.unwrap().parse().unwrap());
    }
    assert!(numbers.is_sorted(), "{numbers:?}");
    assert_eq!(numbers.len() as u64 + missed, ENTRIES);
}
