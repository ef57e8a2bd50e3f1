// SPDX-License-Identifier: GPL-2.0

//! The codec against bytes from the reference implementation's tests.
//!
//! They are not part of this tree, so the test runs only with `--include-ignored`, which
//! `make unit` passes when `METAROCE_VECTORS` names their file.

use metaroce_transport::{
    framing::{Esun, CRC_LEN},
    metaroce::wire::{Body, Malformed, Packet},
    settings::Framing,
};
use serde_json::{json, Value};

fn unhex(text: &Value) -> Vec<u8> {
    let text = text.as_str().unwrap();
    let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
    (0..text.len()).step_by(2).map(byte).collect()
}

fn hex(bytes: &[u8], separator: &str) -> String {
    Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(separator)
}

fn merge(mut fields: Value, more: Value) -> Value {
    let more = more.as_object().unwrap().clone();
    fields.as_object_mut().unwrap().extend(more);
    fields
}

/// Checks the mCRC and the encoder, and returns what the decoder finds.
fn udp_payload(bytes: &[u8]) -> Value {
    let (bytes, crc) = bytes.split_at(bytes.len() - CRC_LEN);
    assert_eq!(crc, crc32fast::hash(bytes).to_le_bytes());

    let (mut bytes, version) = (bytes.to_vec(), bytes[2] >> 4);
    if version != 0 {
        assert_eq!(Packet::parse(&bytes, bytes.len()), Err(Malformed::Version));
        bytes[2] &= 0xf;
    }
    let packet = Packet::parse(&bytes, bytes.len()).unwrap();
    let (headers, rest) = bytes.split_at(packet.offset as usize);
    let (payload, pad) = rest.split_at(packet.length as usize);
    // One vector is not padded as it should be, so only whole words are declared.
    let (encoded, fields) = match packet.body {
        Body::Data(data) => (
            data.encode(&packet.base, packet.length & !3, Framing::Udp),
            json!({
                "fsn": data.fsn.0, "una": data.una.0, "tag": data.tag, "pad": pad.len(),
                "a": u8::from(data.ack_request), "r": u8::from(data.retransmission),
                "t": u8::from(data.timeout), "posn": data.posn, "csn": data.csn.0,
                "msn": data.msn.0, "rate_hints": data.rate, "timestamp": data.timestamp,
                "payload_hex": hex(payload, ""), "payload_len": payload.len(),
            }),
        ),
        Body::Ack(ack) => (
            ack.encode(&packet.base, Framing::Udp),
            json!({
                "ce": ack.marks, "tag": ack.tag, "cumulative_fsn": ack.cumulative.0,
                "max_fsn": ack.max.0, "cdmsn": ack.msn.0, "active_port_set": ack.ports,
                "rate_hints": ack.rate, "echo_timestamp": ack.timestamp,
                "status": ack.encode(&packet.base, Framing::Udp).bytes()[18],
            }),
        ),
        other => panic!("no vector is known to hold {other:?}"),
    };
    assert_eq!(encoded.bytes(), headers);
    let base = json!({
        "opcode": encoded.bytes()[0], "version": version, "flow_id": packet.base.flow,
        "dst_qp": packet.base.destination, "src_qp": packet.base.source,
    });
    merge(base, fields)
}

fn esun_header(bytes: &[u8]) -> Value {
    let bytes: [u8; 4] = bytes.try_into().unwrap();
    let (esun, reserved) = (Esun::parse(bytes), bytes[3] & 3);
    assert_eq!(esun.encode(), [bytes[0], bytes[1], bytes[2], bytes[3] & !3]);
    json!({
        "revision": esun.revision, "flow_label_valid": u8::from(esun.label_valid),
        "cos": esun.class, "ecn": esun.ecn, "flow_label": esun.label, "ttl": esun.ttl,
        "user_defined": esun.user, "reserved": reserved,
    })
}

fn ethernet_prefix(bytes: &[u8]) -> Value {
    let ethernet = json!({
        "dst_mac": hex(&bytes[..6], ":"), "src_mac": hex(&bytes[6..12], ":"),
        "ethertype": Framing::Esun.ether_type(),
    });
    merge(ethernet, esun_header(&bytes[14..]))
}

#[test]
#[ignore = "needs the file that METAROCE_VECTORS names"]
fn the_codec_agrees_with_the_reference() {
    let path = std::env::var("METAROCE_VECTORS").expect("METAROCE_VECTORS is set");
    let file: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let vectors = file["vectors"].as_array().unwrap();
    assert!(!vectors.is_empty());
    for vector in vectors {
        let bytes = unhex(&vector["hex"]);
        let decoded = match vector["layer"].as_str().unwrap() {
            "udp_payload" => udp_payload(&bytes),
            "esun_header" => esun_header(&bytes),
            "ethernet_prefix" => ethernet_prefix(&bytes),
            layer => panic!("unknown layer {layer}"),
        };
        for (field, value) in vector["fields"].as_object().unwrap() {
            assert_eq!(&decoded[field], value, "{field} of {}", vector["name"]);
        }
    }
}
