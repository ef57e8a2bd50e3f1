// SPDX-License-Identifier: GPL-2.0

//! What a host asks of a protocol.

use crate::{
    device::SharedState, Address, Allocator, Config, ConnectionStatus, Datagram, FlowStatus, Frame,
    Header, Limits, Memory, Nanos, Observer, Path, Platform, Reception, TagConfig, Transmission,
    WorkQueues,
};

/// What an engine needs of its host for a packet that no connection takes.
pub trait DeviceHost<P: Platform>: Reception + Observer + SharedState<P> {}

impl<P: Platform, H: Reception + Observer + SharedState<P>> DeviceHost<P> for H {}

/// All that an engine needs of its host.
pub trait Host<P: Platform>:
    DeviceHost<P> + Allocator<P> + WorkQueues<P> + Memory<P> + Transmission<P>
{
}

impl<P: Platform, H> Host<P> for H where
    H: DeviceHost<P> + Allocator<P> + WorkQueues<P> + Memory<P> + Transmission<P>
{
}

/// Something that happens to a queue pair.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    /// It enters RTS, with these attributes.
    Limits(Limits),
    /// Its [`Config::rnr_timer`] changes.
    RnrTimer(Option<Nanos>),
    /// A tag may send, from this PSN on.
    Start(u8, u32),
    /// These are its paths now. A path keeps its index, and is `None` while it cannot be used.
    Paths(&'a [Option<Path>]),
    /// A tag's send queue has a request.
    RequestPosted(u8),
    /// A tag's receive queue is no longer empty.
    ReceivePosted(u8),
    /// The accesses that met [`Fault::NotPresent`](crate::Fault::NotPresent) are worth trying again.
    PagesPresent,
    /// The current packet is for it. It takes that one, and those that follow for it too.
    Packets,
    /// Its [`deadline`](Engine::deadline) has come.
    Timer,
    /// A tag enters the error state.
    FailTag(u8),
    /// Every tag does.
    Fail,
    /// It is reset. Its requests and receives are dropped without completions.
    Reset,
    /// The same, and its number goes out of use.
    Destroy,
}

/// Why [`Engine::transmit`] sends no more.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Stop {
    /// Nothing can be sent until something happens.
    Idle,
    /// Data waits for an ack, a timer or the TX arbiter.
    Window,
    /// It would go on: call it again.
    Budget,
}

/// A protocol's end of one queue pair, from its creation to its destruction.
///
/// After any series of inputs, the host calls [`transmit`](Self::transmit) and then sets its timer
/// by [`deadline`](Self::deadline).
pub trait Engine<P: Platform> {
    /// The queue pair that a packet is for.
    fn destination(frame: Frame<'_>) -> Option<u32>;

    /// The headers of a datagram, and its UDP source port.
    fn encode_datagram(datagram: &Datagram) -> (Header, u16);

    /// Looks at the current packet, which is for a queue pair that is missing, `failed` or not for
    /// connections. Returns a datagram and the offset of its payload, and disposes of anything else.
    fn receive_unconnected(
        host: &mut impl DeviceHost<P>,
        now: Nanos,
        failed: bool,
    ) -> Option<(Datagram, u32)>;

    /// An end in the RESET state.
    fn new(qp_num: u32) -> Self;

    /// Enters RTR, if there is memory. `addresses` has a local and a remote one for each pair.
    fn connect(
        &mut self,
        host: &mut impl Host<P>,
        now: Nanos,
        config: &Config,
        tags: &[TagConfig],
        paths: &[Option<Path>],
        addresses: &[[Address; 2]],
    ) -> Option<()>;

    /// Takes in what has happened.
    fn handle(&mut self, host: &mut impl Host<P>, now: Nanos, input: Input<'_>);

    /// Sends the retransmissions that are due, and at most `budget` new packets.
    fn transmit(&mut self, host: &mut impl Host<P>, now: Nanos, budget: u32) -> Stop;

    /// When to send [`Input::Timer`]. It may be early.
    fn deadline(&self) -> Option<Nanos>;

    /// The state of its connection, if it has one.
    fn status(&self) -> Option<ConnectionStatus>;

    /// The state of each flow that has sent.
    fn flows(&self) -> impl Iterator<Item = FlowStatus>;
}
