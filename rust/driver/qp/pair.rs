// SPDX-License-Identifier: GPL-2.0

//! What the tags of a queue pair share, and the one way in: [`Pair::visit`].

use super::{
    address::Addresses,
    datagram,
    host::{Host, Kernel},
    lane::{Lane, Lanes},
    linger::Linger,
    reliable::Reliable,
    turns::Place,
};
use crate::{
    device::Device,
    net::{Egress, Origin, Outbox},
    pd::Pd,
    settings::ProfileName,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, ArcBorrow,
    },
};
use metaroce_abstractions::{
    alloc::Account,
    new_bh_lock,
    rdma::{QpAttr, QpEvent, QpState, QpType},
    sync::BhLock,
    timer::{self, Timer},
    work::{Context, Work},
};
use metaroce_transport::{Connection, Nanos};

/// The new packets that one visit may send. The rest waits for a kick, and so for other work.
pub(super) const BUDGET: u32 = 128;

/// The wait before a ring is read again that was left for want of memory.
const MEMORY_WAIT: Nanos = 1_000_000;

/// The least that the timer is set ahead, so that it cannot keep a CPU to itself.
const SHORTEST_TIMER: Nanos = 5_000;

const NEVER: Nanos = Nanos::MAX;

/// A queue pair. It lives while any of its tags does, and is dropped in process context.
#[pin_data]
pub(super) struct Pair {
    pub(super) device: Arc<Device>,
    pub(super) pd: Arc<Pd>,
    pub(super) number: u32,
    pub(super) qp_type: QpType,
    /// The profile that its creator asked for.
    pub(super) profile: Option<ProfileName>,
    /// Pays for the memory that traffic makes it allocate.
    pub(super) account: Account,
    pub(super) place: Place,
    /// The addresses of a kernel client's datagrams.
    pub(super) destinations: Option<Pin<KBox<datagram::Destinations>>>,
    /// When the last send doorbell returned.
    doorbell_returned: Atomic<u64>,
    #[pin]
    pub(super) state: BhLock<State>,
    #[pin]
    egress: Egress,
    #[pin]
    timer: Timer<Pair>,
    #[pin]
    kick: Work<Pair>,
}

/// All that changes.
pub(super) struct State {
    /// Its sequence numbers are those of the last tag to set them: each lane has its own.
    pub(super) attr: QpAttr,
    pub(super) lanes: Lanes,
    pub(super) addresses: Addresses,
    /// Present from RTR to RESET, unless the queue pair is for datagrams.
    pub(super) reliable: Option<KBox<Reliable>>,
    /// A peer was told that the queue pair is not ready.
    pub(super) refused: bool,
    pub(super) linger: Linger,
    /// When to read the rings again.
    retry: Nanos,
    /// When the timer expires. It is only ever moved forward by expiring.
    armed: Nanos,
}

/// One turn under a queue pair's lock.
pub(super) struct Visit<'a> {
    pub(super) pair: &'a Pair,
    pub(super) device: &'a Device,
    pub(super) outbox: Outbox<'a>,
    pub(super) now: Nanos,
    /// How the packets arrived that the visit is for.
    pub(super) origin: Option<&'a Origin>,
    /// The new packets sent so far.
    pub(super) sent: u32,
}

impl Pair {
    /// Creates a queue pair that must be [shut down](Self::shutdown).
    pub(super) fn new(
        (device, pd): (&Arc<Device>, &Arc<Pd>),
        (number, qp_type): (u32, QpType),
        profile: Option<ProfileName>,
        lane: KBox<Lane>,
    ) -> Result<Arc<Self>> {
        let destinations = datagram::Destinations::new(qp_type, &lane.send)?;
        let state = State {
            attr: QpAttr::default(),
            lanes: Lanes::new(lane)?,
            addresses: Addresses::default(),
            reliable: None,
            refused: false,
            linger: Linger::new(),
            retry: NEVER,
            armed: NEVER,
        };
        let pair = pin_init!(Self {
            device: device.clone(),
            pd: pd.clone(),
            number,
            qp_type,
            profile,
            account: Account::current(),
            place: Place::new(),
            destinations,
            doorbell_returned: Atomic::new(0),
            state <- new_bh_lock!(state, "Pair::state"),
            egress <- Egress::new(),
            timer <- Timer::new(),
            kick <- Work::new(Context::Softirq),
        });
        let pair: Arc<Self> = Arc::pin_init(pair, GFP_KERNEL_ACCOUNT)?;
        pair.timer.attach(pair.clone(), Self::expired)?;
        pair.kick
            .attach(pair.clone(), Self::kicked)
            .inspect_err(|_| pair.shutdown())?;
        Ok(pair)
    }

    /// Waits for the timer and the work item, and lets go of their references.
    pub(super) fn shutdown(&self) {
        self.timer.shutdown();
        self.kick.shutdown();
    }

    #[inline]
    pub(super) fn is_datagram(&self) -> bool {
        is_datagram(self.qp_type)
    }

    /// Runs `act` under the lock, sends what can be sent, and transmits it all after unlocking.
    ///
    /// Interrupts must be on.
    #[inline]
    pub(super) fn visit<R>(
        &self,
        origin: Option<&Origin>,
        act: impl FnOnce(&mut State, &mut Visit<'_>) -> R,
    ) -> R {
        let device = &*self.device;
        let outbox = Outbox::new(&device.ports, &self.egress);
        let mut visit = Visit {
            pair: self,
            device,
            outbox,
            now: 0,
            origin,
            sent: 0,
        };
        let mut state = self.state.lock();
        visit.now = timer::now();
        let result = act(&mut state, &mut visit);
        state.conclude(&mut visit);
        drop(state);
        result
    }

    /// Has the rings looked at soon. Works in any context.
    pub(super) fn kick(&self) {
        self.kick.schedule();
    }

    fn kicked(this: ArcBorrow<'_, Self>) {
        this.visit(None, |state, visit| state.attend_all(visit));
    }

    fn expired(this: ArcBorrow<'_, Self>) {
        this.visit(None, |state, visit| state.expire(visit));
    }

    /// Sends what a program has posted on `tag`.
    pub(super) fn send_doorbell(&self, tag: u8) {
        self.visit(None, |state, visit| {
            state
                .linger
                .rang(tag, visit.now, self.doorbell_returned.load(Relaxed));
            state.attend(visit, tag);
        });
        self.doorbell_returned.store(timer::now(), Relaxed);
    }
}

pub(super) fn is_datagram(qp_type: QpType) -> bool {
    matches!(qp_type, QpType::Ud | QpType::Gsi)
}

impl State {
    /// Lends the connection, if there is one, with a host whose current packet has `payload`.
    #[inline]
    pub(super) fn with_connection<R>(
        &mut self,
        visit: &mut Visit<'_>,
        payload: &[u8],
        act: impl FnOnce(&mut Connection<Kernel>, &mut Host<'_, '_>, Nanos) -> R,
    ) -> Option<R> {
        let Reliable {
            connection, paths, ..
        } = self.reliable.as_deref_mut()?;
        let (now, rights) = (visit.now, self.attr.access);
        Some(act(
            connection,
            &mut Host {
                visit,
                lanes: &mut self.lanes,
                paths,
                rights,
                payload,
            },
            now,
        ))
    }

    /// Takes notice of whatever was posted on `tag`.
    pub(super) fn attend(&mut self, visit: &mut Visit<'_>, tag: u8) {
        let Some(lane) = self.lanes.get_mut(tag) else {
            return;
        };
        if lane.has_failed() || self.attr.state == QpState::Sqe {
            return self.lanes.flush(tag);
        }
        if visit.pair.is_datagram() {
            return self.send_datagrams(visit);
        }
        let receive_came = lane.awaited_receive_came();
        if self.attr.state == QpState::Rts {
            lane.send.wake();
        }
        self.with_connection(visit, &[], |connection, host, now| {
            connection.request_posted(tag);
            if receive_came {
                connection.receive_posted(host, now, tag);
            }
        });
    }

    pub(super) fn attend_all(&mut self, visit: &mut Visit<'_>) {
        self.lanes.tags().for_each(|tag| self.attend(visit, tag));
    }

    /// Puts one tag in error.
    pub(super) fn fail_tag(&mut self, visit: &mut Visit<'_>, tag: u8) {
        self.with_connection(visit, &[], |connection, host, now| {
            connection.fail_tag(host, now, tag);
        });
        self.lanes.fail(tag, None);
    }

    fn expire(&mut self, visit: &mut Visit<'_>) {
        self.armed = NEVER;
        if let Some((tag, _)) = self.linger.wait().filter(|&(_, end)| end <= visit.now) {
            self.linger
                .end(self.lanes.get(tag).map_or(0, |lane| lane.send.pending()));
            self.attend(visit, tag);
        }
        if self.retry <= visit.now {
            self.retry = NEVER;
            self.attend_all(visit);
        }
        self.follow_planes(visit);
        self.with_connection(visit, &[], |connection, host, now| {
            if connection
                .deadline()
                .is_some_and(|deadline| deadline <= now)
            {
                connection.timer(host, now);
            }
        });
    }

    /// Ends a visit.
    fn conclude(&mut self, visit: &mut Visit<'_>) {
        let mut unfinished = self.transmit(visit);
        if self.lanes.aftermath.trouble {
            self.contain_trouble(visit);
        }
        self.lanes.notify();
        if self.attr.draining && self.lanes.iter().all(|lane| lane.send.outstanding() == 0) {
            self.attr.draining = false;
            if self.attr.notify_drained {
                self.lanes.raise(QpEvent::SendQueueDrained);
            }
        }
        visit.outbox.commit();

        let aftermath = core::mem::take(&mut self.lanes.aftermath);
        unfinished |= aftermath.unfinished;
        if unfinished {
            visit.pair.kick();
        }
        if aftermath.short_of_memory {
            self.retry = self.retry.min(visit.now.saturating_add(MEMORY_WAIT));
        }
        self.set_timer(visit);
    }

    #[cold]
    fn contain_trouble(&mut self, visit: &mut Visit<'_>) {
        // Failing one tag can overflow the completion queue of another.
        while let Some(tag) = self.lanes.tags().find(|&tag| self.lanes.must_fail(tag)) {
            self.fail_tag(visit, tag);
        }
        if self.lanes.iter().all(Lane::has_failed) {
            (self.attr.state, self.attr.draining) = (QpState::Error, false);
        }
    }

    #[inline]
    fn set_timer(&mut self, visit: &Visit<'_>) {
        let transport = self
            .reliable
            .as_ref()
            .and_then(|reliable| reliable.connection.deadline());
        let mut deadline = transport.unwrap_or(NEVER).min(self.retry);
        if let Some((tag, end)) = self.linger.wait() {
            if let Some(lane) = self.lanes.get_mut(tag) {
                lane.send.wake();
            }
            deadline = deadline.min(end);
        }
        let deadline = deadline.max(visit.now.saturating_add(SHORTEST_TIMER));
        if deadline < self.armed {
            self.armed = deadline;
            visit.pair.timer.arm(deadline);
        }
    }
}
