# SPDX-License-Identifier: GPL-2.0
"""What the module must survive: removal, races, bad rings, bad packets, no memory."""
