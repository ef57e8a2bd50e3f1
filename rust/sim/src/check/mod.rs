// SPDX-License-Identifier: GPL-2.0

//! The checkers. Each watches endpoints' events, and panics at the first that is wrong.

mod ranges;
mod roce;
mod stream;
mod unreliable;
mod windows;
mod wire;

use crate::endpoint::Event;
pub use roce::RoceChecker;
pub use stream::{Message, Stream, StreamRules};
pub use unreliable::UnreliableStream;
pub use windows::check_windows;
pub use wire::WireChecker;

/// Follows the messages of one tag in one direction.
pub trait StreamChecker {
    /// How many of the first requests have completed.
    fn completed(&self) -> usize;

    /// Describes the first message that is not finished.
    fn unfinished(&self) -> String;

    /// Whether every message is finished.
    fn is_finished(&self) -> bool;

    /// Notes that a receive has the completion fence.
    fn fence_receive(&mut self, _id: u32) {}

    /// Checks an event of the requester's.
    fn at_requester(&mut self, event: &Event);

    /// Checks an event of the responder's.
    fn at_responder(&mut self, event: &Event);
}
