// SPDX-License-Identifier: GPL-2.0

//! The settings that take one of several words. Each word and its variant are listed together.

macro_rules! choice {
    ($(#[$doc:meta])* $type:ident { $($(#[$meta:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
        pub enum $type {
            $($(#[$meta])* $variant,)*
        }

        impl $type {
            pub(crate) const NAMES: &[&str] = &[$($word),*];

            /// The variant that is stored as `value`.
            #[inline]
            pub fn from_value(value: u32) -> Self {
                match value {
                    $(value if value == Self::$variant as u32 => Self::$variant,)*
                    _ => Self::default(),
                }
            }
        }
    };
}

choice! {
    /// The protocols that may be spoken with a peer.
    Protocols {
        /// MetaRoCE alone.
        #[default]
        MetaRoce = "metaroce",
        /// RoCEv2 alone.
        RoceV2 = "rocev2",
        /// MetaRoCE if the peer has it, and otherwise RoCEv2.
        Auto = "auto",
    }
}

choice! {
    /// What carries packets.
    Framing {
        /// UDP, over IPv4 or IPv6.
        #[default]
        Udp = "udp",
        /// Ethernet itself.
        Ethernet = "ethernet",
        /// Ethernet and an ESUN header.
        Esun = "esun",
    }
}

choice! {
    /// What protects packets.
    Encryption {
        /// Nothing.
        #[default]
        Off = "off",
        /// PSP.
        Psp = "psp",
    }
}

choice! {
    /// The cipher of a version of PSP.
    Cipher {
        /// That of version 0.
        #[default]
        AesGcm128 = "aes-gcm-128",
        /// That of version 1.
        AesGcm256 = "aes-gcm-256",
    }
}

choice! {
    /// When a gap in a selective ack causes a retransmission (4.6.1).
    SackMode {
        /// At once, and again when an ack's timestamp shows that the retransmission was lost.
        #[default]
        Timed = "timed",
        /// At once, and only once.
        Immediate = "immediate",
        /// When it lies `sack_tolerance` behind the max FSN.
        Delayed = "delayed",
        /// Never.
        Off = "off",
    }
}

choice! {
    /// A congestion control algorithm that is built in.
    CcAlgorithm {
        /// The one that tells random loss from congestion.
        #[default]
        Tolerant = "tolerant",
        /// The specification's.
        Baseline = "baseline",
        /// Swift.
        Swift = "swift",
    }
}
