//! A DNS server that remembers what it was asked. It shares no code with the runner's.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex, MutexGuard};

const A: u8 = 1;
const CNAME: u8 = 5;
const AAAA: u8 = 28;
const NOERROR: u8 = 0;
const FORMERR: u8 = 1;
const SERVFAIL: u8 = 2;
const NXDOMAIN: u8 = 3;

/// Serves A, AAAA and CNAME records over UDP, each with a TTL of one second.
pub struct Dns {
    address: SocketAddr,
    zone: Arc<Mutex<Zone>>,
}

#[derive(Default)]
struct Zone {
    records: HashMap<String, Vec<String>>,
    asked: Vec<String>,
    edns: Edns,
}

/// What a server does with a query that has EDNS.
#[derive(Clone, Copy, Debug, Default)]
pub enum Edns {
    /// It answers as if the query had none.
    #[default]
    Ignored,
    /// It answers FORMERR, with no question section.
    Rejected,
    /// It does not answer.
    Dropped,
}

impl Dns {
    /// A name that gets SERVFAIL.
    pub const BROKEN: &str = "broken.example.com";

    /// Listens on `IP:PORT`.
    pub fn serve(address: &str) -> Self {
        let socket = UdpSocket::bind(address).expect("bind the DNS server");
        let dns = Self { address: socket.local_addr().expect("its address"), zone: Arc::default() };
        let zone = dns.zone.clone();
        std::thread::spawn(move || {
            let mut query = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut query) {
                let reply = zone.lock().expect("lock").answer(&query[..length]);
                let _ = reply.map(|reply| socket.send_to(&reply, client));
            }
        });
        dns
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Gives a name these addresses, or makes it an alias of one other name.
    pub fn set(&self, name: &str, values: &[&str]) {
        self.zone().records.insert(name.into(), values.iter().map(ToString::to_string).collect());
    }

    /// Changes what it does with a query that has EDNS.
    pub fn treat_edns(&self, edns: Edns) {
        self.zone().edns = edns;
    }

    /// Every name that it was asked about, in lower case, once each and sorted.
    pub fn asked(&self) -> Vec<String> {
        let mut names = self.zone().asked.clone();
        names.sort();
        names.dedup();
        names
    }

    fn zone(&self) -> MutexGuard<'_, Zone> {
        self.zone.lock().expect("lock")
    }
}

impl Zone {
    fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let mut labels = Vec::new();
        let mut offset = 12;
        while let length @ 1.. = usize::from(*query.get(offset)?) {
            labels.push(
                String::from_utf8_lossy(query.get(offset + 1..=offset + length)?).to_lowercase(),
            );
            offset += 1 + length;
        }
        let name = labels.join(".");
        let kind = *query.get(offset + 2)?;
        self.asked.push(name.clone());

        let has_additional_records = query[11] > 0;
        match self.edns {
            Edns::Rejected if has_additional_records => {
                return Some([&[query[0], query[1], 0x81, 0x80 | FORMERR], &[0; 8][..]].concat());
            }
            Edns::Dropped if has_additional_records => return None,
            _ => {}
        }

        let code = if self.records.contains_key(&name) {
            NOERROR
        } else if name == Dns::BROKEN {
            SERVFAIL
        } else {
            NXDOMAIN
        };
        let answers = self.records_of(&name, kind);
        let header = [query[0], query[1], 0x81, 0x80 | code, 0, 1, 0, answers.len() as u8];
        Some([&header, &[0; 4][..], query.get(12..offset + 5)?, &answers.concat()].concat())
    }

    fn records_of(&self, name: &str, wanted: u8) -> Vec<Vec<u8>> {
        let record = |kind, data: &[u8]| {
            [&encode(name), &[0, kind, 0, 1, 0, 0, 0, 1, 0, data.len() as u8][..], data].concat()
        };
        let values = self.records.get(name).into_iter().flatten();
        let records = values.flat_map(|value| match value.parse() {
            Ok(IpAddr::V4(address)) if wanted == A => vec![record(A, &address.octets())],
            Ok(IpAddr::V6(address)) if wanted == AAAA => vec![record(AAAA, &address.octets())],
            Ok(_) => Vec::new(),
            Err(_) => {
                [vec![record(CNAME, &encode(value))], self.records_of(value, wanted)].concat()
            }
        });
        records.collect()
    }
}

fn encode(name: &str) -> Vec<u8> {
    let labels = name.split('.').chain([""]);
    labels.flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat()).collect()
}
