# SPDX-License-Identifier: GPL-2.0
"""Builds what is stale, and keeps the last good build of each part ready to install."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import CACHE, LAB, TREE, LabError, say

NOT_SOURCES = {"target", "__pycache__"}


@dataclass(frozen=True)
class Kernel:
    """One of the kernels that `mkkernel` makes."""

    series: str
    flavour: str

    @property
    def directory(self) -> Path:
        """Holds the image, the initramfs and the build tree."""
        return CACHE / f"linux-{self.series}" / self.flavour

    @property
    def modules(self) -> Path:
        """The kernel's own /lib/modules."""
        return self.directory / "lib/modules"

    def make(self) -> None:
        """Fetch and build the kernel if the cache lacks it."""
        if subprocess.call([LAB / "mkkernel", self.series, self.flavour]):
            raise LabError(f"no {self.flavour} kernel for Linux {self.series}")

    def held(self) -> AbstractContextManager[None]:
        """Keep `mkkernel` and other runs from changing the initramfs and the templates."""
        return _holding(Path(f"{self.directory}.lock"))


@dataclass(frozen=True)
class Part:
    """Something that `make` installs below DESTDIR, which is `stage`."""

    name: str
    stage: Path
    sources: list[Path]
    make: list[str]

    def fingerprint(self) -> str:
        """A text that changes when a source does. Far quicker than asking make and cargo."""
        if missing := [str(source) for source in self.sources if not source.exists()]:
            raise LabError(f"{self.name} has no source {', '.join(missing)}")
        files = [source for source in self.sources if source.is_file()]
        for source in self.sources:
            for directory, children, names in os.walk(source):
                children[:] = set(children) - NOT_SOURCES
                files += [Path(directory, name) for name in names]
        return "".join(f"{file} {file.lstat().st_mtime_ns}\n" for file in sorted(files))

    def refresh(self) -> None:
        """Build and stage the part, if it is stale."""
        stamp = Path(f"{self.stage}.sources")
        fingerprint = self.fingerprint()
        if stamp.exists() and stamp.read_text() == fingerprint:
            return
        say(f"building {self.name} ...")
        fresh = Path(f"{self.stage}.new")
        shutil.rmtree(fresh, ignore_errors=True)
        fresh.mkdir(parents=True)
        make = ["make", "-s", f"-j{os.cpu_count()}", "-C", str(TREE), "prefix=/usr"]
        if subprocess.call(
            [*make, f"DESTDIR={fresh}", *self.make],
            stdin=subprocess.DEVNULL,
            stdout=2,
            env=os.environ | {"MAKEFLAGS": ""},
        ):
            raise LabError(f"{self.name} does not build")
        shutil.rmtree(self.stage, ignore_errors=True)
        fresh.rename(self.stage)
        stamp.write_text(fingerprint)


def wanted(part: Part) -> bool:
    """Whether the environment lets `part` be rebuilt."""
    if os.environ.get("METAROCE_NO_BUILD"):
        return False
    only = os.environ.get("METAROCE_BUILD")
    return not only or part.name in only.split(",")


@contextmanager
def _holding(file: Path) -> Iterator[None]:
    with file.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def locked(directory: Path) -> AbstractContextManager[None]:
    """Keep other runs from building in `directory`."""
    return _holding(directory / "lock")


def refresh_all(directory: Path, parts: list[Part]) -> None:
    """Build the stale ones of `parts`, whose products are in `directory`."""
    with locked(directory):
        for part in filter(wanted, parts):
            part.refresh()


def tree(*names: str) -> list[Path]:
    """Paths in the source tree."""
    return [TREE / name for name in names]


class Build:
    """The products of this source tree for one kernel."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        # scripts/lint derives the same name.
        self.directory = CACHE / "build" / hashlib.sha256(bytes(TREE)).hexdigest()[:8]
        self.for_kernel = self.directory / f"{kernel.series}-{kernel.flavour}"
        self.for_kernel.mkdir(parents=True, exist_ok=True)

    def held(self) -> AbstractContextManager[None]:
        """Keep other runs from replacing the products. Containers may have other sources here."""
        return _holding(self.directory / "run.lock")

    def refresh(self) -> list[Path]:
        """Build what is stale, and return the trees to copy over the guest's root."""
        programs = list(self._programs())
        # Preparing the kernel and compiling the module seldom keep two CPUs busy.
        with ThreadPoolExecutor() as pool:
            built = pool.submit(refresh_all, self.directory, programs)
            self.kernel.make()
            refresh_all(self.for_kernel, [self._module()])
            built.result()

        return [part.stage for part in programs if part.stage.exists()]

    def modules(self) -> Path:
        """A /lib/modules that has the kernel's modules and metaroce."""
        built = next(self._module().stage.rglob("metaroce.ko"), None)
        if built is None:
            say("metaroce.ko has never been built; booting without it")
            return self.kernel.modules
        modules = self.for_kernel / "lib/modules"
        (release,) = os.listdir(self.kernel.modules)
        installed = modules / release / "metaroce.ko"
        # depmod takes seconds, and its output depends only on these.
        key = (self.kernel.directory / "recipe").read_bytes() + b"".join(
            subprocess.check_output(["modinfo", "-F", field, built])
            for field in ("vermagic", "depends", "alias")
        )
        stamp = self.for_kernel / "depmod.key"
        stale = not stamp.exists() or stamp.read_bytes() != key
        if stale:
            shutil.rmtree(modules, ignore_errors=True)
            shutil.copytree(self.kernel.modules, modules, symlinks=True, copy_function=os.link)
        # Another run's guest may be about to load it.
        if not (installed.exists() and installed.samefile(built)):
            fresh = self.for_kernel / "metaroce.ko.new"
            fresh.unlink(missing_ok=True)
            os.link(built, fresh)
            fresh.replace(installed)
        if stale:
            subprocess.check_call(["depmod", "-b", self.for_kernel, release])
            stamp.write_bytes(key)
        return modules

    def _module(self) -> Part:
        sources = tree("rust/driver", "rust/abstractions", "rust/transport/src", "uapi", "Kbuild")
        return Part(
            "module",
            self.for_kernel / "stage",
            [*sources, TREE / "scripts/bindgen.mk", self.kernel.directory / "recipe"],
            [
                f"O={self.directory}",
                f"KDIR={self.kernel.directory}/build",
                f"MODULE_O={self.for_kernel}/module",
                "install-module",
            ],
        )

    def _programs(self) -> Iterator[Part]:
        def part(name: str, sources: list[Path], *make: str) -> Part:
            stage = self.directory / "stage" / name
            return Part(name, stage, sources, [f"O={self.directory}", *make])

        provider = tree("rdma-core-provider/Makefile", "rdma-core-provider", "uapi")
        yield part("provider", provider, "install-provider")
        cli = tree("rust/cli/Makefile", "rust/cli", "rust/report", "rust/Cargo.lock")
        # All that it uses of the transport.
        used = ["settings", "metaroce/wire", "counters.rs", "framing.rs", "header.rs", "config.rs"]
        used += ["cc/interface.rs", "cc/names.rs", "psp"]
        cli += tree(*(f"rust/transport/src/{name}" for name in used))
        yield part("cli", cli, "install-cli")
        yield part("dissector", tree("wireshark"), "install-dissector")
        for makefile in sorted(TREE.glob("selftests/*/Makefile")):
            suite = makefile.parent
            yield part(
                f"selftests/{suite.name}",
                [makefile, *suite.rglob("*.[ch]"), *tree("selftests/lib.mk", "uapi")]
                + [*TREE.glob("rdma-core-provider/**/*.h"), *TREE.glob("selftests/lib/*.[ch]")],
                f"-C{suite}",
                f"OUTPUT={self.directory}/selftests/{suite.name}",
                f"PROVIDER={self.directory}/stage/provider/usr",
                "install-programs",
            )
