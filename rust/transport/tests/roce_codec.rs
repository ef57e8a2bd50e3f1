// SPDX-License-Identifier: GPL-2.0

//! RoCEv2's packet formats, both ways, against literal bytes.

use metaroce_transport::{
    roce::wire::{
        destination, Body, Bth, Nak, Packet, Position, RnrTimer, Service, Service::*, Syndrome,
    },
    Atomic, AtomicOp, Counter, Reth, Trailer,
};

const RANGE: Reth = Reth {
    address: 0x0102_0304_0506_0708,
    key: 0x1112_1314,
    length: 0x2122_2324,
};
const RETH: &str = "0102030405060708 11121314 21222324";
const WORD: u32 = 0xa1a2_a3a4;
const MSN: u32 = 0x31_3233;

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let pairs = (0..digits.len()).step_by(2).map(|at| &digits[at..at + 2]);
    pairs
        .map(|it| u8::from_str_radix(it, 16).unwrap())
        .collect()
}

fn parse(text: &str) -> Result<Packet, Counter> {
    let bytes = hex(text);
    Packet::parse(&bytes, bytes.len())
}

fn bth(service: Service) -> Bth {
    Bth {
        service,
        destination: 0x12_3456,
        psn: 0xab_cdef,
        solicited: false,
        ack_request: false,
    }
}

/// Every opcode, with its extended headers.
#[rustfmt::skip]
fn samples() -> Vec<(Service, Body, u8, String)> {
    use {Body::*, Position as At};

    let (none, immediate, key) = (Reth::default(), Trailer::Immediate(WORD), Trailer::Invalidate(WORD));
    let atomic = |op| Body::Atomic(self::Atomic { address: RANGE.address, key: RANGE.key, op, operand: 7 });
    let datagram = |immediate| Datagram { qkey: 0x8001_0000, source: 1, immediate };
    let region = Reth { length: 0, ..RANGE };
    let connected = [
        (Send(At::FIRST, Trailer::None), 0x00, ""),
        (Send(At::MIDDLE, Trailer::None), 0x01, ""),
        (Send(At::LAST, Trailer::None), 0x02, ""),
        (Send(At::LAST, immediate), 0x03, "a1a2a3a4"),
        (Send(At::ONLY, Trailer::None), 0x04, ""),
        (Send(At::ONLY, immediate), 0x05, "a1a2a3a4"),
        (Write(At::FIRST, RANGE, None), 0x06, "RETH"),
        (Write(At::MIDDLE, none, None), 0x07, ""),
        (Write(At::LAST, none, None), 0x08, ""),
        (Write(At::LAST, none, Some(WORD)), 0x09, "a1a2a3a4"),
        (Write(At::ONLY, RANGE, None), 0x0a, "RETH"),
        (Write(At::ONLY, RANGE, Some(WORD)), 0x0b, "RETH a1a2a3a4"),
    ];
    let others = [
        (Rc, Read(RANGE), 0x0c, "RETH"),
        (Rc, Response(At::FIRST, MSN), 0x0d, "1f313233"),
        (Rc, Response(At::MIDDLE, 0), 0x0e, ""),
        (Rc, Response(At::LAST, MSN), 0x0f, "1f313233"),
        (Rc, Response(At::ONLY, MSN), 0x10, "1f313233"),
        (Rc, Ack(Syndrome::Ack, MSN), 0x11, "1f313233"),
        (Rc, Ack(Syndrome::Rnr(RnrTimer(12)), MSN), 0x11, "2c313233"),
        (Rc, Ack(Syndrome::Sequence, MSN), 0x11, "60313233"),
        (Rc, Ack(Syndrome::Nak(Nak::InvalidRequest), MSN), 0x11, "61313233"),
        (Rc, Ack(Syndrome::Nak(Nak::Access), MSN), 0x11, "62313233"),
        (Rc, Ack(Syndrome::Nak(Nak::Operational), MSN), 0x11, "63313233"),
        (Rc, Ack(Syndrome::Nak(Nak::Unknown(0x64)), MSN), 0x11, "64313233"),
        (Rc, AtomicAck(9, MSN), 0x12, "1f313233 0000000000000009"),
        (Rc, atomic(AtomicOp::CompareSwap(5)), 0x13, "0102030405060708 11121314 0000000000000007 0000000000000005"),
        (Rc, atomic(AtomicOp::Add), 0x14, "0102030405060708 11121314 0000000000000007 0000000000000000"),
        (Rc, Send(At::LAST, key), 0x16, "a1a2a3a4"),
        (Rc, Send(At::ONLY, key), 0x17, "a1a2a3a4"),
        (Rc, Flush { range: RANGE, persistent: false }, 0x1c, "00000001 RETH"),
        (Rc, Flush { range: region, persistent: true }, 0x1c, "00000012 0102030405060708 11121314 00000000"),
        (Rc, AtomicWrite(RANGE), 0x1d, "RETH"),
        (Ud, datagram(None), 0x64, "80010000 00000001"),
        (Ud, datagram(Some(WORD)), 0x65, "80010000 00000001 a1a2a3a4"),
    ];
    let reliable = connected.map(|(body, opcode, rest)| (Rc, body, opcode, rest));
    let unreliable = connected.map(|(body, opcode, rest)| (Uc, body, opcode | 0x20, rest));
    let all = reliable.into_iter().chain(unreliable).chain(others);
    all.map(|(service, body, opcode, rest)| (service, body, opcode, rest.replace("RETH", RETH))).collect()
}

#[test]
fn every_opcode_has_its_bytes() {
    for (service, body, opcode, rest) in samples() {
        let bytes = hex(&format!("{opcode:02x} 40 ffff 00123456 00abcdef {rest}"));
        assert_eq!(body.encode(&bth(service), 0).bytes(), bytes, "{body:?}");
        let packet = Packet {
            bth: bth(service),
            body,
            offset: bytes.len() as u32,
            length: 0,
        };
        assert_eq!(Packet::parse(&bytes, bytes.len()), Ok(packet));
        assert_eq!(destination(&bytes), Some(0x12_3456));
    }
}

#[test]
fn no_other_opcode_is_accepted() {
    let known: Vec<u8> = samples().iter().map(|it| it.2).chain([0x81]).collect();
    for opcode in (0..=u8::MAX).filter(|it| !known.contains(it)) {
        let text = format!("{opcode:02x} 00 ffff {}", "00".repeat(60));
        assert_eq!(parse(&text), Err(Counter::DropTransport), "{opcode:#x}");
    }
}

#[test]
fn a_packet_cut_within_its_headers_is_short() {
    for (service, body, ..) in samples() {
        let header = body.encode(&bth(service), 0);
        for length in 0..header.bytes().len() {
            let parsed = Packet::parse(&header.bytes()[..length], length);
            assert_eq!(parsed, Err(Counter::DropShort), "{body:?} {length}");
        }
    }
}

#[test]
fn flags_and_padding_share_the_base_header_with_a_psn_that_wraps() {
    let sent = Bth {
        psn: 0x7f00_0001,
        solicited: true,
        ack_request: true,
        ..bth(Rc)
    };
    let header = Body::Send(Position::ONLY, Trailer::None).encode(&sent, 5);
    assert_eq!(header.bytes(), hex("04 f0 ffff 00123456 80000001"));
    assert_eq!(header.pad(), 3);
    let packet = Packet::parse(header.bytes(), 20).unwrap();
    assert_eq!((packet.bth, packet.length), (Bth { psn: 1, ..sent }, 5));
}

#[test]
fn a_cnp_has_the_becn_bit_and_sixteen_reserved_bytes() {
    let text = format!("81 40 ffff 40123456 00000000 {}", "00".repeat(16));
    let header = Body::Cnp.encode(&Bth { psn: 0, ..bth(Cnp) }, 0);
    assert_eq!(header.bytes(), hex(&text));
    assert_eq!(parse(&text).map(|it| it.body), Ok(Body::Cnp));
}

#[test]
fn bad_fields_are_named() {
    for (text, counter) in [
        ("04 01 ffff 00000011 00000000", Counter::DropVersion),
        ("04 00 8001 00000011 00000000", Counter::DropPkey),
        ("04 10 ffff 00000011 00000000", Counter::DropShort),
        ("04 00 ffff 00000011 00000000 aa", Counter::DropShort),
        (
            "10 00 ffff 00000011 00000000 60000000",
            Counter::DropResponse,
        ),
    ] {
        assert_eq!(parse(text), Err(counter), "{text}");
    }
}

#[test]
fn limited_membership_credits_and_reserved_bits_are_accepted() {
    let packet = parse("11 00 7fff ff000011 7f000002 05000003").unwrap();
    assert_eq!((packet.bth.destination, packet.bth.psn), (0x11, 2));
    assert_eq!(packet.body, Body::Ack(Syndrome::Ack, 3));
}

#[test]
fn rnr_timers_have_their_durations() {
    let micros = [1, 2, 3, 4, 5, 12, 25, 31, 0].map(|code| RnrTimer(code).duration() / 1000);
    assert_eq!(micros, [10, 20, 30, 40, 60, 640, 61_440, 491_520, 655_360]);
    for timer in (0..32).map(RnrTimer) {
        assert_eq!(RnrTimer::at_least(timer.duration()), timer);
    }
}
