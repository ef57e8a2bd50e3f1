// SPDX-License-Identifier: GPL-2.0

//! A RoCEv2 endpoint against a script. Its PSNs are counted from the first, and soon wrap.

use metaroce_sim::endpoint::{Event, Local, Outgoing, Setup};
use metaroce_sim::experiments::with;
use metaroce_sim::roce::{opcode::*, Packet, PSNS};
use metaroce_sim::script::{roce_incoming, Script};
use metaroce_sim::time::Nanos;
use metaroce_transport::{Request, Reth, Settings, Status};

pub const MTU: u32 = 1024;
const FIRST_PSN: u32 = PSNS - 2;

pub fn settings() -> Settings {
    with(&Settings::DEFAULT, "protocol=rocev2")
}

pub struct Bench {
    pub script: Script,
    receives: u32,
}

fn decode(sent: Vec<Outgoing>) -> Vec<Packet> {
    let decode = |sent: &Outgoing| {
        let packet = sent.arrived().roce().unwrap();
        let psn = packet.psn.wrapping_sub(FIRST_PSN) % PSNS;
        Packet { psn, ..packet }
    };
    sent.iter().map(decode).collect()
}

impl Bench {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut Setup)) -> Self {
        let mut setup = Setup::new(settings());
        (setup.config.mtu, setup.link.gbps) = (MTU, 100);
        (setup.tags[0].send_psn, setup.tags[0].config.receive_psn) = (FIRST_PSN, FIRST_PSN);
        change(&mut setup);
        Self {
            script: Script::silent(&setup),
            receives: 0,
        }
    }

    pub fn post(&mut self, request: Request) -> Vec<Packet> {
        decode(self.script.post(0, request))
    }

    pub fn post_receive(&mut self, length: u32) {
        let (now, local) = (self.script.now, Local::new(self.receives, length));
        self.script.endpoint.post_receive(now, 0, local, false);
        self.receives += 1;
    }

    /// Gives it a batch, and returns what it sends then.
    pub fn receive_all(&mut self, packets: &[Packet], marked: bool) -> Vec<Packet> {
        let Script { endpoint, now, .. } = &mut self.script;
        let destination = endpoint.config().local_qp;
        let address = |packet: &Packet| {
            let mut incoming = roce_incoming(&Packet {
                pkey: 0xffff,
                destination,
                psn: FIRST_PSN.wrapping_add(packet.psn) % PSNS,
                ..*packet
            });
            incoming.marked = marked;
            incoming
        };
        endpoint.receive(*now, packets.iter().map(address));
        decode(self.script.flush())
    }

    pub fn receive(&mut self, packet: Packet) -> Vec<Packet> {
        self.receive_all(&[packet], false)
    }

    /// Runs the timers for `time`, and returns what they cause.
    pub fn wait(&mut self, time: Nanos) -> Vec<Packet> {
        let (end, mut sent) = (self.script.now + time, Vec::new());
        while (self.script.endpoint.deadline()).is_some_and(|due| due <= end) {
            sent.extend(self.script.expire());
        }
        self.script.now = end;
        decode(sent)
    }

    /// How its requests have ended.
    pub fn completions(&self) -> Vec<Status> {
        let status = |event: &Event| match event {
            Event::RequestDone(_, _, status) => Some(*status),
            _ => None,
        };
        self.script.events.iter().filter_map(status).collect()
    }

    pub fn count(&self, which: impl Fn(&Event) -> bool) -> usize {
        self.script.events.iter().filter(|it| which(it)).count()
    }
}

/// A packet that asks for an ack, with `length` bytes of payload.
pub fn packet(opcode: u8, psn: u32, length: u32) -> Packet {
    Packet {
        opcode,
        psn,
        length,
        ack_request: true,
        ..Packet::default()
    }
}

/// A request for `length` bytes of memory from `address` on.
pub fn rdma(opcode: u8, psn: u32, address: u32, length: u32) -> Packet {
    let payload = if opcode == READ_REQUEST { 0 } else { length };
    Packet {
        remote: Reth {
            address: address.into(),
            key: 0,
            length,
        },
        ..packet(opcode, psn, payload.min(MTU))
    }
}

pub fn ack(syndrome: u8, psn: u32) -> Packet {
    Packet {
        syndrome,
        msn: 1,
        ack_request: false,
        ..packet(ACKNOWLEDGE, psn, 0)
    }
}

pub fn psns(packets: &[Packet]) -> Vec<u32> {
    packets.iter().map(|packet| packet.psn).collect()
}

/// The syndromes and PSNs of packets that must be acks. Credit counts are left out.
pub fn acks(packets: Vec<Packet>) -> Vec<(u8, u32)> {
    assert!(packets.iter().all(|packet| packet.opcode == ACKNOWLEDGE));
    let brief = |it: &Packet| (it.syndrome.max(0x1f), it.psn);
    packets.iter().map(brief).collect()
}
