// SPDX-License-Identifier: GPL-2.0

//! PSP's header, IVs, replay protection and key files.

use metaroce_transport::{
    psp::{self, *},
    settings::Cipher,
};
use std::collections::HashSet;

const MS: u64 = 1_000_000;

const HEADER: Header = Header {
    association: Association {
        spi: 0x9a34_5678,
        cipher: Cipher::AesGcm256,
    },
    stream: 0x0102_0304,
    sequence: 0x0506_0708,
    crypt_offset: 2,
};

const STREAM: StreamId = StreamId {
    number: 1,
    spi: 2,
    source: [3; 16],
    destination: [4; 16],
};

#[test]
fn header_has_psps_layout() {
    let bytes = [253, 1, 2, 5, 0x9a, 0x34, 0x56, 0x78, 1, 2, 3, 4, 5, 6, 7, 8];
    assert_eq!(HEADER.encode(), bytes);
    assert_eq!(Header::parse(&bytes, 40), Some(HEADER));
    assert_eq!(HEADER.nonce(), bytes[4..]);
    assert_eq!(psp::phase(HEADER.association.spi), 1);
    assert!((0..40).all(|len| Header::parse(&bytes, len).is_none()));
    for (index, value) in [(0, 17), (1, 2), (2, 64), (3, 0), (3, 3), (3, 9), (3, 0x81)] {
        let mut changed = bytes;
        changed[index] = value;
        assert_eq!(Header::parse(&changed, 1000), None, "{index}: {value}");
    }
}

#[test]
fn no_spi_is_the_reserved_one() {
    let spi = |phase, random| Association::new(phase, Cipher::AesGcm128, random).spi;
    assert_eq!([spi(0, 1 << 31), spi(1, 0)], [1, 0x8000_0001]);
}

fn window(floor: u32) -> Window<Vec<u64>> {
    Window::new(floor, vec![0; WINDOW_WORDS])
}

#[test]
fn window_agrees_with_a_set() {
    const DEPTH: u32 = 65_472;
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let floor = [0, 1000, u32::MAX - 500_000][seed as usize % 3];
        let (mut window, mut seen, mut highest) = (window(floor), HashSet::new(), floor);
        for _ in 0..20_000 {
            let sequence = match rng.u16(..1000) {
                0 => highest.saturating_add(rng.u32(..3 * DEPTH)),
                1..400 => highest.saturating_add(rng.u32(..70)),
                400..700 => highest.saturating_sub(rng.u32(..100)),
                _ => highest.saturating_sub(rng.u32(..DEPTH + 200)),
            };
            let is_new = sequence >= floor && !seen.contains(&sequence);
            if window.admit(sequence) {
                assert!(is_new, "seed {seed}: {sequence} passed again");
                seen.insert(sequence);
                highest = highest.max(sequence);
            } else {
                assert!(!is_new || highest - sequence > DEPTH, "seed {seed}");
            }
        }
    }
}

#[test]
fn ivs_are_given_out_once() {
    let numbers = StreamNumbers::new(u32::MAX);
    let [mut first, second] = [u32::MAX, 0].map(|random| numbers.start(random).unwrap());
    assert_eq!((first.number(), second.number()), (u32::MAX, 0));
    assert_eq!(first.take(3, 0), Some(0x7fff_ffff..0x8000_0002));
    assert_eq!(first.take(0x7fff_fffd, 0), Some(0x8000_0002..u32::MAX));
    assert_eq!(first.take(1, 0), None);
}

/// The floor that `stream` answers at `answered` to a receiver that has been up for `uptime`, and
/// had asked before that.
fn floor(stream: &mut Stream, uptime: u64, answered: u64) -> u32 {
    stream.floor([1; 16], 0, 0);
    // The receiver's clock has nothing to do with the sender's.
    let now = 77_777 * MS + uptime;
    let mut challenge = Challenge::new([0; 16], now - uptime, now);
    let (_, lookback_us) = challenge.poll(STREAM, now).unwrap();
    stream.floor([0; 16], u64::from(lookback_us) * 1000, answered)
}

#[test]
fn nothing_from_before_a_restart_passes() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut stream = StreamNumbers::new(0).start(rng.u32(..)).unwrap();
        let (mut now, mut sent) = (0, Vec::new());
        // The sender's clock is up to a tenth slow or fast.
        let rate = rng.u64(90..=110);
        for _ in 0..rng.usize(1..200) {
            now += 1 << rng.u32(..30);
            let taken = stream.take(rng.u32(1..16), now * rate / 100).unwrap();
            sent.push((now, taken.end - 1));
        }
        let (restart, delay) = (rng.u64(..=now), rng.u64(..100 * MS));
        let floor = floor(&mut stream, now - restart, (now + delay) * rate / 100);
        let mut earlier = sent.iter().filter(|(time, _)| *time < restart);
        assert!(earlier.all(|(_, last)| *last < floor), "seed {seed}");
    }
}

#[test]
fn first_packet_after_a_restart_passes() {
    let mut stream = StreamNumbers::new(0).start(0).unwrap();
    stream.take(5, 1000 * MS);
    let first = stream.take(1, 1500 * MS).unwrap().start;
    assert_eq!(floor(&mut stream, 100 * MS, 1510 * MS), first);
    assert_eq!(floor(&mut stream, 9000 * MS, 1510 * MS), 0);
    assert_eq!(
        floor(&mut stream, 9000 * MS, 1500 * MS + LONGEST_LOOKBACK),
        6
    );
}

#[test]
fn only_the_first_to_ask_needs_no_uptime() {
    let mut stream = StreamNumbers::new(0).start(0).unwrap();
    stream.take(5, 0);
    let floors = [1, 2, 1].map(|nonce| stream.floor([nonce; 16], 0, 100 * MS));
    assert_eq!(floors, [0, 5, 0]);
}

#[test]
fn busy_stream_vouches_for_most_of_a_second() {
    let mut stream = StreamNumbers::new(0).start(0).unwrap();
    for time in 0..900 {
        stream.take(10, time * MS);
    }
    assert_eq!(floor(&mut stream, 9000 * MS, 900 * MS), 0);
}

#[test]
fn challenge_backs_off_and_expires() {
    let mut challenge = Challenge::new([9; 16], 0, 0);
    let sent: Vec<_> = (0..500)
        .filter(|time| challenge.poll(STREAM, time * MS).is_some())
        .collect();
    assert_eq!(sent, [0, 10, 30, 70, 150, 310, 470]);
    assert!(!challenge.has_expired(1999 * MS) && challenge.has_expired(2000 * MS));
    let question = |nonce| Question {
        nonce,
        stream: STREAM,
    };
    assert!(challenge.asked(&question([9; 16])) && !challenge.asked(&question([8; 16])));
}

#[test]
fn messages_survive_encoding_and_no_notice_draws_another() {
    let question = Question {
        nonce: [7; 16],
        stream: STREAM,
    };
    for message in [
        Message::Challenge(question, 5),
        Message::Answer(question, 6),
        Message::WrongKey,
    ] {
        let encoded = message.encode();
        let bytes = encoded.bytes();
        assert_eq!(Message::parse(bytes), Some(message));
        assert!((0..bytes.len()).all(|len| Message::parse(&bytes[..len]).is_none()));
        let sealed = HEADER_LEN + bytes.len() + ICV_LEN;
        assert_eq!(Message::may_report(sealed), message != Message::WrongKey);
    }
    assert_eq!(Message::parse(encode_ping(1, 2, 3, 0).bytes()), None);
}

fn key_text(rest: &str) -> String {
    format!("version = 1\nkey1 = \"{}\"\n{rest}", "a5".repeat(32))
}

#[test]
fn key_file_is_read_however_it_was_saved() {
    let mut clean = String::new();
    let text = key_text("send = 1");
    KeyFile::parse(&text).unwrap().write(&mut clean).unwrap();
    for text in [
        clean.clone(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', " # note\n\n"),
        clean.replace(' ', "\u{a0}"),
        clean.replace('"', "").replace("a5", "A5"),
    ] {
        let (file, mut key) = (KeyFile::parse(&text).unwrap(), [0; 32]);
        file.keys[1].unwrap().decode(&mut key);
        assert_eq!((key, file.send, file.newest), ([0xa5; 32], 1, 1));
        assert!(file.keys[0].is_none());
    }
}

#[test]
fn key_file_errors_name_the_fault_and_no_key() {
    for (text, words) in [
        (String::new(), "begins with version"),
        ("a5".repeat(32), "begins with version"),
        ("\nversion = 2".into(), "line 2: only version"),
        (key_text(""), "must name keys"),
        (key_text("send = 0"), "must name keys"),
        (key_text("send = 1\nnewest = 0"), "must name keys"),
        (key_text("send = 2"), "line 3: the value"),
        (key_text("send = 1\nsend = 1"), "line 4: the name is"),
        (key_text("key0 = a5a5"), "line 3: a key is"),
        (key_text(&format!("key0 = {}", "é".repeat(32))), "a key is"),
        (key_text("a5a5 = 1"), "line 3: expected"),
    ] {
        let error = KeyFile::parse(&text).err().unwrap().to_string();
        assert!(error.contains(words) && !error.contains("a5"), "{error}");
    }
}
