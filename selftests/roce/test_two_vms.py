#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
# Packages: open-iscsi
"""RoCEv2 in one VM and rxe in the other, over virtio-net. Run this with the lab's --pair.

The kernel's clients need the initial namespace, in which only one can have port 4791.
"""

import os
from functools import partial

from apps import parallel, programs, rds, scsi, storage, two_vms
from lib import ktap
from lib.fabric import each_end
from lib.traffic import crossing
from roce import links

os.environ |= links.UCX_ON_RXE


def disk(serve, connect, faults, driver):
    """The serving VM is the target, and fio in the other verifies its disk."""
    net, other = two_vms.join(driver, faults)
    if two_vms.SERVING:
        with serve(net.a), crossing((net.a,), storage.SIZE):
            other.meet("listening")
            other.meet("done")
    else:
        other.meet("listening")
        with connect(*net.hosts) as path:
            storage.verify_disk((net.a,), path)
        other.meet("done")


def iser(faults, driver):
    programs.require("iscsid", "open-iscsi")
    disk(scsi.iser_target, scsi.iser_disk, faults, driver)


def srp(faults, driver):
    net, other = two_vms.join(driver, faults)
    if two_vms.SERVING:
        with scsi.srp_target(net.a) as guid, crossing((net.a,), storage.SIZE):
            other.swap(guid)
            other.meet("done")
    else:
        with scsi.srp_disk(*net.hosts, other.swap("")) as path:
            storage.verify_disk((net.a,), path)
        other.meet("done")


def echo_over_rds(faults, driver):
    net, other = two_vms.join(driver, faults)
    steps = (rds.expect, rds.send) if two_vms.SERVING else (rds.send, rds.expect)
    with rds.bind(net.a) as end, crossing((net.a,), sum(rds.SIZES)):
        other.meet("listening")
        for message in rds.MESSAGES:
            for step in steps:
                step(end, net.b, message)
        other.meet("done")


SUBJECTS = {
    "nvme": partial(disk, storage.nvme_target, storage.nvme_disk),
    "iser": iser,
    "srp": srp,
    "rds": echo_over_rds,
    "ib_write_bw": partial(two_vms.run, programs.PAIRS["ib_write_bw"]),
    "open_mpi": partial(two_vms.mpi, "apps_collectives", parallel.OVER_UCX, 768 * programs.KIB),
}

# After a loss rxe runs its earlier registrations again, which fails its own queue pair. iSER logs
# in again, and SRP takes too long to.
LEFT_OUT = ("srp", "lossy", "from_rxe")


def run(test, faults, driver):
    peer = each_end(driver)[not two_vms.SERVING]
    test(faults and links.toward(peer, faults), driver)


ktap.main(
    ktap.Case(f"{name}/{link}/{role}", partial(run, test, faults, links.driver(role)), "pair")
    for role in links.WITH_RXE
    for name, test in SUBJECTS.items()
    for link, faults in (("clean", None), ("lossy", links.LOSSY))
    if (name, link, role) != LEFT_OUT
)
