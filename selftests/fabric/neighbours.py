# SPDX-License-Identifier: GPL-2.0
"""The measurements behind `make sharing`. Shares are in percent."""

import itertools
import os
import time
from contextlib import ExitStack

from lib import fabric
from lib.fabric import Fabric, Faults
from lib.host import Host
from lib.process import Process, run

from . import measure
from .load import Queue, bulk, ends, mbit, probing, rates, rounds
from .measure import Figures, driver_of
from .star import FIRST_SUBNET, star
from .stream import KIB, streaming
from .topology import DEAD, Tally, link

WARM_UP_SECONDS = 1
SECONDS = 3

# The counters that explain a figure.
EXPLAINING = ("data_sent", "retr", "timeouts", "cc_", "brnr", "hrnr", "drop_", "tx_refused")


def sender(transport: str, host: Host) -> Figures:
    """The share of its packets that a host has resent, and its device's counters."""
    if transport == "cubic":
        lines = host.run("cat /proc/net/snmp").splitlines()
        names, values = (line.split() for line in lines if line.startswith("Tcp:"))
        tcp = dict(zip(names, values, strict=True))
        return {"resent": 100 * int(tcp["RetransSegs"]) / int(tcp["OutSegs"])}
    if transport == "rxe":
        return {}
    counters = host.counters()
    resent = 100 * counters["retransmits"] / max(1, counters["data_sent"])
    return {"resent": resent} | {n: v for n, v in counters.items() if n.startswith(EXPLAINING)}


def toward_b(net: Fabric) -> Queue:
    """The router's queue toward b."""
    return Queue(net.routers[0], "to_b")


def bottleneck(net: Fabric, rate_mbit: float, rtt_ms: float, packets: int) -> Queue:
    """A queue toward b. The delay is on b's way back, so that it takes no room in the queue."""
    net.set_faults(Faults(rate_mbit=rate_mbit, limit=packets), toward=net.b)
    Queue(net.b, net.b.netdev).shape(Faults(delay_ms=rtt_ms).netem())
    return toward_b(net)


def alone(transport: str, net: Fabric, queue: Queue) -> Figures:
    """One flow from a to b through `queue`."""
    with bulk(transport, net.a, net.b) as meter:
        time.sleep(WARM_UP_SECONDS)
        (rate,), figures = queue.watch(SECONDS, meter)
        return {"mbit": mbit(rate)} | figures | sender(transport, net.a)


def dark_host(transport: str) -> Figures:
    """500 queue pairs write to b, which goes dark. Another process probes a healthy host."""
    with star(1, transport) as (net, (healthy,)):
        net.set_faults(link(100), toward=net.b)
        # This program fails once its queue pairs give up, so it cannot run under `streaming`.
        command = ["fabric_stream", "-q", 500, "-s", KIB, "-d", 1, *ends(net.a, net.b)]
        with Process(command) as crowd:
            crowd.wait_output("start")
            with probing(net.a, healthy) as probe:
                time.sleep(0.3)
                if crowd.status is not None:
                    raise crowd.error("failed before its peer went dark")
                before = len(rounds(probe))
                net.set_faults(DEAD, toward=net.b)
                time.sleep(SECONDS)
                seen = len(rounds(probe))
                probe.wait_until(lambda: len(rounds(probe)) > seen, "the write under way")
                times = rounds(probe)
        return {
            "worst_ms": max(times[before:]) * 1000,
            "worst_before_ms": max(times[:before]) * 1000,
        } | sender(transport, net.a)


def slow_host(transport: str) -> Figures:
    """200 queue pairs write to b, and one to another host. Each host is behind its own 100 Mb/s."""
    with star(1, transport) as (net, (other,)):
        net.set_faults(link(100), toward=net.b)
        Queue(net.routers[0], f"to_{FIRST_SUBNET}").shape(link(100).netem())
        with (
            bulk(transport, net.a, net.b, flows=200, depth=2),
            bulk(transport, net.a, other) as meter,
        ):
            time.sleep(WARM_UP_SECONDS)
            (rate,), figures = toward_b(net).watch(2, meter)
            return {"mbit": mbit(rate)} | figures | sender(transport, net.a)


def small_writes(transport: str) -> Figures:
    """Writes of 64 bytes, one at a time on each queue pair, over a round trip of 20 ms."""
    figures: Figures = {}
    for qps in (48, 480):
        with (
            fabric.routed(Faults(delay_ms=10), transport) as net,
            streaming(net, 64, qps, depth=1) as stream,
        ):
            time.sleep(0.5)
            (rate,), queue = toward_b(net).watch(1, lambda: stream.count)
            figures |= {f"per_second_{qps}": rate} | queue | sender(transport, net.a)
    return {"ratio": figures["per_second_480"] / figures["per_second_48"]} | figures


def beside_cubic(transport: str, flows: int) -> Figures:
    """Flows join one of CUBIC at 50 Mb/s, with a round trip of 4 ms and a queue of 20 packets."""
    with fabric.routed(driver=driver_of(transport)) as net:
        queue = bottleneck(net, 50, 4, 20)
        with bulk("cubic", net.a, net.b) as theirs, bulk(transport, net.a, net.b, flows) as ours:
            time.sleep(WARM_UP_SECONDS)
            both, figures = queue.watch(SECONDS + 1, ours, theirs)
            return (
                {"lesser_share": 100 * min(both) / sum(both)}
                | {"mbit": mbit(both[0]), "cubic_mbit": mbit(both[1])}
                | figures
                | sender(transport, net.a)
            )


def policer(transport: str) -> Figures:
    """Alone behind a policer of 50 Mb/s with a burst of 128 KB, over a round trip of 4 ms."""
    with fabric.routed(Faults(delay_ms=2), driver_of(transport)) as net:
        police = "police rate 50mbit burst 128k mtu 64k conform-exceed drop"
        net.routers[0].batch(
            "tc",
            "qdisc add dev to_b clsact",
            f"filter add dev to_b egress matchall action {police}",
        )
        return alone(transport, net, toward_b(net))


def incast(transport: str) -> Figures:
    """Eight hosts write to one at 100 Mb/s, with a round trip of 1 ms and a queue of 32 packets."""
    rate_mbit = 100
    with star(7, driver_of(transport)) as (net, others), ExitStack() as stack:
        queue = bottleneck(net, rate_mbit, 1, 32)
        meters = [stack.enter_context(bulk(transport, host, net.b)) for host in (net.a, *others)]
        time.sleep(WARM_UP_SECONDS)
        each, figures = queue.watch(2, *meters)
        return (
            {"busy": 100 * figures["link_mbit"] / rate_mbit}
            | {"least_mbit": mbit(min(each)), "most_mbit": mbit(max(each))}
            | figures
            | sender(transport, net.a)
        )


def sends(transport: str) -> Figures:
    """Small sends both ways on 16 queue pairs, over one veth pair."""
    qps, messages = 16, 1024
    with fabric.direct(transport) as net:
        # rxe has no counter of data packets. The first byte of its header is 4 for a whole send.
        tallies = [
            Tally(host, sends="udp dport 4791 @th,64,8 4")
            for host in (net.hosts if transport == "rxe" else ())
        ]
        net.run_pair(f"ib_send_bw -d {{dev}} -x {{gid}} -F -q {qps} -s 32 -n {messages} -b")
        if tallies:
            packets = sum(tally.read()["sends"] for tally in tallies)
        else:
            both = [host.counters() for host in net.hosts]
            packets = sum(counters["data_sent"] + counters["retransmits"] for counters in both)
        of_b = {f"b_{name}": value for name, value in sender(transport, net.b).items()}
        return {"packets": packets / (2 * qps * messages)} | sender(transport, net.a) | of_b


def far(transport: str) -> Figures:
    """Writes of 64 KiB, four at a time, over a round trip of 300 ms."""
    with (
        fabric.routed(link(100, 300), transport) as net,
        streaming(net, depth=4) as stream,
    ):
        time.sleep(3 * WARM_UP_SECONDS)
        begin = time.monotonic()
        _, figures = toward_b(net).watch(2 * SECONDS)
        end = time.monotonic()
        stream.advance(2)
        return {"mbit": stream.mbit(begin, end)} | figures | sender(transport, net.a)


def own_queue(transport: str) -> Figures:
    """The sender's own netdev has a token bucket of 100 Mb/s, with room for 15 packets."""
    with fabric.routed(Faults(delay_ms=0.5), driver_of(transport)) as net:
        queue = Queue(net.a, net.a.netdev)
        queue.shape("tbf rate 100mbit burst 16k limit 64k")
        return alone(transport, net, queue)


def reordering(transport: str) -> Figures:
    """One packet in twenty skips a delay of 2 ms, and none is lost."""
    with fabric.routed(link(100), driver_of(transport)) as net:
        net.set_faults(Faults(reorder=5, delay_ms=2), toward=net.b)
        Queue(net.a, net.a.netdev).shape(Faults(rate_mbit=100).netem())
        with bulk(transport, net.a, net.b) as meter:
            time.sleep(WARM_UP_SECONDS)
            (rate,), figures = toward_b(net).watch(1, meter)
            if transport == "metaroce":
                reports = [net.a.run(f"metaroce status {net.a.device}") for _ in range(3)]
                figures["lossy_reports"] = sum("LOSSY" in report for report in reports)
            return {"mbit": mbit(rate)} | figures | sender(transport, net.a)


def xps(transport: str) -> Figures:
    """Each of two CPUs has a transmit queue of 20 Mb/s, and the sender keeps changing CPU."""
    cpus = sorted(os.sched_getaffinity(0))[:2]
    with fabric.routed(driver=driver_of(transport)) as net:
        netdev = net.a.netdev
        net.routers[0].run("ethtool -L to_a rx 2")
        net.a.run(f"ethtool -L {netdev} tx 2")
        Queue(net.a, netdev).shape("handle 1: mq")
        for number, cpu in enumerate(cpus):
            net.a.run(f"tc qdisc add dev {netdev} parent 1:{number + 1} {link(20).netem()}")
            mask = f"/sys/class/net/{netdev}/queues/tx-{number}/xps_cpus"
            net.a.run(f"tee {mask}", stdin=f"{1 << cpu:x}\n")
        with bulk(transport, net.a, net.b) as meter:
            program = "iperf3 -c" if transport == "cubic" else "fabric_stream"
            pid = run(["pgrep", "--parent", os.getpid(), "--full", f"^{program}"]).strip()
            total = 0.0
            turns = 40
            for cpu in itertools.islice(itertools.cycle(cpus), turns):
                for thread in os.listdir(f"/proc/{pid}/task"):
                    os.sched_setaffinity(int(thread), {cpu})
                total += rates(0.1, meter)[0]
            _, passed, dropped = Queue(net.a, netdev).totals()
            figures = {"mbit": mbit(total / turns), "dropped": 100 * dropped / (passed + dropped)}
            return figures | sender(transport, net.a)


def thousands(_transport: str) -> Figures:
    """The 4,000 queue pairs of `make resilience`, each of which writes 64 KiB in 16 packets."""
    qps = measure.CONNECTIONS[1]
    figures = measure.connections(qps)
    return {
        "mbit": mbit(64 * KIB / (figures["ms_per_qp"] / 1000)),
        "dropped": 100 * figures["drops"] / (16 * qps + figures["drops"]),
    } | figures


def tens_of_thousands(transport: str) -> Figures:
    """40,000 queue pairs write 4 KiB each through the same queue."""
    qps = 40000
    # Each end of a connection has two mappings.
    run(f"sysctl vm.max_map_count={8 * qps}")
    with (
        fabric.routed(link(measure.LINK_MBIT), transport) as net,
        streaming(net, 4 * KIB, qps, depth=1, writes=1) as stream,
    ):
        stream.reach(qps)
        seconds = stream.times()[-1] - stream.start
        _, passed, dropped = toward_b(net).totals()
        return {
            "mbit": mbit(qps * stream.size / seconds),
            "dropped": 100 * dropped / (passed + dropped),
        } | sender(transport, net.a)
