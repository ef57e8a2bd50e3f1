# SPDX-License-Identifier: GPL-2.0
"""The lab's command line."""

import argparse
import os
import re
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from . import ARCH, LabError, debs, say
from .build import Build, Kernel
from .cable import Plug, cable
from .machine import Machine, Settings, supervise

LAB_FAILED = 125


def positive(text: str) -> int:
    """Parse a count."""
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return int(text)


def package_names(text: str) -> list[str]:
    """Parse names that commas or spaces separate."""
    names = text.replace(",", " ").split()
    for name in names:
        if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", name):
            raise argparse.ArgumentTypeError(f"{name!r} is not the name of a package")
    return names


def variable(text: str) -> str:
    """Check an assignment to an environment variable."""
    if not re.match(r"[A-Za-z_][A-Za-z0-9_]*=", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return text


def parse_arguments() -> argparse.Namespace:
    """Read the command line, and exit if it is wrong."""
    parser = argparse.ArgumentParser(
        prog="selftests/lab/run",
        allow_abbrev=False,
        usage="%(prog)s [OPTION...] [-- COMMAND [ARG...]]",
        description="Run COMMAND, or a shell, as root in a VM that has metaroce loaded.",
        epilog=f"The exit status is COMMAND's, or {LAB_FAILED} if the build fails, the kernel "
        "reports a fault or the time runs out.",
    )
    add = parser.add_argument
    # `run` has acted on this one, by choosing the build root.
    add("--arch", choices=("amd64", "arm64"), help="(default: $METAROCE_ARCH or amd64)")
    add("--counted", action="store_true", help="one CPU, on the instruction-counted clock")
    add("--cpus", type=positive, metavar="N", help="number of CPUs (default: 2)")
    add("--memory", type=positive, default=4, metavar="GIB", help="memory (default: 4)")
    add("--kernel", choices=("stock", "debug"), default="stock", help="(default: stock)")
    add(
        "--kernel-series",
        default=os.environ.get("METAROCE_KERNEL_SERIES", "7.2"),
        metavar="X.Y",
        help="Linux version (default: $METAROCE_KERNEL_SERIES or 7.2)",
    )
    add("--share", action="append", default=[], metavar="DIR", help="show DIR in the guest")
    add(
        "--packages",
        action="extend",
        type=package_names,
        default=[],
        metavar="NAMES",
        help="install these Debian packages in the guest",
    )
    add(
        "--env",
        action="append",
        type=variable,
        default=[],
        metavar="NAME=VALUE",
        help="set a variable for COMMAND",
    )
    add("--timeout", type=positive, metavar="SECONDS", help="limit on the time after the build")
    add("--pair", action="store_true", help="run COMMAND in two VMs joined by virtio-net")
    add("--clean", action="store_true", help="leave metaroce out of the guest")
    add("--build-only", action="store_true", help="build what is stale and stop")
    add("command", nargs="*", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.counted and (arguments.pair or arguments.cpus not in (None, 1)):
        parser.error("--counted runs one VM with one CPU")
    if ARCH != "amd64" and (arguments.counted or arguments.kernel == "debug"):
        parser.error("--counted and --kernel debug are for amd64")
    if arguments.pair and not arguments.command:
        parser.error("--pair needs a command")
    return arguments


def run(arguments: argparse.Namespace, booting: ExitStack) -> int:
    """Build, boot and return the command's exit status. Closes `booting` once the guests have."""
    kernel = Kernel(arguments.kernel_series, arguments.kernel)
    build = Build(kernel)
    packages = debs.download(arguments.packages)
    stages = []
    if arguments.clean:
        kernel.make()
    else:
        booting.enter_context(build.held())
        stages = build.refresh()
    if arguments.build_only:
        return 0
    directory = Path(os.environ["METAROCE_CWD"])
    settings = Settings(
        kernel=kernel,
        modules=kernel.modules if arguments.clean else build.modules(),
        stages=stages,
        packages=packages,
        shares=[Path(os.path.normpath(directory / share)) for share in arguments.share],
        directory=directory,
        command=arguments.command,
        environment=arguments.env,
        cpus=1 if arguments.counted else arguments.cpus or 2,
        memory_gib=arguments.memory,
        counted=arguments.counted,
    )
    with ExitStack() as stack:
        ends: list[Plug | None] = [*cable()] if arguments.pair else [None]
        machines = [
            stack.enter_context(Machine(settings, node, end)) for node, end in enumerate(ends)
        ]
        return supervise(machines, arguments.timeout, booting.close)


def main() -> int:
    """Turn every way of ending into an exit status, with the VMs stopped."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        with ExitStack() as booting:
            return run(parse_arguments(), booting)
    except LabError as error:
        say(f"error: {error}")
        return LAB_FAILED
    except BrokenPipeError:
        return 128 + signal.SIGPIPE


sys.exit(main())
