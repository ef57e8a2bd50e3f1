# SPDX-License-Identifier: GPL-2.0
"""The kernel's SCSI initiators and targets over RDMA: iSER and SRP."""

import re
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lib.fabric import Fabric
from lib.host import Host
from lib.process import Process, run, wait_for

from .programs import require
from .storage import SIZE, in_initial_namespace, make_item, make_link, verify_disk

TARGET = Path("/sys/kernel/config/target")
IQN = "iqn.2003-01.org.linux-iscsi.lab:metaroce"
ISCSI_PORT = 3260
SRP_PORT = 5555


def _disk() -> Path | None:
    return next(Path("/dev").glob("sd?"), None)


@contextmanager
def _logical_unit(portal_group: Path) -> Iterator[Path]:
    """Make a target and its portal group, with a file as LUN 0."""
    store, unit = TARGET / "core/fileio_0/disk", portal_group / "lun/lun_0"
    with ExitStack() as stack:
        backing = stack.enter_context(tempfile.NamedTemporaryFile())
        backing.truncate(SIZE)
        make_item(stack, store.parent)
        control = f"fd_dev_name={backing.name},fd_dev_size={SIZE}"
        make_item(stack, store, {"control": control, "enable": "1"})
        for directory in (portal_group.parents[1], portal_group.parent, portal_group, unit):
            make_item(stack, directory)
        make_link(stack, unit / "disk", store)
        yield unit


@contextmanager
def iser_target(target: Host) -> Iterator[None]:
    """The kernel's target, open to all."""
    run("modprobe -a ib_isert target_core_file")
    group = TARGET / "iscsi" / IQN / "tpgt_1"
    open_to_all = {"authentication": 0, "generate_node_acls": 1, "demo_mode_write_protect": 0}
    with _logical_unit(group), ExitStack() as stack:
        for name, value in open_to_all.items():
            (group / "attrib" / name).write_text(str(value))
        make_item(stack, group / f"np/{target.ipv4}:{ISCSI_PORT}", {"iser": "1"})
        (group / "enable").write_text("1")
        yield


@contextmanager
def iser_disk(_: Host, target: Host) -> Iterator[Path]:
    """The disk that open-iscsi logs in to. It cannot choose its own address."""
    run("modprobe -a ib_iser sd_mod")
    address = target.ipv4
    with ExitStack() as stack:
        daemon = Process("iscsid --foreground")
        stack.callback(daemon.kill, signal.SIGTERM)
        daemon.wait_until(lambda: "@ISCSIADM" in Path("/proc/net/unix").read_text(), "its socket")
        node = f"iscsiadm -m node -T {IQN} -p {address}:{ISCSI_PORT} -I iser"
        run(f"{node} -o new")
        stack.callback(run, f"{node} -o delete")
        run(f"{node} --login")
        stack.callback(run, f"{node} --logout")
        yield wait_for(_disk, "the iSER disk")


def iser(net: Fabric) -> None:
    """open-iscsi logs in to the kernel's target, and fio verifies the disk."""
    require("iscsid", "open-iscsi")
    with in_initial_namespace(net) as hosts, iser_target(hosts[1]), ExitStack() as stack:
        address = hosts[1].ipv4
        # The initiator binds to no address, and so would reach the target by the local route.
        rule = f"priority 1 from 0.0.0.0/32 to {address} iif lo lookup 1"
        run(f"ip rule add {rule}")
        stack.callback(run, f"ip rule delete {rule}")
        verify_disk(hosts, stack.enter_context(iser_disk(*hosts)))


@contextmanager
def srp_target(target: Host) -> Iterator[str]:
    """The kernel's target. Yields the GUID of its service."""
    run("modprobe -a ib_srpt target_core_file")
    gid = (target.sysfs / "ports/1/gids/0").read_text().strip()
    guid = ":".join(gid.split(":")[4:])
    group = TARGET / "srpt" / guid / "tpgt_1"
    listener = TARGET / "srpt/discovery_auth/rdma_cm_port"
    with _logical_unit(group) as unit, ExitStack() as stack:
        # Over rdma_cm, the target names a session after its own address.
        acl = group / "acls" / target.ipv4
        make_item(stack, acl)
        make_item(stack, acl / "lun_0")
        make_link(stack, acl / "lun_0/disk", unit)
        listener.write_text(str(SRP_PORT))
        stack.callback(listener.write_text, "0")
        (group / "enable").write_text("1")
        stack.callback((group / "enable").write_text, "0")
        yield Path("/sys/module/ib_srpt/parameters/srpt_service_guid").read_text().strip()


def _connections() -> set[str]:
    return set(re.findall(r"lqpn (\d+) .*type RC", run("rdma resource show qp")))


def _srp_logout(others: set[str]) -> None:
    """The target must outlast this: Linux 7.2 oopses if it deletes a port that lost its target."""
    for port in Path("/sys/class/srp_remote_ports").iterdir():
        (port / "delete").write_text("1")
    wait_for(lambda: _connections() <= others, "the SRP session to end")


@contextmanager
def srp_disk(initiator: Host, target: Host, guid: str) -> Iterator[Path]:
    """The disk that the kernel's initiator logs in to, through rdma_cm."""
    run("modprobe -a ib_srp sd_mod")
    others = _connections()
    Path(f"/sys/class/infiniband_srp/srp-{initiator.device}-1/add_target").write_text(
        f"id_ext={guid},ioc_guid={guid},src={initiator.ipv4},dest={target.ipv4}:{SRP_PORT}"
    )
    try:
        yield wait_for(_disk, "the SRP disk")
    finally:
        _srp_logout(others)


def srp(net: Fabric) -> None:
    """The kernel's initiator logs in to its target, and fio verifies the disk."""
    with (
        in_initial_namespace(net) as hosts,
        srp_target(hosts[1]) as guid,
        srp_disk(*hosts, guid) as path,
    ):
        verify_disk(hosts, path)
