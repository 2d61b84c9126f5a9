"""Stands in for the kubelet and the cluster's DNS: runs the pods that the API server has."""

import base64
import itertools
import json
import os
import re
import subprocess
import threading
from collections.abc import Callable
from typing import Any

from image import Image
from lab import CommandError, Lab, run, stop

Kubectl = Callable[..., str]


class Pod:
    def __init__(self, lab: Lab, pod: Any, objects: dict[tuple[str, str], Any], ip: str) -> None:
        meta, self.spec = pod["metadata"], pod["spec"]
        (self.container,) = self.spec["containers"]
        self.name, self.is_ready = meta["name"], False
        image = Image(lab)
        self.machine = image.container(self.container["image"], ip)
        self.machine.is_read_only = self.container["securityContext"]["readOnlyRootFilesystem"]
        security = self.spec["securityContext"]
        assert security["fsGroup"] == security["runAsGroup"]
        self.user = f"{security['runAsUser']}:{security['runAsGroup']}"

        self.env = dict(image.env)
        for source in self.container["envFrom"]:
            self.env |= objects["ConfigMap", source["configMapRef"]["name"]]["data"]
        for it in self.container["env"]:
            if "value" in it:
                self.env[it["name"]] = self.expand(it["value"])
            else:
                path = it["valueFrom"]["fieldRef"]["fieldPath"].removeprefix("metadata.")
                label = re.fullmatch(r"labels\['(.*)'\]", path)
                self.env[it["name"]] = meta["labels"].get(label[1], "") if label else meta[path]

        volumes = {it["name"]: it for it in self.spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            volume = volumes[mount["name"]]
            if secret := volume.get("secret"):
                folder = lab.folder / f"{meta['uid']}-{mount['name']}"
                folder.mkdir()
                for key, data in objects["Secret", secret["secretName"]]["data"].items():
                    (folder / key).write_bytes(base64.b64decode(data))
                    (folder / key).chmod(secret["defaultMode"])
                    os.chown(folder / key, 0, security["fsGroup"])
            else:
                claim = volume["persistentVolumeClaim"]["claimName"]
                folder = lab.folder / objects["PersistentVolumeClaim", claim]["metadata"]["uid"]
                # As a new ext4 file system has it.
                (folder / "lost+found").mkdir(0o700, parents=True, exist_ok=True)
                os.chown(folder, 0, security["fsGroup"])
                folder.chmod(0o2775)
            self.machine.mounts[mount["mountPath"]] = (folder, not mount.get("readOnly"))

        service = objects["Service", self.spec["subdomain"]]["spec"]
        assert service["clusterIP"] == "None" and service["publishNotReadyAddresses"]
        assert service["selector"].items() <= meta["labels"].items()
        domain = f"{self.spec['subdomain']}.{meta['namespace']}.svc.cluster.local"
        lab.resolve(f"{self.spec['hostname']}.{domain}", ip)
        words = [self.expand(it) for it in self.container["command"]]
        self.process = lab.spawn(self.name, self.command(words))

    def expand(self, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            return self.env.get(match[1], match[0]) if match[1] else "$"

        return re.sub(r"\$\$|\$\(([^)]*)\)", value, text)

    def command(self, words: list[str]) -> list[str]:
        return self.machine.command(words, self.env, self.user)

    def passes(self, probe: str) -> bool:
        get, limit = self.container[probe]["httpGet"], self.container[probe]["timeoutSeconds"]
        port = {it["name"]: it["containerPort"] for it in self.container["ports"]}[get["port"]]
        url = f"{get['scheme'].lower()}://{self.machine.address}:{port}{get['path']}"
        # The kubelet does not check a certificate either.
        curl = ["curl", "-fk", "--noproxy", "*", "--max-time", str(limit), url]
        return subprocess.run(curl, capture_output=True).returncode == 0


class Kubelet:
    def __init__(self, lab: Lab, kubectl: Kubectl) -> None:
        self.lab, self.kubectl = lab, kubectl
        self.pods: dict[str, Pod] = {}
        # Each pod gets an address that none has had.
        self.addresses = (f"10.0.0.{n}" for n in itertools.count(100))
        # The fewest pods that have been ready at once, since this was last set.
        self.fewest_ready = 0
        self.lock = threading.Lock()
        self.done = threading.Event()
        self.thread = threading.Thread(target=self.work)
        self.thread.start()

    def close(self) -> None:
        self.done.set()
        self.thread.join()

    def pod(self, name: str) -> Pod | None:
        return next((it for it in list(self.pods.values()) if it.name == name), None)

    def work(self) -> None:
        while not self.done.wait(0.5):
            with self.lock:
                self.sync()

    def sync(self) -> None:
        kinds = "pods,secrets,configmaps,services,persistentvolumeclaims"
        items = json.loads(self.kubectl("get", kinds, "-o", "json"))["items"]
        objects = {(it["kind"], it["metadata"]["name"]): it for it in items}
        wanted = {it["metadata"]["uid"]: it for it in items if it["kind"] == "Pod"}
        for uid in self.pods.keys() - wanted.keys():
            pod = self.pods.pop(uid)
            stop(pod.process, pod.spec["terminationGracePeriodSeconds"])
        ready = sum(pod.is_ready for pod in self.pods.values())
        self.fewest_ready = min(self.fewest_ready, ready)
        for uid, it in wanted.items():
            if uid not in self.pods and has_volumes(it, objects):
                self.pods[uid] = Pod(self.lab, it, objects, next(self.addresses))
        for uid, pod in self.pods.items():
            if pod.passes("readinessProbe") != pod.is_ready:
                self.report(uid, pod, not pod.is_ready)

    def report(self, uid: str, pod: Pod, is_ready: bool) -> None:
        now = run("date", "-u", "+%FT%TZ").strip()
        ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": now}
        patch = {"metadata": {"uid": uid}, "status": {"phase": "Running", "conditions": [ready]}}
        try:
            self.kubectl("patch", "pod", pod.name, "--subresource=status", "-p", json.dumps(patch))
        except CommandError:
            return  # It has just been deleted.
        pod.is_ready = is_ready


def has_volumes(pod: Any, objects: dict[tuple[str, str], Any]) -> bool:
    for volume in pod["spec"]["volumes"]:
        if "secret" in volume:
            found = objects.get(("Secret", volume["secret"]["secretName"]))
        else:
            found = objects.get(
                ("PersistentVolumeClaim", volume["persistentVolumeClaim"]["claimName"])
            )
        if found is None or "deletionTimestamp" in found["metadata"]:
            return False
    return True
