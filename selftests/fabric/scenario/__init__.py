# SPDX-License-Identifier: GPL-2.0
"""Runs a scenario's plan on the real module.

`guest` builds each variant's `network`, runs its `traffic` and `commands`, and keeps a `recording`.
On the counted clock every instruction of the guest's is taken from the fabric, so the recording
holds the kernel's replies as they came. `tables` reads them afterwards, outside the guest.
"""
