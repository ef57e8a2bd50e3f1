# SPDX-License-Identifier: GPL-2.0
"""MetaRoCE on the wire, written from the specification and sharing no code with the transport."""
