# SPDX-License-Identifier: GPL-2.0
"""The rules of section 9.2, one function each, in the specification's order."""

from wire.rules import ack, base, control, data
from wire.rules.rule import Context, Rule

__all__ = ["RULES", "Context", "Rule"]

RULES = [
    value
    for module in (base, data, ack, control)
    for value in vars(module).values()
    if isinstance(value, Rule)
]
