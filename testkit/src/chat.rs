//! A server of the chat completions API, whose answers a test sets beforehand.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use crate::git::{Authority, Listener};

/// What the server does with a well-formed request.
#[derive(Clone)]
pub enum Reply {
    /// A completion with this text.
    Text(String),
    /// A status, header lines and a body.
    Raw(u16, String, String),
    /// It closes the connection.
    HangUp,
    /// It says nothing until the client hangs up.
    Silence,
}

impl Reply {
    /// A completion.
    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    /// A completion that calls a tool. `arguments` is JSON, unless the test wants a faulty call.
    pub fn tool_call(name: &str, arguments: &str) -> Self {
        let function = json!({"name": name, "arguments": arguments});
        let mut body = completion(&json!("scripted"), "");
        let choice = &mut body["choices"][0];
        choice["finish_reason"] = json!("tool_calls");
        choice["message"]["content"] = Value::Null;
        choice["message"]["tool_calls"] =
            json!([{"id": "call-1", "type": "function", "function": function}]);
        Self::Raw(200, String::new(), body.to_string())
    }

    /// An error in the API's shape.
    pub fn error(status: u16, message: &str) -> Self {
        let kind = if status < 500 { "invalid_request_error" } else { "server_error" };
        let error = json!({"message": message, "type": kind, "param": null, "code": null});
        Self::Raw(status, String::new(), json!({"error": error}).to_string())
    }

    /// Adds a header to an error.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        if let Self::Raw(_, headers, _) = &mut self {
            *headers += &format!("{name}: {value}\r\n");
        }
        self
    }
}

/// It serves `POST /v1/chat/completions` to those who have [`KEY`](Self::KEY). Under `/v1/echo`
/// it answers any request with its `request` line, its idempotency `key` and its `body`.
pub struct ChatServer {
    listener: Listener,
    scheme: &'static str,
    script: Arc<Mutex<Script>>,
}

#[derive(Default)]
struct Script {
    replies: VecDeque<Reply>,
    requests: Vec<(Instant, Value)>,
}

impl ChatServer {
    /// The key that it accepts.
    pub const KEY: &str = "fixture-key-chat-9be2a4";

    /// Over plain HTTP.
    pub fn start() -> Self {
        let script = Arc::<Mutex<Script>>::default();
        let served = script.clone();
        let listener = Listener::start(move |stream| drop(serve(&served, stream)));
        Self { listener, scheme: "http", script }
    }

    /// Over HTTPS.
    pub fn certified_by(authority: &Authority) -> Self {
        Self::over_tls("IP:127.0.0.1", authority)
    }

    /// Over HTTPS, for a test whose DNS server gives 127.0.0.1 for `name`.
    pub fn named(name: &str, authority: &Authority) -> Self {
        Self::over_tls(&format!("DNS:{name}"), authority)
    }

    fn over_tls(names: &str, authority: &Authority) -> Self {
        let script = Arc::<Mutex<Script>>::default();
        let tls = authority.acceptor(names);
        let served = script.clone();
        let listener = Listener::start(move |stream| {
            drop(tls.accept(stream).map(|stream| serve(&served, stream)));
        });
        Self { listener, scheme: "https", script }
    }

    /// `HOST:PORT`.
    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.listener.port())
    }

    /// What a catalog gives as `base_url`.
    pub fn base_url(&self) -> String {
        format!("{}://{}/v1", self.scheme, self.host())
    }

    /// Forgets all requests, and sets the next replies. After those it repeats the user's message.
    pub fn set_replies(&self, replies: impl IntoIterator<Item = Reply>) {
        *self.script.lock().expect("lock") =
            Script { replies: replies.into_iter().collect(), requests: Vec::new() };
    }

    /// When each request came, and its body.
    pub fn requests(&self) -> Vec<(Instant, Value)> {
        self.script.lock().expect("lock").requests.clone()
    }
}

fn serve(script: &Mutex<Script>, stream: impl Read + Write) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let lines = (&mut stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(start) = head.first() else { return Ok(()) };
    let fields = head.iter().filter_map(|line| line.split_once(": "));
    let fields: HashMap<_, _> = fields.map(|(name, text)| (name.to_lowercase(), text)).collect();
    let field = |name: &str| fields.get(name).copied().unwrap_or_default();
    let mut body = vec![0; field("content-length").parse().unwrap_or(0)];
    stream.read_exact(&mut body)?;
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();

    let mut script = script.lock().expect("lock");
    script.requests.push((Instant::now(), body.clone()));
    let key = field("authorization").strip_prefix("Bearer ").unwrap_or_default();
    let reply = match question(&body).filter(|_| field("content-type") == "application/json") {
        _ if start.contains(" /v1/echo") && key == ChatServer::KEY => {
            let echoed = json!({"request": start, "key": field("idempotency-key"), "body": body});
            script.requests.last_mut().expect("this request").1 = echoed.clone();
            script.replies.pop_front().unwrap_or(Reply::Raw(200, String::new(), echoed.to_string()))
        }
        _ if !start.starts_with("POST /v1/chat/completions ") => Reply::error(404, "no such route"),
        _ if key != ChatServer::KEY => Reply::error(401, &format!("the key {key} is not known")),
        None => Reply::error(400, "give a model and messages, as JSON"),
        Some(question) => script.replies.pop_front().unwrap_or(Reply::text(question)),
    };
    drop(script);

    let (status, headers, body) = match reply {
        Reply::Text(text) => (200, String::new(), completion(&body["model"], &text).to_string()),
        Reply::Raw(status, headers, body) => (status, headers, body),
        Reply::HangUp => return Ok(()),
        Reply::Silence => return io::copy(&mut stream, &mut io::sink()).map(drop),
    };
    let head = format!(
        "HTTP/1.1 {status} \r\nContent-Type: application/json\r\nContent-Length: {}\r\n\
         Connection: close\r\n{headers}\r\n",
        body.len()
    );
    stream.get_mut().write_all((head + &body).as_bytes())
}

/// The last message, if the request is one that the API takes.
fn question(body: &Value) -> Option<&str> {
    let messages = body["messages"].as_array().filter(|_| body["model"].is_string())?;
    let fits = |message: &Value| match message["role"].as_str() {
        Some("assistant") if message["tool_calls"].is_array() => true,
        Some("tool") => message["tool_call_id"].is_string() && message["content"].is_string(),
        Some("system" | "developer" | "user" | "assistant") => message["content"].is_string(),
        _ => false,
    };
    messages.last().filter(|_| messages.iter().all(fits))?["content"].as_str()
}

fn completion(model: &Value, text: &str) -> Value {
    let message = json!({"role": "assistant", "content": text, "refusal": null});
    json!({
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1_700_000_000,
        "model": model,
        "choices": [{"index": 0, "message": message, "logprobs": null, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18},
    })
}
