"""A PostgreSQL server of the sandbox's own, with the database `shop`."""

import os
import shutil
import signal
from pathlib import Path

from harness.sandbox import Sandbox


def programs() -> Path:
    """Debian keeps the server's programs off the PATH."""
    servers = Path("/usr/lib/postgresql").glob("*/bin/postgres")
    return max(servers, key=lambda server: float(server.parent.parent.name)).parent


class Postgres:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self.port = sandbox.port()
        data = sandbox.folder / "postgres"
        data.mkdir()
        # It refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        if user:
            sandbox.folder.chmod(0o711)
            shutil.chown(data, user, user)

        flags = ["--no-sync", "--no-locale", "--encoding=UTF8", "--auth=trust", "--username=test"]
        sandbox.start("initdb", [str(programs() / "initdb"), *flags, str(data)], user).finish()
        command = [str(programs() / "postgres"), "-D", str(data), f"--port={self.port}"]
        command += ["--listen_addresses=127.0.0.1", "--unix_socket_directories="]
        server = sandbox.start("postgres", [*command, "--wal_level=logical"], user)
        # kill -9 would leave its shared memory behind.
        sandbox.callback(server.end)
        sandbox.callback(server.signal, signal.SIGQUIT)
        sandbox.wait("PostgreSQL", lambda: any("ready to accept" in x for x in server.stderr))
        self.run("CREATE DATABASE shop", database="postgres")

    def psql(self, database: str = "shop") -> list[str]:
        place = f"host=127.0.0.1 port={self.port} user=test dbname={database}"
        return [str(programs() / "psql"), "--quiet", "--set=ON_ERROR_STOP=1", place]

    def run(self, sql: str, database: str = "shop") -> None:
        self._sandbox.run("psql", self.psql(database), [sql])
