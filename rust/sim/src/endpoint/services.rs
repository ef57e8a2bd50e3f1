// SPDX-License-Identifier: GPL-2.0

//! The simulator as an engine's host. It panics if the engine breaks the contract of a trait.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use fastrand::Rng;
use metaroce_transport::{
    cc::Program,
    device::{Destinations, Device, SharedState, TimeWait},
    Access, Address, Allocator, Arrival, Atomic, Class, Counter, Fault, Frame, Header, Link,
    Location, Lock, Memory, Observer, Outer, Payload, Platform, Receive, Reception, Request, Reth,
    Run, Settings, Source, Status, Steering, Target, Trace, Transmission, WorkQueues,
};

use super::memory::{locate, Account, Charged, BAD_KEY};
use super::pages::Pages;
use super::{Bytes, Event, Incoming, Loaded, Origin, Outgoing, Place, Setup};

/// The simulator's [`Platform`].
pub struct Sim;

impl Platform for Sim {
    type Array<T> = Charged<Vec<T>>;
    type Box<T> = Charged<Box<T>>;
    type Shared<T: 'static> = Shared<T>;
    type Work = Local;
    type Buffer = Local;
    type Held = Charged<Bytes>;
    type Program = Rc<dyn Program>;
}

/// A value that several endpoints reach.
pub struct Shared<T>(Rc<RefCell<T>>);

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Lock<T> for Shared<T> {
    fn with<R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        act(&mut self.0.borrow_mut())
    }
}

/// The local memory of a request or a receive.
#[derive(Clone, Copy, Debug)]
pub struct Local {
    /// Names it in events.
    pub id: u32,
    /// Its length.
    pub length: u32,
    /// How many of its first bytes can be accessed.
    pub accessible: u32,
}

impl Local {
    /// Memory that can all be accessed.
    pub fn new(id: u32, length: u32) -> Self {
        Self {
            id,
            length,
            accessible: length,
        }
    }

    fn access(&self, offset: u32, length: u32) -> Result<u64, Fault> {
        let end = u64::from(offset) + u64::from(length);
        assert!(end <= self.length.into(), "{self:?} accessed up to {end}");
        (end <= self.accessible.into())
            .then_some(offset.into())
            .ok_or(Fault::Denied)
    }
}

/// What the endpoints of a host share.
#[derive(Default)]
pub struct SimDevice {
    device: Device,
    destinations: RefCell<Destinations<Sim>>,
    time_wait: RefCell<TimeWait<Sim>>,
    /// The queue pairs that the arbiter has woken.
    pub(crate) woken: RefCell<Vec<u32>>,
    /// The bytes in each port's queue.
    pub(crate) backlogs: RefCell<Vec<u32>>,
}

/// The queues of a tag.
#[derive(Default)]
pub(super) struct Queues {
    pub(super) requests: VecDeque<(Request, Local)>,
    pub(super) receives: VecDeque<(Receive, Local)>,
    pub(super) shares_receives: bool,
    /// Whether the connection found no receive, and so must be told of the next.
    pub(super) awaits_receive: bool,
    pub(super) failed: bool,
    /// The requests and receives that the connection holds.
    fetched: u32,
}

pub(super) struct Services {
    pub(super) tags: BTreeMap<u8, Queues>,
    pub(super) shared_receives: VecDeque<(Receive, Local)>,
    /// The batch that is being received, and the last packet that was taken from it.
    batch: VecDeque<Incoming>,
    current: Option<Incoming>,
    settings: Settings,
    program: Option<Loaded>,
    greets: bool,
    is_roce: bool,
    pub(super) pages: Pages,
    pub(super) peer_address: Address,
    pub(super) events: Vec<Event>,
    pub(super) counters: Vec<u64>,
    pub(super) link: Link,
    pub(super) allocated: Account,
    pub(super) held: Account,
    /// The chance that an allocation fails.
    pub(super) shortage: f64,
    rng: Rng,
    words: BTreeMap<u64, u64>,
    device: Rc<SimDevice>,
}

impl Services {
    pub(super) fn new(setup: &Setup, device: Rc<SimDevice>) -> Self {
        let queues = |shares_receives| Queues {
            shares_receives,
            ..Queues::default()
        };
        Self {
            tags: (setup.tags.iter())
                .map(|tag| (tag.config.tag, queues(tag.config.shared_receives)))
                .collect(),
            shared_receives: VecDeque::new(),
            batch: VecDeque::new(),
            current: None,
            settings: setup.config.settings,
            program: setup.program.clone(),
            greets: setup.greets,
            is_roce: setup.is_roce(),
            pages: Pages::new(setup.config.local_qp.into()),
            peer_address: (setup.peer_host as u128).to_be_bytes(),
            events: Vec::new(),
            counters: vec![0; Counter::ALL.len()],
            link: setup.link,
            allocated: Account::default(),
            held: Account::default(),
            shortage: 0.0,
            rng: Rng::with_seed(setup.config.local_qp.into()),
            words: BTreeMap::new(),
            device,
        }
    }

    pub(super) fn queues(&mut self, tag: u8) -> &mut Queues {
        self.tags.get_mut(&tag).expect("the tag exists")
    }

    /// Forgets every request and receive.
    pub(super) fn reset(&mut self) {
        for queues in self.tags.values_mut() {
            *queues = Queues {
                shares_receives: queues.shares_receives,
                ..Queues::default()
            };
        }
    }

    pub(super) fn receives(&mut self, tag: u8) -> &mut VecDeque<(Receive, Local)> {
        if self.queues(tag).shares_receives {
            &mut self.shared_receives
        } else {
            &mut self.queues(tag).receives
        }
    }

    fn working(&mut self, tag: u8) -> &mut Queues {
        let queues = self.queues(tag);
        assert!(!queues.failed, "tag {tag} is used after it failed");
        queues
    }

    /// Begins a batch, or with none ends it.
    pub(super) fn set_batch(&mut self, batch: impl IntoIterator<Item = Incoming>) {
        for mut incoming in batch {
            if !self.greets && incoming.is_cnp() {
                continue;
            }
            if let Some(packet) = incoming
                .packet()
                .ok()
                .filter(|_| !self.greets && incoming.is_greeting())
            {
                // Without its first byte it is an echo like any other.
                incoming.head[packet.offset as usize] = 0;
            }
            self.batch.push_back(incoming);
        }
        self.current = self.batch.front().copied();
        self.events
            .push(self.current.map_or(Event::BatchEnded, Event::Received));
    }

    /// The `length` bytes of the current packet from `offset` on, which must be of its payload.
    fn part(&self, offset: u32, length: u32) -> Bytes {
        let current = self.current();
        let start = current.payload_range().expect("it was parsed before").start;
        current.payload.part(offset - start, length)
    }

    fn current(&self) -> &Incoming {
        self.current.as_ref().expect("there is a current packet")
    }

    fn has_memory(&mut self) -> bool {
        self.shortage == 0.0 || self.rng.f64() >= self.shortage
    }

    /// Where the `length` bytes lie that begin `skip` bytes into `target`.
    fn resolve(
        &mut self,
        tag: u8,
        target: &Target<'_, Sim>,
        skip: u32,
        length: u32,
    ) -> Result<(Place, u64), Fault> {
        let (place, local, at) = match *target {
            Target::Remote { key, address } => {
                let at = self.access_remote(key, address.wrapping_add(skip.into()), length)?;
                return Ok((Place::Memory, at));
            }
            Target::Buffer(local, at) => (Place::Receive(local.id), local, at + skip),
            Target::Work(local, at) => (Place::Request(local.id), local, at + skip),
        };
        let outcome = self.access_local(place, local, at, length);
        if outcome == Err(Fault::NotPresent) {
            self.events.push(Event::NotPresent(tag, place));
        }
        Ok((place, outcome?))
    }

    /// A page that cannot be accessed may be missing at first.
    fn access_local(
        &mut self,
        place: Place,
        local: &Local,
        at: u32,
        length: u32,
    ) -> Result<u64, Fault> {
        self.pages.access(place, at.into(), length)?;
        local.access(at, length)
    }

    fn access_remote(&mut self, key: u32, address: u64, length: u32) -> Result<u64, Fault> {
        let at = locate(key, address, length)?;
        self.pages.access(Place::Memory, at, length).map(|()| at)
    }
}

impl Allocator<Sim> for Services {
    fn allocate<T>(&mut self, len: usize, element: impl FnMut() -> T) -> Option<Charged<Vec<T>>> {
        self.has_memory().then(|| {
            let array = std::iter::repeat_with(element).take(len).collect();
            self.allocated.charge(len * size_of::<T>(), array)
        })
    }

    fn boxed<T>(&mut self, value: T) -> Option<Charged<Box<T>>> {
        self.has_memory()
            .then(|| self.allocated.charge(size_of::<T>(), value.into()))
    }

    fn share<T: 'static>(&mut self, value: T) -> Option<Shared<T>> {
        self.has_memory().then(|| Shared(Rc::new(value.into())))
    }
}

impl WorkQueues<Sim> for Services {
    fn next_request(&mut self, tag: u8) -> Option<(Request, Local)> {
        let queues = self.working(tag);
        queues.requests.pop_front().inspect(|_| queues.fetched += 1)
    }

    fn has_requests(&mut self, tag: u8) -> bool {
        !self.queues(tag).requests.is_empty()
    }

    fn complete_request(&mut self, tag: u8, work: Local, status: Status) {
        self.working(tag).fetched -= 1;
        self.events.push(Event::RequestDone(tag, work.id, status));
    }

    fn next_receive(&mut self, tag: u8) -> Option<(Receive, Local)> {
        let receive = self.receives(tag).pop_front();
        let queues = self.working(tag);
        queues.awaits_receive |= receive.is_none();
        receive.inspect(|_| queues.fetched += 1)
    }

    fn receives_posted(&mut self, tag: u8) -> u32 {
        self.receives(tag).len() as u32
    }

    fn complete_receive(&mut self, tag: u8, buffer: Local, outcome: Result<Arrival, Status>) {
        self.working(tag).fetched -= 1;
        self.events
            .push(Event::ReceiveDone(tag, buffer.id, outcome));
    }

    fn established(&mut self) {}

    fn failed(&mut self, tag: u8, event: Option<metaroce_transport::Event>) {
        let queues = self.working(tag);
        assert_eq!(queues.fetched, 0, "tag {tag} failed and kept work");
        queues.failed = true;
        let flushed = std::mem::take(&mut queues.requests).into_iter();
        self.events.push(Event::Failed(tag, event));
        self.events
            .extend(flushed.map(|(_, work)| Event::RequestDone(tag, work.id, Status::Flushed)));
    }
}

impl Memory<Sim> for Services {
    fn execute(&mut self, tag: u8, work: &mut Local) -> Result<(), Status> {
        self.events.push(Event::Executed(tag, work.id));
        Ok(())
    }

    fn permits(&self, _: Access) -> bool {
        true
    }

    fn check(&mut self, _: u8, remote: &Reth, _: Access) -> Result<Location, Fault> {
        let address = locate(remote.key, remote.address, remote.length)?;
        Ok(Location { space: 0, address })
    }

    fn place(
        &mut self,
        tag: u8,
        source: Source<'_, Sim>,
        target: Target<'_, Sim>,
        length: u32,
    ) -> Result<(), Fault> {
        self.working(tag);
        assert_ne!(length, 0, "nothing is placed");
        let bytes = match source {
            Source::Packet(offset) => self.part(offset, length),
            Source::Held(held, offset) => held.value().part(offset, length),
            Source::Value(value) => Bytes {
                origin: Origin::Value(value),
                offset: 0,
                length: 8,
            }
            .part(0, length),
        };
        let (place, at) = self.resolve(tag, &target, 0, length)?;
        self.events.push(Event::Placed(tag, place, at, bytes));
        Ok(())
    }

    fn place_packets(
        &mut self,
        tag: u8,
        target: Target<'_, Sim>,
        payload: Range<u32>,
        most: u32,
        mut accept: impl FnMut(Frame<'_>) -> bool,
    ) -> u32 {
        let (length, mut placed) = (payload.len() as u32, 0);
        while placed < most && self.peek().is_some_and(&mut accept) {
            let Ok((place, at)) = self.resolve(tag, &target, placed * length, length) else {
                break;
            };
            self.working(tag);
            self.events.push(Event::Placed(
                tag,
                place,
                at,
                self.part(payload.start, length),
            ));
            self.advance();
            placed += 1;
        }
        placed
    }

    fn hold(&mut self, offset: u32, length: u32) -> Option<Charged<Bytes>> {
        let bytes = self.part(offset, length);
        self.has_memory().then(|| self.held.charge(1, bytes))
    }

    fn atomic(&mut self, tag: u8, atomic: &Atomic) -> Result<u64, Fault> {
        self.working(tag);
        assert_eq!(atomic.address % 8, 0, "an atomic is misaligned");
        let at = self.access_remote(atomic.key, atomic.address, 8)?;
        let word = self.words.entry(at).or_insert(0);
        let old = std::mem::replace(word, atomic.apply(*word));
        self.events.push(Event::Applied(tag, *atomic, old));
        Ok(old)
    }

    fn invalidate(&mut self, tag: u8, key: u32) -> Result<(), Fault> {
        if key == BAD_KEY {
            return Err(Fault::Denied);
        }
        self.events.push(Event::Invalidated(tag, key));
        Ok(())
    }
}

impl Services {
    fn send(
        &mut self,
        steering: Steering,
        header: &Header,
        payload: Payload<'_, Sim>,
    ) -> Result<(), Fault> {
        let bytes = |origin, offset, length| {
            assert_ne!(length, 0, "a payload is empty");
            Bytes {
                origin,
                offset,
                length,
            }
        };
        let payload = match payload {
            Payload::None | Payload::Bytes(_) => Bytes {
                length: payload.length(),
                ..Bytes::default()
            },
            Payload::Work {
                work,
                offset,
                length,
                ..
            } => {
                let offset = self.access_local(Place::Request(work.id), work, offset, length)?;
                bytes(Origin::Request(work.id), offset, length)
            }
            Payload::Remote { tag, remote } => {
                let at = self.access_remote(remote.key, remote.address, remote.length)?;
                let served = bytes(Origin::Memory, at, remote.length);
                self.events.push(Event::Served(tag, remote.key, served));
                served
            }
        };
        let sent = Outgoing {
            is_roce: self.is_roce,
            steering,
            header: *header,
            payload,
        };
        if self.greets || !(sent.arrived().is_greeting() || sent.arrived().is_cnp()) {
            self.events.push(Event::Sent(sent));
        }
        Ok(())
    }
}

impl Transmission<Sim> for Services {
    fn backlog(&mut self, path: Option<u8>) -> u32 {
        let backlogs = self.device.backlogs.borrow();
        let backlog = match path {
            Some(path) => backlogs.get(usize::from(path)),
            None => backlogs.iter().min(),
        };
        backlog.copied().unwrap_or(0)
    }

    fn transmit<'a>(
        &mut self,
        steering: Steering,
        mut run: impl Run<'a, Sim>,
    ) -> Result<(), (u32, Fault)> {
        run.each(|header, payload| self.send(steering, header, payload))
    }
}

impl Reception for Services {
    fn peek(&mut self) -> Option<Frame<'_>> {
        let Incoming {
            head,
            length,
            trimmed,
            ..
        } = self.batch.front()?;
        Some(Frame {
            head,
            length: *length,
            trimmed: *trimmed,
        })
    }

    fn advance(&mut self) {
        self.batch.pop_front();
        if !self.batch.is_empty() {
            self.set_batch([]);
        }
    }

    fn outer(&self) -> Outer {
        Outer {
            source: self.peer_address,
            framing: self.settings.framing(),
            congested: self.current.is_some_and(|it| it.marked),
            multicast: false,
        }
    }

    fn reply(&mut self, _: u32, header: &Header, echoed: Range<u32>) {
        self.events.push(Event::Sent(Outgoing {
            is_roce: self.is_roce,
            steering: Steering {
                class: Class::Ack,
                ..self.current().steering
            },
            header: *header,
            payload: Bytes {
                length: echoed.len() as u32,
                ..Bytes::default()
            },
        }));
    }
}

impl SharedState<Sim> for Services {
    fn device(&self) -> &Device {
        &self.device.device
    }

    fn with_destinations<R>(
        &mut self,
        act: impl FnOnce(&mut Destinations<Sim>, &mut Self) -> R,
    ) -> R {
        act(&mut self.device.clone().destinations.borrow_mut(), self)
    }

    fn with_time_wait<R>(&mut self, act: impl FnOnce(&mut TimeWait<Sim>, &mut Self) -> R) -> R {
        act(&mut self.device.clone().time_wait.borrow_mut(), self)
    }

    fn wake(&mut self, qp_num: u32) {
        self.device.woken.borrow_mut().push(qp_num);
    }

    fn settings(&self) -> Settings {
        self.settings
    }

    fn program(&self, _: u32) -> Option<Rc<dyn Program>> {
        self.program.clone().map(|loaded| loaded.0)
    }

    fn link(&self) -> Link {
        self.link
    }
}

impl Observer for Services {
    fn count(&mut self, counter: Counter, amount: u32) {
        self.counters[counter as usize] += u64::from(amount);
    }

    fn trace(&mut self, _: u32, trace: Trace) {
        self.events.push(Event::Traced(trace));
    }
}
