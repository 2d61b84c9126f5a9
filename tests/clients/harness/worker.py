"""A worker of Kafka Connect in distributed mode."""

import json
import signal
import urllib.request
from typing import Any

from harness import recipes
from harness.cluster import Cluster
from harness.jvm import java
from harness.paths import CACHE
from harness.process import PATIENCE

MAIN = "org.apache.kafka.connect.cli.ConnectDistributed"


class Worker:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        port, folder = cluster.sandbox.port(), cluster.sandbox.folder
        self._url = f"http://127.0.0.1:{port}"
        if not (plugins := folder / "plugins").exists():
            plugins.mkdir()
            (plugins / "debezium").symlink_to(CACHE / "debezium")
        # A later line wins. Searching every class for plugins would take most of the test's time.
        settings = f"bootstrap.servers={cluster.bootstrap}\nlisteners={self._url}\n"
        settings += "plugin.discovery=service_load\n"
        file = folder / f"worker-{port}.properties"
        file.write_text(recipes.blocks("properties")[0] + settings)
        command = [*java("connect", MAIN, heap="384m"), str(file)]
        self._process = cluster.sandbox.start(f"worker {port}", command)

    def _call(self, path: str, body: Any = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self._url + path, data)
        request.add_header("Content-Type", "application/json")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=PATIENCE) as response:
            return json.load(response)

    def _get(self, path: str) -> Any:
        """None while the worker starts or rebalances, or does not know of the subject yet."""
        try:
            return self._call(path)
        except OSError:
            return None

    def wait_until_ready(self) -> None:
        self._cluster.wait("a healthy worker", lambda: self._get("/health"))

    def create(self, connector: Any) -> None:
        self._call("/connectors", connector)
        self.wait_until_running(connector["name"])

    def wait_until_running(self, name: str) -> None:
        def running() -> bool:
            status = self._get(f"/connectors/{name}/status")
            states = [status["connector"], *status["tasks"]] if status else []
            for state in states:
                assert state["state"] != "FAILED", state["trace"]
            return [state["state"] for state in states] == ["RUNNING", "RUNNING"]

        self._cluster.wait(f"the connector {name} and its task", running)

    def stop(self) -> None:
        self._process.signal(signal.SIGTERM)
        self._process.end()
