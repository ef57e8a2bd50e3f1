// SPDX-License-Identifier: GPL-2.0

//! Master keys: loading, replacing and showing them. Everything here may sleep.

use super::{
    session::Session,
    tenant::Tenant,
    Psp,
    TenantId, //
};
use crate::net::Prefix;
use core::fmt::Write;
use kernel::{
    prelude::*,
    sync::{
        rcu,
        Arc, //
    }, //
};
use metaroce_abstractions::{
    crypto::{
        with_secret,
        Cmac,
        Gcm, //
    },
    snapshot::Snapshots,
    sync::RcuCell, //
};
use metaroce_transport::{
    psp::{self, Association, HexKey, KeyFile, FINGERPRINT_INPUT},
    settings::Cipher,
};

pub(super) struct MasterKey {
    /// The top bit of its SPIs.
    pub(super) phase: usize,
    cmac: Cmac,
    fingerprint: [u8; 16],
    /// Missing while it is being replaced, or if that has failed.
    pub(super) session: RcuCell<Session>,
}

impl MasterKey {
    /// The key `digits`. If that is `old`, it keeps its session, and traffic notices nothing.
    fn load(digits: HexKey<'_>, phase: usize, old: Option<&Arc<Self>>) -> Result<Arc<Self>> {
        let cmac = with_secret(|key| {
            digits.decode(key);
            Cmac::new(key)
        })?;
        let mut fingerprint = [0; 16];
        cmac.compute(FINGERPRINT_INPUT, &mut fingerprint);
        if let Some(old) = old.filter(|old| old.fingerprint == fingerprint) {
            return Ok(old.clone());
        }
        let key = Self {
            phase,
            cmac,
            fingerprint,
            session: RcuCell::new(),
        };
        Ok(Arc::new(key, GFP_KERNEL)?)
    }

    /// Gives `gcm` the key of `association`.
    pub(super) fn derive(&self, association: Association, gcm: &mut Gcm) -> Result {
        with_secret(|key: &mut [u8; 32]| {
            for (input, part) in association.derivation().zip(key.chunks_exact_mut(16)) {
                self.cmac
                    .compute(&input, part.first_chunk_mut().ok_or(EINVAL)?);
            }
            gcm.set_key(key.get(..association.cipher.key_len()).ok_or(EINVAL)?)
        })
    }

    pub(super) fn current_session(&self) -> Option<Arc<Session>> {
        self.session.get(&rcu::read_lock()).map(Arc::from)
    }

    /// Starts another session, unless the present one is good for `cipher`.
    fn renew(&self, cipher: Cipher, snapshots: &Arc<Snapshots>) -> Result {
        if self.current_session().is_some_and(|it| it.serves(cipher)) {
            return Ok(());
        }
        // The new one must be younger than every packet that the old one takes.
        drop(self.session.replace(None));
        self.session
            .replace(Some(Session::new(self, cipher, snapshots)?));
        Ok(())
    }
}

/// A tenant's keys.
pub(super) struct Keyring {
    /// By phase.
    keys: [Option<Arc<MasterKey>>; 2],
    send: usize,
}

impl Keyring {
    fn load(
        file: &KeyFile<'_>,
        old: Option<&Self>,
        cipher: Cipher,
        snapshots: &Arc<Snapshots>,
    ) -> Result<Arc<Self>> {
        let mut keys = [None, None];
        for (phase, (slot, digits)) in keys.iter_mut().zip(file.keys).enumerate() {
            if let Some(digits) = digits {
                let old = old.and_then(|it| it.get(phase));
                slot.insert(MasterKey::load(digits, phase, old)?)
                    .renew(cipher, snapshots)?;
            }
        }
        let send = file.send;
        Ok(Arc::new(Self { keys, send }, GFP_KERNEL)?)
    }

    #[inline]
    fn get(&self, phase: usize) -> Option<&Arc<MasterKey>> {
        self.keys.get(phase)?.as_ref()
    }

    /// The key that `spi` is under.
    #[inline]
    pub(super) fn of(&self, spi: u32) -> Option<&Arc<MasterKey>> {
        self.get(psp::phase(spi))
    }

    /// The key to encrypt with.
    #[inline]
    pub(super) fn sending(&self) -> Option<&Arc<MasterKey>> {
        self.get(self.send)
    }
}

impl Tenant {
    pub(super) fn keyring(&self) -> Option<Arc<Keyring>> {
        self.keys.get(&rcu::read_lock()).map(Arc::from)
    }
}

impl Psp {
    /// Replaces the keys of `id` by those of `file`, or fails and changes nothing. A profile that is
    /// no tenant yet becomes one, with `prefixes`.
    pub(crate) fn load(&self, id: TenantId, prefixes: &[Prefix], file: &KeyFile<'_>) -> Result {
        let cipher = self.changing.lock();
        let known = self.tenants.get(id);
        let old = known.as_ref().and_then(|it| it.keyring());
        let keys = Some(Keyring::load(
            file,
            old.as_deref(),
            *cipher,
            &self.snapshots,
        )?);
        if let Some(tenant) = known {
            tenant.keys.replace(keys);
        } else {
            let tenant = Tenant::new(id)?;
            tenant.set_prefixes(prefixes)?;
            tenant.keys.replace(keys);
            self.tenants.add(tenant)?;
        }
        self.reports.forget_mismatches();
        self.work.schedule();
        Ok(())
    }

    /// Wipes the keys of `id`. A tenant stays one, so its addresses fall back to no other key.
    pub(crate) fn unload(&self, id: TenantId) {
        let _changing = self.changing.lock();
        if let Some(tenant) = self.tenants.get(id) {
            tenant.keys.replace(None);
        }
    }

    /// Whether the device or any profile has a key.
    pub(crate) fn has_key(&self) -> bool {
        self.master_keys().next().is_some()
    }

    /// Writes a line for each key of `id`: its number, its fingerprint, and whether it is sent with.
    pub(crate) fn show_keys(&self, id: TenantId, out: &mut dyn Write) -> Result {
        let Some(tenant) = self.tenants.get(id) else {
            return Ok(writeln!(out, "{}", metaroce_transport::settings::INHERIT)?);
        };
        let Some(keyring) = tenant.keyring() else {
            return Ok(writeln!(out, "none")?);
        };
        for key in keyring.keys.iter().flatten() {
            let fingerprint = (u128::from_be_bytes(key.fingerprint) >> u64::BITS) as u64;
            let role = if key.phase == keyring.send {
                "send"
            } else {
                "receive"
            };
            writeln!(out, "{} {fingerprint:016x} {role}", key.phase)?;
        }
        Ok(())
    }

    /// Every key of every tenant.
    pub(super) fn master_keys(&self) -> impl Iterator<Item = Arc<MasterKey>> + '_ {
        let keyrings = self.tenants.iter().filter_map(|tenant| tenant.keyring());
        keyrings.flat_map(|keyring| keyring.keys.clone()).flatten()
    }

    /// Takes on the setting `cipher`.
    pub(crate) fn set_cipher(&self, cipher: Cipher) {
        *self.changing.lock() = cipher;
        self.renew_sessions();
    }

    /// Replaces the sessions that must not go on. A key for which that fails stays out of use, and
    /// the worker tries again.
    pub(super) fn renew_sessions(&self) {
        let cipher = self.changing.lock();
        for key in self.master_keys() {
            let _ = key.renew(*cipher, &self.snapshots);
        }
    }
}
