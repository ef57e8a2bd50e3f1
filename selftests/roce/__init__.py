# SPDX-License-Identifier: GPL-2.0
"""RoCEv2, mostly with the kernel's rxe at the other end."""
