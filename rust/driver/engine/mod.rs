// SPDX-License-Identifier: GPL-2.0

//! The one place that joins a queue pair to a protocol.
//!
//! [`Endpoint`] drives an engine of the transport, and the other files give that engine the queues,
//! the memory and the network, by the transport's host traits. No packet is parsed here.

mod address;
mod datagram;
mod device;
mod host;
mod memory;
mod negotiate;
mod paths;
mod peers;
mod time_wait;
mod transmit;

pub(crate) use self::{
    address::{Address, Addresses},
    datagram::{receive_probe_answer, receive_unconnected, send_datagram},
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
    net::{Clearance, Origin, Ports, TenantId},
    queue::QueueSet,
};
use kernel::{prelude::*, sync::Arc};
use metaroce_abstractions::{
    alloc::Account,
    error::EOPNOTSUPP,
    rdma::{self, Mtu, QpAttr, QpType},
};
use metaroce_transport::{
    auto::{Negotiation, Protocol},
    metaroce, roce,
    settings::Protocols,
    Config, ConnectionStatus, Engine as _, FlowStatus, Frame, Input, Memory as _, Nanos, Operation,
    Status, Stop,
};

type MetaRoce = metaroce::Endpoint<Kernel>;
type Roce = roce::Endpoint<Kernel>;

/// The protocols, each of which implements [`metaroce_transport::Engine`].
enum Engine {
    /// Also that of a queue pair with no connection.
    MetaRoce(MetaRoce),
    Roce(Roce),
}

/// Keeps `call` out of its caller, so that one engine's code does not slow the other's.
#[inline(never)]
fn outlined<R>(call: impl FnOnce() -> R) -> R {
    call()
}

/// Evaluates `$call` with `$it` bound to whichever engine `$engine` is.
macro_rules! dispatch {
    ($engine:expr, $it:ident => $call:expr) => {
        match $engine {
            Engine::MetaRoce($it) => $call,
            Engine::Roce($it) => outlined(|| $call),
        }
    };
}

/// The queue pair that a packet is for.
#[inline]
pub(crate) fn destination(protocol: Protocol, frame: Frame<'_>) -> Option<u32> {
    match protocol {
        Protocol::MetaRoce => MetaRoce::destination(frame),
        Protocol::RoceV2 => Roce::destination(frame),
    }
}

/// A queue pair's engine, and what that works with.
pub(crate) struct Endpoint {
    engine: Engine,
    /// The engine's, while it is connected.
    protocol: Option<Protocol>,
    /// Present under `protocol=auto`, from RTR until the choice is final.
    negotiation: Option<KBox<Negotiation>>,
    number: u32,
    pub(crate) pd: Arc<Pd>,
    /// Pays for the memory that traffic makes it allocate.
    pub(crate) account: Account,
    /// What the queue pair lets its peer do.
    pub(crate) rights: rdma::Access,
    pub(crate) addresses: Addresses,
    pub(crate) clearance: Clearance,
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
    pub(crate) fn new(number: u32, pd: Arc<Pd>, clearance: Clearance) -> Self {
        Self {
            engine: Engine::MetaRoce(MetaRoce::new(number)),
            protocol: None,
            negotiation: None,
            number,
            pd,
            account: Account::current(),
            rights: rdma::Access::NONE,
            addresses: Addresses::default(),
            clearance,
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
        let (ports, first) = (
            &io.shared.ports,
            self.addresses.pairs().first().ok_or(EINVAL)?,
        );
        let (peer, tenant) = (
            first.dgid,
            ports.tenant_of(&paths::flow_to(first, 0), self.clearance),
        );
        if tenant == TenantId::NONE && ports.is_encrypted() {
            return Err(EPERM);
        }
        let (settings, profile) = io
            .shared
            .settings
            .choose(profile, (peer.0.into(), tenant))?;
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
        // RoCEv2 has no tags, no second address, and no MTU beyond InfiniBand's.
        let needs_metaroce = qp_type == QpType::Driver
            || queues.iter().any(|it| it.config.tag != 0)
            || self.addresses.pairs().len() != 1
            || attr.path_mtu > Mtu::Bytes4096;
        let protocol = match settings.protocols().only() {
            Some(Protocol::RoceV2) if needs_metaroce => return Err(EOPNOTSUPP),
            None if needs_metaroce => Some(Protocol::MetaRoce),
            protocol => protocol,
        };
        self.paths = Some(Paths::new(
            (&self.addresses, tenant),
            &config,
            &self.account,
        )?);
        match protocol {
            Some(protocol) => self.start_engine(io, queues, &config, protocol),
            None => self.start_negotiation(io, &config, peer.0, attr.rq_psn),
        }
        .inspect_err(|_| self.paths = None)?;
        self.profile = profile;
        Ok(())
    }

    #[inline(never)]
    fn start_negotiation(
        &mut self,
        io: &Io<'_, '_>,
        config: &Config,
        peer: metaroce_transport::Address,
        receive_psn: u32,
    ) -> Result {
        let memory = self.account.charge(KBox::new_uninit)?;
        let paths = self.paths.as_mut().ok_or(EINVAL)?;
        paths.refresh(&self.addresses, &io.shared.ports, io.now);
        self.negotiation = Some(memory.write(Negotiation::new(config, peer, receive_psn)));
        Ok(())
    }

    /// Connects an engine for `protocol`. None is connected.
    #[inline(never)]
    fn start_engine(
        &mut self,
        io: &mut Io<'_, '_>,
        queues: &mut QueueSet,
        config: &Config,
        protocol: Protocol,
    ) -> Result {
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
        let paths = self.paths.as_mut().ok_or(EINVAL)?;
        paths.set_protocol(protocol);
        paths.refresh(&self.addresses, &io.shared.ports, io.now);
        if protocol == Protocol::RoceV2 {
            self.engine = Engine::Roce(Roce::new(self.number));
        }

        let (engine, now, mut host) = with_host!(self, io, queues);
        let paths = host.qp.paths.map_or(&[][..], Paths::usable);
        if dispatch!(engine, it => it.connect(&mut host, now, config, &tags, paths, &addresses))
            .is_none()
        {
            self.forget_roce();
            return Err(ENOMEM);
        }
        self.protocol = Some(protocol);
        Ok(())
    }

    /// Disconnects the engine, if one is connected.
    fn stop_engine(&mut self, io: &mut Io<'_, '_>, queues: &mut QueueSet) {
        if self.protocol.take().is_some() {
            self.handle_seldom(io, queues, Input::Reset);
            self.forget_roce();
        }
    }

    fn forget_roce(&mut self) {
        if matches!(self.engine, Engine::Roce(_)) {
            self.engine = Engine::MetaRoce(MetaRoce::new(self.number));
        }
    }

    /// Drops the connection, with every request and receive that it has.
    pub(crate) fn reset(&mut self, io: &mut Io<'_, '_>, queues: &mut QueueSet, destroyed: bool) {
        let input = if destroyed {
            Input::Destroy
        } else {
            Input::Reset
        };
        self.handle_seldom(io, queues, input);
        self.forget_roce();
        queues.faults.forget(|_| true);
        if self.protocol.take() == Some(Protocol::MetaRoce) {
            io.shared.time_wait.schedule_expiry(io.now);
        }
        (self.addresses, self.paths, self.profile) = Default::default();
    }

    #[inline(always)]
    pub(crate) fn handle(&mut self, io: &mut Io<'_, '_>, queues: &mut QueueSet, input: Input<'_>) {
        if self.negotiation.is_some() {
            self.record(input);
        }
        let (engine, now, mut host) = with_host!(self, io, queues);
        dispatch!(engine, it => it.handle(&mut host, now, input));
    }

    /// The same, where speed is worth less than size.
    #[inline(never)]
    fn handle_seldom(&mut self, io: &mut Io<'_, '_>, queues: &mut QueueSet, input: Input<'_>) {
        self.handle(io, queues, input);
    }

    /// Whether the packets from `origin` are plaintext, or under a key that this may use.
    #[inline]
    pub(crate) fn admits_key(&self, origin: &Origin, ports: &Ports) -> bool {
        origin.tenant().is_none_or(|tenant| match &self.paths {
            Some(paths) => paths.tenant == tenant,
            None => ports.admits(self.clearance, tenant, &origin.flow),
        })
    }

    /// Takes the current packet, which is in `protocol`, and perhaps those that follow for it.
    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        io: &mut Io<'_, '_>,
        queues: &mut QueueSet,
        protocol: Protocol,
    ) {
        let is_expected = self.protocol == Some(protocol) && self.negotiation.is_none();
        if is_expected || self.screen(io, queues) {
            let (engine, now, mut host) = with_host!(self, io, queues);
            dispatch!(engine, it => it.handle(&mut host, now, Input::Packets));
        }
    }

    /// Executes the requests for keys at the head of the send queue, which need no engine.
    fn execute_local(&mut self, io: &mut Io<'_, '_>, queues: &mut QueueSet) {
        while queues.get(0).is_some_and(|it| it.send.next_is_local()) {
            let Some((request, mut work, _)) = queues.next_request(0) else {
                return;
            };
            let (_, _, mut host) = with_host!(self, io, queues);
            let outcome = match request.operation {
                Operation::Local => host.execute(0, &mut work),
                Operation::Invalid(status) => Err(status),
                _ => Err(Status::LocalOperation),
            };
            queues.complete_request(0, work.wr, outcome.err().unwrap_or(Status::Success));
            if outcome.is_err() {
                return queues.fail(0, None);
            }
        }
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
        if self.negotiation.is_some() {
            return self.negotiate(io, queues, budget);
        }
        self.run_engine(io, queues, budget)
    }

    #[inline]
    fn run_engine(&mut self, io: &mut Io<'_, '_>, queues: &mut QueueSet, budget: u32) -> bool {
        let (engine, now, mut host) = with_host!(self, io, queues);
        dispatch!(engine, it => it.transmit(&mut host, now, budget)) == Stop::Budget
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Nanos> {
        let deadline = dispatch!(&self.engine, it => it.deadline());
        deadline.or_else(|| self.negotiation.as_ref()?.deadline())
    }

    /// The protocol of its connection, as the setting names it: `auto` until that is chosen.
    pub(crate) fn protocol(&self) -> Option<Protocols> {
        match self.protocol {
            Some(Protocol::MetaRoce) => Some(Protocols::MetaRoce),
            Some(Protocol::RoceV2) => Some(Protocols::RoceV2),
            None => self.paths.as_ref().map(|_| Protocols::Auto),
        }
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
