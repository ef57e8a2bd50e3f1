// SPDX-License-Identifier: GPL-2.0

//! A device's counters, as `rdma statistic` shows them: the driver's own, then the transport's.

use kernel::prelude::*;
use metaroce_abstractions::percpu;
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

// The RDMA core puts all counters in one netlink message of a page, or else shows none. This is what
// remains of that beside the longest device name.
const _: () = {
    let (mut bytes, mut index) = (0, 0);
    while index < COUNT {
        bytes += 20 + (NAMES[index].count_bytes() + 1).next_multiple_of(4);
        index += 1;
    }
    assert!(bytes <= 3672, "the counters do not fit a netlink message");
};

/// A counter of either table.
pub(crate) trait Index {
    /// Its place in [`NAMES`].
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

/// The values, kept per CPU. Any context may use them.
pub(crate) struct Counters(percpu::Counters);

impl Counters {
    /// Creates the counters, all zero.
    pub(crate) fn new() -> Result<Self> {
        percpu::Counters::new(COUNT).map(Self)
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

    /// The total of the counter at `index` in [`NAMES`].
    pub(crate) fn read(&self, index: usize) -> u64 {
        self.0.sum(index)
    }
}
