// SPDX-License-Identifier: GPL-2.0

//! The verbs of memory regions.

use super::{
    fast::FastRegion,
    keys::{
        Entry,
        Reservation, //
    },
    user::UserRegion,
};
use crate::{limits::Charge, memory::Pd};
use kernel::{
    prelude::*,
    sync::{
        rcu,
        Arc, //
    },
};
use metaroce_abstractions::{
    error::EOPNOTSUPP,
    rdma::{
        self,
        Access,
        DmaMemory,
        Pages,
        RegionChange,
        UserMemory, //
    },
    sync::RcuCell,
};

pub(crate) struct Region {
    /// Dropped first, so that the memory is released only when nothing accesses it.
    reservation: Reservation,
    entry: Arc<Entry>,
    _quota: Charge,
}

impl Region {
    /// Reserves a key, and publishes the entry that `entry` builds for it.
    fn new(pd: &Arc<Pd>, entry: impl FnOnce(u32) -> Result<Entry>) -> Result<Self> {
        let _quota = pd.mr_quota.take()?;
        let reservation = Reservation::new(pd)?;
        let entry = reservation.publish(entry(reservation.key())?)?;
        Ok(Self {
            reservation,
            entry,
            _quota,
        })
    }

    /// Returns the program's region, if that is what this is.
    fn user(&self) -> Option<Arc<UserRegion>> {
        match &*self.entry {
            Entry::User(cell) => cell.get(&rcu::read_lock()).map(Arc::from),
            _ => None,
        }
    }
}

impl<D: rdma::Operations<Pd = Pd>> rdma::MemoryRegion<D> for Region {
    fn register(pd: &Arc<Pd>, memory: UserMemory<'_>, access: Access) -> Result<Self> {
        Self::new(pd, |key| {
            let cell = RcuCell::new();
            cell.replace(Some(UserRegion::new(key, &memory, access)?));
            Ok(Entry::User(cell))
        })
    }

    fn create_dma(pd: &Arc<Pd>, memory: DmaMemory, access: Access) -> Result<Self> {
        // A remote key for it would open all of the host's memory to the network.
        if !Access::LOCAL_WRITE.contains(access) {
            return Err(EOPNOTSUPP);
        }
        Self::new(pd, |key| {
            Ok(Entry::Dma {
                key,
                access,
                memory,
            })
        })
    }

    fn create_fast(pd: &Arc<Pd>, max_pages: u32) -> Result<Self> {
        Self::new(pd, |_| {
            Ok(Entry::Fast(FastRegion::new(max_pages as usize)?))
        })
    }

    fn key(&self) -> u32 {
        self.reservation.key()
    }

    fn reregister(&mut self, change: RegionChange<'_, Pd>) -> Result {
        let old = self.user().ok_or(EINVAL)?;
        let access = change.access.unwrap_or(old.grant.access);
        let new = match &change.memory {
            Some(memory) => UserRegion::new(self.reservation.key(), memory, access)?,
            None => old.with_access(access)?,
        };
        // In the new domain the key stays empty until nothing more can fail.
        let moved = change.pd.map(|pd| -> Result<_> {
            let reservation = Reservation::with_key(pd, self.reservation.key())?;
            let entry = reservation.publish(Entry::User(RcuCell::new()))?;
            Ok((reservation, entry))
        });
        let moved = moved.transpose()?;
        old.retire()?;

        if let Some((reservation, entry)) = moved {
            self.reservation = reservation;
            self.entry = entry;
        }
        if let Entry::User(cell) = &*self.entry {
            drop(cell.replace(Some(new)));
        }
        Ok(())
    }

    fn map(&self, fill: impl FnOnce(&mut Pages) -> Result<u32>) -> Result<u32> {
        match &*self.entry {
            Entry::Fast(region) => fill(&mut region.next.lock()),
            _ => Err(EINVAL),
        }
    }

    fn retire(&self) -> Result {
        self.user().map_or(Ok(()), |region| region.retire())
    }
}
