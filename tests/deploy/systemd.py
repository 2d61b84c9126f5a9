"""The unit and its settings file on three hosts, and the procedures of docs/operations.md."""

import re
import shlex
import shutil
import subprocess

from lab import Lab, Machine, Process, refusal, run, say, stop, wait_for
from manual import OPERATIONS, README, Operator, blocks
from monitoring import Prometheus

UNIT = "/etc/systemd/system/stamplog.service"


class Hosts:
    """Stands in for systemd and the editor. Node N is at 10.0.0.10 + N."""

    def __init__(self, lab: Lab, operator: Operator) -> None:
        self.lab, self.operator = lab, operator
        self.processes: dict[str, Process] = {}
        operator.stand_ins = {
            r"cargo build --release": self.build,
            r"\$EDITOR (\S+)": self.edit,
            r"systemctl (enable --now|start|stop|restart) stamplog": self.systemctl,
        }

    def build(self) -> None:
        (self.lab.work / "target/release").mkdir(parents=True)
        shutil.copy(self.lab.binary, self.lab.work / "target/release/stamplog")

    def install(self, node: int) -> Machine:
        host = self.lab.machine(f"10.0.0.{10 + node}")
        self.operator.follow(blocks(README, "systemd")[1], host)
        return host

    def edit(self, host: Machine, file: str) -> None:
        node = int(host.address.rpartition(".")[2]) - 10
        text = host.path(file).read_text().replace("\nid = 0\n", f"\nid = {node}\n")
        host.path(file).write_text(text.replace('listen = "10.0.0.10', f'listen = "{host.address}'))
        if node > 2:
            self.use_join(host)

    def use_join(self, host: Machine) -> None:
        file = host.path("/etc/stamplog/stamplog.toml")
        text = re.sub(r"\npeers = \[.*?\]", "", file.read_text(), flags=re.DOTALL)
        file.write_text(text.replace("\n#join = ", "\njoin = "))

    def systemctl(self, host: Machine, verb: str) -> None:
        unit = dict(re.findall(r"^(\w+)=(.*)", host.path(UNIT).read_text(), re.MULTILINE))
        if verb in ("stop", "restart") and host.address in self.processes:
            stop(self.processes.pop(host.address), float(unit["TimeoutStopSec"].rstrip("s")))
        if verb != "stop":
            user, group, mode = unit["User"], unit["Group"], unit["StateDirectoryMode"]
            state = f"/var/lib/{unit['StateDirectory']}"
            self.operator.type(f"install -d -o {user} -g {group} -m {mode} {state}", host)
            words = host.command(shlex.split(unit["ExecStart"]), {}, f"{user}:{group}")
            self.processes[host.address] = self.lab.spawn(host.address, words)

    def kill(self, host: Machine) -> None:
        process = self.processes.pop(host.address)
        process.kill()
        process.wait()


def verify_unit(host: Machine) -> None:
    # It exits with 0 after most of its complaints.
    words = host.command(["systemd-analyze", "verify", "--man=no", UNIT], {})
    for folder in ("/tmp", "/run"):
        host.path(folder).mkdir()
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, ""), done.stdout + done.stderr


def check(lab: Lab) -> None:
    operator = Operator(lab)
    hosts = Hosts(lab, operator)
    prepare, _, connect = blocks(README, "systemd")
    operator.follow(prepare)
    machines = [hosts.install(node) for node in range(3)]
    operator.follow(connect)
    verify_unit(machines[0])
    say("three hosts are installed, and systemd-analyze accepts the unit")

    with operator.writing("orders"):
        prometheus = Prometheus(lab, operator)
        prometheus.check_healthy_cluster()
        (restart,) = blocks(OPERATIONS, "Rolling restart and upgrade")
        for machine in machines:
            operator.follow(restart, machine)
        say("restarted each node")
        (replace_disk,) = blocks(OPERATIONS, "Replacing a disk")
        operator.follow(replace_disk, machines[1])
        say("replaced a disk")

        with prometheus.raising("NodeDown", "PeerUnreachable", "UnderReplicated"):
            hosts.kill(machines[2])
        certify, decommission = blocks(OPERATIONS, "Replacing a node")
        operator.follow(certify)
        machines[2] = hosts.install(3)
        wait_for("node 3", lambda: operator.type("(stamplog cluster status || :) | grep '^3 '"))
        operator.follow(decommission)
        assert operator.healthy_nodes() == [0, 1, 3]
        say("replaced a dead node")
    orders = operator.read("orders")
    say(f"the producer got no error, and its {len(orders)} records are there once each")

    export, copy, restore = blocks(OPERATIONS, "Backup")
    operator.follow(export)
    assert operator.read("orders-restored") == orders

    def while_all_are_stopped(block: list[str]) -> None:
        for step in (["systemctl stop stamplog"], block, ["systemctl start stamplog"]):
            for machine in machines:
                operator.follow(step, machine)
        assert operator.healthy_nodes() == [0, 1, 3]

    while_all_are_stopped(copy)
    operator.type("stamplog topic delete orders")
    while_all_are_stopped(restore)
    assert operator.read("orders") == orders
    assert operator.ask("cluster status")["losses"] == []
    say("an export and a cold copy each brought the records back")

    with prometheus.raising("NoController", "PartitionsUnavailable", "ReplicasUnavailable"):
        for machine in machines[1:]:
            hosts.kill(machine)
    assert "no quorum" in refusal(lambda: operator.type("stamplog cluster status"))
    with prometheus.raising("RecordsMayBeLost"):
        operator.follow(blocks(OPERATIONS, "A lost quorum")[0])
    assert operator.read("orders") == orders
    for machine in machines[1:]:
        run("rm", "-r", machine.path("/var/lib/stamplog"))
        hosts.use_join(machine)
        hosts.systemctl(machine, "start")
    assert operator.healthy_nodes() == [0, 1, 3]
    assert operator.ask("cluster status")["losses"]
    assert operator.read("orders") == orders
    say("recovered from the loss of two nodes")
