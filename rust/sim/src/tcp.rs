// SPDX-License-Identifier: GPL-2.0

//! A model of a bulk TCP connection with CUBIC (RFC 9438), to share a link with.
//!
//! Every segment is acknowledged, and one is lost when a later one is acknowledged first, as with
//! RACK on a path that keeps order. It has no pacing, no HyStart and no ECN.

use std::collections::VecDeque;

use crate::fabric::Frame;
use crate::time::{Nanos, MS, SECOND};

const BETA: f64 = 0.7;
const C: f64 = 0.4;
const ACK_BYTES: u32 = 66;

/// A transmission by its number, or the ack of it. A retransmission gets a new number.
#[derive(Clone, Copy, Debug)]
pub enum Segment {
    /// From the sender.
    Data(u64),
    /// From the receiver.
    Ack(u64),
}

/// Both ends.
pub struct Tcp {
    hosts: (usize, usize),
    port: u16,
    bytes: u32,
    /// The segments that have arrived.
    pub delivered: u64,
    acks: VecDeque<u64>,
    /// The transmissions from `una` to `next` are in flight.
    una: u64,
    next: u64,
    /// The first one after the last reduction.
    recover: u64,
    progress: Nanos,
    window: f64,
    threshold: f64,
    /// `W_max`, `W_est`, and the start of congestion avoidance.
    peak: f64,
    reno: f64,
    epoch: Nanos,
}

impl Tcp {
    /// Linux's shortest retransmission timeout.
    pub const TIMEOUT: Nanos = 200 * MS;

    pub(crate) fn new(from: usize, to: usize, port: u16, bytes: u32) -> Self {
        Self {
            hosts: (from, to),
            port,
            bytes,
            delivered: 0,
            acks: VecDeque::new(),
            una: 0,
            next: 0,
            recover: 0,
            progress: 0,
            window: 10.0,
            threshold: f64::MAX,
            peak: 0.0,
            reno: 0.0,
            epoch: 0,
        }
    }

    /// The congestion window, in segments.
    pub fn window(&self) -> f64 {
        self.window
    }

    pub(crate) fn receive(&mut self, now: Nanos, segment: Segment) {
        match segment {
            Segment::Data(number) => {
                self.delivered += 1;
                self.acks.push_back(number);
            }
            Segment::Ack(number) if number >= self.una => {
                if number > self.una && number > self.recover {
                    self.reduce(now);
                } else if number >= self.recover {
                    self.grow(now);
                }
                (self.una, self.progress) = (number + 1, now);
            }
            Segment::Ack(_) => {}
        }
    }

    /// The next frame that either end may send.
    pub(crate) fn transmit<T>(
        &mut self,
        now: Nanos,
        cargo: impl Fn(Segment) -> T,
    ) -> Option<Frame<T>> {
        if self.next != self.una && now - self.progress >= 2 * Self::TIMEOUT {
            self.reduce(now);
            (self.una, self.window) = (self.next, 1.0);
        }
        let (sender, receiver) = self.hosts;
        let (from, to, bytes, segment) = match self.acks.pop_front() {
            Some(number) => (receiver, sender, ACK_BYTES, Segment::Ack(number)),
            None if (self.next - self.una + 1) as f64 <= self.window => {
                if self.next == self.una {
                    self.progress = now;
                }
                self.next += 1;
                (sender, receiver, self.bytes, Segment::Data(self.next - 1))
            }
            None => return None,
        };
        Some(Frame {
            from,
            to,
            plane: 0,
            entropy: self.port,
            bytes,
            urgent: false,
            ecn_capable: false,
            congested: false,
            trimmed: false,
            cargo: cargo(segment),
        })
    }

    fn reduce(&mut self, now: Nanos) {
        let converging = if self.window < self.peak {
            (1.0 + BETA) / 2.0
        } else {
            1.0
        };
        self.peak = self.window * converging;
        self.window = (self.window * BETA).max(2.0);
        (self.threshold, self.reno) = (self.window, self.window);
        (self.recover, self.epoch) = (self.next, now);
    }

    fn grow(&mut self, now: Nanos) {
        if self.window < self.threshold {
            self.window += 1.0;
            return;
        }
        let time = (now - self.epoch) as f64 / SECOND as f64;
        let cubic = self.peak + C * (time - ((self.peak - self.threshold) / C).cbrt()).powi(3);
        self.reno += 3.0 * (1.0 - BETA) / (1.0 + BETA) / self.window;
        let target = cubic.clamp(self.window, 1.5 * self.window);
        self.window = (self.window + (target - self.window) / self.window).max(self.reno);
    }
}
