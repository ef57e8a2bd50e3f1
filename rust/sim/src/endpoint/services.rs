// SPDX-License-Identifier: GPL-2.0

//! The simulator's [`Host`]. It panics if a connection breaks that trait's contract.

use std::collections::{BTreeMap, VecDeque};
use std::iter::Peekable;
use std::rc::Rc;

use fastrand::Rng;
use metaroce_transport::wire::{Atomic, Header, Remote};
use metaroce_transport::{
    Access, Arrival, Class, Counter, Device, Envelope, Fault, Followers, Host, Link, Location,
    Payload, Platform, Receive, Request, Source, Status, Target, Trace,
};

use super::memory::{locate, Account, Charged, BAD_KEY};
use super::{Bytes, Event, Incoming, Origin, Outgoing, Place, Setup};

/// The simulator's [`Platform`].
pub struct Sim;

impl Platform for Sim {
    type Array<T> = Charged<Vec<T>>;
    type Work = Local;
    type Buffer = Local;
    type Held = Charged<Bytes>;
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
            .ok_or(Fault)
    }
}

/// The queues of a tag.
#[derive(Default)]
pub(super) struct Queues {
    pub(super) requests: VecDeque<(Request, Local)>,
    pub(super) receives: VecDeque<(Receive, Local)>,
    pub(super) shares_receives: bool,
    /// Whether the connection found no receive, and so must be told of the next.
    pub(super) starved: bool,
    pub(super) failed: bool,
    /// The requests and receives that the connection holds.
    lent: u32,
}

pub(super) struct Services {
    pub(super) tags: BTreeMap<u8, Queues>,
    pub(super) shared_receives: VecDeque<(Receive, Local)>,
    pub(super) current: Option<Incoming>,
    pub(super) events: Vec<Event>,
    pub(super) counters: Vec<u64>,
    pub(super) link: Link,
    pub(super) allocated: Account,
    pub(super) held: Account,
    /// The chance that an allocation fails.
    pub(super) shortage: f64,
    rng: Rng,
    words: BTreeMap<u64, u64>,
    device: Rc<Device>,
}

impl Services {
    pub(super) fn new(setup: &Setup, device: Rc<Device>) -> Self {
        let queues = |shares_receives| Queues {
            shares_receives,
            ..Queues::default()
        };
        Self {
            tags: (setup.tags.iter())
                .map(|tag| (tag.config.tag, queues(tag.config.shared_receives)))
                .collect(),
            shared_receives: VecDeque::new(),
            current: None,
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

    pub(super) fn make_current(&mut self, incoming: Incoming) {
        self.current = Some(incoming);
        self.events.push(Event::Received(incoming));
    }

    /// Places the packets at the front of `batch` that follow `lead`, which the last replaces.
    pub(super) fn place_followers(
        &mut self,
        lead: &mut Incoming,
        batch: &mut Peekable<impl Iterator<Item = Incoming>>,
        (tag, target): (u8, Target<'_, Sim>),
        most: u32,
    ) -> Followers {
        let mut followers = Followers::default();
        while let Some(&next) = batch.peek().filter(|_| followers.packets() < most) {
            let Some(ack_request) = next.follows(lead) else {
                break;
            };
            let length = next.packet.length;
            let Ok((place, at)) = resolve(&target, followers.packets() * length, length) else {
                break;
            };
            *lead = next;
            self.make_current(next);
            self.working(tag);
            self.events
                .push(Event::Placed(tag, place, at, next.payload.part(0, length)));
            followers.add(ack_request);
            batch.next();
        }
        followers
    }

    fn current(&self) -> &Incoming {
        self.current.as_ref().expect("there is a current packet")
    }

    fn has_memory(&mut self) -> bool {
        self.shortage == 0.0 || self.rng.f64() >= self.shortage
    }
}

/// Where the `length` bytes lie that begin `skip` bytes into `target`.
fn resolve(target: &Target<'_, Sim>, skip: u32, length: u32) -> Result<(Place, u64), Fault> {
    Ok(match *target {
        Target::Remote { key, address } => (
            Place::Memory,
            locate(key, address.wrapping_add(skip.into()), length)?,
        ),
        Target::Buffer(local, at) => (Place::Receive(local.id), local.access(at + skip, length)?),
        Target::Work(local, at) => (Place::Request(local.id), local.access(at + skip, length)?),
    })
}

impl Host<Sim> for Services {
    fn allocate<T>(&mut self, len: usize, element: impl FnMut() -> T) -> Option<Charged<Vec<T>>> {
        self.has_memory().then(|| {
            let array = std::iter::repeat_with(element).take(len).collect();
            self.allocated.charge(len * size_of::<T>(), array)
        })
    }

    fn next_request(&mut self, tag: u8) -> Option<(Request, Local)> {
        let queues = self.working(tag);
        queues.requests.pop_front().inspect(|_| queues.lent += 1)
    }

    fn execute(&mut self, tag: u8, work: &mut Local) -> Result<(), Status> {
        self.events.push(Event::Executed(tag, work.id));
        Ok(())
    }

    fn complete_request(&mut self, tag: u8, work: Local, status: Status) {
        self.working(tag).lent -= 1;
        self.events.push(Event::RequestDone(tag, work.id, status));
    }

    fn next_receive(&mut self, tag: u8) -> Option<(Receive, Local)> {
        let receive = self.receives(tag).pop_front();
        let queues = self.working(tag);
        queues.starved |= receive.is_none();
        receive.inspect(|_| queues.lent += 1)
    }

    fn receives_posted(&mut self, tag: u8) -> u32 {
        self.receives(tag).len() as u32
    }

    fn complete_receive(&mut self, tag: u8, buffer: Local, outcome: Result<Arrival, Status>) {
        self.working(tag).lent -= 1;
        self.events
            .push(Event::ReceiveDone(tag, buffer.id, outcome));
    }

    fn check(&mut self, _: u8, remote: &Remote, _: Access) -> Result<Location, Fault> {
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
            Source::Packet(offset) => self.current().payload.part(offset, length),
            Source::Held(held, offset) => held.value().part(offset, length),
            Source::Value(value) => Bytes {
                origin: Origin::Value(value),
                offset: 0,
                length: 8,
            }
            .part(0, length),
        };
        let (place, at) = resolve(&target, 0, length)?;
        self.events.push(Event::Placed(tag, place, at, bytes));
        Ok(())
    }

    fn hold(&mut self, length: u32) -> Option<Charged<Bytes>> {
        let bytes = self.current().payload.part(0, length);
        self.has_memory().then(|| self.held.charge(1, bytes))
    }

    fn atomic(&mut self, tag: u8, atomic: &Atomic) -> Result<u64, Fault> {
        self.working(tag);
        assert_eq!(atomic.address % 8, 0, "an atomic is misaligned");
        let at = locate(atomic.key, atomic.address, 8)?;
        let word = self.words.entry(at).or_insert(0);
        let old = std::mem::replace(word, atomic.apply(*word));
        self.events.push(Event::Applied(tag, *atomic, old));
        Ok(old)
    }

    fn invalidate(&mut self, tag: u8, key: u32) -> Result<(), Fault> {
        if key == BAD_KEY {
            return Err(Fault);
        }
        self.events.push(Event::Invalidated(tag, key));
        Ok(())
    }

    fn transmit(
        &mut self,
        envelope: Envelope,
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
            Payload::None => Bytes::default(),
            Payload::Work {
                work,
                offset,
                length,
                ..
            } => {
                let offset = work.access(offset, length)?;
                bytes(Origin::Request(work.id), offset, length)
            }
            Payload::Remote { tag, remote } => {
                let at = locate(remote.key, remote.address, remote.length)?;
                let served = bytes(Origin::Memory, at, remote.length);
                self.events.push(Event::Served(tag, remote.key, served));
                served
            }
        };
        self.events.push(Event::Sent(Outgoing {
            envelope,
            header: *header,
            payload,
        }));
        Ok(())
    }

    fn reply(&mut self, header: &Header) {
        self.events.push(Event::Sent(Outgoing {
            envelope: Envelope {
                class: Class::Ack,
                ..self.current().envelope
            },
            header: *header,
            payload: Bytes::default(),
        }));
    }

    fn failed(&mut self, tag: u8, event: Option<metaroce_transport::Event>) {
        let queues = self.working(tag);
        assert_eq!(queues.lent, 0, "tag {tag} failed and kept work");
        queues.failed = true;
        let flushed = std::mem::take(&mut queues.requests).into_iter();
        self.events.push(Event::Failed(tag, event));
        self.events
            .extend(flushed.map(|(_, work)| Event::RequestDone(tag, work.id, Status::Flushed)));
    }

    fn device(&self) -> &Device {
        &self.device
    }

    fn link(&self) -> Link {
        self.link
    }

    fn count(&mut self, counter: Counter, amount: u32) {
        self.counters[counter as usize] += u64::from(amount);
    }

    fn trace(&mut self, trace: Trace) {
        self.events.push(Event::Traced(trace));
    }
}
