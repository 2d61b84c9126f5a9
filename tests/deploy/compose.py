"""deploy/compose.yaml, with clients on the host."""

import contextlib
import json
import socket
import threading
from typing import Any
from urllib.parse import urlsplit

from image import Image
from lab import Lab, refusal, run, say, stop, wait_for
from manual import OPERATIONS, README, Operator, blocks

# A little more than the default disk-reserve, so that a test can fill it.
VOLUME_SIZE = "192m"


def relay(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def publish(listener: socket.socket, target: tuple[str, int]) -> None:
    def serve(client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.create_connection(target) as server:
            threading.Thread(target=relay, args=(server, client), daemon=True).start()
            relay(client, server)

    with contextlib.suppress(OSError), listener:
        while True:
            threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()


class Container:
    def __init__(self, lab: Lab, name: str, service: Any, address: str) -> None:
        self.lab, self.name, self.service, self.image = lab, name, service, Image(lab)
        self.machine = self.image.container(service["image"], address)
        self.machine.is_read_only = service["read_only"]
        lab.resolve(name, address)
        for mount in service["volumes"]:
            volume = lab.folder / mount["source"]
            volume.mkdir()
            run("mount", "-t", "tmpfs", "-o", f"size={VOLUME_SIZE}", "volume", volume)
            lab.cleanup.callback(run, "umount", volume)
            self.image.fill_volume(self.machine, volume)
            self.machine.mounts[mount["target"]] = (volume, True)
        for port in service["ports"]:
            listener = socket.create_server((port["host_ip"], int(port["published"])))
            lab.cleanup.callback(listener.shutdown, socket.SHUT_RDWR)
            target = (address, port["target"])
            threading.Thread(target=publish, args=(listener, target), daemon=True).start()
        self.start()

    def command(self, words: list[str]) -> list[str]:
        env = self.image.env | self.service["environment"]
        return self.machine.command(words, env, self.image.user)

    def start(self) -> None:
        words = self.image.entrypoint + self.service["command"]
        self.process = self.lab.spawn(self.name, self.command(words))

    def wait_healthy(self) -> None:
        kind, *words = self.service["healthcheck"]["test"]
        assert kind == "CMD"
        wait_for(f"{self.name} to be healthy", lambda: run(*self.command(words)))


def check(lab: Lab) -> None:
    operator = Operator(lab)
    containers: list[Container] = []

    def services(file: str) -> Any:
        text = operator.type(f"docker-compose -f {file} config --format json")
        return json.loads(text)["services"]

    def up(file: str) -> None:
        for number, (name, service) in enumerate(services(file).items()):
            containers.append(Container(lab, name, service, f"10.0.0.{20 + number}"))
        for container in containers:
            container.wait_healthy()

    assert "deploy/.env" in refusal(lambda: services("deploy/compose.yaml"))
    operator.stand_ins[r"docker compose -f (\S+) up --build --wait"] = up
    operator.follow(blocks(README, "Compose")[0])
    # Where the engine runs in a virtual machine, the host cannot reach a container's own address.
    assert all(it["address"].startswith("127.") for it in operator.ask("cluster status")["nodes"])
    assert "401" in refusal(lambda: operator.type("curl -fsS http://127.0.0.1:7600/api/topics"))
    say("the containers are healthy, and ask for a login")

    with operator.writing("orders"):
        for container in containers:
            stop(container.process, 60)
            container.start()
            container.wait_healthy()
        containers[0].process.kill()
        containers[0].process.wait()
        containers[0].start()
        assert operator.healthy_nodes() == [0, 1, 2]
    say("a client on the host wrote through a restart of each, and a kill of one")

    password = urlsplit(operator.env["STAMPLOG_URL"]).password
    kcat = "kcat -b 127.0.0.1:9092 -X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=PLAIN"
    kcat += f" -X sasl.username=admin -X sasl.password={password}"
    orders = operator.read("orders")
    assert sorted(operator.type(f"{kcat} -C -t orders -eq").splitlines()) == orders
    brokers = json.loads(operator.type(f"{kcat} -LJ"))["brokers"]
    assert sorted(it["name"] for it in brokers) == [f"127.0.0.1:{9092 + n}" for n in range(3)]
    for node in range(3):
        url = f"http://127.0.0.1:{7600 + node}/api/topics/default/orders/records?limit=10000"
        pages = [operator.type(f"curl -fu admin:{password} '{url}&partition={p}'") for p in "012"]
        assert sorted(it["value"] for page in pages for it in json.loads(page)["records"]) == orders
    say(f"kcat and curl read the same {len(orders)} records")

    operator.type("stamplog topic create clicks")
    flood = "head -c 75000000 /dev/urandom | base64 -w 1000 | stamplog produce clicks"
    assert "disk" in refusal(lambda: operator.type(f'{flood} --url "$STAMPLOG_URL?timeout=5s"'))
    assert operator.read("orders") == orders
    operator.follow(blocks(OPERATIONS, "A full disk")[0])
    wait_for("room", lambda: operator.type("echo again | stamplog produce clicks --print-acks"))
    assert operator.healthy_nodes() == [0, 1, 2]
    say("full disks refused writes, and took them again after the procedure")
