// SPDX-License-Identifier: GPL-2.0

//! A connection's tags: round-robin scheduling between them, and their errors (3.2, 5.3).

mod paging;

use crate::{
    metaroce::{
        context::Cx,
        message::{
            requester::{Requester, RequesterLimits},
            responder::{Responder, ResponderUsage},
            Expected, Incoming, Outcome, Outgoing, PacketId, QueueId, Refusal,
        },
        wire::{Ack, Nak},
    },
    Bitmap, Config, Counter, Event, Host, Limits, Platform, Serial, Settings, Status, TagConfig,
    Target,
};

pub(crate) struct Tag<P: Platform> {
    pub(crate) id: u8,
    pub(crate) receive_psn: u32,
    pub(crate) requester: Requester<P>,
    pub(crate) responder: Responder<P>,
    pub(crate) failed: bool,
}

/// The tags whose queue of one kind may have a packet, and whose turn it is.
#[derive(Default)]
struct RoundRobin {
    ready: Bitmap,
    turn: u32,
}

impl RoundRobin {
    #[inline]
    fn next(&self) -> Option<u8> {
        if self.ready.is_empty() {
            return None;
        }
        let slot = self
            .ready
            .first_from(self.turn)
            .or_else(|| self.ready.first_from(0));
        slot.map(|slot| slot as u8)
    }
}

/// The latest request that got an HRNR, and its responder's state at the time.
#[derive(Clone, Copy)]
struct NotReady {
    slot: u8,
    msn: Serial,
    delivered: Serial,
    responses: u32,
}

/// The tags. A tag's slot is its position in the list.
pub(crate) struct Tags<P: Platform> {
    list: P::Array<Tag<P>>,
    /// The slot of each tag that exists.
    slots: [u8; 256],
    /// Every slot.
    all: Bitmap,
    requests: RoundRobin,
    responses: RoundRobin,
    responses_first: bool,
    /// The tags that [`Tags::process_dirty`] has yet to see.
    dirty: Bitmap,
    limits: RequesterLimits,
    usage: ResponderUsage,
    not_ready: Option<NotReady>,
}

impl<P: Platform> Tags<P> {
    pub(crate) fn new(
        host: &mut impl Host<P>,
        configs: &[TagConfig],
        settings: &Settings,
    ) -> Option<Self> {
        let mut rest = configs.iter();
        let list = host.allocate(configs.len().min(256), || {
            let config = rest.next().copied().unwrap_or_default();
            Tag {
                id: config.tag,
                receive_psn: config.receive_psn,
                requester: Requester::new(config.tag, config.unordered_requests),
                responder: Responder::new(&config, settings),
                failed: false,
            }
        })?;
        let (mut slots, mut all) = ([0; 256], Bitmap::EMPTY);
        for (slot, tag) in (0..=u8::MAX).zip(list.iter()) {
            *slots.get_mut(usize::from(tag.id))? = slot;
            all.insert(slot.into());
        }
        Some(Self {
            list,
            slots,
            all,
            requests: RoundRobin::default(),
            responses: RoundRobin::default(),
            responses_first: true,
            dirty: Bitmap::EMPTY,
            limits: RequesterLimits::default(),
            usage: ResponderUsage::default(),
            not_ready: None,
        })
    }

    #[inline]
    pub(crate) fn slot(&self, id: u8) -> Option<u8> {
        let slot = *self.slots.get(usize::from(id))?;
        self.get(slot).filter(|tag| tag.id == id).and(Some(slot))
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = u8> {
        self.all.members().map(|slot| slot as u8)
    }

    #[inline]
    pub(crate) fn get(&self, slot: u8) -> Option<&Tag<P>> {
        self.list.get(usize::from(slot))
    }

    #[inline]
    pub(crate) fn find(&self, id: u8) -> Option<&Tag<P>> {
        self.get(self.slot(id)?)
    }

    /// Returns a tag to change, and marks it for [`Tags::process_dirty`].
    #[inline]
    pub(crate) fn mark_dirty(&mut self, slot: u8) -> Option<&mut Tag<P>> {
        self.dirty.insert(slot.into());
        self.list.get_mut(usize::from(slot))
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.limits.attr
    }

    pub(crate) fn set_limits(&mut self, limits: Limits) {
        self.limits.attr = limits;
        self.requests.ready = self.all;
    }

    /// Marks a tag's requester as ready to send.
    #[inline]
    pub(crate) fn wake_requester(&mut self, id: u8) -> Option<&mut Requester<P>> {
        let slot = self.slot(id)?;
        self.requests.ready.insert(slot.into());
        Some(&mut self.list.get_mut(usize::from(slot))?.requester)
    }

    /// Whether a tag's peer waits for an RNR-Cancel. Clears the flag.
    pub(crate) fn take_rnr(&mut self, id: u8) -> bool {
        let tag = self
            .slot(id)
            .and_then(|slot| self.list.get_mut(usize::from(slot)));
        tag.is_some_and(|tag| tag.responder.take_rnr())
    }

    pub(crate) fn iter(&self) -> core::slice::Iter<'_, Tag<P>> {
        self.list.iter()
    }

    pub(crate) fn iter_mut(&mut self) -> core::slice::IterMut<'_, Tag<P>> {
        self.list.iter_mut()
    }

    /// Records whether the peer uses Send Last, as its greeting says.
    pub(crate) fn set_send_last(&mut self, used: bool) {
        self.iter_mut()
            .for_each(|tag| tag.responder.set_send_last(used));
    }

    /// Rechecks whatever waited to learn if the peer has the extensions.
    pub(crate) fn peer_changed<H>(&mut self, cx: &mut Cx<'_, H>) {
        self.dirty = self.all;
        if cx.peer.quiet_until().is_some() || self.iter().any(|tag| tag.responder.awaits_end()) {
            cx.wake_after(1);
        }
    }

    /// Returns true, once, when a request that got an HRNR could be accepted.
    #[inline]
    pub(crate) fn has_become_ready(&mut self, config: &Config) -> bool {
        let Some((then, tag)) = self.not_ready.and_then(|it| Some((it, self.get(it.slot)?))) else {
            return false;
        };
        let (delivered, responses) = (tag.responder.delivered(), self.usage.responses);
        let has_room = responses < then.responses
            || responses < config.settings.responder_reads && delivered != then.delivered;
        let is_ready = has_room && tag.responder.tracks(then.msn);
        if is_ready || !delivered.before(then.msn) {
            self.not_ready = None;
        }
        is_ready
    }

    /// Whether the host has requests for `queue` beyond those that its backlog counts.
    #[inline]
    pub(crate) fn has_unfetched(&self, host: &mut impl Host<P>, queue: QueueId) -> bool {
        !queue.responses
            && self
                .get(queue.slot)
                .is_some_and(|tag| host.has_requests(tag.id))
    }

    /// Handles an ack's CDMSN (4.2.4), and returns whether it covers an outstanding request.
    #[inline]
    pub(crate) fn confirm(&mut self, id: u8, msn: Serial) -> bool {
        let Some(slot) = self.slot(id) else {
            return false;
        };
        let tag = self.list.get_mut(usize::from(slot));
        let covers = tag.is_some_and(|tag| tag.requester.confirm(msn));
        if covers {
            self.dirty.insert(slot.into());
        }
        covers
    }

    pub(crate) fn held(&self) -> u32 {
        self.usage.held
    }

    /// The next packet to send, and the backlog of its queue. Requests go only if `requests`.
    #[inline]
    pub(crate) fn next(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        requests: bool,
    ) -> Option<(PacketId, u32)> {
        for responses in [self.responses_first, !self.responses_first] {
            if !responses && !requests {
                continue;
            }
            while let Some(slot) = self.round_robin(responses).next() {
                let queue = QueueId { slot, responses };
                if let Some(next) = self.next_of(cx, queue) {
                    return Some(next);
                }
                self.round_robin(responses).ready.remove(slot.into());
            }
        }
        None
    }

    /// The same for one queue.
    #[inline]
    pub(crate) fn next_of(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        queue: QueueId,
    ) -> Option<(PacketId, u32)> {
        let tag = self.list.get_mut(usize::from(queue.slot))?;
        let ((item, packet), backlog) = if queue.responses {
            (tag.responder.peek()?, tag.responder.backlog())
        } else {
            if tag.requester.fill(cx, &mut self.limits) {
                self.dirty.insert(queue.slot.into());
            }
            let position = tag.requester.peek()?;
            if !cx.peer.confirmed && !tag.requester.suits_peer(cx, position) {
                if !tag.requester.is_live(position.0) {
                    self.dirty.insert(queue.slot.into());
                }
                return None;
            }
            (position, tag.requester.backlog())
        };
        Some((
            PacketId {
                queue,
                item,
                packet,
            },
            backlog,
        ))
    }

    /// Notes that a [`Run`](crate::Run) of at most `most` packets is sent, starting with one from
    /// [`Tags::next`]. Returns the run's length.
    #[inline]
    pub(crate) fn advance(
        &mut self,
        host: &mut impl Host<P>,
        packet_id: PacketId,
        most: u32,
    ) -> u32 {
        let position = (packet_id.item, packet_id.packet);
        match self.list.get_mut(usize::from(packet_id.queue.slot)) {
            Some(tag) if packet_id.queue.responses => tag.responder.sent(most),
            Some(tag) => tag.requester.advance(host, position, most),
            None => 1,
        }
    }

    /// Moves the round robin past a queue that has sent a burst.
    #[inline]
    pub(crate) fn rotate(&mut self, queue: QueueId) {
        let next = u32::from(queue.slot).wrapping_add(1);
        let is_last = next as usize >= self.list.len();
        self.round_robin(queue.responses).turn = if is_last { 0 } else { next };
        self.responses_first = !queue.responses;
    }

    /// The next refused packet that may be resent, regardless of the round robin.
    pub(crate) fn next_refused(&mut self, cx: &mut Cx<'_, impl Host<P>>) -> Option<PacketId> {
        let turn = self.requests.turn;
        let later = self.slots().filter(|slot| u32::from(*slot) >= turn);
        later.chain(self.slots()).find_map(|slot| {
            let tag = self.list.get_mut(usize::from(slot))?;
            let queue = QueueId {
                slot,
                responses: false,
            };
            Some(
                tag.requester
                    .has_refused()
                    .then(|| self.next_of(cx, queue))??
                    .0,
            )
        })
    }

    /// The packet with this id, unless its request or response is finished.
    #[inline]
    pub(crate) fn packet(&self, config: &Config, packet_id: PacketId) -> Option<Outgoing<'_, P>> {
        let (tag, position) = (
            self.get(packet_id.queue.slot)?,
            (packet_id.item, packet_id.packet),
        );
        if packet_id.queue.responses {
            tag.responder.packet(config, position)
        } else {
            tag.requester.packet(config, position)
        }
    }

    /// Records a packet's delivery or refusal. Returns false if out of memory.
    #[inline]
    pub(crate) fn settle(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        packet_id: PacketId,
        outcome: Outcome,
    ) -> bool {
        self.dirty.insert(packet_id.queue.slot.into());
        let position = (packet_id.item, packet_id.packet);
        match self.list.get_mut(usize::from(packet_id.queue.slot)) {
            Some(tag) if packet_id.queue.responses => {
                tag.responder.settle(cx, position, outcome, &mut self.usage)
            }
            Some(tag) => tag
                .requester
                .settle(cx, position, outcome, &self.limits.attr),
            None => true,
        }
    }

    /// Handles a NAK for a request, and returns whether that is outstanding.
    pub(crate) fn reject(&mut self, id: u8, msn: Serial, nak: Nak) -> bool {
        let status = match nak {
            Nak::InvalidRequest => Status::RemoteInvalidRequest,
            Nak::Access => Status::RemoteAccess,
            Nak::Operational | Nak::Unknown(_) => Status::RemoteOperation,
        };
        let requester = self
            .slot(id)
            .and_then(|slot| self.mark_dirty(slot))
            .map(|tag| &mut tag.requester);
        requester.is_some_and(|requester| {
            requester
                .find(msn)
                .map(|index| requester.fail(index, status))
                .is_some()
        })
    }

    /// Fails a request whose response or CDMSN will never come, because the peer's tag has failed.
    /// Returns whether there is one.
    pub(crate) fn fail_awaited(&mut self, id: u8) -> bool {
        let tag = self.slot(id).and_then(|slot| self.mark_dirty(slot));
        tag.filter(|tag| tag.requester.awaited().is_some())
            .is_some_and(|tag| tag.requester.fail_oldest(Status::RemoteOperation))
    }

    /// Handles a new data packet.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        cx: &mut Cx<'_, impl Host<P>>,
        packet: &Incoming<'_>,
    ) -> Result<(), Refusal> {
        let unmatched = Refusal::Dropped(Counter::DropResponse);
        let response = packet.data.kind.is_response();
        let slot = self.slot(packet.data.tag);
        let Some((slot, tag)) =
            slot.and_then(|slot| Some((slot, self.list.get_mut(usize::from(slot))?)))
        else {
            // The tag may yet be created (5.2.2).
            return Err(if response {
                unmatched
            } else {
                Refusal::NoReceive
            });
        };
        if !response {
            let outcome = tag.responder.receive(cx, packet, &mut self.usage);
            if outcome == Err(Refusal::NotReady) {
                let (msn, delivered, responses) = (
                    packet.data.msn,
                    tag.responder.delivered(),
                    self.usage.responses,
                );
                self.not_ready = Some(NotReady {
                    slot,
                    msn,
                    delivered,
                    responses,
                });
            }
            if !tag.responder.is_quiet() {
                self.dirty.insert(slot.into());
            }
            return outcome;
        }
        self.dirty.insert(slot.into());
        if !self.limits.has_read() {
            self.requests.ready = self.all;
        }
        // A failed tag acknowledges responses, so that the peer's other tags do not wait on them.
        if tag.failed {
            return Ok(());
        }
        let outcome = tag
            .requester
            .respond(cx, packet, &mut self.limits, &mut self.usage.held);
        if outcome == Err(Refusal::NoReceive) {
            tag.responder.await_pages(cx);
        }
        outcome
    }

    /// Calls `place` with the target and the most packets that may follow `expected`. It returns
    /// how many it placed. None of them ends or completes its message.
    #[inline]
    pub(crate) fn place_predicted(
        &mut self,
        config: &Config,
        expected: &Expected,
        place: impl FnOnce(Target<'_, P>, u32) -> u32,
    ) -> Option<()> {
        let slot = self.slot(expected.tag)?;
        let tag = self
            .list
            .get_mut(usize::from(slot))
            .filter(|tag| !tag.failed)?;
        if expected.response {
            tag.requester.place_predicted(config, expected, place)
        } else {
            tag.responder.place_predicted(config, expected, place)
        }
    }

    /// Whether some tag awaits [`Tags::process_dirty`].
    #[inline]
    pub(crate) fn is_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// Whether no tag has a packet to send or is dirty.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.requests.ready.is_empty() && self.responses.ready.is_empty() && !self.is_dirty()
    }

    /// Completes what the dirty tags have finished, and closes those whose failure is due.
    ///
    /// NAKs that have not been sent yet go to `send_nak`. Returns whether a tag closed.
    #[inline]
    pub(crate) fn process_dirty<H: Host<P>>(
        &mut self,
        cx: &mut Cx<'_, H>,
        mut send_nak: impl FnMut(&mut Cx<'_, H>, u16, &Ack),
    ) -> bool {
        let mut closed = false;
        for slot in core::mem::take(&mut self.dirty).members() {
            let Some(tag) = self.list.get_mut(slot as usize).filter(|tag| !tag.failed) else {
                continue;
            };
            if let Some((flow, nak)) = tag.responder.take_nak() {
                send_nak(cx, flow, &nak);
            }
            if tag.requester.complete(cx) || tag.responder.has_failed(cx) {
                self.close(cx.host, slot as u8, None);
                closed = true;
                continue;
            }
            if tag.requester.has_work() {
                self.requests.ready.insert(slot);
            }
            if tag.responder.backlog() != 0 {
                self.responses.ready.insert(slot);
            }
        }
        closed
    }

    /// Puts a tag into the error state. `event` is raised unless the responder has its own.
    #[cold]
    pub(crate) fn close(&mut self, host: &mut impl Host<P>, slot: u8, event: Option<Event>) {
        if let Some(tag) = self
            .list
            .get_mut(usize::from(slot))
            .filter(|tag| !tag.failed)
        {
            tag.failed = true;
            tag.requester
                .flush(host, &mut self.limits, &mut self.usage.held);
            let own = tag.responder.flush(host, &mut self.usage);
            host.failed(tag.id, own.or(event));
            self.requests.ready = self.all;
        }
    }

    pub(crate) fn timer(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        for tag in self.list.iter_mut().filter(|tag| !tag.failed) {
            tag.requester.timer(cx);
            tag.responder.timer(cx, &mut self.usage);
        }
        self.dirty = self.all;
    }

    pub(crate) fn shrink(&mut self) {
        for tag in self.list.iter_mut() {
            tag.requester.shrink();
            tag.responder.shrink();
        }
    }

    #[inline]
    fn round_robin(&mut self, responses: bool) -> &mut RoundRobin {
        if responses {
            &mut self.responses
        } else {
            &mut self.requests
        }
    }
}
