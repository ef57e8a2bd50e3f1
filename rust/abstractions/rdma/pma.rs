// SPDX-License-Identifier: GPL-2.0

//! The performance management agent, which the core asks for the files in `ports/1/counters`.
//!
//! C header: `include/rdma/ib_pma.h`

use crate::bindings;

/// Where an attribute starts in the data of a management datagram.
const ATTRIBUTE_OFFSET: usize =
    core::mem::offset_of!(bindings::ib_pma_mad, data) - size_of::<bindings::ib_mad_hdr>();

/// The packets of one direction.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    /// The bytes of all of them.
    pub bytes: u64,
    /// Those for one port.
    pub unicast: u64,
    /// Those for a group.
    pub multicast: u64,
}

impl Traffic {
    /// InfiniBand counts data in words of four bytes.
    fn words(&self) -> u64 {
        self.bytes / 4
    }

    fn packets(&self) -> u64 {
        self.unicast.wrapping_add(self.multicast)
    }
}

/// InfiniBand's port counters, less those that concern only its own link layer and read zero.
#[derive(Clone, Copy, Debug)]
pub struct PortCounters {
    /// What was sent.
    pub xmit: Traffic,
    /// What was received.
    pub rcv: Traffic,
    /// Packets that could not be sent.
    pub xmit_discards: u64,
    /// Packets that arrived damaged or malformed.
    pub rcv_errors: u64,
    /// Times that the port went down.
    pub link_downed: u64,
}

impl PortCounters {
    /// These stop at their greatest value, as InfiniBand asks.
    fn basic(&self) -> bindings::ib_pma_portcounters {
        let be16 = |value| u16::try_from(value).unwrap_or(u16::MAX).to_be();
        let be32 = |value| u32::try_from(value).unwrap_or(u32::MAX).to_be();
        bindings::ib_pma_portcounters {
            link_downed_counter: self.link_downed.try_into().unwrap_or(u8::MAX),
            port_rcv_errors: be16(self.rcv_errors),
            port_xmit_discards: be16(self.xmit_discards),
            port_xmit_data: be32(self.xmit.words()),
            port_rcv_data: be32(self.rcv.words()),
            port_xmit_packets: be32(self.xmit.packets()),
            port_rcv_packets: be32(self.rcv.packets()),
            ..Default::default()
        }
    }

    fn extended(&self) -> bindings::ib_pma_portcounters_ext {
        bindings::ib_pma_portcounters_ext {
            port_xmit_data: self.xmit.words().to_be(),
            port_rcv_data: self.rcv.words().to_be(),
            port_xmit_packets: self.xmit.packets().to_be(),
            port_rcv_packets: self.rcv.packets().to_be(),
            port_unicast_xmit_packets: self.xmit.unicast.to_be(),
            port_unicast_rcv_packets: self.rcv.unicast.to_be(),
            port_multicast_xmit_packets: self.xmit.multicast.to_be(),
            port_multicast_rcv_packets: self.rcv.multicast.to_be(),
            ..Default::default()
        }
    }
}

/// `A` is one of the C attributes, none of which has padding.
fn put<A: Copy>(reply: &mut bindings::ib_mad, attribute: A) {
    const { assert!(ATTRIBUTE_OFFSET + size_of::<A>() <= bindings::IB_MGMT_MAD_DATA as usize) };
    let place = reply.data[ATTRIBUTE_OFFSET..].as_mut_ptr();
    // SAFETY: The attribute fits, as asserted, and leaves every byte initialised.
    unsafe { place.cast::<A>().write_unaligned(attribute) };
}

/// Puts the attribute that `request` asks for in `reply`, and tells whether there is such a one.
pub(super) fn answer(
    request: &bindings::ib_mad_hdr,
    reply: &mut bindings::ib_mad,
    counters: impl FnOnce() -> PortCounters,
) -> bool {
    if u32::from(request.mgmt_class) != bindings::IB_MGMT_CLASS_PERF_MGMT
        || u32::from(request.method) != bindings::IB_MGMT_METHOD_GET
    {
        return false;
    }
    match request.attr_id {
        bindings::IB_PMA_CLASS_PORT_INFO => {
            let info = bindings::ib_class_port_info {
                capability_mask: bindings::IB_PMA_CLASS_CAP_EXT_WIDTH,
                ..Default::default()
            };
            put(reply, info);
        }
        bindings::IB_PMA_PORT_COUNTERS => put(reply, counters().basic()),
        bindings::IB_PMA_PORT_COUNTERS_EXT => put(reply, counters().extended()),
        _ => return false,
    }
    true
}
