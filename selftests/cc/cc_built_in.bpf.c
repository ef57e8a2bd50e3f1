// SPDX-License-Identifier: GPL-2.0
/* The module must refuse this: the name of a built-in algorithm. */
#include <rdma/metaroce-cc.h>

METAROCE_CC_ALGORITHM(swift);
