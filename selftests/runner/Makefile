# SPDX-License-Identifier: GPL-2.0

TEST_PROGS_HOST := test_results.py test_lab.py test_diagnostics.py

include ../lib.mk
