// SPDX-License-Identifier: GPL-2.0

//! The constants of `uapi/rdma/metaroce-abi.h` that the command needs.

pub const ABI_VERSION: u64 = 3;
pub const DRIVER_ID: u64 = 0x4d52;
pub const PROFILE_NAME_SIZE: usize = 32;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_are_the_headers() {
        let header = include_str!("../../../uapi/rdma/metaroce-abi.h");
        for definition in [
            format!("ABI_VERSION {ABI_VERSION}"),
            format!("DRIVER_ID {DRIVER_ID:#x}"),
            format!("PROFILE_NAME_SIZE {PROFILE_NAME_SIZE}"),
        ] {
            assert!(
                header.contains(&format!("#define METAROCE_{definition}\n")),
                "{definition}"
            );
        }
    }
}
