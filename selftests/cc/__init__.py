# SPDX-License-Identifier: GPL-2.0
"""Congestion control algorithms that are loaded."""
