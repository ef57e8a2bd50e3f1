# SPDX-License-Identifier: GPL-2.0
"""The kernel's own clients: NVMe over Fabrics and NFS."""

import hashlib
import json
import os
import signal
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from lib.fabric import Fabric
from lib.host import Host, Namespace
from lib.process import run, wait_for
from lib.traffic import crossing

SIZE = 8 << 20
SUBSYSTEM = "nqn.2014-08.org.nvmexpress:uuid:00000000-0000-4000-8000-000000000001"
NVME_PORT = 4420
NFS_PORT = 20049


def _move_home(host: Host, peer: Host, table: int, stack: ExitStack) -> Host:
    """Move a host to the initial namespace, with rules that keep its traffic on the wire."""
    (hop,) = json.loads(host.run("ip -j -4 neighbour show nud permanent"))
    link = f"wire{table}"
    via = "" if hop["dst"] == peer.ipv4 else f"via {hop['dst']} onlink"
    host.delete_device()
    host.batch("ip", f"link set {host.netdev} down", f"link set {host.netdev} name {link} netns 1")
    moved = Host(None, host.device, [replace(host.ports[0], netdev=link)], host.driver)
    rule = f"priority {table} from {host.ipv4} to {peer.ipv4} iif lo lookup {table}"
    # Deleting it would take the router's end, and its count of drops, along.
    stack.callback(run, f"ip link set {link} netns {host.netns}")
    moved.sysctl(f"net.ipv4.conf.{link}.accept_local", 1)
    moved.batch(
        "ip",
        f"address add {host.ipv4}/24 dev {link}",
        f"link set {link} up",
        f"neighbour add {hop['dst']} lladdr {hop['lladdr']} dev {link}",
        f"route add default {via} dev {link} table {table}",
        f"rule add {rule}",
        # rdma_cm checks the way back to a caller with a lookup that the rule does not match.
        f"route add {peer.ipv4} {via} dev {link}",
    )
    stack.callback(moved.batch, "ip", f"rule delete {rule}")
    return moved


@contextmanager
def in_initial_namespace(net: Fabric) -> Iterator[tuple[Host, Host]]:
    """Both hosts, in the only namespace where most of the kernel's clients work."""
    home = Namespace(None)
    with ExitStack() as stack:
        hosts = _move_home(net.a, net.b, 1, stack), _move_home(net.b, net.a, 2, stack)
        home.batch("ip", "rule add priority 3 lookup local", "rule delete priority 0")
        stack.callback(
            home.batch, "ip", "rule add priority 0 lookup local", "rule delete priority 3"
        )
        for host in hosts:
            host.add_device(host.driver)
            stack.callback(host.delete_device)
        yield hosts


def make_item(stack: ExitStack, directory: Path, settings: Mapping[str, str] | None = None) -> None:
    """Make a directory in configfs, which lasts as long as `stack`, and write to its files."""
    directory.mkdir()
    stack.callback(directory.rmdir)
    for name, value in (settings or {}).items():
        (directory / name).write_text(value)


def make_link(stack: ExitStack, link: Path, target: Path) -> None:
    """Make a symbolic link, which lasts as long as `stack`."""
    link.symlink_to(target)
    stack.callback(link.unlink)


def verify_disk(hosts: tuple[Host, ...], disk: Path) -> None:
    """fio writes blocks of mixed sizes in random order, then reads and verifies them."""
    with crossing(hosts, len(hosts) * SIZE):
        report = run(
            f"fio --name=verify --filename={disk} --direct=1 --ioengine=libaio "
            "--iodepth=16 --rw=randwrite --bsrange=4k-256k --verify=crc32c "
            "--verify_fatal=1 --verify_state_save=0 --output-format=json"
        )
    (job,) = json.loads(report)["jobs"]
    assert job["error"] == 0 and job["read"]["io_bytes"] == SIZE, report


@contextmanager
def nvme_target(target: Host) -> Iterator[None]:
    """The kernel's target, with a file as its disk."""
    run("modprobe -a nvmet-rdma loop")
    root = Path("/sys/kernel/config/nvmet")
    subsystem, port = root / "subsystems" / SUBSYSTEM, root / "ports/1"
    address = target.ipv4
    listener = {"trtype": "rdma", "adrfam": "ipv4", "traddr": address, "trsvcid": str(NVME_PORT)}
    with tempfile.NamedTemporaryFile() as backing, ExitStack() as stack:
        backing.truncate(SIZE)
        disk = run(f"losetup --find --show {backing.name}").strip()
        stack.callback(run, f"losetup --detach {disk}")
        make_item(stack, subsystem, {"attr_allow_any_host": "1"})
        make_item(stack, subsystem / "namespaces/1", {"device_path": disk, "enable": "1"})
        make_item(stack, port, {f"addr_{name}": value for name, value in listener.items()})
        make_link(stack, port / "subsystems" / SUBSYSTEM, subsystem)
        yield


@contextmanager
def nvme_disk(initiator: Host, target: Host) -> Iterator[Path]:
    """The disk that nvme-cli connects to."""
    run("modprobe nvme-rdma")
    run(
        f"nvme connect -t rdma -n {SUBSYSTEM} -a {target.ipv4} -s {NVME_PORT} "
        f"--host-traddr {initiator.ipv4}"
    )
    try:
        yield wait_for(lambda: next(Path("/dev").glob("nvme*n1"), None), "the NVMe disk")
    finally:
        run(f"nvme disconnect -n {SUBSYSTEM}")


def nvme(net: Fabric) -> None:
    """nvme-cli connects to the kernel's target, and fio verifies the disk."""
    with in_initial_namespace(net) as hosts, nvme_target(hosts[1]), nvme_disk(*hosts) as disk:
        verify_disk(hosts, disk)


@contextmanager
def _nfs_server(host: Host, directory: Path) -> Iterator[None]:
    run("modprobe -a nfsd rpcrdma")
    # A mount of nfsd belongs to a network namespace, so everything runs in one shell there.
    # nfsdcld tells the server that it has no old clients, which spares the grace period.
    script = f"""
        mount -t nfsd nfsd /proc/fs/nfsd
        mount -t tmpfs tmpfs /var/lib/nfs
        touch /var/lib/nfs/etab
        mkdir -p /run/rpc_pipefs
        mount -t rpc_pipefs none /run/rpc_pipefs
        nfsdcld --foreground --pipefsdir /run/rpc_pipefs &
        exportfs -i -o rw,insecure,no_root_squash,no_subtree_check,fsid=0 '*:{directory}'
        rpc.mountd --foreground -N 2 -N 3 &
        echo '-3 +4' >/proc/fs/nfsd/versions
        echo 'rdma {NFS_PORT}' >/proc/fs/nfsd/portlist
        echo 4 >/proc/fs/nfsd/threads
        trap 'echo 0 >/proc/fs/nfsd/threads' EXIT
        echo serving
        wait
    """
    with host.spawn(["bash", "-ec", script]) as server:
        server.wait_output("serving")
        try:
            yield
        finally:
            server.kill(signal.SIGTERM)


def nfs(net: Fabric) -> None:
    """Copy a file to the server, mount afresh, and read it back."""
    data = os.urandom(SIZE + 1)
    with tempfile.TemporaryDirectory() as scratch:
        source, exported, mounted = (Path(scratch, name) for name in ("source", "export", "mount"))
        source.write_bytes(data)
        exported.mkdir()
        mounted.mkdir()
        options = f"vers=4.2,proto=rdma,port={NFS_PORT},soft"
        mount = f"mount -t nfs -o {options} {net.b.ipv4}:/ {mounted}"
        script = f"""
            {mount}; cp {source} {mounted}/copy; umount {mounted}
            {mount}; md5sum {mounted}/copy; umount {mounted}
        """
        with _nfs_server(net.b, exported), crossing(net.hosts, 2 * SIZE):
            read_back = net.a.run(["bash", "-ec", script]).split()[0]
        assert (exported / "copy").read_bytes() == data
        assert read_back == hashlib.md5(data).hexdigest()
