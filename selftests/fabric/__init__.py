# SPDX-License-Identifier: GPL-2.0
"""What a queue pair does on a fabric with several paths, queues and faults."""
