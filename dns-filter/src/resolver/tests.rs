//! The host's files, and upstreams on loopback that answer badly.

use std::net::IpAddr;

use hickory_resolver::proto::op::{Message, ResponseCode};
use hickory_resolver::proto::rr::{RData, Record};
use tokio::net::UdpSocket;

use super::*;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

#[derive(Clone, Copy)]
enum Says {
    Address,
    Code(ResponseCode),
    Nothing,
}

const EMPTY: Says = Says::Code(ResponseCode::NoError);
const UNKNOWN: Says = Says::Code(ResponseCode::NXDomain);
const FAILURE: Says = Says::Code(ResponseCode::ServFail);

async fn serve(socket: UdpSocket, says: [Says; 2]) {
    let [a, aaaa] = says;
    let mut buffer = [0; 512];
    while let Ok((length, client)) = socket.recv_from(&mut buffer).await {
        let request = Message::from_vec(&buffer[..length]).unwrap();
        let query = request.queries[0].clone();
        let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
        match if query.query_type == RecordType::A { a } else { aaaa } {
            Says::Address => {
                let data = RData::A(ADDRESS.into());
                reply.add_answer(Record::from_rdata(query.name.clone(), 60, data));
            }
            Says::Code(code) => reply.metadata.response_code = code,
            Says::Nothing => continue,
        }
        reply.add_query(query);
        socket.send_to(&reply.to_vec().unwrap(), client).await.unwrap();
    }
}

/// Looks a name up at servers that each say one thing for A and one for AAAA. Asserts that no server
/// is asked after one that has given an address or "no such name".
async fn look_up(servers: &[[Says; 2]]) -> Result<Vec<IpAddr>, LookupError> {
    let mut settings = Settings::from_resolv_conf(b"nameserver 127.0.0.1\noptions timeout:30\n");
    settings.servers.clear();
    let mut must_not_be_asked = Vec::new();
    let mut is_settled = false;
    for says in servers {
        let socket = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        socket.set_nonblocking(true).unwrap();
        settings.servers.extend(Settings::single_server(socket.local_addr().unwrap()).servers);
        if is_settled {
            must_not_be_asked.push(socket);
        } else {
            tokio::spawn(serve(UdpSocket::from_std(socket).unwrap(), *says));
            is_settled = matches!(says[0], Says::Address | Says::Code(ResponseCode::NXDomain));
        }
    }

    let mut resolver = Resolver::from_settings(settings, b"").unwrap();
    // Only a server that never answers gets a short timeout, so no answer has to beat one.
    if matches!(servers[0], [Says::Nothing, Says::Nothing]) {
        resolver.server_timeout = Duration::from_millis(10);
    }
    let outcome = resolver.resolve(&HostName::parse("db.example.com").unwrap()).await;
    for socket in must_not_be_asked {
        assert!(socket.recv(&mut [0]).is_err(), "a later server was asked");
    }
    outcome.map(|resolved| resolved.addresses)
}

#[tokio::test]
async fn hosts_file_answers_without_a_query() {
    let server = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let file = b"# caf\xe9\n192.0.2.1 DB.example.com db\n";
    let settings = Settings::single_server(server.local_addr().unwrap());
    let resolver = Resolver::from_settings(settings, file).unwrap();
    for name in ["db.example.com", "db"] {
        let found = resolver.resolve(&HostName::parse(name).unwrap()).await.unwrap();
        assert_eq!(found.addresses, [ADDRESS]);
    }
    server.set_nonblocking(true).unwrap();
    assert!(server.recv(&mut [0]).is_err());
}

#[test]
fn resolv_conf_gives_its_servers_whatever_else_it_holds() {
    for (file, server) in [
        ("nameserver 127.0.0.53\noptions edns0 trust-ad\nsearch .\n", [127, 0, 0, 53]),
        ("search a..example\nnameserver 127.0.0.53\n", [127, 0, 0, 53]),
        ("nameserver 127.0.0.53\noptions timeout:0\n", [127, 0, 0, 53]),
        ("", [127, 0, 0, 1]),
    ] {
        let Settings { servers, options } = Settings::from_resolv_conf(file.as_bytes());
        assert_eq!(servers[0].ip, IpAddr::from(server), "{file}");
        assert!(!options.timeout.is_zero(), "{file}");
    }
}

#[tokio::test]
async fn later_server_is_asked_only_if_the_earlier_fails() {
    let knows = [Says::Address, EMPTY];
    let found = Ok(vec![ADDRESS.into()]);
    assert_eq!(look_up(&[knows, [UNKNOWN; 2]]).await, found);
    assert_eq!(look_up(&[[UNKNOWN; 2], knows]).await, Err(LookupError::NoSuchName));
    for broken in [FAILURE, Says::Code(ResponseCode::Refused), Says::Nothing] {
        assert_eq!(look_up(&[[broken; 2], knows]).await, found);
    }
}

#[tokio::test]
async fn name_has_no_address_only_if_the_upstream_says_so_of_both_families() {
    assert_eq!(look_up(&[[EMPTY, EMPTY]]).await, Err(LookupError::NoAddress));
    assert_eq!(look_up(&[[EMPTY, FAILURE]]).await, Err(LookupError::UpstreamFailed));
    assert_eq!(look_up(&[[UNKNOWN, Says::Nothing]]).await, Err(LookupError::NoSuchName));
}
