# SPDX-License-Identifier: GPL-2.0
"""Compare PSP with plaintext, and with rxe over IPsec, on one veth pair."""

import argparse
import os
from pathlib import Path

from lib import fabric
from lib.fabric import Fabric
from lib.process import run
from psp.keys import Keys

from .perftest import Metric, Run
from .testbed import TIMEOUT

# It carries 4096 bytes with either.
MTU = 4300
GOAL = 3
# Each with its title and its number of messages. The goal is for the first.
RUNS = [
    ("1 MiB send, -e", Run("ib_send_bw", 1 << 20, "-e"), 64),
    ("64 B send latency, -e", Run("ib_send_lat", 64, "-e", Metric.LATENCY), 1000),
]
COLUMNS = ("PSP", "plaintext", "rxe, IPsec")


def add_ipsec(net: Fabric, bits: int) -> None:
    """ESP in transport mode for all of UDP, since rxe looks its routes up without a port."""
    for spi, (sender, receiver) in enumerate((net.hosts, net.hosts[::-1]), 256):
        ends = f"src {sender.ipv4} dst {receiver.ipv4}"
        cipher = f"aead rfc4106(gcm(aes)) 0x{os.urandom(bits // 8 + 4).hex()} 128"
        for host, direction in ((sender, "out"), (receiver, "in")):
            host.batch(
                "ip",
                f"xfrm state add {ends} proto esp spi {spi} replay-window 32 {cipher}",
                f"xfrm policy add {ends} proto udp dir {direction} tmpl proto esp",
            )


def measure(column: str, bits: int) -> list[float]:
    """The figure of each run."""
    with fabric.direct("rxe" if "rxe" in column else "metaroce", mtu=MTU) as net:
        if column == "PSP":
            for host in net.hosts:
                (host.configfs / "cipher").write_text(f"aes-gcm-{bits}")
            Keys.new().encrypt(*net.hosts)
        elif "IPsec" in column:
            add_ipsec(net, bits)
        figures = []
        for title, each, count in RUNS:
            output = net.run_pair(each.command(f"-n {count}"), timeout=TIMEOUT)[1]
            figures.append(each.figure(output))
            print(f"{title}, {column}: {figures[-1]:.3g} {each.metric}", flush=True)
        if "IPsec" in column and " 0(packets)" in net.b.run("ip -s xfrm state"):
            raise ValueError("rxe's packets did not go through IPsec")
        return figures


def cipher_driver() -> str:
    """The kernel's best implementation of AES-GCM."""
    entries = [
        {name.strip(): value.strip() for name, _, value in (it.partition(":") for it in lines)}
        for lines in map(str.splitlines, Path("/proc/crypto").read_text().split("\n\n"))
    ]
    candidates = (it for it in entries if it.get("name") == "gcm(aes)")
    return max(candidates, key=lambda it: int(it["priority"]))["driver"]


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(prog="python3 -m bench.encryption", description=__doc__)
    parser.add_argument("--bits", type=int, choices=(128, 256), default=128, help="of the keys")
    bits = parser.parse_args().bits
    # On a host, udev has loaded it.
    run("modprobe aesni-intel", check=False)
    columns = [measure(column, bits) for column in COLUMNS]
    print(f"AES-GCM-{bits} by {cipher_driver()}")
    print(f"{'':22}", *(f"{title:>12}" for title in COLUMNS), "  advantage over rxe")
    for index, (title, each, _) in enumerate(RUNS):
        figures = [column[index] for column in columns]
        cells = (f"{figure:.3g} {each.metric}".rjust(12) for figure in figures)
        goal = f" (goal {GOAL})" if index == 0 else ""
        print(
            f"{title:22}", *cells, f"  {each.metric.advantage(figures[0], figures[-1]):.2f}{goal}"
        )


if __name__ == "__main__":
    main()
