"""deploy/kubernetes, under a real API server and its controllers."""

import json
import secrets
import shlex
from collections.abc import Callable

from kubelet import Kubelet
from lab import Lab, refusal, run, say, wait_for
from manual import OPERATIONS, README, Operator, blocks

CONTROLLERS = "statefulset,disruption,serviceaccount,pvc-protection"


def start_control_plane(lab: Lab, operator: Operator) -> None:
    folder, token = lab.folder / "control", secrets.token_hex()
    config, key, ca = folder / "config", folder / "accounts.key", folder / "apiserver.crt"
    folder.mkdir()
    (folder / "tokens").write_text(f"{token},operator,1,system:masters\n")
    run("openssl", "genrsa", "-out", key)
    lab.spawn("etcd", ["etcd", "--data-dir", folder / "etcd"])
    flags = f"""--etcd-servers=http://127.0.0.1:2379 --cert-dir={folder} --bind-address=127.0.0.1
        --advertise-address=10.0.0.1 --service-cluster-ip-range=10.1.0.0/24
        --token-auth-file={folder}/tokens --service-account-issuer=lab
        --service-account-key-file={key} --service-account-signing-key-file={key}"""
    lab.spawn("kube-apiserver", ["kube-apiserver", *flags.split()])
    operator.env["KUBECONFIG"] = str(config)
    for setting in (
        f"set-cluster lab --server=https://127.0.0.1:6443 --certificate-authority={ca}",
        f"set-credentials operator --token={token}",
        "set-context lab --cluster=lab --user=operator",
        "use-context lab",
    ):
        operator.type(f"kubectl config {setting}")
    wait_for("the API server", lambda: operator.type("kubectl get --raw /readyz"))
    flags = (
        f"--kubeconfig={config} --controllers={CONTROLLERS} --leader-elect=false --secure-port=0"
    )
    lab.spawn("kube-controller-manager", ["kube-controller-manager", *flags.split()])


def check(lab: Lab) -> None:
    operator = Operator(lab)
    start_control_plane(lab, operator)

    def kubectl(*words: str) -> str:
        return run("kubectl", "-n", "stamplog", *words, env=operator.env, cwd=lab.work)

    kubelet = Kubelet(lab, kubectl)
    try:
        exercise(lab, operator, kubectl, kubelet)
    finally:
        kubelet.close()


def exercise(lab: Lab, operator: Operator, kubectl: Callable[..., str], kubelet: Kubelet) -> None:
    def execute(name: str, line: str) -> None:
        run(*wait_for(name, lambda: kubelet.pod(name)).command(shlex.split(line)))

    def evict(name: str) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        (lab.work / "eviction").write_text(json.dumps(eviction))
        route = f"/api/v1/namespaces/stamplog/pods/{name}/eviction"
        kubectl("create", "--raw", route, "-f", "eviction")

    def settle() -> None:
        """Waits until the pods that run are those of the API server, and all are ready."""

        def is_settled() -> bool:
            kubectl("rollout", "status", "statefulset/stamplog")
            uids = kubectl("get", "pods", "-o", "jsonpath={.items[*].metadata.uid}").split()
            return set(uids) == {uid for uid, pod in dict(kubelet.pods).items() if pod.is_ready}

        wait_for("the pods", is_settled)

    operator.stand_ins[r"kubectl -n stamplog exec (\S+) -- (.*)"] = execute
    operator.follow(blocks(README, "Kubernetes")[0])
    kubectl("apply", "-k", "deploy/kubernetes", "--validate=strict", "--warnings-as-errors")
    assert all(pod.passes("livenessProbe") for pod in kubelet.pods.values())
    # The service's name must be good for a first connection.
    lab.resolve(
        operator.env["name"], wait_for("a pod", lambda: kubelet.pod("stamplog-0")).machine.address
    )
    login = "stamplog://admin@{}?ca=certs/ca.pem&secret-file=admin-password"
    operator.env["STAMPLOG_URL"] = login.format(operator.env["name"])
    nodes = operator.ask("cluster status --wait 1m")["nodes"]
    operator.env["STAMPLOG_URL"] = login.format(",".join(it["address"] for it in nodes))
    say("the API server took the files, and three pods founded a cluster")

    restart, grow, shrink, replace_volume = blocks(OPERATIONS, "On Kubernetes")
    with operator.writing("orders"):
        before, kubelet.fewest_ready = set(kubelet.pods), 3
        operator.follow(restart)
        assert len(kubelet.pods.keys() - before) == 3
        assert kubelet.fewest_ready == 2
        say("restarted one pod at a time, each at a new address")

        operator.follow(grow)
        assert operator.healthy_nodes() == [0, 1, 2, 3]
        assert all(it["replicas"] > 0 for it in operator.ask("cluster status")["nodes"])
        say("a fourth pod joined, and took its share")

        operator.follow(shrink)
        assert operator.healthy_nodes() == [0, 1, 2]
        say("it left again")

        settings = lab.work / "deploy/kubernetes/kustomization.yaml"
        settings.write_text(settings.read_text().replace("FOUNDERS=3", "FOUNDERS=0"))
        kubectl("apply", "-k", "deploy/kubernetes")
        settle()
        assert all(pod.env["FOUNDERS"] == "0" for pod in kubelet.pods.values())
        claim = ("get", "pvc", "data-stamplog-0", "-o", "jsonpath={.metadata.uid}")
        old_volume = kubectl(*claim)
        operator.follow(replace_volume)
        settle()
        assert kubectl(*claim) != old_volume
        assert operator.healthy_nodes() == [0, 1, 2]
        say("with FOUNDERS=0, pod 0 refilled a new volume")

        allowed = ("get", "pdb", "stamplog", "-o", "jsonpath={.status.disruptionsAllowed}")
        wait_for("the budget", lambda: kubectl(*allowed) == "1")
        # No successor becomes ready while nothing starts it.
        with kubelet.lock:
            evict("stamplog-1")
            assert "disruption budget" in refusal(lambda: evict("stamplog-2"))
        settle()
        say("the disruption budget allowed one eviction, and refused a second")
    count = len(operator.read("orders"))
    say(f"the producer got no error, and its {count} records are there once each")
