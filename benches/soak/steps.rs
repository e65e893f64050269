//! The mix of steps, what each must end in, and a caller that retries as a worker would.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use sandstep_protocol::{Call, Client, ClientError};
use serde_json::{Value, from_value, json};
use tokio::runtime::Runtime;

pub const BRANCHES: usize = 3;
const KINDS: usize = 20;
const TRIES: usize = 300;

/// Of a fixed depth, so that it would spare the host even if the limit were missing.
const FORK_BOMB: &str =
    "f() { if [ $1 -gt 0 ]; then f $(($1 - 1)) & f $(($1 - 1)) & fi; exec sleep 600; }; f 8";
const SIDECAR: &str = "mkdir cgi-bin; printf '#!/bin/sh\\necho; echo 7\\n' >cgi-bin/a
    chmod +x cgi-bin/a; httpd -f -p 8080";

pub fn pushes(n: usize) -> bool {
    n % KINDS < 6
}

pub fn branch(n: usize) -> String {
    format!("auto/{}", n % BRANCHES)
}

/// A request, a JSON pointer into its answer or error, and what must be there.
fn case(n: usize) -> (Value, &'static str, Value) {
    let failing = |request, code: &str| (request, "/code", json!(code));
    match n % KINDS {
        _ if pushes(n) => {
            let command = format!("echo once >>step-{n}");
            (json!({"branch": branch(n), "command": command}), "/passed", json!(true))
        }
        6 => (json!({"branch": branch(n), "command": "touch x; exit 3"}), "/exitCode", json!(3)),
        7 => failing(json!({"command": FORK_BOMB, "timeoutMs": 1000}), "STEP_TIMED_OUT"),
        8 => failing(
            json!({"command": "dd if=/dev/zero of=/dev/null bs=600M count=1", "memory": "32m"}),
            "OUT_OF_MEMORY",
        ),
        9 => failing(
            json!({"command": "dd if=/dev/zero of=big bs=1M count=2000; sleep 600"}),
            "WORKSPACE_FULL",
        ),
        10 => {
            (json!({"command": "dd if=/dev/zero bs=1M count=100 >&2; echo 1"}), "/result", json!(1))
        }
        11 => failing(json!({"command": "yes"}), "RESULT_TOO_LARGE"),
        12 => {
            let request =
                json!({"command": "wget -q unlisted.example.com || :", "network": "egress"});
            (request, "/egress/refused/0/host", json!("unlisted.example.com"))
        }
        13 => {
            let sidecar = json!({"port": 8080, "requestPath": "/cgi-bin/a"});
            (
                json!({"command": SIDECAR, "transport": "sidecar", "sidecar": sidecar}),
                "/result",
                json!(7),
            )
        }
        14 => (json!({"command": "seq 1000", "transport": "ndjson"}), "/result", json!(1000)),
        _ => (
            json!({"command": "echo $CONTAINER_STEP_INPUT", "inputs": {"n": n}}),
            "/result/n",
            json!(n),
        ),
    }
}

pub struct Caller {
    client: Client,
    image: String,
    runtime: Runtime,
    pub retries: AtomicUsize,
}

impl Caller {
    pub fn new(socket: PathBuf, image: String) -> Self {
        let runtime = Runtime::new().expect("start a runtime");
        Self { client: Client::new(socket), image, runtime, retries: AtomicUsize::new(0) }
    }

    pub fn step(&self, n: usize) {
        let (mut request, pointer, expected) = case(n);
        request["connection"] = json!("soak");
        request["image"] = json!(self.image);
        for _ in 0..TRIES {
            let outcome = match self.runtime.block_on(self.send(request.clone(), &n.to_string())) {
                Ok(output) => output,
                Err(ClientError::Api(error)) if !error.retryable => json!(error),
                Err(_) => {
                    self.retries.fetch_add(1, Relaxed);
                    std::thread::sleep(Duration::from_millis(200));
                    continue;
                }
            };
            return assert_eq!(outcome.pointer(pointer), Some(&expected), "step {n}: {outcome}");
        }
        panic!("step {n} never got an outcome");
    }

    async fn send(&self, request: Value, key: &str) -> Result<Value, ClientError> {
        let call = Call { idempotency_key: Some(key), on_event: None };
        Ok(match request.get("branch") {
            Some(_) => json!(self.client.shell(&from_value(request)?, call).await?),
            None => json!(self.client.container_step(&from_value(request)?, call).await?),
        })
    }
}
