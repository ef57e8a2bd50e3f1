// SPDX-License-Identifier: GPL-2.0

//! What a connection shows of itself. Windows are in packets.

use crate::Nanos;

/// The state of a connection's sending side.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct ConnectionStatus {
    /// `QWND`.
    pub window: u32,
    /// `QWND_max`, if the peer has given a rate hint.
    pub window_max: Option<u32>,
    /// The window of all connections to its destination, if that applies.
    pub aggregate_window: Option<u32>,
    /// The loss on the way there that was found to be random, in thousandths.
    pub random_loss: u32,
    /// The packets that are not yet acknowledged.
    pub in_flight: u32,
    /// The smoothed round trip, or zero.
    pub srtt: Nanos,
    /// The least recent round trip, or zero.
    pub min_rtt: Nanos,
    /// What the receiving side counts against the setting `hold_packets`.
    pub held: u32,
    /// Whether it is in fast start.
    pub fast_start: bool,
    /// The value of the setting `cc` for the algorithm that it runs, if it runs one.
    pub cc: Option<u32>,
    /// The pacing rate that the algorithm has set, in bits per second.
    pub pacing_rate: Option<u64>,
}

/// The state of a flow at its sender.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct FlowStatus {
    /// Its number.
    pub flow: u16,
    /// Its path.
    pub path: u8,
    /// Its source port.
    pub port: u16,
    /// `FWND[f]`.
    pub window: u32,
    /// The packets that are not yet acknowledged.
    pub in_flight: u32,
    /// Its smoothed round trip, or zero.
    pub srtt: Nanos,
    /// Its retransmission timeout.
    pub rto: Nanos,
    /// The packets acknowledged so far.
    pub delivered: u64,
    /// Their payload.
    pub delivered_bytes: u64,
    /// The congestion marks reported so far.
    pub marked: u64,
    /// The packets sent again so far.
    pub retransmitted: u64,
    /// Those of them that had only been late.
    pub spurious: u64,
    /// Its timeouts so far.
    pub timeouts: u64,
    /// Whether its path is usable, and has answered since the flow's last timeout.
    pub path_up: bool,
}
