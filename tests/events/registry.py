"""A stand-in for a Schema Registry, written from its API reference. It serves only reads."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from urllib.parse import parse_qs, unquote, urlsplit

import fastavro
from google.protobuf import descriptor_pool, message_factory, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto


class Registry:
    def __init__(self, tls=None):
        """`tls` is a server's `SSLContext`."""
        self.pages = {"/schemas/types": ["AVRO", "JSON", "PROTOBUF"]}
        self.status = None
        """Set it to answer every request with that error."""
        self.requests = 0
        self.guids = True
        """False for a registry before 8.0, which has no route for them."""
        self.checks_subject = False
        """Whether an id must be under the subject that it is asked for with, as in Redpanda."""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
            self.url = self.url.replace("http", "https")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, number, schema, kind=None, *, guid=None, subject=None, references=()):
        """Returns the bytes that frame a record of this schema. An Avro one states no type."""
        page = {"schema": schema, "references": list(references)}
        page |= {"schemaType": kind} if kind else {}
        if not (subject or "").startswith(":"):
            self.pages[f"/schemas/ids/{number}"] = page
        if guid:
            self.pages[f"/schemas/guids/{guid}"] = page
        if subject:
            version = {"subject": subject, "id": number, "version": 1}
            self.pages[f"/subjects/{subject}/versions/1"] = page | version
            self.pages[f"/schemas/ids/{number}", subject.rpartition(":")[2]] = page | version
        return b"\0" + number.to_bytes(4)

    def add_avro(self, number, schema, **more):
        """Returns a function from a dictionary to a framed record."""
        frame = self.add(number, json.dumps(schema), **more)
        return lambda record: frame + avro_bytes(schema, record)

    def add_protobuf(self, number, descriptor_text, *, imports=(), **more):
        """Returns the frame, and a function from a message's name to its class."""
        file = text_format.Parse(descriptor_text, FileDescriptorProto())
        frame = self.add(
            number, base64.b64encode(file.SerializeToString()).decode(), "PROTOBUF", **more
        )
        pool = descriptor_pool.DescriptorPool()
        for imported in imports:
            pool.AddSerializedFile(imported.serialized_pb)
        pool.Add(file)
        return frame, lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def avro_bytes(schema, record):
    out = BytesIO()
    fastavro.schemaless_writer(out, schema, record)
    return out.getvalue()


def avro_record(name, **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def proto_message(name, **types):
    """A DescriptorProto as text. A type may be ".Message", "enum .Name" or "repeated ..."."""
    fields = []
    for number, (field, kind) in enumerate(types.items(), 1):
        *words, last = kind.split()
        scalar = "enum" if "enum" in words else "message" if last[0] == "." else last
        label = "LABEL_REPEATED" if "repeated" in words else "LABEL_OPTIONAL"
        named = f'type_name: "{last}"' if last[0] == "." else ""
        typed = f"type: TYPE_{scalar.upper()} label: {label} {named}"
        fields.append(f'field {{ name: "{field}" number: {number} {typed} }}')
    return f'message_type {{ name: "{name}" {" ".join(fields)} }}'


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, url = self.server.registry, urlsplit(self.path)
        registry.requests += 1
        [subject] = parse_qs(url.query).get("subject", [None])
        page = registry.pages.get((url.path, subject))
        if not (page or (subject and registry.checks_subject)):
            page = registry.pages.get(unquote(url.path))
        if url.path.startswith("/schemas/guids/") and not registry.guids:
            self._answer(404, {"error_code": 404, "message": "HTTP 404 Not Found"})
        elif registry.status:
            self._answer(registry.status, {"error_code": registry.status, "message": "No"})
        elif page is None:
            code = {"schemas": 40403, "subjects": 40401}.get(url.path.split("/")[1], 404)
            self._answer(404, {"error_code": code, "message": "Not found"})
        elif "PROTOBUF" in str(page) and "schema" in page and "format=serialized" not in url.query:
            self._answer(200, page | {"schema": 'syntax = "proto3";'})
        else:
            self._answer(200, page)

    def do_POST(self):
        """As a token endpoint, it knows no client."""
        self.rfile.read(int(self.headers["Content-Length"]))
        self._answer(401, {"error": "invalid_client"})

    def _answer(self, status, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
