// SPDX-License-Identifier: GPL-2.0

//! The greeting: an echo payload by which two ends negotiate the extensions. Any other
//! implementation returns it unchanged.

use super::Reader;
use crate::Header;

const MAGIC: [u8; 4] = *b"MRG1";

const REPLY: u16 = 1 << 0;
const STRICT: u16 = 1 << 1;
const SEND_LAST: u16 = 1 << 2;
const HAS_RECEIVE_PSN: u16 = 1 << 3;
const HAS_SEND_PSN: u16 = 1 << 4;

/// The fixed part of a greeting. Its sender's addresses may follow.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Greeting {
    /// It is a reply, and not the request's payload echoed back.
    pub reply: bool,
    /// Its sender sends and takes data only with the connection id.
    pub strict: bool,
    /// Its sender ends plain sends with Send Last.
    pub send_last: bool,
    /// How many times its sender's queue pair has been connected.
    pub epoch: u32,
    /// The recipient's epoch, as far as the sender knows it, or zero.
    pub peer_epoch: u32,
    /// The first PSN that tag 0 expects.
    pub receive_psn: Option<u32>,
    /// The first PSN that tag 0 sends, once it has had a request.
    pub send_psn: Option<u32>,
}

impl Greeting {
    /// The id of the echo request.
    pub const ID: u16 = u16::MAX;

    /// The length of the fixed part.
    pub const LEN: u32 = 24;

    /// Appends it to the headers of an echo whose payload length counts it.
    pub fn append_to(&self, header: &mut Header) {
        let flags = [
            (self.reply, REPLY),
            (self.strict, STRICT),
            (self.send_last, SEND_LAST),
            (self.receive_psn.is_some(), HAS_RECEIVE_PSN),
            (self.send_psn.is_some(), HAS_SEND_PSN),
        ];
        let flags = flags.into_iter().filter(|(set, _)| *set);
        header
            .put(MAGIC)
            .u16(flags.fold(0, |all, (_, bit)| all | bit))
            .u16(0)
            .u32(self.epoch)
            .u32(self.peer_epoch)
            .u32(self.receive_psn.unwrap_or(0))
            .u32(self.send_psn.unwrap_or(0));
    }

    /// Decodes an echo's payload, if that is a greeting, and returns its address bytes too.
    pub fn parse(payload: &[u8]) -> Option<(Self, &[u8])> {
        let mut reader = Reader(payload);
        (reader.bytes().ok()? == MAGIC).then_some(())?;
        let (flags, _) = (reader.u16().ok()?, reader.u16().ok()?);
        let has = |bit| flags & bit != 0;
        let greeting = Self {
            reply: has(REPLY),
            strict: has(STRICT),
            send_last: has(SEND_LAST),
            epoch: reader.u32().ok().filter(|epoch| *epoch != 0)?,
            peer_epoch: reader.u32().ok()?,
            receive_psn: has(HAS_RECEIVE_PSN).then_some(reader.u32().ok()?),
            send_psn: has(HAS_SEND_PSN).then_some(reader.u32().ok()?),
        };
        Some((greeting, reader.0))
    }
}
