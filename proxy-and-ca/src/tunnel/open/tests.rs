//! Tests with a scripted proxy, for the replies that a real one cannot be made to give.

use sandstep_policy::Host;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::task::yield_now;

use super::*;
use crate::tunnel::reply::MAX_REPLY_BYTES;

fn target() -> Endpoint {
    Endpoint { host: Host::parse("git.example.com").unwrap(), port: 22 }
}

async fn proxy_and_listener() -> (ResolvedProxy, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (ResolvedProxy { addresses: vec![listener.local_addr().unwrap()], login: None }, listener)
}

/// What comes out of the tunnel when the proxy sends these pieces and hangs up.
async fn tunnel_after_reply(pieces: Vec<&[u8]>) -> Result<Vec<u8>, TunnelError> {
    let (resolved_proxy, listener) = proxy_and_listener().await;
    let proxy = async {
        let mut client = listener.accept().await.unwrap().0;
        client.set_nodelay(true).unwrap();
        client.read_exact(&mut resolved_proxy.request(&target()).into_bytes()).await.unwrap();
        for piece in pieces {
            let _ = client.write_all(piece).await;
            yield_now().await;
        }
    };
    let client = async {
        let mut rest = Vec::new();
        resolved_proxy.open(&target()).await?.0.read_to_end(&mut rest).await.unwrap();
        Ok(rest)
    };
    tokio::join!(proxy, client).1
}

#[tokio::test]
async fn tunnel_starts_right_after_the_head_however_that_is_cut() {
    let mut random = fastrand::Rng::with_seed(3);
    for head in [
        "HTTP/1.0 200 Connection established\r\nProxy-agent: x\r\n\r\n",
        "HTTP/1.1 200\n\n",
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 OK\r\nContent-Length: 5\r\nodd\r\n\r\n",
    ] {
        let reply = format!("{head}\r\nSSH-2.0\r\n\r\n");
        for _ in 0..40 {
            let pieces = reply.as_bytes().chunks(random.usize(1..=reply.len())).collect();
            assert_eq!(tunnel_after_reply(pieces).await.unwrap(), b"\r\nSSH-2.0\r\n\r\n");
        }
    }
}

#[tokio::test]
async fn each_refusal_has_its_reason() {
    for (status, error) in [
        (302, TunnelError::Denied(302)),
        (403, TunnelError::Denied(403)),
        (407, TunnelError::Unauthorised(407)),
        (429, TunnelError::Failed(429)),
        (503, TunnelError::Failed(503)),
    ] {
        let reply = format!("HTTP/1.1 {status} hunter2\r\n\r\nhunter2");
        assert_eq!(tunnel_after_reply(vec![reply.as_bytes()]).await, Err(error));
    }
    assert!(matches!(
        tunnel_after_reply(vec![b"HTTP/1.1 200 OK\r\n"]).await,
        Err(TunnelError::Unreachable(_))
    ));
}

#[tokio::test]
async fn reply_is_bounded_in_size() {
    let padded = |length| format!("HTTP/1.1 200 OK\r\nA: {}\r\n\r\n", "a".repeat(length - 24));
    assert_eq!(tunnel_after_reply(vec![padded(MAX_REPLY_BYTES).as_bytes()]).await, Ok(Vec::new()));
    let endless = "HTTP/1.1 100 Continue\r\n\r\n".repeat(1000);
    for reply in [&padded(MAX_REPLY_BYTES + 1), &endless, "SSH-2.0-OpenSSH\r\n"] {
        assert_eq!(tunnel_after_reply(vec![reply.as_bytes()]).await, Err(TunnelError::BadReply));
    }
}

#[tokio::test]
async fn reply_is_bounded_in_time_even_if_it_drips() {
    let (resolved_proxy, listener) = proxy_and_listener().await;
    let drip = async {
        let mut client = listener.accept().await.unwrap().0;
        client.read_exact(&mut [0]).await.unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\nA: ").await.unwrap();
        tokio::time::pause();
        for _ in 0..2 * OPEN_TIMEOUT.as_secs() {
            client.write_all(b"a").await.unwrap();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    let target = target();
    tokio::select! {
        () = drip => panic!("it still waits"),
        opened = resolved_proxy.open(&target) => {
            assert_eq!(opened.unwrap_err(), TunnelError::Unreachable("no reply in 30 s".into()));
        }
    }
}
