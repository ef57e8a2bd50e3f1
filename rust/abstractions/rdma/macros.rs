// SPDX-License-Identifier: GPL-2.0

//! Typed views of C enumerations and flags.

/// Defines an enumeration with the values of a C one, and a checked conversion to it.
macro_rules! c_enum {
    (
        $(#[$meta:meta])*
        pub enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $value:expr,)+ }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Eq, PartialEq)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$variant_meta])* $variant = $value as u8,)+
        }

        $(kernel::static_assert!($value <= 0xff);)+

        impl $name {
            /// Returns the variant that has the C value `raw`.
            #[inline]
            pub const fn from_raw(raw: u32) -> Option<Self> {
                $(if raw == $value {
                    return Some(Self::$variant);
                })+
                None
            }
        }
    };
}

/// Defines a set of flags with the values of C ones.
///
/// Unlike those of [`kernel::impl_flags`], the sets can be built in constants and from raw bits.
macro_rules! c_flags {
    (
        $(#[$meta:meta])*
        pub struct $name:ident($bits:ty) { $($(#[$flag_meta:meta])* $flag:ident = $value:expr,)+ }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
        pub struct $name($bits);

        impl $name {
            $($(#[$flag_meta])* pub const $flag: Self = Self($value as $bits);)+

            /// The empty set.
            pub const NONE: Self = Self(0);

            /// Returns the set with these C bits, if all of them are known.
            #[inline]
            pub const fn from_bits(bits: $bits) -> Option<Self> {
                if bits & !(0 $(| Self::$flag.0)+) == 0 {
                    Some(Self(bits))
                } else {
                    None
                }
            }

            /// Returns the C bits.
            #[inline]
            pub const fn bits(self) -> $bits {
                self.0
            }

            /// Returns the flags that are in either set.
            #[inline]
            pub const fn union(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }

            /// Tells whether all of `other` is in the set.
            #[inline]
            pub const fn contains(self, other: Self) -> bool {
                self.0 & other.0 == other.0
            }

            /// Tells whether any of `other` is in the set.
            #[inline]
            pub const fn intersects(self, other: Self) -> bool {
                self.0 & other.0 != 0
            }
        }

        impl core::ops::BitOr for $name {
            type Output = Self;

            #[inline]
            fn bitor(self, other: Self) -> Self {
                self.union(other)
            }
        }
    };
}
