// SPDX-License-Identifier: GPL-2.0

//! The verbs of memory regions.

use super::{
    keys::{
        Entry,
        Reservation, //
    },
    user::UserRegion,
};
use crate::{limits::Charge, memory::Pd};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use metaroce_abstractions::{
    rdma::{
        self,
        Access,
        FastRegion,
        RegionChange,
        UserMemory, //
    },
    sync::{
        CountedGuard,
        RcuCell,
        ReadGuard, //
    },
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
            Entry::User(cell) => cell.get(&CountedGuard::lock()).map(Arc::from),
            _ => None,
        }
    }
}

impl<D: rdma::Operations<Pd = Pd>> rdma::MemoryRegion<D> for Region {
    fn register(pd: &Arc<Pd>, memory: UserMemory<'_>, access: Access) -> Result<Self> {
        Self::new(pd, |key| {
            let cell = RcuCell::new();
            cell.replace(Some(UserRegion::new((pd, key), &memory, access)?));
            Ok(Entry::User(cell))
        })
    }

    fn create_fast(pd: &Arc<Pd>, region: Arc<FastRegion>) -> Result<Self> {
        Self::new(pd, |_| Ok(Entry::Fast(region)))
    }

    fn key(&self) -> u32 {
        self.reservation.key()
    }

    fn reregister(&mut self, change: RegionChange<'_, Pd>) -> Result {
        let old = self.user().ok_or(EINVAL)?;
        let access = change.access.unwrap_or(old.grant.access);
        let new = match &change.memory {
            Some(memory) => UserRegion::new(
                (self.reservation.pd(), self.reservation.key()),
                memory,
                access,
            )?,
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

    fn retire(&self) -> Result {
        self.user().map_or(Ok(()), |region| region.retire())
    }
}
