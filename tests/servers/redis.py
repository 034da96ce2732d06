"""Redis servers on loopback."""

from dataclasses import dataclass

from tests.servers.process import HOST, Server, free_port, program


@dataclass(frozen=True)
class Redis:
    """A Redis that is already running."""

    url: str


class RedisServer(Server):
    """A Redis of one's own, whose writes survive `kill` unless `persistent` is false.

    `arguments` follow the defaults on the command line and override them, as in
    `RedisServer("--maxmemory", "2mb")`. `config` is the text of its settings file, which
    Sentinel needs: `RedisServer("--sentinel", config="sentinel monitor ...")`.
    """

    def __init__(self, *arguments, config="", persistent=True, port=None):
        super().__init__()
        self.port = port or free_port()
        self.url = f"redis://{HOST}:{self.port}/0"
        self.arguments = list(arguments)
        if persistent and "--sentinel" not in arguments:
            self.arguments = ["--appendonly", "yes", *arguments]
        (self.folder / "redis.conf").write_text(config + "\n")

    def command(self):
        listen = ["--bind", HOST, "--port", self.port]
        return [program("redis-server"), "redis.conf", *listen, "--save", "", *self.arguments]

    def is_ready(self):
        # The log serves with any mix of TLS and passwords, which a PING would not.
        return "eady to accept connections" in self.log or "Sentinel ID is" in self.log
