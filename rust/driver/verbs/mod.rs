// SPDX-License-Identifier: GPL-2.0

//! The RDMA core's entry points: links, devices and queue pairs. The objects that need nothing of a
//! queue pair implement their verbs in `queue` and `memory`.

mod create_qp;
mod device;
mod gids;
mod link;
mod qp;

pub(crate) use link::Links;
