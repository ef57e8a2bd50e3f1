# SPDX-License-Identifier: GPL-2.0

TEST_PROGS_HOST := test_packet.py test_rules.py test_dissector.py test_conformance.py
TEST_PROGS := test_peer.py
TEST_PROGS_LONG := test_peer_rc.py test_device.py test_capture.py

include ../lib.mk
