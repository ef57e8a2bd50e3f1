// SPDX-License-Identifier: GPL-2.0

//! What a connection knows of its peer, and the rules by which greetings teach it.
//!
//! FSNs restart at zero with each connection, so by the specification alone a packet of an earlier
//! one takes the place of a new packet. Each end therefore counts its connections, its *epoch*, and
//! ends that have greeted each other put a *connection id*, made from both epochs, in every packet.
//!
//! A first connection has no earlier packets to fear, and sends at once. One that repeats an earlier
//! pair of queue pairs is *strict*: it neither sends nor takes data until a greeting has echoed its
//! own epoch, and then only with the id. If the peer does not greet, it waits for the old packets to
//! leave the network instead.

use crate::{
    metaroce::wire::{Body, ControlKind, Greeting, Packet},
    util::{nanos, MS},
    Bitmap, Config, Nanos,
};

/// The unanswered greetings after which a peer that sends other packets is presumed not to greet,
/// and after which that is taken for certain.
const PRESUME_PLAIN: u32 = 3;
const CONCLUDE_PLAIN: u32 = 8;

/// What a queue pair remembers from one connection to the next.
#[derive(Default)]
pub(crate) struct History {
    epoch: u32,
    /// The low bytes of its earlier peers' numbers. A false match costs one round trip.
    peers: Bitmap,
    /// When the last connection ended, and whether its peer did not greet.
    ended: Nanos,
    was_plain: bool,
}

/// Whether the peer greets.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) enum Dialect {
    #[default]
    Unknown,
    /// It has only the specification.
    Plain,
    /// It has the extensions, and keeps RC's order as a responder.
    Extended,
}

/// What became of a greeting.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Greeted {
    /// Its epoch is the peer's from now on.
    Adopted,
    /// It was so already.
    Known,
    /// It may be an old one, for it does not echo this end's epoch.
    Unproven,
    /// It belongs to another connection.
    Refused,
}

#[derive(Debug, Default)]
pub(crate) struct Peer {
    pub(crate) dialect: Dialect,
    /// It has used the connection id, and so has this end's greeting.
    pub(crate) confirmed: bool,
    /// No data may pass yet.
    pub(crate) verifying: bool,
    /// Some payload of its has shown that it adds no padding without saying so.
    pub(crate) discloses_padding: bool,
    /// It has greeted this connection, and so awaits no ack of the earlier one.
    pub(crate) has_moved_on: bool,
    /// A request waits for the answer to a greeting.
    pub(crate) awaited: bool,
    /// Data or an ack has come from it, and data has been sent to it.
    heard: bool,
    pub(crate) sent: bool,
    /// Something has come from it since the last greeting, so the paths to it were working.
    heard_lately: bool,
    strict: bool,
    epoch: u32,
    /// Its epoch, or zero.
    peer_epoch: u32,
    connection_id: u8,
    /// If this is not a first connection: when it began.
    began: Option<Nanos>,
    /// When packets of the earlier connection are taken to have left the network.
    quiet_until: Nanos,
    was_plain: bool,
    /// The greetings that it has ignored while it was evidently there.
    ignored: u32,
}

impl Peer {
    pub(crate) fn new(history: &History, config: &Config, now: Nanos) -> Self {
        let repeats = history.peers.contains(config.remote_qp % Bitmap::BITS);
        Self {
            verifying: repeats,
            strict: repeats,
            epoch: history.epoch.wrapping_add(1).max(1),
            began: repeats.then_some(now),
            quiet_until: history
                .ended
                .saturating_add(nanos(config.settings.rto_max_ms, MS)),
            was_plain: repeats && history.was_plain,
            ..Self::default()
        }
    }

    /// Records the end of the connection.
    pub(crate) fn close(&self, history: &mut History, config: &Config, now: Nanos) {
        history.peers.insert(config.remote_qp % Bitmap::BITS);
        (history.epoch, history.ended) = (self.epoch, now);
        history.was_plain =
            self.seems_plain() || self.was_plain && self.dialect == Dialect::Unknown;
    }

    /// The id for outgoing packets, or zero.
    #[inline]
    pub(crate) fn connection_id(&self) -> u8 {
        self.connection_id
    }

    #[inline]
    pub(crate) fn is_extended(&self) -> bool {
        self.dialect == Dialect::Extended
    }

    /// Whether to treat it as plain in matters where a mistake fails no request.
    #[inline]
    pub(crate) fn seems_plain(&self) -> bool {
        self.dialect == Dialect::Plain
            || self.dialect == Dialect::Unknown && self.ignored >= PRESUME_PLAIN
    }

    /// Whether it is there, and has yet to show its dialect.
    pub(crate) fn owes_answer(&self) -> bool {
        self.dialect == Dialect::Unknown
            && (self.heard_lately || self.heard && self.ignored < PRESUME_PLAIN)
    }

    /// Whether a packet that echoes a timestamp of this `age` answers an earlier connection.
    pub(crate) fn predates(&self, now: Nanos, age: Nanos) -> bool {
        self.began
            .is_some_and(|began| age > now.saturating_sub(began).max(1))
    }

    /// Whether a packet other than a greeting belongs to this connection.
    #[inline]
    pub(crate) fn admits(&mut self, packet: &Packet, now: Nanos) -> bool {
        let id = packet.base.connection_id;
        if id == self.connection_id && id != 0 {
            (self.confirmed, self.heard) = (true, true);
            return true;
        }
        self.admits_without_id(packet, now)
    }

    fn admits_without_id(&mut self, packet: &Packet, now: Nanos) -> bool {
        let (stateless, echoed) = match &packet.body {
            Body::Ack(ack) => (!ack.status.is_cumulative(), Some(ack.timestamp)),
            Body::Control(control) => match control.kind {
                ControlKind::EchoReply(_) => (true, Some(control.timestamp)),
                ControlKind::Trimmed => (false, Some(control.timestamp)),
                // These change nothing.
                _ => return true,
            },
            Body::Unreliable(_) => return true,
            _ => (false, None),
        };
        let is_old =
            echoed.is_some_and(|time| self.predates(now, (now as u32).wrapping_sub(time).into()));
        // A plain peer may put anything in a reserved field.
        let has_other_id = self.connection_id != 0 && packet.base.connection_id != 0;
        let admitted = !(self.verifying || is_old || has_other_id || self.strict && !stateless);
        self.heard |= admitted && !stateless;
        self.heard_lately |= admitted && !stateless;
        if packet.base.connection_id != 0 {
            // It has had a greeting, and only its answer was lost.
            self.ignored = 0;
        }
        admitted
    }

    /// This end's greeting, less what the tags and the settings add.
    pub(crate) fn greeting(&self) -> Greeting {
        Greeting {
            strict: self.strict,
            epoch: self.epoch,
            peer_epoch: self.peer_epoch,
            ..Greeting::default()
        }
    }

    /// Notes that a greeting goes out. Returns whether the peer's silence has shown it to be plain.
    pub(crate) fn greeting_sent(&mut self) -> bool {
        if self.owes_answer() || self.dialect == Dialect::Unknown && self.was_plain {
            self.ignored = self.ignored.saturating_add(1);
        }
        self.heard_lately = false;
        self.ignored > CONCLUDE_PLAIN && self.returned()
    }

    /// Notes that a greeting came back unread, and returns whether that is news.
    pub(crate) fn returned(&mut self) -> bool {
        let is_news = self.dialect == Dialect::Unknown;
        if is_news {
            self.dialect = Dialect::Plain;
        }
        is_news
    }

    /// When data may begin to pass, if that waits only for the time.
    pub(crate) fn quiet_until(&self) -> Option<Nanos> {
        (self.verifying && self.dialect == Dialect::Plain).then_some(self.quiet_until)
    }

    pub(crate) fn end_quiet_time(&mut self) {
        (self.verifying, self.strict) = (false, false);
    }

    /// Takes in the peer's greeting. `own` is this end's.
    pub(crate) fn greeted(&mut self, theirs: &Greeting, own: &Greeting) -> Greeted {
        let had_epoch = self.peer_epoch != 0;
        let is_same = theirs.epoch == self.peer_epoch;
        let is_older = had_epoch && (theirs.epoch.wrapping_sub(self.peer_epoch) as i32) < 0;
        // Flows that have begun cannot go on with a peer whose own begin at zero.
        let is_bound = if had_epoch {
            self.heard || self.sent
        } else {
            self.heard && theirs.strict
        };
        if !is_same && (is_older || is_bound) || is_same && self.verifying {
            return Greeted::Refused;
        }
        let differ = |sent: Option<u32>, expected: Option<u32>| {
            sent.zip(expected).is_some_and(|(a, b)| a != b)
        };
        if differ(own.send_psn, theirs.receive_psn) || differ(theirs.send_psn, own.receive_psn) {
            if !self.confirmed {
                // One of the two is left over from an earlier connection. Wait for the next epoch.
                (self.dialect, self.peer_epoch, self.connection_id) =
                    (Dialect::Extended, theirs.epoch, 0);
                (self.verifying, self.strict) = (true, true);
            }
            return Greeted::Refused;
        }
        if is_same {
            return Greeted::Known;
        }
        self.has_moved_on = true;
        if self.strict && theirs.peer_epoch != self.epoch {
            return Greeted::Unproven;
        }
        // Both epochs only grow, so ids repeat only after 255 connections.
        self.connection_id = ((self.epoch.wrapping_add(theirs.epoch) % 255) as u8).wrapping_add(1);
        (self.dialect, self.peer_epoch) = (Dialect::Extended, theirs.epoch);
        self.strict |= theirs.strict || had_epoch;
        (self.verifying, self.confirmed) = (false, false);
        Greeted::Adopted
    }
}
