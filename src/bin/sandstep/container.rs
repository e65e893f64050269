//! `sandstep container`.

use std::process::ExitCode;

use sandstep_policy::Branch;
use sandstep_protocol::{ClientError, ContainerRequest, ErrorCode, Json, Sidecar, Transport};

use crate::failure::{Failure, status};
use crate::target::StepTarget;
use crate::{step, terminal, values};

#[derive(clap::Args)]
#[group(id = "container")]
pub struct Args {
    /// The step's inputs: a JSON object, @FILE, or @- for stdin [default: {}]
    #[arg(long, value_name = "JSON", value_parser = values::json)]
    input: Option<Json>,
    /// Give the step its inputs as the file $CONTAINER_STEP_INPUT_FILE; needed past 128k
    #[arg(long)]
    input_file: bool,
    /// How the step returns its result [default: stdout, or sidecar with --sidecar-port]
    #[arg(long, value_parser = values::choice::<Transport>(&["stdout", "ndjson", "sidecar"]))]
    transport: Option<Transport>,
    /// Check this branch, tag or full commit id out at /workspace/repo; changes are thrown away
    #[arg(long, value_name = "REF", value_parser = Branch::parse)]
    checkout: Option<Branch>,
    /// Check the base branch out if --checkout names a branch that does not exist
    #[arg(long, requires = "checkout")]
    checkout_fallback: bool,
    /// One word is a script for `sh -c`; several are a program and its arguments; none runs the
    /// image's entrypoint
    #[arg(last = true)]
    command: Vec<String>,
    #[command(flatten)]
    step: step::Args,
    #[command(flatten)]
    sidecar: SidecarArgs,
    #[command(flatten)]
    target: StepTarget,
}

#[derive(clap::Args)]
#[group(requires = "sidecar_port")]
#[command(next_help_heading = "Sidecar")]
struct SidecarArgs {
    /// The port on which the step serves HTTP
    #[arg(long, value_name = "PORT", required_if_eq("transport", "sidecar"))]
    sidecar_port: Option<u16>,
    /// Where the inputs are posted [default: /]
    #[arg(long, value_name = "PATH")]
    request_path: Option<String>,
    /// Polled until it answers 2xx [default: the request path]
    #[arg(long, value_name = "PATH")]
    readiness_path: Option<String>,
    /// How long it may take to get ready [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = values::millis)]
    ready_timeout: Option<u64>,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    if args.checkout.is_some() || args.step.sandbox.git_ref.is_some() {
        args.target.require_repository()?;
    }
    let command = step::script(&args.command)?;
    args.step.sandbox.services.check()?;
    args.step.check_artifacts(&args.target)?;
    let (mut runner, connection) = args.target.open(args.step.sandbox.most_memory()).await?;
    let request = args.request(connection, command);
    let outcome = args
        .step
        .follow(&runner, async |call| runner.client.container_step(&request, call).await)
        .await;
    let (files, notes) = match &outcome {
        Ok(output) => (&output.artifacts[..], &output.artifact_notes[..]),
        Err(Failure::Client(ClientError::Api(error))) => {
            (&error.artifacts[..], &error.artifact_notes[..])
        }
        Err(_) => (&[][..], &[][..]),
    };
    let has_files = args.step.take_artifacts(&mut runner, files, notes).await;
    let printed = outcome.and_then(|output| Ok(terminal::print_json(&output)?));
    runner.close().await;
    if let Err(Failure::Client(ClientError::Api(error))) = &printed
        && error.code == ErrorCode::ImageNotAllowed
        && args.target.generates_policy()
    {
        args.step.suggest_allowing_image(&error.message);
    }
    printed.map(|()| status(has_files))
}

impl Args {
    fn request(&self, connection: String, command: Option<String>) -> ContainerRequest {
        let sidecar = self.sidecar.sidecar_port.map(|port| Sidecar {
            port,
            request_path: self.sidecar.request_path.clone(),
            readiness_path: self.sidecar.readiness_path.clone(),
            ready_timeout_ms: self.sidecar.ready_timeout,
        });
        ContainerRequest {
            command,
            inputs: self.input.clone(),
            transport: self.transport.or(sidecar.as_ref().map(|_| Transport::Sidecar)),
            sidecar,
            input_file: self.input_file.then_some(true),
            checkout: self.checkout.as_ref().map(Branch::to_string),
            checkout_fallback: self.checkout_fallback.then_some(true),
            ..ContainerRequest::from_common(self.step.common_fields(connection))
        }
    }
}
