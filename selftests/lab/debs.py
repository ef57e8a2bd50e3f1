# SPDX-License-Identifier: GPL-2.0
"""Debian packages that one run adds to its guest. The root image stays as it is."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

from . import CACHE, LAB, LabError, say
from .build import locked
from .qemu import ROOT_IMAGE


def download(packages: list[str]) -> list[Path]:
    """The files of `packages` and of all that the image lacks for them, from the cache if there."""
    if not packages:
        return []
    key = repr((sorted(packages), ROOT_IMAGE.stat().st_mtime_ns))
    directory = CACHE / "debs" / hashlib.sha256(key.encode()).hexdigest()[:16]
    directory.parent.mkdir(exist_ok=True)
    with locked(directory.parent):
        if not directory.exists():
            _fetch(packages, directory)
    return sorted(directory.glob("*.deb"))


def _fetch(packages: list[str], directory: Path) -> None:
    say(f"downloading {' '.join(packages)} ...")
    with tempfile.NamedTemporaryFile() as status:
        read = ["debugfs", "-R", "cat /var/lib/dpkg/status", str(ROOT_IMAGE)]
        subprocess.check_call(read, stdout=status, stderr=subprocess.DEVNULL)
        if subprocess.call([LAB / "download", status.name, directory, *packages], stdout=2):
            raise LabError(
                f"cannot download {' '.join(packages)}. If apt's lists are out of date, "
                f"delete {CACHE}/root.packages"
            )
