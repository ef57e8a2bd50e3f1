// SPDX-License-Identifier: GPL-2.0

//! Delayed acks, as in TCP's ping-pong mode: the ack of a lone message waits for the answer to that
//! message and leaves in its burst, which halves the trips through both hosts' stacks.
//!
//! Only a connection that has answered a long streak of messages promptly does so. An ack that waits in
//! vain delays the peer's completion, so each such miss doubles the streak required.

use crate::{
    util::{nanos, US},
    Nanos, Settings,
};

/// Also, one ack in this many does not wait. A peer that would send more if it got its completions
/// sooner can then show that, and end the streak.
const SHORTEST_STREAK: u32 = 64;
const LONGEST_STREAK: u32 = 1 << 16;

/// An ack waits no longer than this, nor than a quarter of the shortest retransmission timeout. A
/// shorter timer would expire in most round trips, and cost what the wait saves.
const LONGEST_DELAY: Nanos = 500 * US;

#[inline]
fn delay(settings: &Settings) -> Nanos {
    (nanos(settings.rto_min_us, US) / 4).min(LONGEST_DELAY)
}

/// Decides which acks wait.
#[derive(Debug, Default)]
pub(crate) struct DelayedAck {
    /// When the lone message came that has yet to be answered.
    unanswered: Option<Nanos>,
    streak: u32,
    /// The streak from which acks wait. Zero means [`SHORTEST_STREAK`].
    required: u32,
}

impl DelayedAck {
    /// Notes that a lone message has come.
    #[inline]
    pub(crate) fn received(&mut self, now: Nanos) {
        if self.unanswered.replace(now).is_some() {
            self.streak = 0;
        }
    }

    /// Until when its ack may wait, if at all.
    #[inline]
    pub(crate) fn deadline(&self, settings: &Settings) -> Option<Nanos> {
        let waits =
            self.streak >= self.required.max(SHORTEST_STREAK) && self.streak % SHORTEST_STREAK != 0;
        let since = self.unanswered.filter(|_| waits)?;
        Some(since.saturating_add(delay(settings)))
    }

    /// Notes that data has been sent, which `is_lone` if it was a lone message.
    #[inline]
    pub(crate) fn sent(&mut self, now: Nanos, is_lone: bool, settings: &Settings) {
        if let Some(since) = self.unanswered.take() {
            self.streak = match is_lone && now.saturating_sub(since) <= delay(settings) / 2 {
                true => self.streak.wrapping_add(1),
                false => 0,
            };
        }
    }

    /// Notes that an ack has waited in vain.
    pub(crate) fn missed(&mut self) {
        let doubled = self.required.max(SHORTEST_STREAK).saturating_mul(2);
        *self = Self {
            required: doubled.min(LONGEST_STREAK),
            ..Self::default()
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTINGS: &Settings = &Settings::DEFAULT;

    /// How many acks wait in `rounds` messages that are each answered after `time`.
    fn waits(it: &mut DelayedAck, rounds: u32, time: Nanos) -> usize {
        let round = |_: &u32| {
            it.received(0);
            let waits = it.deadline(SETTINGS).is_some();
            it.sent(time, true, SETTINGS);
            waits
        };
        (0..rounds).filter(round).count()
    }

    #[test]
    fn acks_wait_after_a_streak_of_prompt_answers_but_for_one_in_64() {
        let it = &mut DelayedAck::default();
        assert_eq!(waits(it, 1000, LONGEST_DELAY), 0);
        assert_eq!(waits(it, 64, US), 0);
        assert_eq!(waits(it, 128, US), 126);
    }

    #[test]
    fn unanswered_message_ends_the_streak() {
        let it = &mut DelayedAck::default();
        waits(it, 100, US);
        it.received(0);
        assert_eq!(waits(it, 64, US), 0);
    }

    #[test]
    fn miss_doubles_the_streak() {
        let it = &mut DelayedAck::default();
        it.missed();
        assert_eq!(waits(it, 128, US), 0);
        assert_eq!(waits(it, 64, US), 63);
    }
}
