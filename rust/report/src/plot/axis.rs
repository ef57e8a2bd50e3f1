// SPDX-License-Identifier: GPL-2.0

//! The range of an axis, and its ticks.

use crate::{spread, text::label, unit::Unit};
use plotters::coord::{
    ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter},
    types::RangedCoordf64,
};
use std::ops::Range;

const MOST_TICKS: usize = 7;

/// Values that differ by this factor get a logarithmic axis.
const WIDE: f64 = 20.0;

/// No quantity comes near these, and the search for ticks need not end beyond them.
const TINY: f64 = 1e-12;
const HUGE: f64 = 1e24;

/// Whether a value has a place on an axis.
pub(crate) fn is_drawable(value: f64) -> bool {
    value.abs() < HUGE
}

/// The least and the greatest of those `values` that have one.
fn bounds(values: impl Iterator<Item = f64>) -> Option<(f64, f64)> {
    let pairs = values.filter(|it| is_drawable(*it)).map(|it| (it, it));
    pairs.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

#[derive(Clone)]
pub(crate) struct Axis {
    range: Range<f64>,
    is_logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    fn linear(unit: Unit, range: Range<f64>) -> Self {
        let ticks = RangedCoordf64::from(range.clone()).key_points(MOST_TICKS);
        Self {
            range,
            is_logarithmic: false,
            ticks: ticks.into_iter().map(|at| (at, unit.show(at))).collect(),
        }
    }

    /// An axis from 0 to 1, without ticks.
    pub(super) fn blank() -> Self {
        Self {
            range: 0.0..1.0,
            is_logarithmic: false,
            ticks: Vec::new(),
        }
    }

    /// An axis that holds zero and `values`, with `room` times their range.
    pub(crate) fn from_zero(unit: Unit, values: impl Iterator<Item = f64>, room: f64) -> Self {
        match bounds(values.chain([0.0])) {
            Some((low, high)) if high - low > TINY => Self::linear(unit, low * room..high * room),
            _ => Self {
                ticks: vec![(0.0, unit.show(0.0))],
                ..Self::blank()
            },
        }
    }

    /// An axis that holds just the positive `values`.
    pub(crate) fn spanning(unit: Unit, values: impl Iterator<Item = f64>) -> Self {
        let (low, high) = bounds(values.filter(|it| *it > TINY)).unwrap_or((1.0, 1.0));
        if high < low * WIDE {
            let room = (high - low).max(high) / 20.0;
            return Self::linear(unit, (low - room).max(0.0)..high + room);
        }
        let range = low / 1.2..high * 1.2;
        let decades = low.log10().floor() as i32..=high.log10().ceil() as i32;
        let ticks = |steps: &[f64]| {
            let all =
                (decades.clone()).flat_map(|it| steps.iter().map(move |x| x * 10f64.powi(it)));
            Vec::from_iter(all.filter(|at| range.contains(at)))
        };
        let ticks = match ticks(&[1.0, 2.0, 5.0]) {
            fine if fine.len() <= MOST_TICKS => fine,
            _ => ticks(&[1.0]),
        };
        Self {
            ticks: (spread(&ticks, MOST_TICKS).map(|at| (*at, unit.show(*at)))).collect(),
            is_logarithmic: true,
            range,
        }
    }

    /// An axis of named places.
    pub(crate) fn named(places: &[(f64, &str)]) -> Self {
        let (low, high) = bounds(places.iter().map(|(at, _)| *at)).unwrap_or_default();
        let room = if high > low { (high - low) / 25.0 } else { 1.0 };
        let named = places
            .iter()
            .step_by(places.len().div_ceil(MOST_TICKS + 1).max(1));
        Self {
            range: low - room..high + room,
            is_logarithmic: false,
            ticks: named.map(|(at, name)| (*at, label(name))).collect(),
        }
    }

    /// Where `value` lies, from 0 to 1.
    pub(super) fn share(&self, value: f64) -> f64 {
        let scale = |it: f64| {
            if self.is_logarithmic {
                it.max(TINY).ln()
            } else {
                it
            }
        };
        let (low, high) = (scale(self.range.start), scale(self.range.end));
        ((scale(value) - low) / (high - low)).clamp(0.0, 1.0)
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (first, last): (i32, i32)) -> i32 {
        first + (self.share(*value) * f64::from(last - first)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        match hint.weight().allow_light_points() {
            true => Vec::new(),
            false => self.ticks.iter().map(|(at, _)| *at).collect(),
        }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        let tick = self.ticks.iter().find(|(at, _)| at == value);
        tick.map(|(_, name)| name.clone()).unwrap_or_default()
    }
}
