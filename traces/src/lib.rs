//! Reads a caller's `traceparent` header, and sends spans to an OpenTelemetry collector.
//!
//! The runner hands an [`Exporter`] the spans of each job that has ended, and never waits for it.
//! They are sent as OTLP over HTTP, in JSON. A caller's header is untrusted. The collector is the
//! operator's, but may be slow or absent.

#![forbid(unsafe_code)]

mod collector;
mod exporter;
mod span;
mod trace_parent;

pub use collector::{Collector, CollectorUrl, SetupError, UrlError};
pub use exporter::Exporter;
pub use span::{Attribute, Span, SpanTree};
pub use trace_parent::TraceParent;
