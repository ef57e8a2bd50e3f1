// SPDX-License-Identifier: GPL-2.0

//! Properties of the codec, on seeded random packets.

use fastrand::Rng;
use metaroce_transport::{
    framing::{Esun, CRC_LEN, MAX_HEADER, MAX_PAYLOAD_HEADER},
    metaroce::wire::{
        Ack, AckStatus, Backoff, BaseHeader, Body, Cancel, Control, ControlKind, Data, DataKind,
        Deth, Echo, EchoError, Malformed, Nak, Packet, PredictedHeader, Unreliable, WriteEnd,
    },
    settings::Framing,
    AtomicOp, Bitmap, Frame, Reth, Serial, Trailer,
};

const CASES: u64 = 20_000;
const FRAMINGS: [Framing; 3] = [Framing::Udp, Framing::Ethernet, Framing::Esun];

fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn data(rng: &mut Rng) -> Data {
    use {AtomicOp::*, DataKind::*};

    let (word, value) = (rng.u32(..), rng.u64(..));
    let remote = Reth {
        address: rng.u64(..),
        key: rng.u32(..),
        length: rng.u32(..),
    };
    let atomic = metaroce_transport::Atomic {
        address: remote.address,
        key: remote.key,
        op: one_of(rng, &[Add, CompareSwap(value), Min, Max, And, Or]),
        operand: rng.u64(..),
    };
    let kinds = [
        Send(None),
        Send(Some(Trailer::None)),
        Send(Some(Trailer::Immediate(word))),
        Send(Some(Trailer::Invalidate(word))),
        Write(remote, WriteEnd::Plain),
        Write(remote, WriteEnd::Later),
        Write(remote, WriteEnd::Immediate(word)),
        Read(remote, None),
        Read(remote, Some(word)),
        DataKind::Atomic(atomic),
        ReadResponse,
        AtomicResponse(value),
    ];
    Data {
        kind: one_of(rng, &kinds),
        fsn: Serial(rng.u16(..)),
        una: Serial(rng.u16(..)),
        tag: rng.u8(..),
        ack_request: rng.bool(),
        retransmission: rng.bool(),
        timeout: rng.bool(),
        solicited: rng.bool(),
        posn: rng.u16(..),
        csn: Serial(rng.u16(..)),
        msn: Serial(rng.u16(..)),
        rate: rng.u32(..),
        timestamp: rng.u32(..),
    }
}

fn ack(rng: &mut Rng) -> Ack {
    use AckStatus::{Brnr, FlowUnsupported, Hrnr, InOrder, Selective};

    let backoff = Backoff::new(rng.u32(..16));
    let unknown = Nak::Unknown(rng.u8(0x64..));
    let nak = [Nak::InvalidRequest, Nak::Access, Nak::Operational, unknown];
    let nak = AckStatus::Nak(one_of(rng, &nak));
    let statuses = [
        InOrder,
        Selective,
        Hrnr(backoff),
        Brnr(backoff),
        FlowUnsupported,
        nak,
    ];
    let status = one_of(rng, &statuses);
    let mut vector = |present| Bitmap([(); 4].map(|()| if present { rng.u64(..) } else { 0 }));
    Ack {
        status,
        received: vector(matches!(status, Selective | Brnr(_))),
        refused: vector(matches!(status, Brnr(_))),
        marks: rng.u8(..16),
        tag: rng.u8(..),
        cumulative: Serial(rng.u16(..)),
        max: Serial(rng.u16(..)),
        msn: Serial(rng.u16(..)),
        ports: rng.u16(..),
        rate: rng.u16(..),
        timestamp: rng.u32(..),
    }
}

fn control(rng: &mut Rng, length: u16) -> Control {
    use ControlKind::{EchoReply, EchoRequest, Trimmed, Unknown};

    let echo = Echo {
        tag: rng.u8(..),
        error: EchoError(rng.u8(..)),
        flows: rng.u16(..),
        ports: rng.u16(..),
    };
    let datagram = ControlKind::Datagram(Deth {
        qkey: rng.u32(..),
        length,
        immediate: rng.bool().then(|| rng.u32(..)),
        solicited: rng.bool(),
    });
    let unknown = Unknown(rng.u16(2..0x8000));
    Control {
        kind: one_of(
            rng,
            &[
                EchoRequest(echo),
                EchoReply(echo),
                datagram,
                Trimmed,
                unknown,
            ],
        ),
        id: rng.u16(..),
        timestamp: rng.u32(..),
    }
}

fn unreliable(rng: &mut Rng) -> Unreliable {
    let word = rng.u32(..);
    let trailers = [
        Trailer::None,
        Trailer::Immediate(word),
        Trailer::Invalidate(word),
    ];
    let trailer = one_of(rng, &trailers);
    Unreliable {
        message: rng.u64(..),
        packet: rng.u32(..),
        write: rng.bool() && trailer != Trailer::Invalidate(word),
        remote: Reth {
            address: rng.u64(..),
            key: rng.u32(..),
            length: rng.u32(..),
        },
        trailer,
        solicited: rng.bool(),
    }
}

/// A random packet as it should be decoded, and its bytes.
fn packet(rng: &mut Rng, framing: Framing) -> (Packet, Vec<u8>) {
    let base = BaseHeader {
        flow: rng.u16(..1 << 12),
        connection_id: rng.u8(..),
        destination: rng.u32(..),
        source: rng.u32(..),
    };
    let longest = one_of(rng, &[20, 8192]);
    let length = rng.u16(..=longest);
    let (body, header, length) = match rng.u8(..8) {
        0 => {
            let cancel = Cancel {
                flows: rng.u8(..),
                tag: rng.u8(..),
                posted: Serial(rng.u16(..)),
                rate: rng.u16(..),
            };
            (Body::Cancel(cancel), cancel.encode(&base, framing), 0)
        }
        1 => {
            let control = control(rng, length);
            let header = control.encode(&base, length.into(), framing);
            (Body::Control(control), header, length)
        }
        2 | 3 => {
            let ack = ack(rng);
            (Body::Ack(ack), ack.encode(&base, framing), 0)
        }
        4 => {
            let headers = unreliable(rng);
            let header = headers.encode(&base, length.into(), framing);
            (Body::Unreliable(headers), header, length)
        }
        _ => {
            let data = data(rng);
            let header = data.encode(&base, length.into(), framing);
            (Body::Data(data), header, length)
        }
    };
    let mut bytes = header.bytes().to_vec();
    bytes.resize(bytes.len() + usize::from(length) + header.pad(), 0);
    let packet = Packet {
        base,
        body,
        offset: header.bytes().len() as u32,
        length: length.into(),
    };
    (packet, bytes)
}

fn for_each_packet(check: impl Fn(&mut Rng, Framing, Packet, Vec<u8>)) {
    for seed in 0..CASES {
        let mut rng = Rng::with_seed(seed);
        let framing = one_of(&mut rng, &FRAMINGS);
        let (packet, bytes) = packet(&mut rng, framing);
        check(&mut rng, framing, packet, bytes);
    }
}

fn parse(bytes: &[u8]) -> Result<Packet, Malformed> {
    Packet::parse(bytes, bytes.len())
}

#[test]
fn decoding_undoes_encoding() {
    for_each_packet(|_, _, sent, bytes| {
        let got = parse(&bytes).unwrap();
        assert_eq!((got.base, got.body), (sent.base, sent.body));
        assert_eq!(got.offset, sent.offset, "{sent:?}");
        // Only these say how much of the rest is padding.
        let is_datagram = |control: Control| matches!(control.kind, ControlKind::Datagram(_));
        let exact = matches!(sent.body, Body::Data(_) | Body::Unreliable(_))
            || matches!(sent.body, Body::Control(control) if is_datagram(control));
        assert!(!exact || got.length == sent.length, "{sent:?}");
    });
}

#[test]
fn a_predicted_header_differs_only_in_its_numbers_and_its_a_bit() {
    let mut runs = 0;
    for seed in 0..CASES {
        let mut rng = Rng::with_seed(seed);
        let mut data = data(&mut rng);
        if rng.bool() {
            (data.fsn, data.posn) = (Serial(rng.u16(0xfffd..)), rng.u16(0xfffd..));
        }
        let encode = |data: &Data| {
            let header = data.encode(&BaseHeader::default(), 256, Framing::Udp);
            [header.bytes(), &[seed as u8; 256]].concat()
        };
        let first = encode(&data);
        let offset = first.len() - 256;
        let Some(mut predicted) = PredictedHeader::after(&parse(&first).unwrap(), frame(&first))
        else {
            assert!(![32, 48].contains(&offset), "{data:?}");
            continue;
        };
        runs += 1;
        for _ in 0..3 {
            assert_eq!(predicted.take(frame(&encode(&data))), None, "a duplicate");
            (data.fsn, data.posn) = (data.fsn.plus(1), data.posn.wrapping_add(1));
            data.ack_request = rng.bool();
            let next = encode(&data);
            let (mut damaged, at, bit) = (next.clone(), rng.usize(..offset), 1 << rng.u8(..8));
            damaged[at] ^= bit;
            if (at, bit) != (17, 0x80) {
                assert_eq!(
                    predicted.take(frame(&damaged)),
                    None,
                    "byte {at} of {data:?}"
                );
            }
            assert_eq!(
                predicted.take(frame(&next[..next.len() - 4])),
                None,
                "a short one"
            );

            assert_eq!(predicted.take(frame(&next)), Some(data.ack_request));
        }
    }
    assert!(runs > CASES / 3);
}

#[test]
fn the_first_bytes_are_enough() {
    for_each_packet(|_, _, sent, bytes| {
        let head = &bytes[..bytes.len().min(MAX_HEADER)];
        assert_eq!(Packet::parse(head, bytes.len()), parse(&bytes));
        assert!(sent.length == 0 || sent.offset as usize <= MAX_PAYLOAD_HEADER + 8);
    });
}

#[test]
fn padding_makes_whole_words_or_the_shortest_frame() {
    for_each_packet(|_, framing, sent, bytes| {
        let shortest = match framing {
            Framing::Udp => 0,
            Framing::Ethernet => 60 - 14,
            Framing::Esun => (60 - 14 - 4 - CRC_LEN).next_multiple_of(4),
        };
        let unpadded = (sent.offset + sent.length) as usize;
        let expected = match unpadded <= shortest {
            true => shortest,
            false => unpadded.next_multiple_of(4),
        };
        assert_eq!(bytes.len(), expected, "{sent:?}");
    });
}

#[test]
fn a_packet_cut_within_its_fixed_headers_is_short() {
    for_each_packet(|rng, _, sent, bytes| {
        // An ack may leave out its vectors (8.5.9).
        let fixed = match sent.body {
            Body::Ack(_) => 32,
            _ => sent.offset as usize,
        };
        let cut = &bytes[..rng.usize(..fixed)];
        assert_eq!(parse(cut), Err(Malformed::Short), "{sent:?}");
    });
}

#[test]
fn reserved_bits_are_ignored_and_versions_are_not() {
    for_each_packet(|rng, _, sent, mut bytes| {
        let before = parse(&bytes);

        if let Body::Ack(_) = sent.body {
            bytes[12] |= rng.u8(..) & 0xf0;
            for at in [19, 24, 25] {
                bytes[at] = rng.u8(..);
            }
        }
        assert_eq!(parse(&bytes), before);
        bytes[2] |= rng.u8(1..16) << 4;
        assert_eq!(parse(&bytes), Err(Malformed::Version));
    });
}

#[test]
fn a_damaged_packet_never_points_outside_itself() {
    for_each_packet(|rng, _, _, mut bytes| {
        for _ in 0..rng.u8(1..8) {
            let at = rng.usize(..bytes.len().min(40));
            bytes[at] ^= 1 << rng.u8(..8);
        }
        bytes.truncate(rng.usize(..2 * bytes.len()));
        if let Ok(got) = parse(&bytes) {
            assert!((got.offset + got.length) as usize <= bytes.len());
            assert_eq!(bytes[0] >> 5, 0b110);
        }
    });
}

#[test]
fn a_vector_begins_at_the_low_bit_of_its_first_big_endian_word() {
    for bit in 0..Bitmap::BITS {
        let mut ack = Ack {
            status: AckStatus::Selective,
            ..Ack::default()
        };
        ack.received.insert(bit);
        let mut expected = [0; 32];
        expected[(bit / 32 * 4 + 3 - bit % 32 / 8) as usize] = 1 << (bit % 8);
        let header = ack.encode(&BaseHeader::default(), Framing::Udp);
        assert_eq!(header.bytes()[32..], expected);
    }
}

#[test]
fn esun_headers_keep_all_but_their_reserved_bits() {
    let mut rng = Rng::with_seed(0);
    for word in (0..CASES).map(|_| rng.u32(..)) {
        let encoded = Esun::parse(word.to_be_bytes()).encode();
        assert_eq!(encoded, (word & !3).to_be_bytes());
    }
}

fn frame(head: &[u8]) -> Frame<'_> {
    Frame {
        head,
        length: head.len(),
        trimmed: false,
    }
}
