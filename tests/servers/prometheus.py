"""A Prometheus server on loopback."""

import json
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from tests.servers.process import HOST, Server, free_port, program

open_url = build_opener(ProxyHandler({})).open
"""For loopback, which a developer's proxy can't reach."""


class PrometheusServer(Server):
    """`config` is its settings, as a dictionary."""

    def __init__(self, config):
        super().__init__()
        self._address = f"{HOST}:{free_port()}"
        (self.folder / "prometheus.yml").write_text(json.dumps(config))

    def command(self):
        files = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        return [program("prometheus"), *files, f"--web.listen-address={self._address}"]

    def is_ready(self):
        return "Server is ready to receive" in self.log

    def ask(self, endpoint, **arguments):
        with open_url(f"http://{self._address}/api/v1/{endpoint}?{urlencode(arguments)}") as answer:
            return json.load(answer)["data"]

    def values(self, expression):
        return [float(it["value"][1]) for it in self.ask("query", query=expression)["result"]]
