# SPDX-License-Identifier: GPL-2.0
"""Runs the linters, the unit tests and the selftests, and counts their results."""
