"""Real ssh servers on loopback, with keys and settings of their own: one for each machine."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support.processes import PATIENCE, free_port, wait_until

SSHD = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin")


def need_ssh():
    if not (SSHD and shutil.which("ssh")):
        reason = "NOT TESTED through ssh. Run: sudo apt-get install openssh-client openssh-server"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def make_key(path):
    """Returns its public half."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


class Sshd:
    """Its logins keep their state and their settings in its folder, apart from any other's."""

    def __init__(self, folder, user_key):
        folder.mkdir()
        self.folder, self.port = folder, free_port()
        self.host_key = make_key(folder / "host_key")
        self._log = folder / "sshd.log"
        (folder / "authorized_keys").write_text(user_key)
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\n"
            f"HostKey {folder}/host_key\n"
            f"AuthorizedKeysFile {folder}/authorized_keys\n"
            f"SetEnv XDG_STATE_HOME={folder}/state XDG_CONFIG_HOME={folder}/config\n"
            "PidFile none\nStrictModes no\nUsePAM no\nPermitUserRC no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        )

    def start(self):
        if os.geteuid() == 0:  # only then does it want the folder that its service would make
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        self._log.write_text("")
        command = [SSHD, "-D", "-f", self.folder / "sshd_config", "-E", self._log]
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        wait_until(lambda: "listening" in self.log() or self._process.poll() is not None)
        assert self._process.poll() is None, self.log()

    def stop(self):
        self._process.terminate()
        self._process.wait(PATIENCE)

    def log(self):
        return self._log.read_text()

    @contextmanager
    def away(self):
        self.stop()
        try:
            yield
        finally:
            self.start()


@contextmanager
def ssh_machines(folder, *names):
    """Yields a client's config file, which knows no other machine, and the servers by name."""
    need_ssh()
    folder.mkdir()
    user_key = make_key(folder / "user_key")
    with ExitStack() as stack:
        servers = {name: Sshd(folder / name, user_key) for name in names}
        for server in servers.values():
            server.start()
            stack.callback(server.stop)
        known = [f"{name} {server.host_key}" for name, server in servers.items()]
        (folder / "known_hosts").write_text("".join(known))
        config = folder / "ssh_config"
        config.write_text(
            "".join(
                f"Host {name}\nPort {server.port}\nHostKeyAlias {name}\n"
                for name, server in servers.items()
            )
            + f"Host *\nHostName 127.0.0.1\nPort {free_port()}\n"
            f"IdentityFile {folder}/user_key\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile none\n"
            "KexAlgorithms curve25519-sha256\n"  # the default takes several times as long
        )
        yield config, servers
