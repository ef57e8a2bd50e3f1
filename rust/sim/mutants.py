#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Breaks a copy of the transport in each way that mutants.toml lists, and runs trials on it."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

SIM = Path(__file__).resolve().parent
# As many as `make unit` runs.
SEEDS = 1000


def mutated(source: str, mutant: dict[str, str]) -> str:
    """The source after the change. White space in the text to replace matches any."""
    pattern = r"\s*".join(map(re.escape, mutant["replace"].split()))
    changed, count = re.subn(pattern, lambda _: mutant["with"], source)
    if count != 1:
        sys.exit(f"'{mutant['name']}' matches {mutant['file']} {count} times: update mutants.toml")
    return changed


def first_failure(workspace: Path) -> str | None:
    """Builds the simulator and runs the trials. Returns the report of the first that fails."""
    build = ["cargo", "build", "--quiet", "--locked", "--package", "metaroce-sim"]
    options = ["--target-dir", "target", "--config", "build.rustflags=['--cap-lints=allow']"]
    subprocess.run(build + options, cwd=workspace, check=True)
    trials = [str(workspace / "target/debug/metaroce-sim"), "trials", str(SEEDS), "--failures=1"]
    result = subprocess.run(trials, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode not in (0, 1):
        sys.exit(f"the simulator ended with status {result.returncode}")
    return result.stdout.splitlines()[0] if result.returncode else None


def main() -> int:
    """Returns 1 if a mutant survives."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="try only the mutants whose names hold these")
    words = parser.parse_args().words
    mutants = tomllib.loads((SIM / "mutants.toml").read_text())["mutant"]
    mutants = [mutant for mutant in mutants if all(word in mutant["name"] for word in words)]

    with tempfile.TemporaryDirectory() as directory:
        workspace = Path(directory) / "rust"
        shutil.copytree(SIM.parent, workspace, ignore=shutil.ignore_patterns("target", "fuzz"))
        paths = [workspace / "transport/src" / mutant["file"] for mutant in mutants]
        changes = [mutated(path.read_text(), m) for path, m in zip(paths, mutants, strict=True)]
        if failure := first_failure(workspace):
            sys.exit(f"the unchanged transport fails: {failure}")
        caught = 0
        for mutant, path, change in zip(mutants, paths, changes, strict=True):
            original = path.read_text()
            path.write_text(change)
            failure = first_failure(workspace)
            path.write_text(original)
            caught += failure is not None
            print(f"{mutant['name']}: {(failure or 'NOT CAUGHT')[:90]}", flush=True)
    print(f"caught {caught} of {len(mutants)}")
    return int(caught < len(mutants))


if __name__ == "__main__":
    sys.exit(main())
