"""Three nodes as they would stand on a network: logins, TLS, and mutual TLS between them."""

from harness.cluster import Cluster

ADMIN_PASSWORD = "the password of admin"
CA = "certs/ca.pem"


class SecureCluster(Cluster):
    """It shares the sandbox of a part's own cluster. `stamplog` logs in as `admin`."""

    name = "secure-node"

    def __init__(self, beside: Cluster) -> None:
        beside.sandbox.run("stamplog certs", [str(beside.stamplog), "certs", "certs", "127.0.0.1"])
        (beside.sandbox.folder / "admin.txt").write_text(ADMIN_PASSWORD)
        super().__init__(beside.sandbox, beside.stamplog)

    def _settings(self) -> str:
        tls = f"--tls-cert certs/127.0.0.1.pem --tls-key certs/127.0.0.1.key --tls-ca {CA}"
        return f"--admin-password-file admin.txt {tls}"

    def _url(self) -> str:
        return f"stamplog://admin@{','.join(self.grpc)}?ca={CA}&secret-file=admin.txt"

    def create_user(self, name: str, password: str, home: str) -> None:
        self.run(f"user create {name} --home {home} --password-file -", [password])

    def close(self) -> None:
        self.check_nodes()
        for node in self._nodes:
            node.kill()
