#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A host that cannot build or load the module is told the cause and the cure."""

import tempfile
from pathlib import Path

from lab import LAB, TREE
from lib import ktap
from lib.ktap import expect
from lib.process import Process, run

RDMA = [
    "INFINIBAND",
    "INFINIBAND_USER_ACCESS",
    "INFINIBAND_VIRT_DMA",
    "INFINIBAND_ON_DEMAND_PAGING",
]
CRYPTO = ["CRC32", "CRYPTO_AEAD2", "CRYPTO_LIB_AES_CBC_MACS"]
USABLE = ["RUST", "INET", "IPV6", "CONFIGFS_FS", "BPF_SYSCALL", "BPF_JIT", *CRYPTO, *RDMA]


def refusal(*variables):
    make = Process(["make", "-C", TREE, "module", *variables], env={"MAKEFLAGS": ""})
    make.wait(check=False)
    assert make.status != 0, make.output
    return make.stderr


def configure(directory, options, compiler=None):
    compiler = compiler or run("rustc --version").strip()
    lines = [f'CONFIG_RUSTC_VERSION_TEXT="{compiler}"', *(f"CONFIG_{name}=y" for name in options)]
    Path(directory, ".config").write_text("\n".join(lines))


def refusal_of_tree(options, compiler=None):
    with tempfile.TemporaryDirectory() as directory:
        configure(directory, options, compiler)
        return refusal(f"KDIR={directory}")


def test_missing_headers():
    expect(refusal("KVER=7.2.0-none"), "not installed", "apt install linux-headers-7.2.0-none")


def test_a_directory_that_is_no_kernel():
    expect(refusal("KDIR=/usr"), "not a configured kernel tree", ".config")


def test_a_kernel_without_rust():
    expect(refusal_of_tree(set(USABLE) - {"RUST"}), "without Rust", "trixie-backports")


def test_a_kernel_without_rdma():
    expect(refusal_of_tree(set(USABLE) - set(RDMA)), "without CONFIG_INFINIBAND", "Enable it")


def test_the_wrong_compiler():
    expect(refusal_of_tree(USABLE, "rustc 1.0.0"), "built with rustc 1.0.0", "set RUSTC")


def test_a_tree_that_was_never_built():
    expect(refusal_of_tree(USABLE), "no Rust metadata", "Build the kernel")


def test_the_output_directory_is_not_taken_for_the_kernel_s():
    """Kbuild heeds O if it comes from a command line. The lab builds the real module this way."""
    with tempfile.TemporaryDirectory() as directory:
        configure(directory, USABLE)
        Path(directory, "rust").mkdir()
        for name in ("rust/libkernel.rmeta", "Module.symvers"):
            Path(directory, name).touch()
        Path(directory, "Makefile").write_text("modules:\n\t@echo O: $(origin O), MO: $(MO)\n")
        make = ["make", "-C", TREE, "module", f"KDIR={directory}", f"O={directory}/out"]
        output = run(make, env={"MAKEFLAGS": ""})
    assert f"MO: {directory}/out/" in output and "O: command line" not in output, output


def test_secure_boot():
    """Secure Boot locks the kernel down, and so does this, in a VM."""
    check = f"{TREE}/scripts/check-signing metaroce.ko 2>&1"
    script = (
        f"mount -t securityfs none /sys/kernel/security; {check}; echo locked;"
        f"echo integrity >/sys/kernel/security/lockdown; {check}"
    )
    output = run([LAB / "run", "--clean", "--", "sh", "-ec", script], timeout=500)
    before, after = output.split("locked\n")
    assert not before, before
    expect(after, "Secure Boot", "mokutil")


ktap.main(tier="host")
