// SPDX-License-Identifier: GPL-2.0

//! The one place that joins a queue pair to a protocol.
//!
//! [`Endpoint`] drives an engine of the transport, and the other files give that engine the queues,
//! the memory and the network, by the transport's host traits. No packet is parsed here.

mod address;
mod device;
mod host;
mod memory;
mod paths;
mod peers;
mod time_wait;
mod transmit;

pub(crate) use self::{
    address::{Address, Addresses},
    device::{Io, Shared},
    paths::largest_payload,
    peers::choose_exit,
    transmit::gather,
};

use self::{
    host::{Host, Kernel, Qp},
    paths::Paths,
};
use crate::{
    config::ProfileName,
    memory::Pd,
    net::{Flow, Ports},
    queue::QueueSet,
};
use kernel::{prelude::*, sync::Arc};
use metaroce_abstractions::{
    alloc::Account,
    rdma::{self, AhAttr, QpAttr, QpType},
};
use metaroce_transport::{
    metaroce, Config, ConnectionStatus, Datagram, Engine as _, Fault, FlowStatus, Frame, Input,
    Nanos, Stop,
};

type MetaRoce = metaroce::Endpoint<Kernel>;

/// The protocols, each of which implements [`metaroce_transport::Engine`].
enum Engine {
    MetaRoce(MetaRoce),
}

/// Evaluates `$call` with `$it` bound to whichever engine `$engine` is.
macro_rules! dispatch {
    ($engine:expr, $it:ident => $call:expr) => {
        match $engine {
            Engine::MetaRoce($it) => $call,
        }
    };
}

/// The queue pair that a packet is for.
#[inline]
pub(crate) fn destination(frame: Frame<'_>) -> Option<u32> {
    MetaRoce::destination(frame)
}

/// See [`metaroce_transport::Engine::receive_unconnected`].
pub(crate) fn receive_unconnected(io: &mut Io<'_, '_>, failed: bool) -> Option<(Datagram, u32)> {
    let now = io.now;
    MetaRoce::receive_unconnected(&mut Host { io, qp: () }, now, failed)
}

/// Takes in the current packet if it answers a probe for datagrams, and tells whether it does.
pub(crate) fn receive_probe_answer(io: &mut Io<'_, '_>) -> bool {
    let Some(batch) = &mut io.rx else {
        return false;
    };
    let plane = batch.peek().and_then(MetaRoce::probed_plane);
    if let Some(plane) = plane {
        io.shared.peers.answered(batch.origin(), plane, io.now);
    }
    plane.is_some()
}

/// Sends `datagram`, whose payload `fill` writes.
pub(crate) fn send_datagram(
    io: &mut Io<'_, '_>,
    av: &AhAttr,
    datagram: &Datagram,
    fill: impl FnOnce(&mut [u8]) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let (header, port) = MetaRoce::encode_datagram(datagram);
    let mut flow = Flow {
        port,
        ..paths::flow_to(av, io.shared.settings.data_dscp())
    };
    if io.shared.ports.is_multi_plane() {
        (flow.ifindex, _) = choose_exit(io, av);
    }
    transmit::append(
        &mut io.tx.writer(&flow),
        &header,
        datagram.length.into(),
        fill,
    )
}

/// A queue pair's engine, and what that works with.
pub(crate) struct Endpoint {
    engine: Engine,
    number: u32,
    pub(crate) pd: Arc<Pd>,
    /// Pays for the memory that traffic makes it allocate.
    pub(crate) account: Account,
    /// What the queue pair lets its peer do.
    pub(crate) rights: rdma::Access,
    pub(crate) addresses: Addresses,
    /// Present from RTR to RESET, unless the queue pair is for datagrams.
    paths: Option<KBox<Paths>>,
    /// The profile that its settings came from.
    pub(crate) profile: Option<ProfileName>,
}

/// The engine of the endpoint `$this`, and its host.
macro_rules! with_host {
    ($this:ident, $io:ident, $queues:ident) => {{
        let (number, rights, paths) = ($this.number, $this.rights, $this.paths.as_deref());
        let qp = Qp {
            number,
            keys: &$this.pd.keys,
            account: &$this.account,
            rights,
            $queues,
            paths,
        };
        (&mut $this.engine, $io.now, Host { $io, qp })
    }};
}

impl Endpoint {
    pub(crate) fn new(number: u32, pd: Arc<Pd>) -> Self {
        Self {
            engine: Engine::MetaRoce(MetaRoce::new(number)),
            number,
            pd,
            account: Account::current(),
            rights: rdma::Access::NONE,
            addresses: Addresses::default(),
            paths: None,
            profile: None,
        }
    }

    /// Connects, with the attributes of RTR and the `profile` that the program asked for.
    // Its frame is large, and must not add to that of every other transition.
    #[inline(never)]
    pub(crate) fn connect(
        &mut self,
        io: &mut Io<'_, '_>,
        queues: &mut QueueSet,
        (qp_type, attr): (QpType, &QpAttr),
        profile: Option<ProfileName>,
    ) -> Result {
        let peer = self.addresses.pairs().first().ok_or(EINVAL)?.dgid;
        let (settings, profile) = io.shared.settings.choose(profile, peer.0.into())?;
        let config = Config {
            local_qp: self.number,
            remote_qp: attr.dest_qp_num,
            mtu: attr.path_mtu.bytes(),
            reliable: qp_type != QpType::Uc,
            ordered_placement: qp_type != QpType::Driver,
            rnr_timer: rnr_timer(qp_type, attr),
            max_dest_reads: attr.max_dest_rd_atomic,
            settings,
            has_profile: profile.is_some(),
        };
        let count = queues.iter().count();
        let mut tags = self
            .account
            .charge(|flags| KVec::with_capacity(count, flags))?;
        queues
            .iter()
            .try_for_each(|it| tags.push_within_capacity(it.config))?;
        let pairs = self.addresses.pairs();
        let mut addresses = self
            .account
            .charge(|flags| KVec::with_capacity(pairs.len(), flags))?;
        let ends = |av| paths::ends(av, config.settings.framing(), &io.shared.ports);
        pairs
            .iter()
            .try_for_each(|av| addresses.push_within_capacity(ends(av)))?;
        let paths = self
            .paths
            .insert(Paths::new(&self.addresses, &config, &self.account)?);
        paths.refresh(&self.addresses, &io.shared.ports, io.now);

        let (engine, now, mut host) = with_host!(self, io, queues);
        let paths = host.qp.paths.map_or(&[][..], Paths::usable);
        if dispatch!(engine, it => it.connect(&mut host, now, &config, &tags, paths, &addresses))
            .is_none()
        {
            self.paths = None;
            return Err(ENOMEM);
        }
        self.profile = profile;
        Ok(())
    }

    /// Drops the connection, with every request and receive that it has.
    pub(crate) fn reset(&mut self, io: &mut Io<'_, '_>, queues: &mut QueueSet, destroyed: bool) {
        self.handle(
            io,
            queues,
            if destroyed {
                Input::Destroy
            } else {
                Input::Reset
            },
        );
        queues.faults.forget(|_| true);
        if self.paths.is_some() {
            io.shared.time_wait.schedule_expiry(io.now);
        }
        (self.addresses, self.paths, self.profile) = Default::default();
    }

    #[inline(always)]
    pub(crate) fn handle(&mut self, io: &mut Io<'_, '_>, queues: &mut QueueSet, input: Input<'_>) {
        let (engine, now, mut host) = with_host!(self, io, queues);
        dispatch!(engine, it => it.handle(&mut host, now, input));
    }

    /// Tells the engine of any change to its paths.
    #[inline]
    pub(crate) fn refresh_paths(&mut self, io: &mut Io<'_, '_>, queues: &mut QueueSet) {
        let (ports, paths) = (&io.shared.ports, self.paths.as_deref_mut());
        if paths.is_some_and(|it| {
            it.is_stale(ports, io.now) && it.refresh(&self.addresses, ports, io.now)
        }) {
            let (engine, now, mut host) = with_host!(self, io, queues);
            let paths = host.qp.paths.map_or(&[][..], Paths::usable);
            dispatch!(engine, it => it.handle(&mut host, now, Input::Paths(paths)));
        }
    }

    /// Sends at most `budget` new packets, and tells whether the engine would send more.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        io: &mut Io<'_, '_>,
        queues: &mut QueueSet,
        budget: u32,
    ) -> bool {
        self.refresh_paths(io, queues);
        let (engine, now, mut host) = with_host!(self, io, queues);
        dispatch!(engine, it => it.transmit(&mut host, now, budget)) == Stop::Budget
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Nanos> {
        dispatch!(&self.engine, it => it.deadline())
    }

    pub(crate) fn status(&self) -> Option<ConnectionStatus> {
        dispatch!(&self.engine, it => it.status())
    }

    /// Calls `show` with each flow, its plane and its source port.
    pub(crate) fn each_flow(
        &self,
        ports: &Ports,
        mut show: impl FnMut(&FlowStatus, (u8, u16)) -> Result,
    ) -> Result {
        let Some(paths) = &self.paths else {
            return Ok(());
        };
        let show = |flow: FlowStatus| show(&flow, paths.locate(flow.path, flow.port, ports));
        dispatch!(&self.engine, it => it.flows().try_for_each(show))
    }
}

/// On RC, the time for `min_rnr_timer`, whose codes from 1 on stand for 1, 2, 3, 4, 6, 8, 12 and so
/// on times ten microseconds. Zero follows the last.
pub(crate) fn rnr_timer(qp_type: QpType, attr: &QpAttr) -> Option<Nanos> {
    let steps: u64 = match attr.min_rnr_timer % 32 {
        0 => 1 << 16,
        1 => 1,
        code => (2 + u64::from(code % 2)) << (code / 2 - 1),
    };
    (qp_type == QpType::Rc).then_some(steps * 10_000)
}
