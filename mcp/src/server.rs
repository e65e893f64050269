//! The protocol's side: lists the tools, and calls the one that a request names.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    JsonObject, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
    ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use sandstep_protocol::{Client, ClientError, Job, Session, SessionRequest};

use crate::changes::{Commit, Diff};
use crate::current::CurrentSession;
use crate::edit::Edit;
use crate::files::{List, Read, Write};
use crate::run::Run;
use crate::tool::{Tool, ToolError};

/// The server of one session.
#[derive(Clone)]
pub struct Server {
    session: Arc<CurrentSession>,
    instructions: String,
}

/// The client did not speak the protocol.
#[derive(Debug, thiserror::Error)]
#[error("the MCP connection failed: {0}")]
pub struct ServeError(String);

impl Server {
    /// `session` is open, and `request` is what opened it.
    pub fn new(client: Client, request: SessionRequest, session: Session) -> Self {
        let instructions = format!(
            "These tools work in one sandbox, which runs the image {}. The working directory is {}. \
             Files and background processes last from call to call. Git inside the sandbox cannot \
             push: use the commit tool to deliver your changes.",
            session.image, session.working_directory,
        );
        Self { session: Arc::new(CurrentSession::new(client, request, session)), instructions }
    }

    /// Serves until the client closes stdin.
    pub async fn serve_on_stdio(&self) -> Result<(), ServeError> {
        let starting = self.clone().serve(rmcp::transport::stdio()).await;
        let running = starting.map_err(|error| ServeError(error.to_string()))?;
        running.waiting().await.map(drop).map_err(|error| ServeError(error.to_string()))
    }

    /// Ends the session, and returns its job. Work that was not committed is that job's patch.
    pub async fn close(&self) -> Result<Job, ClientError> {
        self.session.close().await
    }

    /// Returns `None` if there is no such tool.
    async fn call_by_name(&self, name: &str, arguments: JsonObject) -> Option<CallToolResult> {
        Some(match name {
            Run::NAME => self.call::<Run>(arguments).await,
            Read::NAME => self.call::<Read>(arguments).await,
            Write::NAME => self.call::<Write>(arguments).await,
            Edit::NAME => self.call::<Edit>(arguments).await,
            List::NAME => self.call::<List>(arguments).await,
            Diff::NAME => self.call::<Diff>(arguments).await,
            Commit::NAME => self.call::<Commit>(arguments).await,
            _ => return None,
        })
    }

    /// Every failure is a result, and not an error of the protocol, so that the model gets to read it.
    async fn call<T: Tool>(&self, arguments: JsonObject) -> CallToolResult {
        let mut notes = Vec::new();
        let outcome = match serde_json::from_value::<T>(arguments.into()) {
            Ok(tool) => self.session.call(&tool, &mut notes).await,
            Err(error) => Err(ToolError::Failed(format!("the arguments are not valid: {error}"))),
        };
        let content =
            |text: String| notes.into_iter().chain([text]).map(ContentBlock::text).collect();
        match outcome {
            Ok(text) => CallToolResult::success(content(text)),
            Err(error) => CallToolResult::error(content(error.to_string())),
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("sandstep", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.instructions.clone())
    }

    async fn list_tools(
        &self,
        _page: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(vec![
            describe::<Run>(),
            describe::<Read>(),
            describe::<Write>(),
            describe::<Edit>(),
            describe::<List>(),
            describe::<Diff>(),
            describe::<Commit>(),
        ]))
    }

    /// A call that the client cancels is dropped. That hangs up on the runner, which kills its command.
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = self.call_by_name(&request.name, request.arguments.unwrap_or_default());
        match context.ct.run_until_cancelled(call).await {
            Some(Some(result)) => Ok(result.into()),
            Some(None) => {
                Err(ErrorData::invalid_params(format!("there is no tool {:?}", request.name), None))
            }
            None => Err(ErrorData::internal_error("the call was cancelled", None)),
        }
    }
}

fn describe<T: Tool>() -> rmcp::model::Tool {
    rmcp::model::Tool::new(T::NAME, T::DESCRIPTION, JsonObject::new())
        .with_input_schema::<T>()
        .with_annotations(ToolAnnotations::new().read_only(T::IS_READ_ONLY))
}
