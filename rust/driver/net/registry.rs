// SPDX-License-Identifier: GPL-2.0

//! Every plane of every device: adding and removing them, and opening the listeners they need.

use super::{
    demux::Demux,
    network::Network,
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
        DeviceEvent,
        EthernetListener,
        Namespace,
        NetDevice,
        Notifier,
        UdpListener, //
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
}

/// The module's hold on the network stack. It must outlive every device.
pub(crate) struct Stack {
    _notifier: Pin<KBox<Notifier>>,
}

impl Stack {
    /// Starts following netdevs.
    pub(crate) fn new() -> Result<Self> {
        let shared = pin_init!(Shared {
            registry <- new_mutex!(Registry::default(), "Shared::registry"),
            measure <- Work::new(Context::Process),
        });
        let shared: Arc<Shared> = Arc::pin_init(shared, GFP_KERNEL)?;
        let notifier = KBox::pin_init(Notifier::new(netdev_event), GFP_KERNEL)?;
        shared.measure.attach(shared.clone(), measure)?;
        SHARED.replace(Some(shared));
        Ok(Self {
            _notifier: notifier,
        })
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if let Some(shared) = SHARED.replace(None) {
            shared.measure.shutdown();
        }
    }
}

fn with_registry<R>(act: impl FnOnce(&mut Registry) -> Result<R>) -> Result<R> {
    let shared = SHARED.get(&rcu::read_lock()).map(Arc::from).ok_or(ENODEV)?;
    let mut registry = shared.registry.lock();
    act(&mut registry)
}

fn netdev_event(netdev: &NetDevice, event: DeviceEvent) {
    // Most netdevs are no plane, and that is the only failure.
    let _ = with_registry(|registry| {
        let position = registry.position(|plane| *plane.netdev == *netdev)?;
        match event {
            DeviceEvent::Changed => registry.link_changed(position),
            DeviceEvent::Removed => announce(&*registry.remove(position)?),
        }
        Ok(())
    });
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
}

/// What a listener receives.
#[derive(Clone, Copy, PartialEq)]
enum Service {
    UdpPort(u16),
    EtherType(u16),
}

/// The services of a device. Datagram queue pairs use UDP whatever the encapsulation.
fn services(udp_port: u16, ether_type: Option<u16>) -> impl Iterator<Item = Service> {
    [
        Some(Service::UdpPort(udp_port)),
        ether_type.map(Service::EtherType),
    ]
    .into_iter()
    .flatten()
}

/// An open service of a namespace, which its devices share.
struct Listener {
    network: Arc<Network>,
    service: Service,
    _udp: Option<UdpListener<Demux>>,
    _ethernet: Option<Pin<KBox<EthernetListener<Demux>>>>,
}

impl Listener {
    fn open(network: &Arc<Network>, service: Service) -> Result<Self> {
        let (namespace, demux) = (&network.namespace, &network.demux);
        let (udp, ethernet) = match service {
            Service::UdpPort(port) => {
                let listener = UdpListener::new(namespace, port, demux)
                    .inspect_err(|error| pr_warn!("cannot open UDP port {port}: {error:?}\n"))?;
                (Some(listener), None)
            }
            Service::EtherType(ether_type) => {
                let listener = EthernetListener::new(namespace, ether_type, demux);
                (None, Some(KBox::pin_init(listener, GFP_KERNEL)?))
            }
        };
        Ok(Self {
            network: network.clone(),
            service,
            _udp: udp,
            _ethernet: ethernet,
        })
    }

    fn serves(&self, network: &Arc<Network>, service: Service) -> bool {
        Arc::ptr_eq(&self.network, network) && self.service == service
    }
}

struct Entry {
    plane: Arc<Plane>,
    network: Arc<Network>,
    /// Whether the link's speed has been read since it last changed.
    measured: bool,
}

#[derive(Default)]
struct Registry {
    entries: KVec<Entry>,
    listeners: KVec<Listener>,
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

    fn network_of(&self, ports: &Ports) -> Option<Arc<Network>> {
        let entry = self
            .entries
            .iter()
            .find(|entry| ptr::eq(&*entry.plane.ports, ports))?;
        Some(entry.network.clone())
    }

    fn listen(&mut self, network: &Arc<Network>, wanted: impl Iterator<Item = Service>) -> Result {
        for service in wanted {
            if !self
                .listeners
                .iter()
                .any(|listener| listener.serves(network, service))
            {
                self.listeners
                    .push(Listener::open(network, service)?, GFP_KERNEL)?;
            }
        }
        Ok(())
    }

    fn close_unused_listeners(&mut self) {
        self.listeners.retain(|listener| {
            self.entries.iter().any(|Entry { plane, network, .. }| {
                services(plane.ports.udp_port(), plane.ports.ether_type())
                    .any(|service| listener.serves(network, service))
            })
        });
    }

    fn add(&mut self, ports: &Arc<Ports>, netdev: &NetDevice, namespace: Namespace) -> Result {
        let client = ports.client.lock().clone().ok_or(ENODEV)?;
        if self.position(|plane| *plane.netdev == *netdev).is_ok() {
            return Err(EEXIST);
        }
        if self
            .network_of(ports)
            .is_some_and(|network| network.namespace != namespace)
        {
            return Err(EXDEV);
        }
        let index = ports.present().trailing_ones() as usize;
        let slot = ports.planes.get(index).ok_or_else(|| {
            pr_warn!("a device has at most {MAX_PLANES} planes\n");
            ENOSPC
        })?;
        let network = match self
            .entries
            .iter()
            .find(|entry| entry.network.namespace == namespace)
        {
            Some(entry) => entry.network.clone(),
            None => Network::new(namespace)?,
        };
        let plane = Plane {
            index: index as u8,
            ifindex: netdev.index(),
            netdev: netdev.into(),
            mbps: Atomic::new(0),
            ports: ports.clone(),
            client,
        };
        let plane = Arc::new(plane, GFP_KERNEL)?;
        self.entries.reserve(1, GFP_KERNEL)?;
        self.listen(&network, services(ports.udp_port(), ports.ether_type()))?;
        network.demux.planes.publish(plane.ifindex, plane.clone())?;

        if ports.present() == 0 {
            ports.network.replace(Some(network.clone()));
        }
        slot.replace(Some(plane.clone()));
        let entry = Entry {
            plane: plane.clone(),
            network,
            measured: false,
        };
        self.entries.push(entry, GFP_KERNEL)?;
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
        let Entry { plane, network, .. } = self.entries.remove(position)?;
        network.demux.planes.remove(plane.ifindex);
        plane.ports.planes[usize::from(plane.index)].replace(None);
        if self.network_of(&plane.ports).is_none() {
            plane.ports.network.replace(None);
        }
        self.close_unused_listeners();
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
                    registry.close_unused_listeners();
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

    /// Takes on the UDP port, the encapsulation and the other settings of the network, or fails and keeps the old.
    pub(crate) fn configure(&self, settings: &Settings) -> Result {
        with_registry(|registry| {
            let wanted = services(settings.udp_port as u16, settings.framing().ether_type());
            let network = registry.network_of(self);
            let result = network.map_or(Ok(()), |network| registry.listen(&network, wanted));
            if result.is_ok() {
                self.apply(settings);
            }
            registry.close_unused_listeners();
            result
        })
    }

    /// Removes every plane and lets go of the client, which is not called again.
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
        drop(client);
    }
}
