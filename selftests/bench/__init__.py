# SPDX-License-Identifier: GPL-2.0
"""The demo, the speed benchmark and the profiler. Documentation/performance.rst has the method."""
