// SPDX-License-Identifier: GPL-2.0

//! Answers each line of standard input with a line. Bytes are hexadecimal, and numbers decimal.
//!
//! ```text
//! seal MASTER_KEY SPI VERSION PAYLOAD IV CRYPT_OFFSET    the packet
//! open MASTER_KEY SPI VERSION PACKET                     the payload
//! ```

use anyhow::{bail, Result};
use hex::FromHex;
use psp_security::{derive_psp_key, psp_decap_pdu, psp_encap_pdu, CryptoAlg, PktContext};

const NEXT_HEADER: u8 = 253;

fn answer(line: &str) -> Result<Vec<u8>> {
    let words = Vec::from_iter(line.split(' '));
    let [action, master, spi, version, bytes, ref rest @ ..] = words[..] else {
        bail!("too few words");
    };
    let cipher = match version {
        "0" => CryptoAlg::AesGcm128,
        _ => CryptoAlg::AesGcm256,
    };
    let (spi, bytes) = (spi.parse()?, hex::decode(bytes)?);
    let mut context = PktContext::new();
    context.key = derive_psp_key(spi, cipher, &[<[u8; 32]>::from_hex(master)?; 2]);
    context.psp_cfg.spi = spi;
    context.psp_cfg.crypto_alg = cipher;
    context.psp_cfg.include_vc = false;
    Ok(match (action, rest) {
        ("open", []) => psp_decap_pdu(&mut context, &bytes)?,
        ("seal", [iv, crypt_offset]) => {
            context.iv = iv.parse()?;
            context.psp_cfg.transport_crypt_off = crypt_offset.parse()?;
            psp_encap_pdu(&mut context, &bytes, NEXT_HEADER)?
        }
        _ => bail!("unknown request"),
    })
}

fn main() -> Result<()> {
    for line in std::io::stdin().lines() {
        println!("{}", hex::encode(answer(&line?)?));
    }
    Ok(())
}
