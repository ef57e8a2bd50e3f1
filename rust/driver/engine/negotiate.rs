// SPDX-License-Identifier: GPL-2.0

//! A queue pair that has no engine connected, or whose [`Negotiation`] may yet change that.

use super::{transmit, Endpoint, Io};
use crate::{net::Flow, queue::QueueSet};
use metaroce_transport::{
    auto::{Negotiation, Probes, Protocol, Verdict},
    framing::FIRST_SOURCE_PORT,
    Class, Counter, Input, Steering,
};

impl Endpoint {
    /// Drops the current packet, or gives it to a negotiation. Returns whether it is for the engine.
    #[cold]
    pub(super) fn screen(&mut self, io: &mut Io<'_, '_>, queues: &mut QueueSet) -> bool {
        let Some(batch) = &mut io.rx else {
            return false;
        };
        let (protocol, source) = (batch.origin().protocol(), batch.origin().flow.source);
        let Some(frame) = batch.peek() else {
            return false;
        };
        let verdict = match &mut self.negotiation {
            Some(negotiation) => negotiation.receive(protocol, &source.octets(), frame),
            None if self.protocol.is_some() => Verdict::Drop(Counter::DropProtocol),
            None if !io.shared.settings.protocols(source).allow(protocol) => {
                Verdict::Drop(Counter::DropProtocol)
            }
            // MetaRoCE's engine answers for a queue pair that is not ready.
            None if protocol == Protocol::MetaRoce => return true,
            None => Verdict::Drop(Counter::DropNoQp),
        };
        self.follow_negotiation(io, queues);
        match verdict {
            Verdict::Deliver if self.protocol == Some(protocol) => return true,
            Verdict::Deliver => io.shared.counters.inc(Counter::DropNoQp),
            Verdict::Drop(counter) => io.shared.counters.inc(counter),
            Verdict::Consumed => {}
        }
        if let Some(batch) = &mut io.rx {
            batch.advance();
        }
        false
    }

    /// Tells the negotiation of `input`, which may end it.
    #[cold]
    pub(super) fn record(&mut self, input: Input<'_>) {
        match (input, &mut self.negotiation) {
            (Input::Fail | Input::FailTag(_) | Input::Reset | Input::Destroy, it) => *it = None,
            (_, Some(negotiation)) => negotiation.record(input),
            (_, None) => {}
        }
    }

    /// [`Self::transmit`] during a negotiation.
    #[cold]
    pub(super) fn negotiate(
        &mut self,
        io: &mut Io<'_, '_>,
        queues: &mut QueueSet,
        budget: u32,
    ) -> bool {
        if self.protocol.is_none() {
            self.execute_local(io, queues);
        }
        let Some(tag) = queues.get(0).filter(|it| !it.has_failed()) else {
            self.negotiation = None;
            return false;
        };
        let is_busy = tag.send.outstanding() != 0 || (queues.sending && tag.send.pending() != 0);
        // No engine is there to ask for the doorbell.
        let has_requests = is_busy
            || (self.protocol.is_none() && queues.sending)
                && queues.get_mut(0).is_some_and(|it| !it.send.arm_doorbell());
        if let Some(negotiation) = &mut self.negotiation {
            let probes = negotiation.poll(io.now, has_requests, io.shared.ports.ready());
            self.send_probes(io, &probes);
        }
        self.follow_negotiation(io, queues);

        // An engine that is to be replaced finishes its requests, and gets no more.
        let wanted = self.negotiation.as_deref().map(Negotiation::protocol);
        let (sending, is_replaced) = (queues.sending, wanted.is_some_and(|it| it != self.protocol));
        queues.sending &= !is_replaced;
        let more_to_send = self.run_engine(io, queues, budget);
        queues.sending = sending;
        more_to_send || (is_replaced && self.follow_negotiation(io, queues))
    }

    fn send_probes(&self, io: &mut Io<'_, '_>, probes: &Probes) {
        let Some(paths) = &self.paths else { return };
        let probes = [
            (Protocol::MetaRoce, &probes.metaroce),
            (Protocol::RoceV2, &probes.rocev2),
        ];
        for (protocol, header) in probes {
            let Some(header) = header else { continue };
            for (path, _) in (0..).zip(paths.usable()).filter(|(_, it)| it.is_some()) {
                let steering = Steering {
                    path,
                    flow: 0,
                    port: self.number as u16 | FIRST_SOURCE_PORT,
                    class: Class::Data,
                };
                let Some(flow) = paths.flow(steering, &io.shared.ports) else {
                    continue;
                };
                let flow = Flow {
                    encapsulation: io.shared.ports.udp(protocol, || paths.tenant),
                    ..flow
                };
                transmit::send_header(io, &flow, header);
                io.shared.counters.inc(Counter::AutoProbes);
            }
        }
    }

    /// Connects the engine that the negotiation wants, once the last has no request. Returns
    /// whether it has done so now.
    fn follow_negotiation(&mut self, io: &mut Io<'_, '_>, queues: &mut QueueSet) -> bool {
        let Some(negotiation) = self.negotiation.take() else {
            return false;
        };
        let is_idle = queues.iter().all(|it| it.send.outstanding() == 0);
        let wanted = negotiation
            .protocol()
            .filter(|&it| is_idle && Some(it) != self.protocol);
        let mut has_started = false;
        if let Some(protocol) = wanted {
            self.stop_engine(io, queues);
            has_started = self
                .start_engine(io, queues, negotiation.config(), protocol)
                .is_ok();
            queues.deferred.short_of_memory |= !has_started;
            if has_started {
                negotiation
                    .replay()
                    .for_each(|input| self.handle_seldom(io, queues, input));
                io.shared.counters.inc(match protocol {
                    Protocol::MetaRoce => Counter::AutoMetaRoce,
                    Protocol::RoceV2 => Counter::AutoRoceV2,
                });
            }
        }
        if !negotiation.is_over() || negotiation.protocol() != self.protocol {
            self.negotiation = Some(negotiation);
        }
        has_started
    }
}
