"""receiver.py [--port PORT] [--tls PEM] [MISHAP...]: a loopback server that takes profiles.

It speaks Pyroscope's push protocol and OTLP, and enforces their documented limits. Google's protobuf
library decodes both, and OTLP with OpenTelemetry's own schema. It writes its port to `port`, a line
for each request to `requests.jsonl`, and each pprof profile that it takes to `last.pprof`.

Each MISHAP spoils one request: an HTTP status, `slow`, `nonsense`, `page` or `partial`.
"""

import argparse
import gzip
import json
import ssl
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, TypedDict

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest,
    ExportProfilesServiceResponse,
)

MAX_BURST_BYTES = 2_000_000
MAX_PROFILE_BYTES = 4 << 20
MAX_STACKS = 16_000
MAX_AGE_NS = 3600 * 10**9


class Profile(TypedDict):
    """What a request held. `self_ns` is by function, and `strings` has all of its text."""

    labels: dict[str, str]
    time_ns: int
    samples: int
    self_ns: Counter[str]
    strings: list[str]


class Refusal(Exception):
    """Has the HTTP status and the reason."""


def require(condition: object, reason: str, status: int = 400) -> None:
    if not condition:
        raise Refusal(status, reason)


def field(message: bytes, number: int) -> list[Any]:
    """The values of one field of a message whose schema is not at hand."""
    fields = UnknownFieldSet(Empty.FromString(message))
    return [fields[at].data for at in range(len(fields)) if fields[at].field_number == number]


def numbers(packed: bytes) -> list[int]:
    found, value, shift = [], 0, 0
    for byte in packed:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            found.append(value)
            value = shift = 0
    return found


def pyroscope(body: bytes) -> Profile:
    (series,) = field(body, 1)
    labels = {field(it, 1)[0].decode(): field(it, 2)[0].decode() for it in field(series, 1)}
    require(labels.get("__name__") == "process_cpu" and labels.get("service_name"), "no name")
    (packed,) = field(field(series, 2)[0], 1)
    pprof = gzip.decompress(packed)
    require(len(pprof) <= MAX_PROFILE_BYTES, "the profile is too large")
    require(len(pprof) <= MAX_BURST_BYTES, "the rate limit is exceeded", 429)
    strings, stacks = [it.decode() for it in field(pprof, 6)], field(pprof, 2)
    require(len(stacks) <= MAX_STACKS, "the profile has too many samples")
    (time_ns,) = field(pprof, 9)
    require(time.time_ns() - time_ns < MAX_AGE_NS, "the profile is too old")
    types = [[strings[field(it, part)[0]] for part in (1, 2)] for it in field(pprof, 1)]
    require(types == [["samples", "count"], ["cpu", "nanoseconds"]], "unknown sample types")

    names = {field(it, 1)[0]: strings[field(it, 2)[0]] for it in field(pprof, 5)}
    at = {field(it, 1)[0]: names[field(field(it, 4)[0], 1)[0]] for it in field(pprof, 4)}
    profile = Profile(labels=labels, time_ns=time_ns, samples=0, self_ns=Counter(), strings=strings)
    for stack in stacks:
        count, cpu_ns = numbers(field(stack, 2)[0])
        profile["samples"] += count
        profile["self_ns"][at[numbers(field(stack, 1)[0])[0]]] += cpu_ns
    Path("last.pprof").write_bytes(packed)
    return profile


def otlp(body: bytes) -> Profile:
    require(len(body) <= MAX_PROFILE_BYTES, "the request is too large", 413)
    request = ExportProfilesServiceRequest.FromString(body)
    tables, strings = request.dictionary, list(request.dictionary.string_table)
    firsts = [table[0] for _, table in tables.ListFields()]
    require(len(firsts) == 7 and not any(it if isinstance(it, str) else it.ByteSize() for it in firsts), "entry 0")
    (resource,) = request.resource_profiles
    labels = {it.key: it.value.string_value for it in resource.resource.attributes}
    require(labels.get("service.name"), "no service name")
    (sent,) = resource.scope_profiles[0].profiles
    types = [[strings[it.type_strindex], strings[it.unit_strindex]] for it in (sent.sample_type, sent.period_type)]
    require(types == [["samples", "count"], ["cpu", "nanoseconds"]], "unknown sample types")

    profile = Profile(labels=labels, time_ns=sent.time_unix_nano, samples=0, self_ns=Counter(), strings=strings)
    for sample in sent.samples:
        leaf = tables.location_table[tables.stack_table[sample.stack_index].location_indices[0]]
        name = strings[tables.function_table[leaf.lines[0].function_index].name_strindex]
        profile["samples"] += sum(sample.values)
        profile["self_ns"][name] += sum(sample.values) * sent.period
    return profile


class Handler(BaseHTTPRequestHandler):
    """Answers one connection."""

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        mishap = options.mishaps.pop(0) if options.mishaps else ""
        entry: dict[str, object] = {"path": self.path, "mishap": mishap, "at_s": time.time()}
        entry["headers"] = {name.lower(): value for name, value in self.headers.items()}
        status, answer = 200, b""
        try:
            require(not mishap.isdigit(), f"you sent {self.headers['authorization']}", int(mishap) if mishap.isdigit() else 0)
            decode = {"/push.v1.PusherService/Push": pyroscope, "/v1development/profiles": otlp}.get(self.path)
            require(decode, "no such path", 404)
            if decode and mishap in ("", "slow"):
                entry["taken"] = decode(body)
        except Refusal as refusal:
            status, answer = refusal.args[0], refusal.args[1].encode()
        with Path("requests.jsonl").open("a") as log:
            log.write(json.dumps(entry) + "\n")
        self.answer(mishap, status, answer)

    def answer(self, mishap: str, status: int, answer: bytes) -> None:
        if mishap == "nonsense":
            self.wfile.write(b"\x1b[2J\xff\x00 200 OK\r\n\r\n")
            return
        if mishap == "partial":
            response = ExportProfilesServiceResponse()
            response.partial_success.rejected_profiles = 1
            answer = response.SerializeToString()
        time.sleep(3 if mishap == "slow" else 0)
        self.send_response(status)
        self.send_header("content-type", "text/html" if mishap == "page" else "application/proto")
        self.send_header("content-length", str(len(answer)))
        self.send_header("location", "/elsewhere")
        if status == 429:
            self.send_header("retry-after", "2")
        self.end_headers()
        self.wfile.write(answer)


parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int, default=0)
parser.add_argument("--tls")
parser.add_argument("mishaps", nargs="*")
options = parser.parse_args()
server = ThreadingHTTPServer(("127.0.0.1", options.port), Handler)
if options.tls:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(options.tls)
    server.socket = context.wrap_socket(server.socket, server_side=True)
Path("port.tmp").write_text(str(server.server_port))
Path("port.tmp").rename("port")
server.serve_forever()
