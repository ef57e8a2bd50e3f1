#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""protocol=auto, on host a, against each kind of peer."""

from lib import fabric, harness, ktap, traffic
from lib.host import Host

CONNECTIONS = (
    "rc_first_end_sends rc_first_end_only_responds rc_peer_is_ready_late"
    " rc_connects_again_after_reset uc_loses_no_message"
)
RPING = ("rping -s -a {addr} -V -C 20", "rping -c -a {peer} -V -C 20")


def chosen(counters: dict[str, int]) -> set[str]:
    return {name for name in ("metaroce", "rocev2") if counters[f"auto_{name}"]}


def block_metaroce(net: fabric.Fabric) -> str:
    """Drop MetaRoCE's packets at both hosts, and return the command that ends that."""
    chain = "chain in {\ntype filter hook input priority 0;\nudp dport 2766 drop\n}"
    for host in net.hosts:
        host.run("nft -f -", stdin=f"table inet block {{\n{chain}\n}}\n")
    return "; ".join(f"ip netns exec {h.netns} nft delete table inet block" for h in net.hosts)


def join(host: Host) -> None:
    """rxe leaves it to the program to join a group in IP."""
    host.run(f"ip address add 239.1.1.9/32 dev {host.netdev} autojoin")


@ktap.mark("quick", "auto", peer="auto", protocol="metaroce")
@ktap.mark("long", "metaroce", peer="metaroce", protocol="metaroce")
@ktap.mark("long", "rocev2", peer="rocev2", protocol="rocev2")
@ktap.mark("quick", "rxe", peer="rxe", protocol="rocev2")
def test_chooses(peer: str, protocol: str) -> None:
    with fabric.direct(f"auto+{peer}") as net:
        if peer == "rxe":
            join(net.b)
        harness.run("roce_auto", net, f"datagrams_arrive_once multicast_arrives_once {CONNECTIONS}")
        assert chosen(net.a.counters()) == {protocol}


@ktap.mark("long", "auto", driver="auto", protocol="metaroce")
@ktap.mark("long", "to_metaroce", driver="auto+metaroce", protocol="metaroce")
@ktap.mark("long", "from_metaroce", driver="metaroce+auto", protocol="metaroce")
@ktap.mark("long", "to_rxe", driver="auto+rxe", protocol="rocev2")
@ktap.mark("long", "from_rxe", driver="rxe+auto", protocol="rocev2")
def test_rdma_cm(driver: str, protocol: str) -> None:
    with fabric.direct(driver) as net:
        net.run_pair(*RPING)
        for host in net.hosts:
            assert host.driver != "auto" or chosen(host.counters()) == {protocol}


@ktap.mark("long", "auto", peer="auto", protocol="metaroce")
@ktap.mark("long", "rocev2", peer="rocev2", protocol="rocev2")
def test_agrees_under_loss(peer: str, protocol: str) -> None:
    with traffic.over(fabric.Faults(loss=20), driver=f"auto+{peer}") as net:
        for _ in range(5):
            cases = "rc_peer_is_ready_late rc_connects_again_after_reset"
            harness.run("roce_auto", net, cases, env={"SELFTEST_ACK_TIMEOUT": "15"})
        assert chosen(net.a.counters()) == {protocol}


@ktap.mark("long", "rc_auto", case="rc_outlasts_lost_probes", peer="auto")
@ktap.mark("long", "rc_metaroce", case="rc_outlasts_lost_probes", peer="metaroce")
@ktap.mark("long", "uc_metaroce", case="uc_corrects_its_guess", peer="metaroce")
def test_lost_probes(case: str, peer: str) -> None:
    with fabric.direct(f"auto+{peer}") as net:
        harness.run("roce_auto", net, case, disruption=block_metaroce(net))
        assert net.a.counters()["auto_metaroce"] == 1


def test_falls_back_behind_a_firewall() -> None:
    with fabric.direct("auto") as net:
        block_metaroce(net)
        harness.run("roce_auto", net, "rc_falls_back")
        assert all(chosen(host.counters()) == {"rocev2"} for host in net.hosts)


@ktap.mark("long", "to_rocev2", old="metaroce", new="rocev2")
@ktap.mark("long", "to_metaroce", old="rocev2", new="metaroce")
def test_peer_changes(old: str, new: str) -> None:
    with fabric.direct(f"auto+{old}") as net:
        change = f"echo {new} > {net.b.configfs}/protocol"
        harness.run("roce_auto", net, "peer_changes_its_protocol", disruption=change)
        assert chosen(net.a.counters()) == {new}


@ktap.mark("long", "errors", program="verbs_errors")
@ktap.mark("long", "memory", program="verbs_memory")
@ktap.mark("long", "queues", program="verbs_queues")
@ktap.mark("long", "tags", program="verbs_tags")
def test_verbs_are_unchanged(program: str) -> None:
    with fabric.direct("auto") as net:
        harness.run(program, net)


def test_with_no_peer() -> None:
    cases = "window_is_bound_with_no_peer waiting_requests_are_flushed"
    with fabric.direct("auto") as net:
        harness.run("roce_auto", net, f"{cases} silent_peer_exceeds_the_retries")


@ktap.mark("long", "auto", peer="auto")
@ktap.mark("long", "rocev2", peer="rocev2")
def test_two_planes(peer: str) -> None:
    with fabric.direct(f"auto+{peer}", planes=2) as net:
        harness.run("roce_auto", net, f"datagrams_arrive_once {CONNECTIONS}")
        net.run_pair(*RPING)


ktap.main(tier="long")
