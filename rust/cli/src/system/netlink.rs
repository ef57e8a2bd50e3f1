// SPDX-License-Identifier: GPL-2.0

//! Requests to the RDMA core over netlink.

use netlink_packet_core::{
    DefaultNla, Emitable, NetlinkBuffer, NetlinkHeader, NlasIterator, NLM_F_ACK, NLM_F_DUMP,
    NLM_F_REQUEST,
};
use socket2::{Domain, Socket, Type};
use std::io::{self, Read};

/// The core's client for devices and resources, in the top bits of a message's type.
const NLDEV: u16 = 5 << 10;

/// More than the kernel puts in one datagram.
const DATAGRAM_SIZE: usize = 1 << 16;

/// The bytes of an attribute's value, or of a whole message.
#[derive(Clone, Copy)]
pub struct Value<'a>(pub &'a [u8]);

impl<'a> Value<'a> {
    /// The attributes nested in it, with their types.
    pub fn children(self) -> impl Iterator<Item = (u16, Value<'a>)> {
        let attributes = NlasIterator::new(self.0).into_iter().flatten();
        attributes.map(|attribute| (attribute.kind_bare(), Value(attribute.value())))
    }

    pub fn child(self, kind: u16) -> Option<Value<'a>> {
        self.children()
            .find_map(|(found, value)| (found == kind).then_some(value))
    }

    pub fn number(self) -> Option<u64> {
        match *self.0 {
            [byte] => Some(byte.into()),
            [a, b, c, d] => Some(u32::from_ne_bytes([a, b, c, d]).into()),
            _ => self.0.try_into().ok().map(u64::from_ne_bytes),
        }
    }

    pub fn text(self) -> String {
        String::from_utf8_lossy(self.0)
            .trim_end_matches('\0')
            .to_owned()
    }

    pub fn number_of(self, kind: u16) -> Option<u64> {
        self.child(kind)?.number()
    }

    pub fn text_of(self, kind: u16) -> Option<String> {
        self.child(kind).map(Value::text)
    }
}

pub fn number(kind: u16, value: u32) -> DefaultNla {
    DefaultNla::new(kind, value.to_ne_bytes().into())
}

pub fn text(kind: u16, value: &str) -> DefaultNla {
    DefaultNla::new(kind, [value.as_bytes(), &[0]].concat())
}

/// Sends a command that concerns one object, and returns its answer, if it has one.
pub fn request(command: u16, attributes: &[DefaultNla]) -> io::Result<Vec<u8>> {
    Ok(exchange(command, NLM_F_ACK, attributes)?
        .pop()
        .unwrap_or_default())
}

/// Sends a command that lists objects, and returns its messages.
pub fn dump(command: u16, attributes: &[DefaultNla]) -> io::Result<Vec<Vec<u8>>> {
    exchange(command, NLM_F_DUMP, attributes)
}

fn exchange(command: u16, flags: u16, attributes: &[DefaultNla]) -> io::Result<Vec<Vec<u8>>> {
    let (mut message, mut payload) = (Vec::new(), Vec::new());
    attributes.emit(&mut payload).map_err(io::Error::other)?;
    let mut header = NetlinkHeader::default();
    header.length = (NetlinkHeader::LEN + payload.len()) as u32;
    header.message_type = NLDEV | command;
    header.flags = NLM_F_REQUEST | flags;
    header.emit(&mut message).map_err(io::Error::other)?;
    message.extend(payload);

    let family = Domain::from(libc::AF_NETLINK);
    let mut socket = Socket::new(family, Type::RAW, Some(libc::NETLINK_RDMA.into()))?;
    socket.send(&message)?;

    let mut answers = Vec::new();
    let mut datagram = vec![0; DATAGRAM_SIZE];
    loop {
        let length = socket.read(&mut datagram)?;
        let mut rest = &datagram[..length];
        while !rest.is_empty() {
            let answer = NetlinkBuffer::new(rest).map_err(io::Error::other)?;
            if matches!(
                answer.message_type().into(),
                libc::NLMSG_DONE | libc::NLMSG_ERROR
            ) {
                return match answer
                    .payload()
                    .first_chunk()
                    .copied()
                    .map(i32::from_ne_bytes)
                {
                    Some(code @ ..0) => Err(io::Error::from_raw_os_error(-code)),
                    _ => Ok(answers),
                };
            }
            answers.push(answer.payload().to_vec());
            rest = rest
                .get((answer.length() as usize).next_multiple_of(4)..)
                .unwrap_or_default();
        }
    }
}
