// SPDX-License-Identifier: GPL-2.0

//! The settings of a device or a profile (9.1, 10.2), as one table.

mod choice;
mod kind;

use core::fmt;
use Kind::{Choice, Decimal, Integer, Switch};

pub use choice::{CcAlgorithm, Cipher, Encryption, Framing, Protocols, SackMode};
pub use kind::{Kind, UNIT};

macro_rules! settings {
    ($($key:ident $name:ident: $scope:ident, $kind:expr, $default:expr, $help:literal;)*) => {
        /// A value for every setting. [`Settings::set`] keeps them within their ranges; a
        /// connection stays safe, if not useful, with any others.
        #[derive(Clone, Copy, Debug, Eq, PartialEq)]
        pub struct Settings {
            $(#[doc = $help] pub $name: u32,)*
        }

        /// Names a setting. Its discriminant is its index in [`Key::ALL`].
        #[derive(Clone, Copy, Debug, Eq, PartialEq)]
        pub enum Key {
            $(#[doc = $help] $key,)*
        }

        impl Key {
            /// Every setting.
            pub const ALL: &[Self] = &[$(Self::$key),*];

            /// Its name in configfs.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$key => stringify!($name),)*
                }
            }

            /// What it does.
            pub const fn help(self) -> &'static str {
                match self {
                    $(Self::$key => $help,)*
                }
            }

            /// The values that it takes.
            pub const fn kind(self) -> Kind {
                match self {
                    $(Self::$key => $kind,)*
                }
            }

            /// Where it can be set.
            pub const fn scope(self) -> Scope {
                match self {
                    $(Self::$key => Scope::$scope,)*
                }
            }
        }

        impl Settings {
            /// The defaults.
            pub const DEFAULT: Self = Self { $($name: $default),* };

            /// The stored value of a setting.
            pub const fn value(&self, key: Key) -> u32 {
                match key {
                    $(Key::$key => self.$name,)*
                }
            }

            /// The same, to change without any check.
            pub fn value_mut(&mut self, key: Key) -> &mut u32 {
                match key {
                    $(Key::$key => &mut self.$name,)*
                }
            }
        }
    };
}

settings! {
    Protocol protocol: Profile, Choice(Protocols::NAMES), Protocols::MetaRoce as u32,
        "The protocol. With `auto`, that is MetaRoCE for the peers that have it and RoCEv2 for the rest.";
    UdpPort udp_port: Device, Integer(1, 65535), 2766,
        "The UDP destination port of MetaRoCE.";
    Encapsulation encapsulation: Device, Choice(Framing::NAMES), Framing::Udp as u32,
        "What carries packets.";
    Encryption encryption: Device, Choice(Encryption::NAMES), Encryption::Off as u32,
        "With `psp`, the device encrypts every packet that it sends, and takes no others.";
    Cipher cipher: Device, Choice(Cipher::NAMES), Cipher::AesGcm128 as u32,
        "The cipher of the packets that it sends. It receives both.";
    DeviceHoldMib device_hold_mib: Device, Integer(0, 4096), 64,
        "The memory that all queue pairs together may fill with held packets.";
    TrimDscp trim_dscp: Device, Integer(0, 63), 0,
        "The DSCP that switches give to the packets that they trim. Zero is none.";
    SourceRoutes source_routes: Device, Integer(0, 16), 0,
        "Extension: the routes to each peer that firewall marks select. Zero is ordinary routing.";
    SourceRouteMark source_route_mark: Device, Integer(1, 0x7fff_ffff), 2766,
        "The firewall mark of the first source route. The others follow it.";
    DataDscp data_dscp: Profile, Integer(0, 63), 24,
        "The traffic class of data, unless the program gives one.";
    AckDscp ack_dscp: Profile, Integer(0, 63), 46,
        "The traffic class of acks.";

    TxFlows tx_flows: Profile, Integer(1, 256), 8,
        "The flows to send on each path, up to 256 in all. Their state is allocated as they are used.";
    RxFlows rx_flows: Profile, Integer(1, 256), 256,
        "The flows to accept. Their state is allocated as they appear.";
    AverageWindow average_window: Profile, Integer(1, 256), 8,
        "Another flow is activated when each could have a window of this many packets.";
    PortMigrationLimit port_migration_limit: Profile, Integer(0, 255), 1,
        "The new source ports that a silent flow tries before it leaves its path.";
    PortDebounceUs port_debounce_us: Profile, Integer(0, 10_000_000), 5000,
        "How long a peer's port stays unused after it was reported down.";

    RtoMinUs rto_min_us: Profile, Integer(10, 1_000_000), 2000,
        "The shortest retransmission timeout.";
    RtoMaxMs rto_max_ms: Profile, Integer(1, 2000), 200,
        "The longest retransmission timeout, unless the round trip is longer.";
    RtoOffsetUs rto_offset_us: Profile, Integer(0, 1_000_000), 1000,
        "Rho, which is added to the retransmission timeout.";
    RtoBurst rto_burst: Profile, Integer(0, 256), 1,
        "The packets to retransmit at a timeout. Zero is all.";
    RtoLinearRetries rto_linear_retries: Profile, Integer(0, 255), 3,
        "The timeouts in a row after which each doubles.";
    RtoEntropyRetries rto_entropy_retries: Profile, Integer(0, 255), 0,
        "The timeouts in a row that keep a flow's source port.";
    DefaultRttUs default_rtt_us: Profile, Integer(1, 1_000_000), 16_000,
        "The round-trip time assumed before one is measured.";
    RttGainQp rtt_gain_qp: Profile, Integer(0, 10), 4,
        "A queue pair's smoothed round-trip time takes in two to minus this power of each sample.";
    RttGainFlow rtt_gain_flow: Profile, Integer(0, 10), 3,
        "The same for a flow's.";
    MaxAckAge max_ack_age: Profile, Integer(2, 32767), 64,
        "The round trips after which an ack is discarded.";
    Sack sack: Profile, Choice(SackMode::NAMES), SackMode::Timed as u32,
        "When a gap causes retransmission. Only `timed` repeats one; the last two suit switches that spray.";
    SackTolerance sack_tolerance: Profile, Decimal(0, 1000), 500,
        "With `sack=delayed`, the part of a flow's window by which packets may be reordered.";
    EagerTail eager_tail: Profile, Switch, 1,
        "Whether an idle flow resends its last packet before the timeout.";

    QpTimeout qp_timeout: Profile, Integer(0, 31), 0,
        "The timeout, encoded as in verbs, of a queue pair that gives zero. Zero is none.";
    QpTimeoutMin qp_timeout_min: Profile, Integer(1, 31), 16,
        "A queue pair's timeout is raised to this.";
    WqeTimeoutMs wqe_timeout_ms: Profile, Integer(0, 86_400_000), 0,
        "How long a request may stay the oldest of its queue. Zero is for ever.";
    BrnrBackoff brnr_backoff: Profile, Integer(0, 15), 10,
        "The wait asked for when no receive is posted, as 5 us times two to this power. RC uses `min_rnr_timer` instead.";
    HrnrBackoff hrnr_backoff: Profile, Integer(0, 15), 10,
        "The same when a queue pair is not ready.";
    HrnrTimeoutMs hrnr_timeout_ms: Profile, Integer(0, 86_400_000), 0,
        "How long to wait for a peer that is not ready. Zero is as long as for a silent one.";
    ResponderReads responder_reads: Profile, Integer(1, 1024), 256,
        "The reads and atomics that a queue pair serves at once.";
    HoldPackets hold_packets: Profile, Integer(0, 4096), 1024,
        "The packets that a queue pair may hold so that writes take effect in order.";
    SendLast send_last: Profile, Switch, 1,
        "Whether a plain send ends with the Send Last opcode.";

    Cc cc: Profile, Choice(CcAlgorithm::NAMES), CcAlgorithm::Tolerant as u32,
        "The congestion control algorithm: one of these, or one that is loaded.";
    Epsilon epsilon: Profile, Decimal(1000, 100_000), 1000,
        "The packets by which the window grows in a round trip.";
    Beta beta: Profile, Decimal(125, 1000), 500,
        "The packets by which a congestion mark shrinks the window.";
    Lambda lambda: Profile, Decimal(125, 1000), 1000,
        "The packets by which a loss shrinks the window.";
    QwndMin qwnd_min: Profile, Integer(1, 256), 1,
        "The smallest window of a queue pair, in packets.";
    FwndMax fwnd_max: Profile, Integer(1, 256), 128,
        "The largest window of a flow.";
    SkipSlowFlows skip_slow_flows: Profile, Switch, 1,
        "Whether a flow that is slower than its queue pair leaves increases to the others.";
    InitialWindow initial_window: Profile, Integer(1, 65536), 32,
        "The window at which fast start ends.";
    FastStartBurst fast_start_burst: Profile, Integer(1, 256), 4,
        "The packets that fast start puts on one flow before it opens the next.";
    FastStartIdleMs fast_start_idle_ms: Profile, Integer(0, 86_400_000), 0,
        "The idle time after which fast start begins again. Zero is never.";
    TargetDelayUs target_delay_us: Profile, Integer(1, 1_000_000), 3000,
        "The queueing delay above which `tolerant` and `swift` reduce the window. `tolerant` adds to it for jitter.";

    RateHints rate_hints: Profile, Switch, 1,
        "Whether acks tell the sender its share of the link.";
    RateCapGbps rate_cap_gbps: Profile, Integer(0, 65535), 0,
        "The most that one queue pair is invited to send. Zero is the link's speed.";
    Gamma gamma: Profile, Decimal(1000, 2000), 1000,
        "The factor by which the window may exceed the peer's rate hint.";
    OmegaUs omega_us: Profile, Decimal(0, 100_000_000), 50_000,
        "The time added to the round trip when a rate hint becomes a window.";
    FwndFloor fwnd_floor: Profile, Integer(0, 256), 2,
        "The window below which a rate hint does not push the lowest flows.";

    SolicitedBit solicited_bit: Profile, Switch, 0,
        "Extension: carry the solicited flag even if the peer does not greet.";
    ReducingAtomics reducing_atomics: Profile, Switch, 0,
        "Extension: send and serve the atomics min, max, and, or, even if the peer does not greet.";
    Trimming trimming: Profile, Switch, 0,
        "Extension: send and act on trim notices even if the peer does not greet.";
}

/// The UDP destination port of RoCEv2.
pub const ROCE_PORT: u16 = 4791;

/// The UDP destination port of PSP.
pub const PSP_PORT: u16 = 1000;

/// The text of a profile's setting while the device's value applies.
pub const INHERIT: &str = "inherit";

/// The values by which a profile replaces its device's.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Overrides([Option<u32>; Key::ALL.len()]);

impl Overrides {
    /// No value is replaced.
    pub const NONE: Self = Self([None; Key::ALL.len()]);

    /// The profile's own value for `key`, if it has one.
    pub fn get(&self, key: Key) -> Option<u32> {
        *self.0.get(key as usize)?
    }

    /// Gives the profile its own value for `key`, or takes that away.
    pub fn set(&mut self, key: Key, value: Option<u32>) {
        if let Some(own) = self.0.get_mut(key as usize) {
            *own = value;
        }
    }
}

/// Where a setting can be set.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Scope {
    /// On a device only.
    Device,
    /// On a device and in its profiles.
    Profile,
}

/// Why a value was refused.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Invalid {
    /// It is not among this setting's values.
    Value(Key),
    /// It breaks this rule between two settings.
    Conflict(&'static str),
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(key) => write!(f, "{} takes {}", key.name(), key.kind()),
            Self::Conflict(rule) => f.write_str(rule),
        }
    }
}

impl core::error::Error for Invalid {}

impl Key {
    /// Finds a setting by its name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|key| key.name() == name)
    }

    /// The settings that a profile can have.
    pub fn of_profiles() -> impl Iterator<Item = Self> {
        let all = Self::ALL.iter().copied();
        all.filter(|key| key.scope() == Scope::Profile)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl Settings {
    /// The text of a setting.
    pub fn get(&self, key: Key) -> impl fmt::Display {
        key.kind().show(self.value(key))
    }

    /// Changes a setting, or refuses and changes nothing.
    pub fn set(&mut self, key: Key, text: &str) -> Result<(), Invalid> {
        let mut changed = *self;
        *changed.value_mut(key) = key.kind().parse(text).ok_or(Invalid::Value(key))?;
        changed.check()?;
        *self = changed;
        Ok(())
    }

    /// These settings under a profile.
    #[must_use]
    pub fn with(mut self, overrides: &Overrides) -> Self {
        for &key in Key::ALL {
            *self.value_mut(key) = overrides.get(key).unwrap_or(self.value(key));
        }
        self
    }

    /// Checks the rules that bind two settings.
    pub fn check(&self) -> Result<(), Invalid> {
        let broken = if self.udp_port == ROCE_PORT.into() {
            "udp_port must not be RoCEv2's"
        } else if self.udp_port == PSP_PORT.into() && self.is_encrypted() {
            "udp_port must not be PSP's while encryption is on"
        } else if self.protocols() != Protocols::MetaRoce && self.framing() != Framing::Udp {
            "protocol must be metaroce unless encapsulation is udp"
        } else if self.rto_min_us > self.rto_max_ms.saturating_mul(1000) {
            "rto_min_us must not exceed rto_max_ms"
        } else if self.max_ack_age.saturating_mul(self.fwnd_max) >= 1 << 15 {
            // Otherwise an ack could outlive half of the FSN space (4.2.3).
            "max_ack_age times fwnd_max must be below 32768"
        } else if self.qwnd_min > self.initial_window {
            "qwnd_min must not exceed initial_window"
        } else {
            return Ok(());
        };
        Err(Invalid::Conflict(broken))
    }

    /// The setting `protocol`.
    #[inline]
    pub fn protocols(&self) -> Protocols {
        Protocols::from_value(self.protocol)
    }

    /// The setting `encapsulation`.
    #[inline]
    pub fn framing(&self) -> Framing {
        Framing::from_value(self.encapsulation)
    }

    /// Whether the setting `encryption` is on.
    pub fn is_encrypted(&self) -> bool {
        Encryption::from_value(self.encryption) != Encryption::Off
    }

    /// The setting that keeps PSP from carrying anything, if there is one.
    pub fn obstacle_to_psp(&self) -> Option<Key> {
        if self.framing() != Framing::Udp {
            return Some(Key::Encapsulation);
        }
        (self.protocols() == Protocols::RoceV2).then_some(Key::Protocol)
    }

    /// Whether an ack's timestamp can show that a retransmission was lost.
    #[inline]
    pub(crate) fn sack_is_timed(&self) -> bool {
        SackMode::from_value(self.sack) == SackMode::Timed
    }

    /// How far behind the max FSN a gap must lie to count as a loss, if one ever does (4.6.1).
    #[inline]
    pub(crate) fn reordering(&self, window: u32) -> Option<u32> {
        match SackMode::from_value(self.sack) {
            SackMode::Timed | SackMode::Immediate => Some(0),
            SackMode::Delayed => Some(window.saturating_mul(self.sack_tolerance) / UNIT),
            SackMode::Off => None,
        }
    }
}
