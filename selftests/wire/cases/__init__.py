# SPDX-License-Identifier: GPL-2.0
"""The scripted peer's cases. Each is given a `Peer`, and fails by raising."""
