# SPDX-License-Identifier: GPL-2.0
"""QEMU's command line, and the choice between KVM and emulation."""

import os
import platform
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import ARCH, CACHE, say
from .build import Kernel, locked


@dataclass(frozen=True)
class Board:
    """What QEMU and the kernel must be told for one architecture."""

    emulator: str
    machine: str
    cpu: str
    kernel_arguments: str


BOARD = {
    "amd64": Board(
        emulator="/usr/bin/qemu-system-x86_64",
        machine="pc,nvdimm=on,usb=off",
        # Emulated string instructions move one byte at a time, so keep memcpy away from them.
        cpu="max,-erms,-fsrm",
        kernel_arguments="console=ttyS0 no_timer_check tsc=reliable",
    ),
    "arm64": Board(
        emulator="/usr/bin/qemu-system-aarch64",
        machine="virt,gic-version=3",
        # Later models have pointer authentication, which is slow to emulate.
        cpu="neoverse-n1",
        kernel_arguments="console=ttyAMA0 lab_disk=/dev/vda",
    ),
}[ARCH]
BASE = [
    *(BOARD.emulator, "-nodefaults", "-no-user-config", "-no-reboot"),
    *("-display", "none", "-machine", BOARD.machine),
]
KVM = ["-accel", "kvm", "-cpu", "host"]
EMULATED_CPU = ["-cpu", BOARD.cpu]
KERNEL_ARGUMENTS = (
    f"{BOARD.kernel_arguments} loglevel=5 panic=-1 oops=panic panic_on_warn=1 softlockup_panic=1 "
    "hung_task_panic=1 sysctl.kernel.panic_on_rcu_stall=1 kasan.fault=panic cryptomgr.notests"
)
ROOT_IMAGE = CACHE / "root.img"
TRIAL_SECONDS = 8


def escape(path: Path) -> str:
    """Quote a path for use inside an option."""
    return str(path).replace(",", ",,")


def boots_under_kvm(kernel: Kernel) -> bool:
    """Boot with no root file system: the kernel gets as far as missing it, unless KVM is broken."""
    say("trying KVM ...")
    trial = [*BASE, *KVM, "-m", "1G", "-smp", "2", "-serial", "stdio"]
    trial += ["-kernel", str(kernel.directory / "vmlinux"), "-append", KERNEL_ARGUMENTS]
    try:
        result = subprocess.run(
            trial, stdin=subprocess.DEVNULL, capture_output=True, timeout=TRIAL_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return False
    return b"Unable to mount root" in result.stdout


def use_kvm(kernel: Kernel) -> bool:
    """Whether KVM works. On some nested hosts it opens and then hangs, so it gets one trial."""
    if ARCH != "amd64":
        return False
    if chosen := os.environ.get("METAROCE_ACCEL"):
        return chosen == "kvm"
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False
    answer = CACHE / f"accel-{platform.release()}"
    with locked(CACHE):
        if not answer.exists():
            works = boots_under_kvm(kernel)
            if not works:
                say("KVM does not work on this machine; using emulation")
            answer.write_text("kvm" if works else "tcg")
        return answer.read_text() == "kvm"


def processor(kernel: Kernel, counted: bool) -> list[str]:
    """The accelerator and the CPU model."""
    if counted:
        return ["-accel", "tcg", "-icount", "shift=0,sleep=off", *EMULATED_CPU]
    return KVM if use_kvm(kernel) else ["-accel", "tcg", *EMULATED_CPU]


def boot(kernel: Kernel, *arguments: str) -> list[str]:
    """Boot `kernel` into its initramfs."""
    return [
        *("-kernel", str(kernel.directory / "vmlinux")),
        *("-initrd", str(kernel.directory / "initramfs")),
        *("-append", " ".join([KERNEL_ARGUMENTS, *arguments])),
    ]


def memory(gib: int, ram: Path | None, root: Path, write_back: bool) -> list[str]:
    """RAM, from a file if one is given, and the root image.

    The image is persistent memory rather than a disk. Reading it never puts the guest to sleep,
    which is fast, and gives the counted clock no idle time to skip.
    """
    mapping = "share=on" if write_back else "share=off,readonly=on,rom=off,reserve=off"
    backend = f"file,mem-path={escape(ram)},{mapping}" if ram else "ram"
    size = ROOT_IMAGE.stat().st_size
    return [
        *("-m", f"{gib}G,slots=1,maxmem={gib + (size >> 30) + 1}G"),
        *("-object", f"memory-backend-{backend},id=ram,size={gib}G"),
        *("-machine", "memory-backend=ram"),
        *("-object", f"memory-backend-file,mem-path={escape(root)},{mapping},id=root,size={size}"),
        *("-device", "nvdimm,memdev=root"),
    ]


def memory_and_disk(gib: int) -> list[str]:
    """RAM, and the root image as a disk, for a machine that has no persistent memory."""
    return [
        *("-m", f"{gib}G"),
        *("-drive", f"file={escape(ROOT_IMAGE)},format=raw,if=none,id=root,snapshot=on"),
        *("-device", "virtio-blk-pci,drive=root"),
    ]


def export(tag: str, directory: Path) -> list[str]:
    """Offer a directory to the guest over 9p."""
    options = f"mount_tag={tag},security_model=none,multidevs=remap"
    return ["-virtfs", f"local,path={escape(directory)},{options}"]
