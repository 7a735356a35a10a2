"""A real sshd on loopback, for a host that cannot see the project. It needs root, for a mount namespace of its own."""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.project import wait_until

SSHD = shutil.which("sshd", path="/usr/sbin")
IS_AVAILABLE = SSHD is not None and os.geteuid() == 0
PASSED_ON = ("PIP_", "UV_", "SSL_", "HF_", "OMP_", "REQUESTS_")  # so that it reaches the same index


@dataclass
class Server:
    folder: Path
    process: subprocess.Popen

    @property
    def env(self):
        """For a command: `ssh` then knows `box` and `other-box`, which are this server, and `down`, which is none."""
        return {"PATH": f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    @property
    def temporary(self):
        return self.folder / "tmp"

    def processes(self):
        """All that its logins have started."""
        found = psutil.process_iter(["environ", "status"])
        return [p for p in found if (p.info["environ"] or {}).get("TEST_HOST") == str(self.folder)]


@contextlib.contextmanager
def running(folder, hidden, room_mb=4000):
    """`hidden` is a folder that is empty for the server. Its temporary folder holds `room_mb`."""
    for name in "bin", "tmp", "python":
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name in "host_key", "user_key":
        subprocess.run(["ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", folder / name], check=True)
    (folder / "python/python3").symlink_to(Path(sys.base_prefix, "bin/python3"))  # which has no packages of ours
    refusing = socket.socket()  # it has a port, and does not listen
    refusing.bind(("127.0.0.1", 0))
    _configure(folder, _free_port(), refusing.getsockname()[1])
    Path("/run/sshd").mkdir(exist_ok=True)
    mounts = f"mount -t tmpfs none {shlex.quote(str(hidden))} && mount -t tmpfs -o size={room_mb}m none {folder}/tmp"
    command = ["unshare", "--mount", "sh", "-c", f"{mounts} && exec {SSHD} -D -e -f {folder}/sshd_config"]
    with refusing, (folder / "log").open("w") as log, subprocess.Popen(command, cwd="/", stderr=log) as process:
        try:
            wait_until(lambda: "listening" in (folder / "log").read_text() or process.poll() is not None)
            yield Server(folder, process)
        finally:
            process.kill()


def _configure(folder, port, refusing_port):
    variables = {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)} | {
        "PATH": f"{folder}/python:/usr/bin:/bin",
        "TMPDIR": folder / "tmp",
        "XDG_CACHE_HOME": folder.parent / "host-cache",
        "XDG_STATE_HOME": folder / "state",
        "UV_CACHE_DIR": Path.home() / ".cache/uv",
        "TORCH_MATRIX_LOCK_DIR": folder / "locks",
        "TEST_HOST": folder,
    }
    (folder / "sshd_config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host_key
        AuthorizedKeysFile {folder}/user_key.pub
        PidFile none
        StrictModes no
        UsePAM yes
        PasswordAuthentication no
        KbdInteractiveAuthentication no
        SetEnv {" ".join(f'"{name}={value}"' for name, value in variables.items())}
    """)
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host_key.pub').read_text()}")
    (folder / "config").write_text(f"""
        Host down
            Port {refusing_port}
        Host stranger
            UserKnownHostsFile /dev/null
        Host *
            HostName 127.0.0.1
            Port {port}
            IdentityFile {folder}/user_key
            UserKnownHostsFile {folder}/known_hosts
    """)
    wrapper = folder / "bin/ssh"
    wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n')
    wrapper.chmod(0o755)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
