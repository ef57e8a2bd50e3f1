// SPDX-License-Identifier: GPL-2.0

//! What `rdma res show qp -dd` prints. The name `flow` starts the values of each flow.

use super::{is_datagram, QpContext};
use crate::{cc, engine::Endpoint, net::Ports};
use core::{fmt::Write, net::Ipv6Addr};
use kernel::{prelude::*, str::Formatter};
use metaroce_abstractions::rdma::Details;
use metaroce_transport::{
    settings::{Key, Protocols},
    ConnectionStatus, FlowStatus, Nanos,
};

/// The most netlink bytes that a queue pair takes without its flows, and that a flow adds.
const FIXED_SIZE: usize = 824;
const FLOW_SIZE: usize = 352;

fn micros(time: Nanos) -> u32 {
    time.div_ceil(1000).try_into().unwrap_or(u32::MAX)
}

fn text(details: &mut Details<'_>, name: &CStr, value: impl core::fmt::Display) -> Result {
    let mut bytes = [0; 48];
    write!(Formatter::new(&mut bytes), "{value}\0")?;
    details.string(name, CStr::from_bytes_until_nul(&bytes).or(Err(EINVAL))?)
}

fn describe_protocol(details: &mut Details<'_>, protocols: Protocols) -> Result {
    text(
        details,
        c"protocol",
        Key::Protocol.kind().show(protocols as u32),
    )
}

impl QpContext {
    /// Describes `tag`. The connection is listed under the lowest tag alone.
    pub(crate) fn describe(&self, tag: u8, details: &mut Details<'_>) -> Result {
        let state = self.state.lock();
        details.u32(c"tag", tag.into())?;
        if tag != 0 {
            details.u32(c"parent", self.number)?;
        }
        if is_datagram(self.qp_type) {
            return describe_protocol(details, self.qps.shared.settings.current().protocols());
        }
        let Some(protocol) = state.endpoint.protocol() else {
            return Ok(());
        };
        describe_protocol(details, protocol)?;
        text(
            details,
            c"peer",
            Ipv6Addr::from(state.attr.av.dgid.0).to_canonical(),
        )?;
        if let Some(profile) = &state.endpoint.profile {
            text(details, c"profile", profile.as_str())?;
        }
        let is_lowest = (state.queues.iter().next()).is_some_and(|queues| queues.config.tag == tag);
        if let Some(status) = state.endpoint.status().filter(|_| is_lowest) {
            describe_connection(details, &state.endpoint, &status, &self.qps.shared.ports)?;
        }
        Ok(())
    }
}

fn describe_connection(
    details: &mut Details<'_>,
    endpoint: &Endpoint,
    status: &ConnectionStatus,
    ports: &Ports,
) -> Result {
    if let Some(value) = status.cc {
        text(details, c"cc", cc::name(value))?;
    }
    if let Some(rate) = status.pacing_rate {
        details.u64(c"pacing_kbps", rate.div_ceil(1000))?;
    }
    details.u32(c"window", status.window)?;
    if let Some(window_max) = status.window_max {
        details.u32(c"window_max", window_max)?;
    }
    if let Some(window) = status.aggregate_window {
        details.u32(c"aggregate_window", window)?;
    }
    details.u32(c"random_loss_permille", status.random_loss)?;
    details.u32(c"in_flight", status.in_flight)?;
    details.u32(c"srtt_us", micros(status.srtt))?;
    details.u32(c"min_rtt_us", micros(status.min_rtt))?;
    details.u32(c"held", status.held)?;
    details.u32(c"fast_start", status.fast_start.into())?;
    let mut flows = 0;
    endpoint.each_flow(ports, |_, _| {
        flows += 1;
        Ok(())
    })?;
    details.u32(c"flows", flows)?;

    let mut room = 0..details.capacity().saturating_sub(FIXED_SIZE) / FLOW_SIZE;
    endpoint.each_flow(ports, |flow, place| {
        room.next()
            .map_or(Ok(()), |_| describe_flow(details, flow, place))
    })
}

fn describe_flow(details: &mut Details<'_>, flow: &FlowStatus, (plane, port): (u8, u16)) -> Result {
    details.u32(c"flow", flow.flow.into())?;
    details.u32(c"plane", plane.into())?;
    details.u32(c"sport", port.into())?;
    details.u32(c"path_up", flow.path_up.into())?;
    details.u32(c"window", flow.window)?;
    details.u32(c"in_flight", flow.in_flight)?;
    details.u32(c"srtt_us", micros(flow.srtt))?;
    details.u32(c"rto_us", micros(flow.rto))?;
    details.u64(c"delivered", flow.delivered)?;
    details.u64(c"delivered_bytes", flow.delivered_bytes)?;
    details.u64(c"marked", flow.marked)?;
    details.u64(c"retransmitted", flow.retransmitted)?;
    details.u64(c"spurious", flow.spurious)?;
    details.u64(c"timeouts", flow.timeouts)
}
