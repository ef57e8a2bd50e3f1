# SPDX-License-Identifier: GPL-2.0
"""Users' commands on a variant's hosts. Documentation/lab.rst lists their variables."""

import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .network import Network, address, driver
from .recording import Outcome

VARIABLES = Path("/run/scenario")
# A copy, because the counted clock skips ahead while the guest reads the source tree.
ON_HOST = VARIABLES / "on-host"
HOSTS = Path("/etc/hosts")

# Open MPI then needs no options, and uses neither shared memory nor TCP between hosts.
MPI = {
    "PRTE_MCA_plm_ssh_agent": str(ON_HOST),
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_opal_common_ucx_devices": "any",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "UCX_TLS": "rc_verbs,ud_verbs,self",
}


def log_file(directory: Path, run: int, command: int) -> Path:
    """Where a command's output goes."""
    return directory / "commands" / f"{run}-{command}.log"


def _variables(net: Network, number: int) -> dict[str, object]:
    host = net.hosts[number]
    variables: dict[str, object] = {
        "LAB_HOST": f"host{number}",
        "LAB_HOSTS": ",".join(f"host{other}" for other in range(len(net.hosts))),
        "LAB_ADDRESS": address(number),
        "LAB_NETNS": host.netns,
        "LAB_SSH": ON_HOST,
    }
    if driver(net.variant):
        gid = host.gid_index()
        variables |= {"LAB_DEVICE": host.device, "LAB_GID": gid}
        variables |= {"UCX_NET_DEVICES": f"{host.device}:1", "UCX_IB_GID_INDEX": gid}
    return variables


class Commands:
    """Starts a variant's commands, and notes how they end."""

    def __init__(self, net: Network, directory: str) -> None:
        self._net, self._directory = net, directory
        self._outcomes: list[Outcome] = []
        # By a descriptor that becomes readable when the command ends.
        self.running: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}

    def start(self, number: int) -> None:
        """Start one."""
        command = self._net.variant.commands[number]
        with (VARIABLES / f"{number}.log").open("wb") as log:
            process = subprocess.Popen(
                [ON_HOST, f"host{command.host}", command.run],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._directory,
                env=(MPI if driver(self._net.variant) else {}) | dict(os.environ),
            )
        self.running[os.pidfd_open(process.pid)] = number, process

    def reap(self, descriptor: int, time_ns: int) -> Outcome:
        """Note how one of the `running` has ended, or end it."""
        number, process = self.running.pop(descriptor)
        os.close(descriptor)
        self._outcomes.append(Outcome(number, time_ns, process.poll()))
        process.kill()
        process.wait()
        return self._outcomes[-1]

    def finish(self, time_ns: int, directory: Path, run: int) -> list[Outcome]:
        """End those that still run, and put the logs in an experiment's directory."""
        for descriptor in list(self.running):
            self.reap(descriptor, time_ns)
        for outcome in self._outcomes:
            log = log_file(directory, run, outcome.command)
            log.parent.mkdir(exist_ok=True)
            shutil.copyfile(VARIABLES / f"{outcome.command}.log", log)
        return self._outcomes


def _end_processes(net: Network) -> None:
    """Kill what the commands have left on the hosts, daemons too."""
    hosts = {os.stat(f"/run/netns/{host.netns}").st_ino for host in net.hosts}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "ns/net").stat().st_ino in hosts:
                os.kill(int(process.name), signal.SIGKILL)


@contextmanager
def prepared(net: Network, directory: str) -> Iterator[Commands]:
    """Give the hosts their names and variables, for commands that start in `directory`."""
    if not net.variant.commands:
        yield Commands(net, directory)
        return
    known = HOSTS.read_text()
    VARIABLES.mkdir()
    try:
        shutil.copy(Path(__file__).with_name(ON_HOST.name), ON_HOST)
        for number in range(len(net.hosts)):
            lines = (f"{k}={shlex.quote(str(v))}\n" for k, v in _variables(net, number).items())
            (VARIABLES / f"host{number}").write_text("".join(lines))
            (VARIABLES / address(number)).symlink_to(f"host{number}")
        HOSTS.write_text(known + "".join(f"{address(n)} host{n}\n" for n in range(len(net.hosts))))
        yield Commands(net, directory)
    finally:
        _end_processes(net)
        HOSTS.write_text(known)
        shutil.rmtree(VARIABLES)
