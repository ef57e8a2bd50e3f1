// SPDX-License-Identifier: GPL-2.0

//! A device's counters: the driver's own, then the transport's. `rdma statistic` shows the port's,
//! and sysfs the rest too. InfiniBand's port counters are made from them.

use kernel::prelude::*;
use metaroce_abstractions::{
    percpu,
    rdma::{PortCounters, Traffic},
};
use metaroce_transport as transport;

macro_rules! counters {
    ($($variant:ident $name:literal $help:literal;)*) => {
        /// Something that the driver counts.
        #[derive(Clone, Copy)]
        pub(crate) enum Counter {
            $(#[doc = $help] $variant,)*
        }

        const DRIVER_NAMES: &[&CStr] = &[$($name),*];
    };
}

counters! {
    TxPackets c"tx_packets" "Packets given to the network stack.";
    TxBytes c"tx_bytes" "Their bytes, without the UDP, IP and Ethernet headers.";
    TxBatches c"tx_batches" "The socket buffers that held them.";
    RxPackets c"rx_packets" "Packets received, valid or not.";
    RxBytes c"rx_bytes" "Their bytes, without the UDP, IP and Ethernet headers.";
    RxBatches c"rx_batches" "The socket buffers that held them.";
    RxGathered c"rx_gathered" "Packets that arrived in pieces, and cost an extra copy.";
    TxNoMemory c"tx_no_memory" "Packets not sent for want of memory.";
    TxNoRoute c"tx_no_route" "Packets not sent for want of a route.";
    TxTooBig c"tx_too_big" "Packets not sent because they exceed the route's MTU.";
    TxRefused c"tx_refused" "Batches that a firewall, a full queue or the device dropped.";
    DropUnreadable c"drop_unreadable" "Packets that are too long, or that could not be gathered.";
    DropEncapsulation c"drop_encapsulation" "Batches for another UDP port or encapsulation.";
    DatagramsSent c"datagrams_sent" "Packets sent by datagram queue pairs.";
    DatagramsReceived c"datagrams_received" "Packets delivered to them.";
    DropQkey c"drop_qkey" "Datagrams with a wrong Q_Key.";
    DropNoReceive c"drop_no_receive" "Datagrams that found no receive posted, or one too short.";
}

/// How many counters there are.
pub(crate) const COUNT: usize = DRIVER_NAMES.len() + transport::Counter::ALL.len();

/// How many of the first counters are the port's.
pub(crate) const ON_PORT: usize = DRIVER_NAMES.len() + transport::Counter::ON_PORT;

/// The name of each counter, by index.
pub(crate) static NAMES: [&CStr; COUNT] = {
    let mut names = [c""; COUNT];
    let mut index = 0;
    while index < COUNT {
        names[index] = match index.checked_sub(DRIVER_NAMES.len()) {
            None => DRIVER_NAMES[index],
            Some(index) => transport::Counter::ALL[index].c_name(),
        };
        index += 1;
    }
    names
};

// The RDMA core puts a port's counters in one netlink message of a page, or else shows none. This is
// what remains of that beside the longest device name.
const _: () = {
    let (mut bytes, mut index) = (0, 0);
    while index < ON_PORT {
        bytes += 20 + (NAMES[index].count_bytes() + 1).next_multiple_of(4);
        index += 1;
    }
    assert!(bytes <= 3672, "the counters do not fit a netlink message");
};

/// Something that has no name in `rdma statistic`, and that the port counters show.
#[derive(Clone, Copy)]
pub(crate) enum PortCounter {
    /// Multicast packets count here and not in [`Counter::TxPackets`], which gains them when it is
    /// read. No total is then a difference, which could fall from one reading to the next.
    TxMulticast,
    /// The same for [`Counter::RxPackets`].
    RxMulticast,
    LinkDowned,
}

impl PortCounter {
    const COUNT: usize = Self::LinkDowned as usize + 1;
}

/// A counter of any table.
pub(crate) trait Index {
    /// Its place in [`NAMES`], or after them.
    fn index(self) -> usize;
}

impl Index for Counter {
    #[inline]
    fn index(self) -> usize {
        self as usize
    }
}

impl Index for transport::Counter {
    #[inline]
    fn index(self) -> usize {
        DRIVER_NAMES.len() + self as usize
    }
}

impl Index for PortCounter {
    #[inline]
    fn index(self) -> usize {
        COUNT + self as usize
    }
}

/// The values, kept per CPU. Any context may use them.
pub(crate) struct Counters(percpu::Counters);

impl Counters {
    /// Creates the counters, all zero.
    pub(crate) fn new() -> Result<Self> {
        percpu::Counters::new(COUNT + PortCounter::COUNT).map(Self)
    }

    /// Adds `amount` to a counter.
    #[inline]
    pub(crate) fn add(&self, counter: impl Index, amount: u64) {
        self.0.add(counter.index(), amount);
    }

    /// Adds one to a counter.
    #[inline]
    pub(crate) fn inc(&self, counter: impl Index) {
        self.add(counter, 1);
    }

    /// Counts packets given to the network stack.
    #[inline]
    pub(crate) fn sent(&self, packets: u64, multicast: bool) {
        match multicast {
            false => self.add(Counter::TxPackets, packets),
            true => self.add(PortCounter::TxMulticast, packets),
        }
    }

    /// Counts packets received.
    #[inline]
    pub(crate) fn received(&self, packets: u64, multicast: bool) {
        match multicast {
            false => self.add(Counter::RxPackets, packets),
            true => self.add(PortCounter::RxMulticast, packets),
        }
    }

    /// What has been added to a counter.
    pub(crate) fn get(&self, counter: impl Index) -> u64 {
        self.0.sum(counter.index())
    }

    /// The total of the counter at `index` in [`NAMES`].
    pub(crate) fn read(&self, index: usize) -> u64 {
        let multicast = match index {
            _ if index == Counter::TxPackets.index() => self.get(PortCounter::TxMulticast),
            _ if index == Counter::RxPackets.index() => self.get(PortCounter::RxMulticast),
            _ => 0,
        };
        self.0.sum(index).wrapping_add(multicast)
    }

    /// The counters that every InfiniBand port has.
    pub(crate) fn of_port(&self) -> PortCounters {
        let discards = [
            self.get(Counter::TxNoMemory),
            self.get(Counter::TxNoRoute),
            self.get(Counter::TxTooBig),
            self.get(Counter::TxRefused),
        ];
        let errors = [
            self.get(Counter::DropUnreadable),
            self.get(transport::Counter::DropCrc),
            self.get(transport::Counter::DropShort),
            self.get(transport::Counter::DropVersion),
            self.get(transport::Counter::DropTransport),
        ];
        PortCounters {
            xmit: Traffic {
                bytes: self.get(Counter::TxBytes),
                unicast: self.get(Counter::TxPackets),
                multicast: self.get(PortCounter::TxMulticast),
            },
            rcv: Traffic {
                bytes: self.get(Counter::RxBytes),
                unicast: self.get(Counter::RxPackets),
                multicast: self.get(PortCounter::RxMulticast),
            },
            xmit_discards: discards.into_iter().fold(0, u64::saturating_add),
            rcv_errors: errors.into_iter().fold(0, u64::saturating_add),
            link_downed: self.get(PortCounter::LinkDowned),
        }
    }
}
