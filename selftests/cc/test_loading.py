#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Loading, choosing and unloading algorithms, and what is refused."""

import errno
import json
import subprocess
import tempfile
from pathlib import Path

from cc.algorithms import connections, example, loaded, names, own
from cli.command import data, text
from fabric.stream import streaming, transfer
from fabric.topology import DEAD
from lib import fabric, ktap
from lib.fabric import Faults
from lib.host import Namespace, configure
from lib.ktap import expect
from lib.process import run, wait_for

HERE = Namespace(None)


def chosen(net):
    """The algorithm that a new connection from a gets."""
    with streaming(net) as stream:
        stream.reach(1)
        return connections(net.a)[-1]["cc"]


def listed(name):
    return next(it for it in data(HERE, "cc list")["algorithms"] if it["name"] == name)


def test_a_name_means_its_algorithm_across_unloading():
    with loaded(example("fixed")), fabric.direct() as net:
        device = net.a.device
        expect(text(net.a, f"set {device} cc=fxed", 2), "tolerant or baseline or swift or fixed")
        text(net.a, f"set {device} cc=fixed")
        assert listed("fixed")["chosen_by"] == [device]
        expect(text(HERE, f"cc load {example('fixed')}", 1), "loaded already")

        with streaming(net) as stream:
            expect(text(HERE, "cc unload fixed"), f"{device} still has cc=fixed")
            stream.advance(8)
            (connection,) = connections(net.a)
            assert (connection["cc"], connection["window"]) == ("fixed", "4"), connection
        with ktap.raises(OSError, f"[Errno {errno.EINVAL}]"):
            configure(net.b, cc="fixed")

        text(HERE, f"cc load {own('paced')}")
        assert text(net.a, f"get {device} cc") == "cc=fixed\n"
        assert listed("fixed")["state"] == "not loaded"
        assert chosen(net) == "tolerant"
        text(HERE, f"cc load {example('fixed')}")
        before = listed("fixed")["map"]
        text(HERE, f"cc load --replace {example('fixed')}")
        assert listed("fixed")["map"] != before
        assert chosen(net) == "fixed"


def test_the_verifiers_message_is_shown():
    rule = "may write only to cc->control"
    for name, *words in [
        ("writes_signal", rule, "cc->flow.timed_out = 1"),
        ("writes_beyond", rule),
        ("calls_helper", "bpf_get_current_pid_tgid"),
        *(
            (name, "may not sleep")
            for name in ("sleeps", "calls_kfunc", "calls_global", "may_goto")
        ),
    ]:
        expect(text(HERE, f"cc load {own(name)}", 1), "the kernel refuses it", *words)
    assert not names()


def test_mistakes_are_named():
    for arguments, message in [
        ("load /nowhere.o", "No such file"),
        (f"load {__file__}", "not a BPF object"),
        ("load /usr/local/bin/trim.bpf.o", "one METAROCE_CC_ALGORITHM"),
        (f"load {own('built_in')}", "name of a built-in one"),
        ("unload swift", "built in"),
        ("unload nothing", "no algorithm is loaded"),
    ]:
        expect(text(HERE, f"cc {arguments}", 1), message)


def test_bpftool_registers_what_the_module_accepts():
    def register(name):
        # Once a module's struct_ops is registered, bpftool crashes on printing its type.
        return subprocess.run(["bpftool", "struct_ops", "register", own(name)], check=False)

    with loaded():
        register("built_in")
        assert not names()
        ktap.log(f"bpftool's status: {register('paced').returncode}")
        assert names() == ["paced"]


def test_the_configuration_file_loads_objects():
    with loaded(), fabric.direct() as net, tempfile.NamedTemporaryFile("w") as file:

        def apply(objects, status=0):
            device = f"[devices.{net.a.device}]\nplanes = ['eth0']\ncc = 'paced'\n"
            Path(file.name).write_text(f"version = 1\ncc_objects = {objects}\n{device}")
            return text(net.a, f"apply {file.name}", status)

        expect(apply(["/nowhere.o"], 1), ":2: cannot load", ":5: cc takes")
        expect(apply([str(own("paced")), str(own("writes_signal")), str(own("chaos"))], 1), "refus")
        assert not names()
        expect(apply([str(own("paced"))]), "load paced", "set cc=paced")
        assert apply([str(own("paced"))]) == "nothing to change\n"
        assert chosen(net) == "paced"


def test_global_variables_count_every_event():
    def counts():
        (entry,) = json.loads(run("bpftool -j map dump name cc_chaos.bss"))
        variables = entry["formatted"]["value"][".bss"]
        return {name: count for variable in variables for name, count in variable.items()}

    lossy = Faults(loss=3, delay_ms=0.5)
    with loaded(own("chaos")), fabric.routed(lossy, planes=2) as net:
        configure(*net.hosts, cc="chaos")
        with streaming(net, qps=2) as stream:
            stream.reach(24)
            net.set_faults(DEAD)
            stream.until(lambda: net.a.counters()["timeouts"], "a timeout")
            net.set_faults(lossy)
            stream.advance(8)
        seen = counts()
    assert seen["starts"] == 4 and len(seen) == 6 and all(seen.values()), seen


def test_rocev2_runs_no_algorithm():
    with loaded(own("paced")), fabric.direct("rocev2") as net:
        configure(net.a, cc="paced")
        with streaming(net) as stream:
            stream.reach(4)
            (connection,) = connections(net.a)
    assert connection["protocol"] == "rocev2" and not {"cc", "pacing_kbps"} & connection.keys()


def remove_module():
    return subprocess.run(["rmmod", "metaroce"], capture_output=True, check=False).returncode == 0


@ktap.mark("long")
def test_the_module_stays_while_an_algorithm_does():
    with fabric.direct() as net:
        with loaded(own("paced")):
            assert not remove_module()
            configure(net.a, cc="paced")
            with streaming(net) as stream:
                text(HERE, "cc unload paced")
                assert not remove_module()
                stream.advance(4)
        wait_for(remove_module, "the module to be free")
    with loaded(own("paced")):
        assert names() == ["paced"]


@ktap.mark("long")
def test_reloading_while_queue_pairs_connect():
    again = f"for i in $(seq 20); do metaroce cc load --replace {own('chaos')}; done"
    with loaded(own("chaos")), fabric.direct() as net:
        configure(*net.hosts, cc="chaos")
        with HERE.spawn(["sh", "-ec", again]) as loader:
            while loader.status is None:
                assert chosen(net) == "chaos"
            assert loader.wait().count("loaded chaos") == 20
        wait_for(lambda: run("bpftool map show").count("name chaos ") == 1, "the old maps to go")


@ktap.mark("long")
def test_a_module_without_btf_says_so():
    with tempfile.TemporaryDirectory() as directory:
        bare = Path(directory, "metaroce.ko")
        module = run("modinfo -n metaroce").strip()
        run(["objcopy", "--remove-section=.BTF*", module, bare])
        wait_for(remove_module, "the module to be free")
        try:
            run(["insmod", bare])
            expect(text(HERE, f"cc load {own('paced')}", 1), "built without BTF")
            with fabric.direct() as net:
                transfer(net, 4)
        finally:
            remove_module()
            run("modprobe metaroce")


ktap.main()
