//! The host's files, and upstreams on loopback that answer badly.

use hickory_resolver::proto::op::{Message, ResponseCode};
use hickory_resolver::proto::rr::{RData, Record};
use tokio::net::UdpSocket;
use tokio::time::sleep;

use super::*;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

#[derive(Clone, Copy)]
enum Says {
    /// After a pause, which lets any other server get ahead.
    Address,
    Code(ResponseCode),
    Nothing,
}

const EMPTY: Says = Says::Code(ResponseCode::NoError);
const UNKNOWN: Says = Says::Code(ResponseCode::NXDomain);
const FAILURE: Says = Says::Code(ResponseCode::ServFail);

async fn serve(socket: UdpSocket, [a, aaaa]: [Says; 2]) {
    let mut buffer = [0; 512];
    while let Ok((length, client)) = socket.recv_from(&mut buffer).await {
        let request = Message::from_vec(&buffer[..length]).unwrap();
        let query = request.queries[0].clone();
        let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
        match if query.query_type == RecordType::A { a } else { aaaa } {
            Says::Address => {
                sleep(Duration::from_millis(50)).await;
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

/// Looks a name up at servers that each say one thing for A and one for AAAA.
async fn look_up(servers: &[[Says; 2]]) -> Result<Vec<IpAddr>, Missing> {
    let mut configs = Vec::new();
    for says in servers {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        configs.extend_from_slice(only(socket.local_addr().unwrap()).0.name_servers());
        tokio::spawn(serve(socket, *says));
    }
    let options = read_conf(b"nameserver 127.0.0.1\noptions timeout:1\n").1;
    let conf = (ResolverConfig::from_name_servers(configs), options);
    let resolver = Resolver::with(conf, b"").unwrap();
    resolver.resolve(&HostName::parse("db.example.com").unwrap()).await.map(|f| f.addresses)
}

#[tokio::test]
async fn hosts_file_answers_without_a_query() {
    let server = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let file = b"# caf\xe9\n192.0.2.1 DB.example.com db\n";
    let resolver = Resolver::with(only(server.local_addr().unwrap()), file).unwrap();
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
        let (config, options) = read_conf(file.as_bytes());
        assert_eq!(config.name_servers()[0].ip, IpAddr::from(server), "{file}");
        assert!(!options.timeout.is_zero(), "{file}");
    }
}

#[tokio::test]
async fn later_server_is_asked_only_if_the_earlier_fails() {
    let (knows, found) = ([Says::Address, EMPTY], Ok(vec![ADDRESS.into()]));
    assert_eq!(look_up(&[knows, [UNKNOWN; 2]]).await, found);
    assert_eq!(look_up(&[[UNKNOWN; 2], knows]).await, Err(Missing::NoSuchName));
    for broken in [FAILURE, Says::Code(ResponseCode::Refused), Says::Nothing] {
        assert_eq!(look_up(&[[broken; 2], knows]).await, found);
    }
}

#[tokio::test]
async fn name_has_no_address_only_if_the_upstream_says_so_of_both_families() {
    assert_eq!(look_up(&[[EMPTY, EMPTY]]).await, Err(Missing::NoAddress));
    assert_eq!(look_up(&[[EMPTY, FAILURE]]).await, Err(Missing::Failed));
    assert_eq!(look_up(&[[UNKNOWN, Says::Nothing]]).await, Err(Missing::NoSuchName));
}
