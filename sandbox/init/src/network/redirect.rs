//! Adds the nftables rules that send the sandbox's DNS queries and TCP connections to the runner's
//! sockets, and drop its other outbound packets. In the language of `nft`, the rules are:
//!
//! ```text
//! chain redirect { type nat hook output priority -100
//!     ip daddr != SANDBOX_ADDRESS udp dport 53 redirect to :DNS_PORT
//!     ip daddr != SANDBOX_ADDRESS tcp dport 53 redirect to :DNS_PORT
//!     ip daddr != SANDBOX_ADDRESS ip daddr != 127.0.0.0/8 meta l4proto tcp redirect to :RELAY_PORT }
//! chain refuse { type filter hook output priority 0
//!     ip daddr != SANDBOX_ADDRESS ip daddr != 127.0.0.0/8 drop }
//! ```

use std::io;

use netlink_packet_core::{DefaultNla, NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE};
use netlink_packet_netfilter::nftables::{
    ChainAttribute, ChainMessage, Cmp, DataAttribute, Expressions, Hook, HookNumber, Immediate,
    InetHookNumber, Meta, MetaKey, NfTablesMessage, Operator, Payload, Register, RuleAttribute,
    RuleMessage, TableAttribute, TableMessage, Verdict, VerdictAttribute,
};
use netlink_packet_netfilter::none::ControlMessage;
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterProtoFamily};
use nix::libc::{IPPROTO_TCP, IPPROTO_UDP, NF_DROP, NFNL_SUBSYS_NFTABLES};
use nix::sys::socket::SockProtocol;

use super::addresses::{DNS_PORT, RELAY_PORT, SANDBOX_ADDRESS};
use super::netlink::Batch;

const TABLE: &str = "sandstep";
const NETWORK_HEADER: u32 = 1;
const TRANSPORT_HEADER: u32 = 2;
/// Where the IPv4 header has the destination address.
const DESTINATION_ADDRESS_OFFSET: u32 = 16;
/// Where the TCP and UDP headers have the destination port.
const DESTINATION_PORT_OFFSET: u32 = 2;
const NFTA_REDIR_REG_PROTO_MIN: u16 = 1;

/// One condition or one action of a rule.
type Clause = Vec<Expressions>;

pub fn add() -> io::Result<()> {
    let table = TableMessage { attributes: vec![TableAttribute::Name(TABLE.into())] };
    let dns_over = |protocol_number| {
        [not_to_sandbox_address(), protocol(protocol_number), to_port(53), redirect_to(DNS_PORT)]
    };
    let other_tcp = [
        not_to_sandbox_address(),
        not_to_loopback(),
        protocol(IPPROTO_TCP),
        redirect_to(RELAY_PORT),
    ];
    let changes = [
        NfTablesMessage::NewTable(table),
        chain("redirect", "nat", -100),
        rule("redirect", dns_over(IPPROTO_UDP)),
        rule("redirect", dns_over(IPPROTO_TCP)),
        rule("redirect", other_tcp),
        // When a datagram is dropped here, its `send` fails, so a QUIC client tries TCP at once.
        chain("refuse", "filter", 0),
        rule("refuse", [not_to_sandbox_address(), not_to_loopback(), drop_packet()]),
    ];

    let mut batch = Batch::default();
    batch.push(batch_marker(ControlMessage::BatchBegin), 0);
    for change in changes {
        let header = NetfilterHeader::new(NetfilterProtoFamily::IPv4, 0, 0);
        batch.push(NetfilterMessage::new(header, change), NLM_F_ACK | NLM_F_CREATE | NLM_F_APPEND);
    }
    batch.push(batch_marker(ControlMessage::BatchEnd), 0);
    batch.send(SockProtocol::NetlinkNetFilter)
}

/// The kernel applies all of the changes between two markers, or none of them.
fn batch_marker(marker: ControlMessage) -> NetfilterMessage {
    let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, NFNL_SUBSYS_NFTABLES as u16);
    NetfilterMessage::new(header, marker)
}

fn chain(name: &str, kind: &str, priority: i32) -> NfTablesMessage {
    let output = Hook::Number(HookNumber::Inet(InetHookNumber::LocalOut));
    let attributes = vec![
        ChainAttribute::Table(TABLE.into()),
        ChainAttribute::Name(name.into()),
        ChainAttribute::Type(kind.into()),
        ChainAttribute::Hook(vec![output, Hook::Priority(priority.cast_unsigned())]),
    ];
    NfTablesMessage::NewChain(ChainMessage { attributes })
}

fn rule(chain: &str, clauses: impl IntoIterator<Item = Clause>) -> NfTablesMessage {
    let attributes = vec![
        RuleAttribute::Table(TABLE.into()),
        RuleAttribute::Chain(chain.into()),
        RuleAttribute::Expressions(clauses.into_iter().flatten().map(Into::into).collect()),
    ];
    NfTablesMessage::NewRule(RuleMessage { attributes })
}

fn not_to_sandbox_address() -> Clause {
    match_bytes(
        NETWORK_HEADER,
        DESTINATION_ADDRESS_OFFSET,
        Operator::NotEqual,
        &SANDBOX_ADDRESS.octets(),
    )
}

/// Compares only the first byte of the address, which is how `127.0.0.0/8` is matched.
fn not_to_loopback() -> Clause {
    match_bytes(NETWORK_HEADER, DESTINATION_ADDRESS_OFFSET, Operator::NotEqual, &[127])
}

fn to_port(number: u16) -> Clause {
    match_bytes(TRANSPORT_HEADER, DESTINATION_PORT_OFFSET, Operator::Equal, &number.to_be_bytes())
}

fn protocol(number: i32) -> Clause {
    let load = vec![Meta::Key(MetaKey::L4Proto), Meta::DestinationRegister(Register::Reg1)];
    vec![Expressions::Meta(load), compare(Operator::Equal, &[number as u8])]
}

/// Compares `value` with the packet's bytes at `offset` in `header`.
fn match_bytes(header: u32, offset: u32, operator: Operator, value: &[u8]) -> Clause {
    let load = vec![
        Payload::DestinationRegister(Register::Reg1),
        Payload::Base(header),
        Payload::Offset(offset),
        Payload::Len(value.len() as u32),
    ];
    vec![Expressions::Payload(load), compare(operator, value)]
}

fn compare(operator: Operator, value: &[u8]) -> Expressions {
    let value = Cmp::Data(DataAttribute::Value(value.into()));
    Expressions::Cmp(vec![Cmp::SourceRegister(Register::Reg1), Cmp::Op(operator), value])
}

fn redirect_to(port: u16) -> Clause {
    let register = u32::from(Register::Reg1).to_be_bytes();
    let attributes = vec![DefaultNla::new(NFTA_REDIR_REG_PROTO_MIN, register.into())];
    vec![
        store(Register::Reg1, DataAttribute::Value(port.to_be_bytes().into())),
        Expressions::Other { expression_type: "redir".into(), attributes },
    ]
}

fn drop_packet() -> Clause {
    let verdict = VerdictAttribute::Code(Verdict::Other(NF_DROP.cast_unsigned()));
    vec![store(Register::Verdict, DataAttribute::Verdict(vec![verdict]))]
}

fn store(register: Register, data: DataAttribute) -> Expressions {
    Expressions::Immediate(vec![Immediate::DestinationRegister(register), Immediate::Data(data)])
}
