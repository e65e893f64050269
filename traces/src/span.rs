//! Spans, and their JSON in OTLP's `ExportTraceServiceRequest`.
//!
//! OTLP departs from protobuf's usual JSON in two ways: ids are hexadecimal, and enums are numbers.

use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::trace_parent::TraceParent;

const KIND_INTERNAL: u8 = 1;
const KIND_SERVER: u8 = 2;
const STATUS_ERROR: u8 = 2;

/// The name and the value of a fact about a span, or about the program that reports it.
pub type Attribute = (&'static str, String);

/// A stretch of work.
#[derive(Clone, Debug)]
pub struct Span {
    /// What the work was.
    pub name: String,
    /// When it began.
    pub start: Timestamp,
    /// When it ended.
    pub end: Timestamp,
}

/// The span of one request, with the spans of its parts.
#[derive(Clone, Debug)]
pub struct SpanTree {
    /// The caller's span. With none, the tree starts a trace of its own.
    pub parent: Option<TraceParent>,
    /// The whole of the work.
    pub root: Span,
    /// Facts about the whole.
    pub attributes: Vec<Attribute>,
    /// Why the work failed, if it did.
    pub error: Option<String>,
    /// The parts of the work.
    pub children: Vec<Span>,
}

/// The body of a request that exports `trees`. `resource` describes the program.
pub(crate) fn export_request(resource: &[Attribute], trees: &[SpanTree]) -> Value {
    let spans: Vec<Value> = trees.iter().flat_map(SpanTree::to_json).collect();
    json!({"resourceSpans": [{
        "resource": {"attributes": attributes_json(resource)},
        "scopeSpans": [{"scope": {"name": "sandstep"}, "spans": spans}],
    }]})
}

impl SpanTree {
    fn to_json(&self) -> Vec<Value> {
        let new_trace_id = || Uuid::new_v4().into_bytes();
        let trace_id = hex::encode(self.parent.map_or_else(new_trace_id, |parent| parent.trace_id));

        let mut root = self.root.to_json(&trace_id, KIND_SERVER);
        root["attributes"] = attributes_json(&self.attributes);
        if let Some(parent) = &self.parent {
            root["parentSpanId"] = hex::encode(parent.span_id).into();
        }
        if let Some(message) = &self.error {
            root["status"] = json!({"code": STATUS_ERROR, "message": message});
        }

        let root_id = root["spanId"].clone();
        let mut spans = vec![root];
        for child in &self.children {
            let mut span = child.to_json(&trace_id, KIND_INTERNAL);
            span["parentSpanId"] = root_id.clone();
            spans.push(span);
        }
        spans
    }
}

impl Span {
    fn to_json(&self, trace_id: &str, kind: u8) -> Value {
        // Each half of a UUID has a few fixed bits, and the other half has random ones there.
        let (high, low) = Uuid::new_v4().as_u64_pair();
        json!({
            "traceId": trace_id,
            "spanId": format!("{:016x}", high ^ low),
            "name": self.name,
            "kind": kind,
            "startTimeUnixNano": self.start.as_nanosecond().to_string(),
            "endTimeUnixNano": self.end.as_nanosecond().to_string(),
        })
    }
}

fn attributes_json(attributes: &[Attribute]) -> Value {
    let to_json = |(key, value): &Attribute| json!({"key": key, "value": {"stringValue": value}});
    attributes.iter().map(to_json).collect()
}
