#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
# Packages: libgloo-dev libmpich-dev mpich
"""The libraries of parallel programs, each on a clean and on a lossy link."""

from apps.parallel import gloo, mpich, open_mpi, openshmem
from apps.programs import on_both_links
from lib import ktap

LIBRARIES = {"open_mpi": open_mpi, "mpich": mpich, "openshmem": openshmem, "gloo": gloo}

ktap.main(on_both_links(LIBRARIES), tier="long")
