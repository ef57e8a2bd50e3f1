// SPDX-License-Identifier: GPL-2.0

//! Datagrams, and the other packets that no connection takes, in the protocols that their peer may use.

use super::{host::Host, paths, peers::choose_copies, transmit, Io, MetaRoce, Roce};
use crate::net::Clearance;
use metaroce_abstractions::rdma::AhAttr;
use metaroce_transport::{
    auto::{Copies, Protocol, COPY_PORT},
    psp,
    settings::Protocols,
    Counter, Datagram, Engine as _, Fault,
};

/// See [`metaroce_transport::Engine::receive_unconnected`].
pub(crate) fn receive_unconnected(io: &mut Io<'_, '_>, failed: bool) -> Option<(Datagram, u32)> {
    let (shared, now, origin) = (io.shared, io.now, *io.rx.as_ref()?.origin());
    let peer = match origin.flow.destination {
        group if group.to_canonical().is_multicast() => group,
        _ => origin.flow.source,
    };
    let protocols = shared.settings.protocols(peer);
    let host = &mut Host { io, qp: () };
    let is_auto = protocols == Protocols::Auto;
    let received = match origin.protocol() {
        protocol if !protocols.allow(protocol) => Err(Counter::DropProtocol),
        Protocol::MetaRoce => Ok(MetaRoce::receive_unconnected(host, now, failed)),
        Protocol::RoceV2 if is_auto && origin.flow.port == COPY_PORT => Err(Counter::DropCopy),
        Protocol::RoceV2 => Ok(Roce::receive_unconnected(host, now, failed)),
    };
    let datagram = received
        .map_err(|counter| shared.counters.inc(counter))
        .ok()??;
    if is_auto {
        shared.peers.heard(&shared.ports, &origin, None, now);
    }
    Some(datagram)
}

/// Takes in the current packet if it answers a probe for datagrams or an encrypted ping, and tells
/// whether it does.
pub(crate) fn receive_probe_answer(io: &mut Io<'_, '_>) -> bool {
    let Some(batch) = io
        .rx
        .as_mut()
        .filter(|it| it.origin().protocol() == Protocol::MetaRoce)
    else {
        return false;
    };
    let ping = batch.origin().tenant().and(batch.current());
    if let Some((run, id)) = ping.and_then(psp::ping_reply) {
        io.shared.ports.psp.reports.reply(run, id);
        return true;
    }
    let plane = batch.peek().and_then(MetaRoce::probed_plane);
    if plane.is_some() {
        let shared = io.shared;
        (shared.peers).heard(&shared.ports, batch.origin(), plane, io.now);
    }
    plane.is_some()
}

/// Sends `datagram` to `av` by the netdev `exit`. `fill` writes its payload.
pub(crate) fn send_datagram(
    io: &mut Io<'_, '_>,
    (av, exit): (&AhAttr, u32),
    (datagram, clearance): (&Datagram, Clearance),
    fill: impl Fn(&mut [u8]) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut flow = paths::flow_to(av, io.shared.settings.data_dscp());
    flow.ifindex = exit;
    let only = io.shared.settings.protocols(flow.destination).only();
    let copies = only.map_or_else(|| choose_copies(io, av, &flow), Copies::One);
    let mut send = |protocol, source_port: Option<u16>| {
        let (header, port) = match protocol {
            Protocol::MetaRoce => MetaRoce::encode_datagram(datagram),
            Protocol::RoceV2 => Roce::encode_datagram(datagram),
        };
        flow.port = source_port.unwrap_or(port);
        let ports = &io.shared.ports;
        flow.encapsulation = ports.udp(protocol, || ports.tenant_of(&flow, clearance));
        transmit::append(
            &mut io.tx.writer(&flow),
            &header,
            datagram.length.into(),
            &fill,
        )
    };
    match copies {
        Copies::One(protocol) => send(protocol, None),
        Copies::Both => {
            send(Protocol::MetaRoce, None)?;
            // A page that has gone since loses this copy. To try again would repeat the first.
            let _ = send(Protocol::RoceV2, Some(COPY_PORT));
            Ok(())
        }
    }
}
