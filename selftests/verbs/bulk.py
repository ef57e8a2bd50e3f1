#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The cases that take long: huge messages, many connections, errors on a hostile link."""

from functools import partial

import suite

from lib import fabric, ktap
from lib.traffic import DRIVER


def test_thousands_of_connections() -> None:
    with fabric.direct(DRIVER) as net, suite.leaving_no_resources():
        suite.run("lifetime", net, "thousands_of_connections")


ktap.run(
    [
        *((f"{name}/clean", partial(suite.on_clean_link, name)) for name in ("large", "ordering")),
        *(
            (f"{name}/hostile", partial(suite.on_hostile_link, name))
            for name in ("large", "errors", "memory", "queues")
        ),
        *ktap.cases(globals()),
    ]
)
