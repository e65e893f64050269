//! `mcp` nodes: one tool call, in a session of its own, over Streamable HTTP.
//!
//! A write is sent at most once for a visit, unless the server turns it away unread, as with a 429.
//! Whatever else comes of it is final, so `onFail` does not send it again, and neither does a process
//! that takes the step over.

use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientCapabilities, ClientConfig, Implementation,
    PaginatedRequestParams, ProtocolVersion, Tool,
};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientCacheConfig, Peer, RoleClient};
use sandstep_policy::quote;
use sandstep_workflow::Data;
use sandstep_workflow::spec::Mcp;
use serde_json::json;
use tokio::time::timeout;

use super::key::{EndpointAccess, MAX_ANSWER_BYTES};
use super::mcp_failure::McpFailure;
use super::retry::Retries;
use super::{HandlerError, Work};
use crate::catalog::{Server, listing};

const MAX_PAGES: usize = 100;
/// How many of the server's tools are remembered, to name them when one is not found.
const MAX_NAMES: usize = 1000;
const MAX_NAME_BYTES: usize = 200;
const CLOSING: Duration = Duration::from_secs(2);

/// The way to a server, and how often a request that finds it busy is repeated.
struct Link<'a> {
    access: EndpointAccess<'a>,
    retries: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    MayWrite,
}

impl Work<'_> {
    pub(super) async fn mcp(&self, node: &Mcp, inputs: &Data) -> Result<Data, HandlerError> {
        let Server { endpoint, retries } = self.catalog().server(&node.connection_ref)?;
        let call = async {
            let access = self.access(endpoint, endpoint.url()).await?;
            let link = Link { access, retries: *retries };
            let client = link.access.client()?;
            let opened = self.request(&link, Effect::Reads, || open(&link.access, client)).await;
            let mut session = opened.map_err(|halt| self.unidentified(halt))?;
            let output = self.call_tool(&link, session.peer(), &node.tool, inputs).await;
            // The outcome is known, and a server drops a forgotten session by itself.
            _ = session.close_with_timeout(CLOSING).await;
            output
        };
        let subject = format!(
            "tool {:?} of MCP server {:?}",
            quote(&*node.tool),
            quote(&*node.connection_ref)
        );
        call.await.map_err(|halt: HandlerError| halt.about(subject))
    }

    /// A failure from before the tool is known to be read-only. If an earlier process may have sent
    /// this call, `onFail` must not send it afresh.
    fn unidentified(&self, halt: HandlerError) -> HandlerError {
        match halt {
            HandlerError::Thrown(thrown) if self.inherited => HandlerError::permanent(format!(
                "{}; an earlier process may have called it, so it is not called again",
                thrown.message
            )),
            other => other,
        }
    }

    async fn call_tool(
        &self,
        link: &Link<'_>,
        peer: &Peer<RoleClient>,
        name: &str,
        inputs: &Data,
    ) -> Result<Data, HandlerError> {
        let tool = self.find(link, peer, name).await.map_err(|halt| self.unidentified(halt))?;
        let is_read_only = tool.annotations.and_then(|hints| hints.read_only_hint) == Some(true);
        if !is_read_only && self.inherited {
            return Err(HandlerError::permanent(
                "it may write, and the process that was calling it ended before its answer was \
                 recorded, so it is not called again; check on the server whether it took effect",
            ));
        }
        if !is_read_only && let Some(owed) = &self.facts.owed {
            return Err(HandlerError::permanent(format!("it is not marked read-only, and {owed}")));
        }
        let call = || async {
            let arguments = inputs.fields().into_iter().flatten();
            let arguments = arguments.map(|(key, value)| (key.to_string(), json!(value))).collect();
            let request = CallToolRequestParams::new(name.to_owned()).with_arguments(arguments);
            let answer = peer.call_tool(request).await;
            output(&link.access, answer.map_err(|error| McpFailure::of(&link.access, &error))?)
        };
        self.request(link, if is_read_only { Effect::Reads } else { Effect::MayWrite }, call).await
    }

    async fn find(
        &self,
        link: &Link<'_>,
        peer: &Peer<RoleClient>,
        name: &str,
    ) -> Result<Tool, HandlerError> {
        let mut others = Vec::new();
        let mut cursor = None;
        for _ in 0..MAX_PAGES {
            let list = || async {
                let page = PaginatedRequestParams::default().with_cursor(cursor.clone());
                let page = peer.list_tools(Some(page)).await;
                page.map_err(|error| McpFailure::of(&link.access, &error))
            };
            let page = self.request(link, Effect::Reads, list).await?;
            for tool in page.tools {
                if tool.name == name {
                    return Ok(tool);
                }
                if others.len() < MAX_NAMES && tool.name.len() <= MAX_NAME_BYTES {
                    others.push(tool.name.into_owned());
                }
            }
            cursor = page.next_cursor;
            if cursor.is_none() {
                let known = listing(others.iter());
                let message = format!("the server does not list it; it has {known}");
                return Err(HandlerError::permanent(link.access.message(&message)));
            }
        }
        Err(HandlerError::permanent(format!(
            "the server's list of tools goes on past {MAX_PAGES} pages"
        )))
    }

    /// Sends a request, and sends it again while the server says that it is busy.
    async fn request<T, F: Future<Output = Result<T, McpFailure>>>(
        &self,
        link: &Link<'_>,
        effect: Effect,
        send: impl Fn() -> F,
    ) -> Result<T, HandlerError> {
        let mut retries = Retries::new(link.retries);
        loop {
            let sent = in_time(&link.access, send());
            let answer = match effect {
                Effect::Reads => self.until_stopped(sent).await?,
                // Not dropped on a stop: like a push that has begun, it is seen to its end and recorded.
                Effect::MayWrite => sent.await,
            };
            let failure = match answer {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            let message = &failure.message;
            if effect == Effect::MayWrite && failure.may_have_acted {
                return Err(HandlerError::permanent(format!(
                    "{message}; it may have written, so it is not called again"
                )));
            }
            if failure.is_denied {
                return Err(HandlerError::permanent(message));
            }
            if !failure.is_busy {
                return Err(HandlerError::retryable(message));
            }
            self.wait_to_retry(&mut retries, failure.retry_after, message).await?;
        }
    }
}

async fn in_time<T>(
    access: &EndpointAccess<'_>,
    work: impl Future<Output = Result<T, McpFailure>>,
) -> Result<T, McpFailure> {
    let host = access.endpoint.host();
    let limit = access.endpoint.timeout;
    let late = |_| McpFailure::new(format!("{host} did not answer within {limit:?}"));
    timeout(limit, work).await.map_err(late)?
}

async fn open(
    access: &EndpointAccess<'_>,
    client: &reqwest::Client,
) -> Result<RunningService<RoleClient, ClientConfig>, McpFailure> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(access.url())
        .max_sse_event_size(MAX_ANSWER_BYTES)
        .max_json_response_size(MAX_ANSWER_BYTES)
        .reinit_on_expired_session(false);
    config.auth_header = access.key().map(String::from);
    let transport = StreamableHttpClientTransport::with_client(client.clone(), config);
    let lifecycle = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::LATEST],
        legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
    };
    // With no capability, a server can ask for neither a completion, a file nor a person.
    let us = Implementation::new("sandstep", env!("CARGO_PKG_VERSION"));
    let client = ClientConfig::new(ClientCapabilities::default(), us);
    let session = client.serve_with_lifecycle(transport, lifecycle).await;
    let session = session.map_err(|error| McpFailure::of(access, &error))?;
    // It would keep every page of the list of tools.
    session.peer().set_response_cache_config(ClientCacheConfig::disabled()).await;
    Ok(session)
}

fn output(access: &EndpointAccess<'_>, answer: CallToolResult) -> Result<Data, McpFailure> {
    let content = Data::list(answer.content.into_iter().map(|block| json!(block).into()));
    let blocks = content.items().unwrap_or_default();
    let texts: Vec<&str> = blocks.iter().filter_map(|block| block.get("text")?.as_str()).collect();
    if answer.is_error == Some(true) {
        return Err(McpFailure::new(access.message(&format!("it failed: {}", texts.join("\n")))));
    }
    let result = match (answer.structured_content, blocks, &texts[..]) {
        (Some(structured), ..) => structured.into(),
        (None, [_], [text]) => Data::from(*text),
        _ => content.clone(),
    };
    Ok(access.data(&Data::object([("result", result), ("content", content)])))
}
