//! `mcp` nodes: one tool call, in a session of its own, over Streamable HTTP.
//!
//! A write is sent at most once for a visit. Whatever comes of it is final, so `onFail` does not
//! send it again, and neither does a process that takes the step over.

use std::error::Error;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientCapabilities, ClientConfig, Implementation,
    PaginatedRequestParams, ProtocolVersion, Tool,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService, ServiceError,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::{ClientCacheConfig, Peer, RoleClient};
use sandstep_policy::quote;
use sandstep_workflow::Data;
use sandstep_workflow::spec::Mcp;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::key::{EndpointAccess, MAX_ANSWER_BYTES, causes};
use super::{HandlerError, Work};
use crate::catalog::listing;

const MAX_PAGES: usize = 100;
/// How many of the server's tools are remembered, to name them when one is not found.
const MAX_NAMES: usize = 1000;
const MAX_NAME_BYTES: usize = 200;
const CLOSING: Duration = Duration::from_secs(2);

impl Work<'_> {
    pub(super) async fn mcp(&self, node: &Mcp, inputs: &Data) -> Result<Data, HandlerError> {
        let endpoint = self.catalog().server(&node.connection_ref)?;
        let call = async {
            let access = self.access(endpoint, endpoint.url()).await?;
            let opened = self.until_stopped(in_time(&access, open(&access))).await?;
            let mut session = opened.map_err(|halt| self.unidentified(halt))?;
            let output = self.call_tool(&access, session.peer(), &node.tool, inputs).await;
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
        access: &EndpointAccess<'_>,
        peer: &Peer<RoleClient>,
        name: &str,
        inputs: &Data,
    ) -> Result<Data, HandlerError> {
        let tool = self.until_stopped(in_time(access, find(access, peer, name))).await?;
        let tool = tool.map_err(|halt| self.unidentified(halt))?;
        let arguments = json!(inputs).as_object().cloned().unwrap_or_default();
        let request = CallToolRequestParams::new(name.to_owned()).with_arguments(arguments);
        let call = in_time(access, async {
            output(access, peer.call_tool(request).await.map_err(|error| failed(access, &error))?)
        });
        if tool.annotations.and_then(|hints| hints.read_only_hint) == Some(true) {
            return self.until_stopped(call).await?;
        }
        if self.inherited {
            return Err(HandlerError::permanent(
                "it may write, and the process that was calling it ended before its answer was \
                 recorded, so it is not called again; check on the server whether it took effect",
            ));
        }
        if let Some(owed) = &self.facts.owed {
            return Err(HandlerError::permanent(format!("it is not marked read-only, and {owed}")));
        }
        // Not dropped on a stop: like a push that has begun, it is seen to its end and recorded.
        call.await.map_err(|halt| match halt {
            HandlerError::Thrown(thrown) => HandlerError::permanent(format!(
                "{}; it may have written, so it is not called again",
                thrown.message
            )),
            lost => lost,
        })
    }
}

async fn in_time<T>(
    access: &EndpointAccess<'_>,
    work: impl Future<Output = Result<T, HandlerError>>,
) -> Result<T, HandlerError> {
    let host = access.endpoint.host();
    let limit = access.endpoint.timeout;
    let late = |_| HandlerError::retryable(format!("{host} did not answer within {limit:?}"));
    timeout(limit, work).await.map_err(late)?
}

async fn open(
    access: &EndpointAccess<'_>,
) -> Result<RunningService<RoleClient, ClientConfig>, HandlerError> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(access.url())
        .max_sse_event_size(MAX_ANSWER_BYTES)
        .max_json_response_size(MAX_ANSWER_BYTES)
        .reinit_on_expired_session(false);
    config.auth_header = access.key().map(String::from);
    let transport = StreamableHttpClientTransport::with_client(access.client()?.clone(), config);
    let lifecycle = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::LATEST],
        legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
    };
    // With no capability, a server can ask for neither a completion, a file nor a person.
    let us = Implementation::new("sandstep", env!("CARGO_PKG_VERSION"));
    let client = ClientConfig::new(ClientCapabilities::default(), us);
    let session = client.serve_with_lifecycle(transport, lifecycle).await;
    let session = session.map_err(|error| failed(access, &error))?;
    // It would keep every page of the list of tools.
    session.peer().set_response_cache_config(ClientCacheConfig::disabled()).await;
    Ok(session)
}

async fn find(
    access: &EndpointAccess<'_>,
    peer: &Peer<RoleClient>,
    name: &str,
) -> Result<Tool, HandlerError> {
    let mut others = Vec::new();
    let mut cursor = None;
    for _ in 0..MAX_PAGES {
        let page = PaginatedRequestParams::default().with_cursor(cursor);
        let page = peer.list_tools(Some(page)).await.map_err(|error| failed(access, &error))?;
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
            let message = format!("the server does not list it; it has {}", listing(others.iter()));
            return Err(HandlerError::permanent(access.message(&message)));
        }
    }
    Err(HandlerError::permanent(format!(
        "the server's list of tools goes on past {MAX_PAGES} pages"
    )))
}

fn output(access: &EndpointAccess<'_>, answer: CallToolResult) -> Result<Data, HandlerError> {
    let blocks: Vec<Value> = answer.content.iter().map(|block| json!(block)).collect();
    let texts: Vec<&str> = blocks.iter().filter_map(|block| block["text"].as_str()).collect();
    if answer.is_error == Some(true) {
        return Err(HandlerError::retryable(
            access.message(&format!("it failed: {}", texts.join("\n"))),
        ));
    }
    let result = answer.structured_content.unwrap_or_else(|| match (&blocks[..], &texts[..]) {
        ([_], [text]) => json!(text),
        _ => json!(blocks),
    });
    Ok(access.data(&json!({"result": result, "content": blocks}).into()))
}

fn failed(access: &EndpointAccess<'_>, error: &(dyn Error + 'static)) -> HandlerError {
    let cause = cause(error);
    let message = access.message(&format!("{}: {cause}", access.endpoint.host()));
    // The library gives a status only as text.
    let is_denied = ["HTTP 401", "HTTP 403"].iter().any(|status| cause.starts_with(status));
    if is_denied { HandlerError::permanent(message) } else { HandlerError::retryable(message) }
}

/// The library's own messages name its types, and several of its errors hide their source.
fn cause(error: &(dyn Error + 'static)) -> String {
    match (error.downcast_ref(), error.downcast_ref(), error.downcast_ref()) {
        (Some(ClientInitializeError::LegacyFallbackFailed { fallback, .. }), ..) => {
            cause(&**fallback)
        }
        (Some(ClientInitializeError::TransportError { error, .. }), ..)
        | (_, Some(ServiceError::TransportSend(error)), _) => cause(&*error.error),
        (_, Some(ServiceError::TransportClosed), _) => {
            format!("its answer broke off, or was over the limit of {} MiB", MAX_ANSWER_BYTES >> 20)
        }
        (.., Some(StreamableHttpError::<reqwest::Error>::Client(error))) => causes(error),
        (.., Some(StreamableHttpError::AuthRequired(_))) => "HTTP 401 Unauthorized".into(),
        (.., Some(StreamableHttpError::InsufficientScope(_))) => "HTTP 403 Forbidden".into(),
        (.., Some(StreamableHttpError::UnexpectedServerResponse(what))) => what.to_string(),
        _ => error.to_string(),
    }
}
