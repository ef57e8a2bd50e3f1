// SPDX-License-Identifier: GPL-2.0

//! Sequence numbers against integers that do not wrap, and bitmaps against ordinary sets.

use std::collections::BTreeSet;

use fastrand::Rng;
use metaroce_transport::{Bitmap, Serial};

#[test]
fn serials_behave_as_integers_less_than_half_the_circle_apart() {
    let mut rng = Rng::with_seed(0);
    for start in 0..=u32::from(u16::MAX) {
        for steps in [0, 1, 255, 256, rng.u32(..1 << 15), (1 << 15) - 1] {
            let (earlier, later) = (Serial(start as u16), Serial((start + steps) as u16));
            assert_eq!(earlier.plus(steps), later);
            assert_eq!(later.since(earlier), steps);
            assert_eq!(earlier.before(later), steps > 0);
            assert!(!later.before(earlier));
            assert_eq!(later.previous().plus(1), later);
        }
    }
}

fn random_set(rng: &mut Rng) -> (Bitmap, BTreeSet<u32>) {
    let (solid, density) = (rng.u32(..2) * rng.u32(..300), rng.f32().powi(4));
    let members = (0..300).filter(|bit| *bit < solid || rng.f32() < density);
    let (mut bitmap, mut set) = (Bitmap::EMPTY, BTreeSet::from_iter(members));
    set.iter().for_each(|bit| bitmap.insert(*bit));
    set.retain(|bit| *bit < Bitmap::BITS);
    (bitmap, set)
}

#[test]
fn bitmaps_behave_as_sets() {
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let (mut bitmap, mut set) = random_set(&mut rng);
        let (other, other_set) = random_set(&mut rng);
        let bit = rng.u32(..300);
        assert!(bitmap.members().eq(set.iter().copied()), "seed {seed}");
        assert_eq!(bitmap.is_empty(), set.is_empty());
        assert_eq!(bitmap.contains(bit), set.contains(&bit));
        assert_eq!(bitmap.first_from(bit), set.range(bit..).next().copied());
        assert_eq!(bitmap.end(), set.last().map_or(0, |last| last + 1));
        assert_eq!(Some(bitmap.first_gap()), (0..).find(|n| !set.contains(n)));
        assert!(bitmap.without(&other).members().eq(&set - &other_set));

        bitmap.remove(bit);
        set.remove(&bit);
        let steps = rng.u32(..300);
        bitmap.slide(steps);
        let slid = set.iter().filter_map(|bit| bit.checked_sub(steps));
        assert!(bitmap.members().eq(slid), "seed {seed}");
    }
}
