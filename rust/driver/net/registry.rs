// SPDX-License-Identifier: GPL-2.0

//! Every plane of every device: adding and removing them, and following their netdevs.

use super::{
    interfaces::{
        Interfaces,
        Services, //
    },
    neighbours::Resolver,
    network::Networks,
    ports::{
        Plane,
        MAX_PLANES, //
    },
    Ports, //
};
use core::ptr;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        rcu,
        Arc,
        ArcBorrow,
        Mutex, //
    }, //
};
use metaroce_abstractions::{
    net::{
        AddressNotifier,
        DeviceEvent,
        Family,
        Namespace,
        NetDevice,
        Notifier, //
    },
    sync::RcuCell,
    work::{
        Context,
        Work, //
    }, //
};
use metaroce_transport::Settings;

/// Set while the [`Stack`] exists.
static SHARED: RcuCell<Shared> = RcuCell::new();

#[pin_data]
struct Shared {
    #[pin]
    registry: Mutex<Registry>,
    /// Reads the links' speeds, which takes a lock that is held during some netdev events.
    #[pin]
    measure: Work<Shared>,
    /// Tells the devices of new and lost addresses, whose events may come in any context.
    #[pin]
    readdress: Work<Shared>,
    networks: Arc<Networks>,
    resolver: Arc<Resolver>,
}

/// The module's hold on the network stack. It must outlive every device.
pub(crate) struct Stack {
    _notifier: Pin<KBox<Notifier>>,
    _address_notifiers: [Pin<KBox<AddressNotifier>>; 2],
}

impl Stack {
    /// Starts following netdevs.
    pub(crate) fn new() -> Result<Self> {
        let watch =
            |family| KBox::pin_init(AddressNotifier::new(family, address_event), GFP_KERNEL);
        // From here on, dropping it undoes the rest.
        let this = Self {
            _notifier: KBox::pin_init(Notifier::new(netdev_event), GFP_KERNEL)?,
            _address_notifiers: [watch(Family::Ipv4)?, watch(Family::Ipv6)?],
        };
        let networks = Networks::new()?;
        let registry = Registry {
            entries: KVec::new(),
            interfaces: Interfaces::new(networks.clone()),
        };
        let shared = try_pin_init!(Shared {
            registry <- new_mutex!(registry, "Shared::registry"),
            measure <- Work::new(Context::Process),
            readdress <- Work::new(Context::Process),
            resolver: Resolver::new(networks.clone())?,
            networks,
        });
        let shared: Arc<Shared> = Arc::pin_init(shared, GFP_KERNEL)?;
        SHARED.replace(Some(shared.clone()));
        shared.measure.attach(shared.clone(), measure)?;
        shared.readdress.attach(shared.clone(), readdress)?;
        Ok(this)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if let Some(shared) = SHARED.replace(None) {
            shared.measure.shutdown();
            shared.readdress.shutdown();
            shared.resolver.shutdown();
        }
    }
}

pub(super) fn networks() -> Result<Arc<Networks>> {
    let rcu = rcu::read_lock();
    Ok(SHARED.get(&rcu).ok_or(ENODEV)?.networks.clone())
}

fn with_registry<R>(act: impl FnOnce(&mut Registry) -> Result<R>) -> Result<R> {
    let shared = SHARED.get(&rcu::read_lock()).map(Arc::from).ok_or(ENODEV)?;
    let mut registry = shared.registry.lock();
    act(&mut registry)
}

fn netdev_event(netdev: &NetDevice, event: DeviceEvent) {
    // Without a registry there is no plane either.
    let _ = with_registry(|registry| {
        match (event, registry.position(|plane| *plane.netdev == *netdev)) {
            (DeviceEvent::Changed, Ok(position)) => registry.link_changed(position),
            (DeviceEvent::Changed, Err(_)) => registry.announce_below(netdev),
            (DeviceEvent::Removed, Ok(position)) => announce(&*registry.remove(position)?),
            (DeviceEvent::Removed | DeviceEvent::Restacked, _) => {
                if registry.interfaces.contains(netdev) || registry.below(netdev).next().is_some() {
                    registry.update_interfaces();
                    registry.announce_below(netdev);
                }
            }
        }
        Ok(())
    });
}

fn address_event() {
    if let Some(shared) = SHARED.get(&rcu::read_lock()) {
        shared.readdress.schedule();
    }
}

/// The RDMA core itself follows the addresses of a device with one plane.
fn readdress(shared: ArcBorrow<'_, Shared>) {
    for Entry { plane, .. } in shared.registry.lock().entries.iter() {
        if plane.ports.is_multi_plane() {
            plane.client.planes_changed();
        }
    }
}

fn measure(shared: ArcBorrow<'_, Shared>) {
    let next = || {
        let mut registry = shared.registry.lock();
        let entry = registry.entries.iter_mut().find(|entry| !entry.measured)?;
        entry.measured = true;
        Some(entry.plane.netdev.clone())
    };
    while let Some(netdev) = next() {
        let mbps = netdev.speed().unwrap_or(0);
        let registry = shared.registry.lock();
        if let Ok(position) = registry.position(|plane| *plane.netdev == *netdev) {
            let plane = &registry.entries[position].plane;
            plane.mbps.store(mbps, Relaxed);
            plane.ports.refresh();
        }
    }
}

/// Tells the device of `plane` that something about it has changed.
fn announce(plane: &Plane) {
    plane.ports.refresh();
    plane.client.planes_changed();
    if let Some(shared) = SHARED.get(&rcu::read_lock()) {
        if plane.ports.is_multi_plane() {
            shared.resolver.start();
        }
    }
}

struct Entry {
    plane: Arc<Plane>,
    /// Whether the link's speed has been read since it last changed.
    measured: bool,
}

struct Registry {
    entries: KVec<Entry>,
    interfaces: Interfaces,
}

impl Registry {
    fn position(&self, matches: impl Fn(&Plane) -> bool) -> Result<usize> {
        self.entries
            .iter()
            .position(|entry| matches(&entry.plane))
            .ok_or(ENOENT)
    }

    fn position_of(&self, ports: &Ports, index: u8) -> Result<usize> {
        self.position(|plane| ptr::eq(&*plane.ports, ports) && plane.index == index)
    }

    /// The planes that are `netdev`, or lie below it.
    fn below<'a>(&'a self, netdev: &'a NetDevice) -> impl Iterator<Item = &'a Plane> {
        let planes = self.entries.iter().map(|entry| &*entry.plane);
        planes.filter(move |plane| {
            *plane.netdev == *netdev || plane.netdev.is_below(netdev, &rcu::read_lock())
        })
    }

    fn announce_below(&self, netdev: &NetDevice) {
        self.below(netdev).for_each(announce);
    }

    fn update_interfaces(&mut self) {
        let planes = self.entries.iter().map(|entry| &entry.plane);
        self.interfaces.update(planes);
    }

    /// The caller updates the interfaces if this fails.
    fn add(&mut self, ports: &Arc<Ports>, netdev: &NetDevice, namespace: Namespace) -> Result {
        let client = ports.client.lock().clone().ok_or(ENODEV)?;
        if self.position(|plane| *plane.netdev == *netdev).is_ok() {
            return Err(EEXIST);
        }
        if (ports.home(&rcu::read_lock())).is_some_and(|home| home.namespace != namespace) {
            return Err(EXDEV);
        }
        let index = ports.present().trailing_ones() as usize;
        let slot = ports.planes.get(index).ok_or_else(|| {
            pr_warn!("a device has at most {MAX_PLANES} planes\n");
            ENOSPC
        })?;
        let network = self.interfaces.listen(netdev, ports.services())?;
        let plane = Plane {
            index: index as u8,
            netns: network.netns,
            netdev: netdev.into(),
            mbps: Atomic::new(0),
            ports: ports.clone(),
            client,
        };
        let plane = Arc::new(plane, GFP_KERNEL)?;
        let entry = Entry {
            plane: plane.clone(),
            measured: false,
        };
        self.entries.push(entry, GFP_KERNEL)?;
        self.update_interfaces();
        if !self.interfaces.contains(netdev) {
            self.entries.pop();
            return Err(ENOMEM);
        }

        if ports.present() == 0 {
            ports.home.replace(Some(network));
        }
        slot.replace(Some(plane));
        self.link_changed(self.entries.len() - 1);
        Ok(())
    }

    fn link_changed(&mut self, position: usize) {
        let entry = &mut self.entries[position];
        entry.measured = false;
        if let Some(shared) = SHARED.get(&rcu::read_lock()) {
            shared.measure.schedule();
        }
        announce(&entry.plane);
    }

    /// Takes a plane out, and waits until the data path has let go of it.
    fn remove(&mut self, position: usize) -> Result<Arc<Plane>> {
        let Entry { plane, .. } = self.entries.remove(position)?;
        let ports = &plane.ports;
        ports.planes[usize::from(plane.index)].replace(None);
        if self.position(|it| Arc::ptr_eq(&it.ports, ports)).is_err() {
            ports.home.replace(None);
        }
        self.update_interfaces();
        Ok(plane)
    }
}

/// The changes to a device's planes. All of them sleep.
impl Ports {
    /// Adds `netdev` as the lowest free plane. Takes the RTNL.
    ///
    /// Fails with `EEXIST` if it is a plane of any device, `EXDEV` if it is in another namespace
    /// than the other planes, and `ENOSPC` if there are too many.
    pub(crate) fn add_plane(self: &Arc<Self>, netdev: &NetDevice) -> Result {
        netdev.with_namespace(|namespace| {
            with_registry(|registry| {
                registry.add(self, netdev, namespace).inspect_err(|_| {
                    registry.update_interfaces();
                })
            })
        })
    }

    /// Removes a plane. Fails with `EBUSY` for the last.
    pub(crate) fn remove_plane(&self, index: u8) -> Result {
        with_registry(|registry| {
            let position = registry.position_of(self, index)?;
            if self.present().is_power_of_two() {
                return Err(EBUSY);
            }
            announce(&*registry.remove(position)?);
            Ok(())
        })
    }

    /// Stops or resumes sending data on a plane. It goes on receiving (7.5.1).
    pub(crate) fn set_drained(&self, index: u8, drained: bool) -> Result {
        with_registry(|registry| {
            let position = registry.position_of(self, index)?;
            let others = self.drained.load(Relaxed) & !(1 << index);
            self.drained
                .store(others | (u32::from(drained) << index), Relaxed);
            announce(&registry.entries[position].plane);
            Ok(())
        })
    }

    /// Takes on the settings of the network, with RoCEv2's port if `roce`, or fails and keeps the
    /// old. Only the planes can make it fail: a container that uses a UDP port otherwise goes without.
    pub(crate) fn configure(&self, settings: &Settings, roce: bool) -> Result {
        with_registry(|registry| {
            let services = Services {
                udp_port: settings.udp_port as u16,
                roce,
                psp: settings.is_encrypted(),
                ether_type: settings.framing().ether_type(),
            };
            let result = (0..MAX_PLANES as u8)
                .filter_map(|plane| self.netdev(plane))
                .try_for_each(|it| registry.interfaces.listen(&it, services).map(drop));
            let was_encrypted = self.is_encrypted();
            if result.is_ok() {
                self.apply(settings, roce);
            }
            if self.is_encrypted() != was_encrypted {
                // Connections take up the new encapsulation, and nothing goes on in the old.
                self.refresh();
                metaroce_abstractions::net::synchronize();
            }
            registry.update_interfaces();
            result
        })
    }

    /// Removes every plane and every key, and lets go of the client, which is not called again.
    pub(crate) fn close(&self) {
        let mut client = None;
        // Without a registry there is no plane either.
        let _ = with_registry(|registry| {
            client = self.client.lock().take();
            while let Ok(position) = registry.position(|plane| ptr::eq(&*plane.ports, self)) {
                registry.remove(position)?;
            }
            self.refresh();
            Ok(())
        });
        self.psp.stop();
        drop(client);
    }
}
