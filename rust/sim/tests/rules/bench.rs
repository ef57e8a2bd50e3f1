// SPDX-License-Identifier: GPL-2.0

//! A scripted endpoint that sends writes, and a peer whose acks claim any round trip.

use std::ops::{Deref, DerefMut};

use metaroce_sim::endpoint::{write, Event, Local, Outgoing, Setup};
use metaroce_sim::script::{ack_of, acks_in, Script};
use metaroce_sim::time::Nanos;
use metaroce_transport::{
    metaroce::wire::{Ack, Body, Data, DataKind, WriteEnd},
    settings::Key,
    ConnectionStatus, FlowStatus, Reth, Serial, Settings, Status, Steering,
};

pub const MTU: u32 = 4096;
pub const LINK_GBPS: u16 = 100;

/// The usual round trip: at 1 Gb/s it holds ten packets.
pub const RTT: Nanos = 10 * 8 * MTU as Nanos;

/// The specification's algorithm on one flow, and the values that the tests calculate with.
const PLAIN: &str = "cc=baseline tx_flows=1 eager_tail=off skip_slow_flows=off omega_us=0 \
                     initial_window=32 fast_start_burst=4 average_window=8 qwnd_min=1 \
                     rto_offset_us=1000 rto_min_us=2000 rto_max_ms=200";

/// A data packet of the endpoint's.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub steering: Steering,
    pub data: Data,
}

pub struct Bench {
    script: Script,
    /// The round trip, the rate hint and the ports that the peer's acks show.
    pub rtt: Nanos,
    pub rate: u16,
    pub ports: u16,
}

impl Deref for Bench {
    type Target = Script;

    fn deref(&self) -> &Script {
        &self.script
    }
}

impl DerefMut for Bench {
    fn deref_mut(&mut self) -> &mut Script {
        &mut self.script
    }
}

pub fn data_of(packets: Vec<Outgoing>) -> Vec<Sent> {
    let data = |packet: Outgoing| match packet.packet().body {
        Body::Data(data) => Some(Sent {
            steering: packet.steering,
            data,
        }),
        _ => None,
    };
    packets.into_iter().filter_map(data).collect()
}

/// `changes` is a list of `NAME=VALUE`.
pub fn setup(changes: &str) -> Setup {
    let mut settings = Settings::DEFAULT;
    for change in PLAIN.split_whitespace().chain(changes.split_whitespace()) {
        let (name, value) = change.split_once('=').unwrap();
        settings.set(Key::named(name).unwrap(), value).unwrap();
    }
    let mut setup = Setup::new(settings);
    (setup.config.mtu, setup.link.gbps) = (MTU, LINK_GBPS);
    setup.config.ordered_placement = false;
    setup
}

impl Bench {
    pub fn new(changes: &str) -> Self {
        Self::of(&setup(changes))
    }

    pub fn of(setup: &Setup) -> Self {
        Self {
            script: Script::plain(setup),
            rtt: RTT,
            rate: 0,
            ports: 0,
        }
    }

    /// Posts a write, and returns what is sent at once.
    pub fn write(&mut self, packets: u32) -> Vec<Sent> {
        data_of(self.post(0, write(packets * MTU)))
    }

    /// Posts more than any test sends.
    pub fn start(&mut self) -> Vec<Sent> {
        self.write(60_000)
    }

    /// The same, but sends only `budget` packets for now.
    pub fn start_slowly(&mut self, budget: u32) -> Vec<Sent> {
        let Script { endpoint, now, .. } = &mut self.script;
        endpoint.post(*now, 0, write(100 * MTU), Local::new(0, 100 * MTU));
        endpoint.transmit(*now, budget);
        let sent = |event| match event {
            Event::Sent(packet) => Some(packet),
            _ => None,
        };
        data_of(endpoint.events().filter_map(sent).collect())
    }

    /// All that it has to send.
    pub fn flight(&mut self) -> Vec<Sent> {
        data_of(self.flush())
    }

    /// Runs the timers for `time`, and returns what they cause.
    pub fn wait(&mut self, time: Nanos) -> Vec<Sent> {
        let (end, mut sent) = (self.now + time, Vec::new());
        while self.endpoint.deadline().is_some_and(|due| due <= end) {
            sent.extend(data_of(self.expire()));
        }
        self.now = end;
        sent
    }

    /// Acknowledges a flow up to `last`, with an ack that `change` may alter. Returns what that
    /// releases.
    pub fn ack_with(&mut self, last: &Sent, change: impl FnOnce(&mut Ack)) -> Vec<Sent> {
        let mut ack = Ack {
            ports: self.ports,
            rate: self.rate,
            timestamp: (self.now - self.rtt) as u32,
            ..ack_of(&last.data, last.data.fsn.0, 0)
        };
        change(&mut ack);
        data_of(self.script.ack(last.steering.flow, &ack))
    }

    pub fn ack(&mut self, last: &Sent) -> Vec<Sent> {
        self.ack_with(last, |_| {})
    }

    /// Acknowledges each packet by itself.
    pub fn round(&mut self, sent: &[Sent]) -> Vec<Sent> {
        sent.iter().flat_map(|packet| self.ack(packet)).collect()
    }

    /// Its answer to the peer's write `number`, which wishes for `rate`.
    pub fn answer(&mut self, number: u16, rate: u32) -> Ack {
        acks_in(&self.data(0, &Self::peer_write(number, rate), 4))[0]
    }

    /// The headers of that write, which has four bytes.
    pub fn peer_write(number: u16, rate: u32) -> Data {
        let remote = Reth {
            address: 0,
            key: 0,
            length: 4,
        };
        Data {
            kind: DataKind::Write(remote, WriteEnd::Plain),
            fsn: Serial(number),
            una: Serial(0),
            tag: 0,
            ack_request: true,
            retransmission: false,
            timeout: false,
            solicited: false,
            posn: 0,
            csn: Serial(0),
            msn: Serial(number),
            rate,
            timestamp: 0,
        }
    }

    /// How its requests have ended.
    pub fn completions(&self) -> Vec<Status> {
        let status = |event: &Event| match event {
            Event::RequestDone(_, _, status) => Some(*status),
            _ => None,
        };
        self.events.iter().filter_map(status).collect()
    }

    pub fn status(&self) -> ConnectionStatus {
        self.endpoint.status()
    }

    pub fn window(&self) -> u32 {
        self.status().window
    }

    pub fn flow(&self, flow: u16) -> FlowStatus {
        let mut flows = self.endpoint.flows();
        flows.find(|status| status.flow == flow).unwrap()
    }

    /// The windows of its `N` flows.
    pub fn windows<const N: usize>(&self) -> [u32; N] {
        let mut windows = [0; N];
        for status in self.endpoint.flows() {
            windows[usize::from(status.flow)] = status.window;
        }
        windows
    }
}

/// The packets of one flow.
pub fn on_flow(sent: &[Sent], flow: u16) -> Vec<Sent> {
    sent.iter()
        .copied()
        .filter(|packet| packet.steering.flow == flow)
        .collect()
}
