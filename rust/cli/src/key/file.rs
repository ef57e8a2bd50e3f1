// SPDX-License-Identifier: GPL-2.0

//! Key files, and their text in memory.

use super::KeyId;
use crate::system::configfs::Configfs;
use aes::Aes256;
use anyhow::{anyhow, ensure, Context, Result};
use cmac::{Cmac, Mac};
use metaroce_transport::psp::{HexKey, KeyFile, FINGERPRINT_INPUT, MASTER_KEY_LEN};
use rustix::rand::{getrandom, GetRandomFlags};
use std::{
    fmt::Write as _,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{chown, MetadataExt, OpenOptionsExt},
    path::Path,
};
use zeroize::Zeroizing;

/// Far more than two keys and their comments need. Buffers start with this much, so that growing
/// leaves no copy behind.
const MAX_SIZE: usize = 1 << 16;

/// The digits of a new master key.
pub fn random_key() -> Result<Zeroizing<String>> {
    let mut key = Zeroizing::new([0u8; MASTER_KEY_LEN]);
    let filled = getrandom(&mut key[..], GetRandomFlags::empty())?;
    ensure!(filled == key.len(), "the kernel gave too few random bytes");
    let mut digits = Zeroizing::new(String::with_capacity(2 * key.len()));
    key.iter()
        .try_for_each(|byte| write!(digits, "{byte:02x}"))?;
    Ok(digits)
}

pub fn hex_key(digits: &str) -> Result<HexKey<'_>> {
    HexKey::new(digits).context("a key is 64 hexadecimal digits")
}

fn cmac(key: HexKey<'_>, input: &[u8]) -> [u8; 16] {
    let mut bytes = Zeroizing::new([0; MASTER_KEY_LEN]);
    key.decode(&mut bytes);
    let mac = Cmac::<Aes256>::new((&*bytes).into()).chain_update(input);
    mac.finalize().into_bytes().into()
}

/// The text of a valid key file, without the user's comments. Dropping it wipes it.
pub struct KeyText(Zeroizing<String>);

impl KeyText {
    pub fn new(file: &KeyFile<'_>) -> Result<Self> {
        let mut text = Zeroizing::new(String::with_capacity(MAX_SIZE));
        file.write(&mut *text)?;
        Ok(Self(text))
    }

    /// Refuses a file that is malformed, or that anyone but its owner has access to.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let unreadable = || format!("cannot read {name}");
        let file = File::open(path).with_context(unreadable)?;
        let metadata = file.metadata().with_context(unreadable)?;
        ensure!(!metadata.is_dir(), "{name} is a directory");
        ensure!(
            metadata.mode() & 0o077 == 0,
            "other users have access to {name}: run `chmod 600 {name}`, and replace the key if they may have read it"
        );
        let mut bytes = Zeroizing::new(Vec::with_capacity(2 * MAX_SIZE));
        (file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes)).with_context(unreadable)?;
        ensure!(
            bytes.len() <= MAX_SIZE,
            "{name} is too large for a key file"
        );
        let text = Zeroizing::new(encoding_rs::UTF_8.decode(&bytes).0.into_owned());
        Self::new(&KeyFile::parse(&text).with_context(|| name.to_string())?)
    }

    pub fn parse(&self) -> Result<KeyFile<'_>> {
        Ok(KeyFile::parse(&self.0)?)
    }

    /// Its keys, as the module would show them.
    pub fn ids(&self) -> Result<Vec<KeyId>> {
        let file = self.parse()?;
        let id = |(number, key): (usize, Option<HexKey<'_>>)| {
            let mac = u128::from_be_bytes(cmac(key?, FINGERPRINT_INPUT));
            Some(KeyId {
                number,
                fingerprint: format!("{:016x}", mac >> u64::BITS),
                send: number == file.send,
            })
        };
        Ok(file.keys.into_iter().enumerate().filter_map(id).collect())
    }

    /// Gives it to the device or the profile that has `directory`.
    pub fn load(&self, configfs: &Configfs, directory: &str) -> Result<()> {
        let written = configfs.write_bytes(&format!("{directory}/key"), self.0.as_bytes());
        written.context("cannot load the keys")
    }

    /// Writes a new file. It leaves none behind if it fails.
    pub fn create(&self, path: &Path) -> Result<()> {
        let name = path.display();
        let mut options = File::options();
        let mut file = match options.write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Err(anyhow!("{name} exists already, and is left as it is"))
            }
            opened => opened.with_context(|| format!("cannot create {name}")),
        }?;
        let written = file
            .write_all(self.0.as_bytes())
            .and_then(|()| file.sync_all());
        (written.inspect_err(|_| drop(fs::remove_file(path))))
            .with_context(|| format!("cannot write {name}"))
    }

    /// Takes the place of a file in one step, and keeps its owner.
    pub fn replace(&self, path: &Path) -> Result<()> {
        let path = path.canonicalize()?;
        let old = path.metadata()?;
        let temporary = path.with_file_name(format!(".metaroce-{:016x}", fastrand::u64(..)));
        self.create(&temporary)?;
        let moved =
            chown(&temporary, Some(old.uid()), None).and_then(|()| fs::rename(&temporary, &path));
        (moved.inspect_err(|_| drop(fs::remove_file(&temporary))))
            .with_context(|| format!("cannot replace {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use metaroce_transport::{psp::Association, settings::Cipher};

    /// The example in PSP's specification.
    #[test]
    fn derivation_gives_the_published_key() {
        let master = "34448a064292601b11a0978f56a2d34cf3fc35ede1a6bc04f8db3e5243a2b0ca";
        let association = Association::new(0, Cipher::AesGcm128, 0x1234_5678);
        let blocks = association
            .derivation()
            .map(|it| cmac(hex_key(master).unwrap(), &it));
        let expected = 0x96c2_2dc7_9919_8090_b74b_70ae_468e_4e30_u128;
        assert_eq!(Vec::from_iter(blocks), [expected.to_be_bytes()]);
    }
}
