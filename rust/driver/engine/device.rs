// SPDX-License-Identifier: GPL-2.0

//! What an engine has of its device: the shared state, the received packets and the counters.

use super::{
    host::{Host, Kernel},
    peers::Peers,
    time_wait::TimeWaitTable,
    transmit,
};
use crate::{
    cc,
    config::DeviceSettings,
    counters::Counters,
    net::{Batch, Flow, Ports, TxPart},
    queue::Wake,
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use metaroce_abstractions::{alloc::Account, new_bh_lock, sync::BhLock, trace};
use metaroce_transport::{
    device::{Destinations, Device, SharedState, TimeWait},
    Counter, Frame, Header, Link, Nanos, Observer, Outer, Reception, Settings, Trace,
};

/// What a held packet costs beside its bytes.
const HELD_OVERHEAD: usize = 64;

/// What the engines of a device share.
#[pin_data]
pub(crate) struct Shared {
    pub(crate) ports: Arc<Ports>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) settings: Arc<DeviceSettings>,
    pub(crate) time_wait: TimeWaitTable,
    #[pin]
    pub(super) peers: Peers,
    device: Device,
    #[pin]
    destinations: BhLock<Destinations<Kernel>>,
    /// The bytes of the packets that are held.
    held: Arc<Atomic<usize>>,
}

impl Shared {
    pub(crate) fn new() -> Result<impl PinInit<Self>> {
        let counters = Arc::new(Counters::new()?, GFP_KERNEL)?;
        let ports = Ports::new(counters.clone())?;
        let settings = DeviceSettings::new(ports.clone())?;
        let held = Arc::new(Atomic::new(0), GFP_KERNEL)?;
        let time_wait = TimeWaitTable::new()?;
        Ok(pin_init!(Self {
            time_wait,
            ports,
            counters,
            settings,
            peers <- Peers::new(),
            device: Device::default(),
            destinations <- new_bh_lock!(Destinations::default(), "Shared::destinations"),
            held,
        }))
    }

    /// Copies `payload`, unless the device holds all that it may.
    pub(super) fn hold(&self, payload: &[u8], account: &Account) -> Option<Held> {
        // The allocator rounds up.
        let cost = payload.len().next_power_of_two() + HELD_OVERHEAD;
        let before = self.held.fetch_add(cost, Relaxed);
        let mut held = Held {
            bytes: KVec::new(),
            cost,
            total: self.held.clone(),
        };
        (before.saturating_add(cost) <= self.settings.hold_limit()).then_some(())?;
        account
            .charge(|flags| held.bytes.extend_from_slice(payload, flags))
            .ok()?;
        Some(held)
    }
}

/// The payload of a packet that waits for earlier ones, counted against the device's limit.
pub(super) struct Held {
    pub(super) bytes: KVec<u8>,
    cost: usize,
    total: Arc<Atomic<usize>>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.total.add(self.cost.wrapping_neg(), Relaxed);
    }
}

/// The input and output of one call into a queue pair. Drop it before unlocking that.
pub(crate) struct Io<'a, 'b> {
    pub(crate) shared: &'a Shared,
    pub(crate) qps: &'a dyn Wake,
    /// The received packets that the call is for.
    pub(crate) rx: Option<&'a mut Batch<'b>>,
    pub(crate) tx: TxPart<'a>,
    pub(crate) now: Nanos,
}

impl Io<'_, '_> {
    /// The bytes of the current packet.
    #[inline]
    pub(super) fn packet(&self) -> &[u8] {
        self.rx
            .as_deref()
            .and_then(Batch::current)
            .unwrap_or_default()
    }
}

impl<Q> SharedState<Kernel> for Host<'_, '_, '_, Q> {
    #[inline]
    fn device(&self) -> &Device {
        &self.io.shared.device
    }

    fn with_destinations<R>(
        &mut self,
        act: impl FnOnce(&mut Destinations<Kernel>, &mut Self) -> R,
    ) -> R {
        act(&mut self.io.shared.destinations.lock(), self)
    }

    fn with_time_wait<R>(&mut self, act: impl FnOnce(&mut TimeWait<Kernel>, &mut Self) -> R) -> R {
        self.io.shared.time_wait.with(|table| act(table, self))
    }

    fn wake(&mut self, qp_num: u32) {
        self.io.qps.wake(qp_num);
    }

    #[inline]
    fn link(&self) -> Link {
        let ports = &self.io.shared.ports;
        Link {
            gbps: ports.gbps(),
            ports: ports.ready(),
        }
    }

    fn settings(&self) -> Settings {
        self.io.shared.settings.current()
    }

    fn program(&self, value: u32) -> Option<cc::Program> {
        cc::Program::find(value)
    }
}

impl<Q> Reception for Host<'_, '_, '_, Q> {
    #[inline]
    fn peek(&mut self) -> Option<Frame<'_>> {
        self.io.rx.as_mut()?.peek()
    }

    #[inline]
    fn advance(&mut self) {
        if let Some(batch) = &mut self.io.rx {
            batch.advance();
        }
    }

    #[inline]
    fn outer(&self) -> Outer {
        self.io
            .rx
            .as_ref()
            .map_or_else(Outer::default, |batch| batch.outer())
    }

    fn reply(&mut self, dscp: u32, header: &Header, echoed: Range<u32>) {
        let Some(batch) = &self.io.rx else { return };
        let flow = Flow {
            traffic_class: transmit::traffic_class(dscp),
            hop_limit: transmit::HOP_LIMIT,
            ..batch.origin().reply()
        };
        let fill = |room: &mut [u8]| {
            transmit::copy(batch.current().unwrap_or_default(), echoed.start, room)
        };
        // Only bytes that the packet lacks could fail it.
        let _ = transmit::append(&mut self.io.tx.writer(&flow), header, echoed.len(), fill);
    }
}

impl<Q> Observer for Host<'_, '_, '_, Q> {
    #[inline]
    fn count(&mut self, counter: Counter, amount: u32) {
        self.io.shared.counters.add(counter, amount.into());
    }

    #[inline(always)]
    fn is_congestion_traced(&self) -> bool {
        trace::is_congestion_traced()
    }

    fn trace(&mut self, qpn: u32, event: Trace) {
        match event {
            Trace::Loss { flow, fsn, packets } => trace::loss(qpn, flow, fsn, packets),
            Trace::Timeout { flow, fsn, rto } => trace::timeout(qpn, flow, fsn, rto),
            Trace::PathChange { flow, path, port } => trace::path_change(qpn, flow, path, port),
            Trace::Window { flow, own, total } => trace::window(qpn, flow, own, total),
            Trace::Rtt { flow, rtt, srtt } => trace::rtt(qpn, flow, rtt, srtt),
        }
    }
}
