// SPDX-License-Identifier: GPL-2.0

//! What an algorithm reads and sets (6.2). `uapi/rdma/metaroce-cc.h` describes each field, and a
//! test holds the two to one layout.

/// `METAROCE_CC_VERSION`.
pub const VERSION: u64 = 0x4d52_4343_0000_0001;

/// Why an algorithm is called, in the order of `struct metaroce_cc_ops`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Event {
    /// The connection is made, or starts again.
    Start,
    /// An ack has come, outside fast start.
    Ack,
    /// A packet is taken to be lost.
    Loss,
    /// A flow's retransmission timer has expired.
    Timeout,
    /// A round is over. This comes for each flow.
    Flow,
    /// And then this.
    Round,
}

impl Event {
    /// Every event, with its name in the header.
    pub const ALL: [(Self, &str); 6] = [
        (Self::Start, "start"),
        (Self::Ack, "ack"),
        (Self::Loss, "loss"),
        (Self::Timeout, "timeout"),
        (Self::Flow, "flow"),
        (Self::Round, "round"),
    ];
}

/// `enum metaroce_cc_cause`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum LossCause {
    /// An ack showed later packets.
    Gap = 1,
    /// The retransmission timer expired.
    Timeout,
    /// A flow's last packet was sent again in vain.
    Probe,
    /// A switch cut off the payload.
    Trim,
}

/// Defines a structure of 64-bit words, with their order.
macro_rules! words {
    ($(#[$doc:meta])* $type:ident { $($field:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
        pub struct $type {
            $(#[doc = concat!("The header's `", stringify!($field), "`.")] pub $field: u64,)*
        }

        impl $type {
            const FIELDS: &[&str] = &[$(stringify!($field)),*];

            #[inline]
            fn read<'a>(words: &mut impl Iterator<Item = &'a u64>) -> Self {
                Self { $($field: words.next().map_or(0, |word| *word)),* }
            }

            #[inline]
            fn write<'a>(&self, words: &mut impl Iterator<Item = &'a mut u64>) {
                $(if let Some(word) = words.next() {
                    *word = self.$field;
                })*
            }
        }
    };
}

words! {
    /// `struct metaroce_cc_settings`.
    Constants {
        mtu, target_delay, initial_window, min_window, max_flow_window, epsilon, beta, lambda,
    }
}

words! {
    /// `struct metaroce_cc_qp`.
    QpSignals {
        now, number, flows, paths, link_rate, rate_hint,
        window, max_window, least_flow_window, in_flight, backlog, burst, limited,
        srtt, rtt_deviation, min_rtt,
        elapsed, best_rtt, delivered, marked, lost, timed_out,
    }
}

words! {
    /// `struct metaroce_cc_event`.
    EventSignals { packets, marks, rtt, cause, }
}

words! {
    /// `struct metaroce_cc_flow`.
    FlowSignals {
        number, path, window, in_flight, srtt, rtt_deviation, delivered, marked, resent, timed_out,
    }
}

words! {
    /// `struct metaroce_cc_control`.
    Control {
        window, rate, flows, flow_weight, flow_reroute, aggregate, gamma, omega,
        epsilon, beta, lambda, delay_limit, delay_floor, balance,
    }
}

impl QpSignals {
    /// The time that packets spend in queues.
    pub(super) fn queueing(&self) -> u64 {
        self.srtt.saturating_sub(self.min_rtt)
    }

    /// The time that even the round's fastest packet did: a queue that stands on every path.
    pub(super) fn standing_queue(&self) -> u64 {
        match self.best_rtt {
            0 => self.queueing(),
            best => best.saturating_sub(self.min_rtt),
        }
    }
}

/// `struct metaroce_cc`, but for the algorithm's own state.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Context {
    /// The queue pair's settings.
    pub settings: Constants,
    /// The queue pair.
    pub qp: QpSignals,
    /// What has just happened.
    pub event: EventSignals,
    /// The flow to which it has.
    pub flow: FlowSignals,
    /// What the algorithm decides.
    pub control: Control,
}

/// The words of `struct metaroce_cc` that an algorithm may only read, which come first.
pub const SIGNAL_WORDS: usize = Constants::FIELDS.len()
    + QpSignals::FIELDS.len()
    + EventSignals::FIELDS.len()
    + FlowSignals::FIELDS.len();
pub(super) const CONTEXT_WORDS: usize = SIGNAL_WORDS + Control::FIELDS.len();
pub(super) const FLOW_STATE_WORDS: usize = 4;
const STATE_WORDS: usize = 16;

/// All of `struct metaroce_cc`.
pub type Words = [u64; CONTEXT_WORDS + FLOW_STATE_WORDS + STATE_WORDS];

impl Context {
    /// The context that `words` begin with.
    #[inline]
    pub fn read(words: &Words) -> Self {
        let words = &mut words.iter();
        Self {
            settings: Constants::read(words),
            qp: QpSignals::read(words),
            event: EventSignals::read(words),
            flow: FlowSignals::read(words),
            control: Control::read(words),
        }
    }

    /// Puts it there.
    #[inline]
    pub fn write(&self, words: &mut Words) {
        let words = &mut words.iter_mut();
        self.settings.write(words);
        self.qp.write(words);
        self.event.write(words);
        self.flow.write(words);
        self.control.write(words);
    }
}

/// An algorithm that its host has loaded. It may write anything to the words that it is given.
pub trait Program {
    /// Whether it has a function for `event`.
    fn handles(&self, event: Event) -> bool;

    /// Calls that function.
    fn run(&self, event: Event, words: &mut Words);
}

impl<T: core::ops::Deref<Target: Program>> Program for T {
    fn handles(&self, event: Event) -> bool {
        (**self).handles(event)
    }

    fn run(&self, event: Event, words: &mut Words) {
        (**self).run(event, words);
    }
}

#[cfg(test)]
mod tests {
    #![allow(clippy::unwrap_used)]

    extern crate std;

    use super::*;
    use crate::{cc::NAME_SIZE, settings::UNIT};
    use std::{format, vec::Vec};

    const HEADER: &str = include_str!("../../../../uapi/rdma/metaroce-cc.h");

    /// The members of a structure whose declarations begin with `prefix`.
    fn members(name: &str, prefix: &str) -> Vec<&'static str> {
        let (_, rest) = HEADER.split_once(&format!("\nstruct {name} {{")).unwrap();
        let (body, _) = rest.split_once("\n};").unwrap();
        let member = |line: &'static str| line.trim().strip_prefix(prefix)?.split(';').next();
        body.lines().filter_map(member).collect()
    }

    #[test]
    fn the_header_has_the_same_layout() {
        let parts = [
            ("settings", Constants::FIELDS),
            ("qp", QpSignals::FIELDS),
            ("event", EventSignals::FIELDS),
            ("flow", FlowSignals::FIELDS),
            ("control", Control::FIELDS),
        ];
        for (part, fields) in parts {
            assert_eq!(members(&format!("metaroce_cc_{part}"), "__u64 "), fields);
        }
        assert_eq!(
            members("metaroce_cc", "struct metaroce_cc_"),
            parts.map(|(part, _)| format!("{part} {part}"))
        );
        assert_eq!(
            members("metaroce_cc_ops", "metaroce_cc_event_fn "),
            Event::ALL.map(|(_, name)| name)
        );
        for line in [
            format!("VERSION {VERSION:#x}ULL"),
            format!("NAME_SIZE {NAME_SIZE}"),
            format!("STATE_WORDS {STATE_WORDS}"),
            format!("FLOW_STATE_WORDS {FLOW_STATE_WORDS}"),
            format!("UNIT {UNIT}"),
            format!("LOSS_GAP = {}", LossCause::Gap as u8),
            format!("LOSS_TIMEOUT = {}", LossCause::Timeout as u8),
            format!("LOSS_PROBE = {}", LossCause::Probe as u8),
            format!("LOSS_TRIM = {}", LossCause::Trim as u8),
        ] {
            assert!(HEADER.contains(&format!("METAROCE_CC_{line}")), "{line}");
        }
    }
}
