"""Fails unless a file is valid in its format. Usage: check.py otlp|openmetrics FILE"""

import base64
import json
import sys
from pathlib import Path

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

ID_BYTES = {"traceId": 16, "spanId": 8, "parentSpanId": 8}


def with_base64_ids(fields):
    """OTLP writes ids in hexadecimal, where protobuf's own JSON has base64."""
    for name in ID_BYTES.keys() & fields.keys():
        value = bytes.fromhex(fields[name])
        assert len(value) == ID_BYTES[name] and any(value), f"bad {name}"
        fields[name] = base64.b64encode(value).decode()
    return fields


def check_otlp(text):
    ParseDict(json.loads(text, object_hook=with_base64_ids), ExportTraceServiceRequest())


def check_openmetrics(text):
    list(text_string_to_metric_families(text))


check = {"otlp": check_otlp, "openmetrics": check_openmetrics}[sys.argv[1]]
check(Path(sys.argv[2]).read_text())
