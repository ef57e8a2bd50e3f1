// SPDX-License-Identifier: GPL-2.0

//! One plot, as SVG that needs nothing else.
//!
//! Lengths are in halves of a CSS pixel, because plotters rounds them to whole numbers.

mod axis;

pub(crate) use axis::{is_drawable, Axis};

use crate::{distinct, text::label, unit::Unit};
use anyhow::Result;
use plotters::{
    coord::{ranged1d::Ranged, Shift},
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

pub(crate) type Point = (f64, f64);
type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<Axis, Axis>>;

const WIDTH: i32 = 980;
/// The height of the curves and their axes.
const HEIGHT: i32 = 430;
/// The room around the curves.
const LEFT: i32 = 150;
const RIGHT: i32 = 56;
const BOTTOM: i32 = 50;
/// The height of a line of text, and an estimate of the width of a character.
const LINE: i32 = 36;
const CHARACTER: i32 = 14;
/// The width of a curve's sample in the legend.
const SAMPLE: i32 = 36;
/// The lines of text that name events.
const MARK_LINES: usize = 3;

const INK: RGBColor = RGBColor(0x24, 0x29, 0x2f);
pub(crate) const GREY: RGBColor = RGBColor(0x6e, 0x77, 0x81);
pub(crate) const ALARM: RGBColor = RGBColor(0xcf, 0x22, 0x2e);

/// Okabe and Ito's colours, which stay apart for colour-blind readers, with brown for yellow.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x33, 0x33, 0x33),
    RGBColor(0x8c, 0x6d, 0x31),
];

/// The most curves that colour can tell apart.
pub(crate) const MOST_COLOURS: usize = COLOURS.len();

pub(crate) fn colour(index: usize) -> RGBColor {
    COLOURS[index % MOST_COLOURS]
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stroke {
    Line,
    /// One of many, or a reference.
    Thin,
    /// A line with a dot at each point.
    Dotted,
    /// The outline of an area of this opacity.
    Area(f64),
}

pub(crate) struct Curve {
    /// The legend shows each name once, and not the empty one.
    pub(crate) name: String,
    pub(crate) colour: RGBColor,
    pub(crate) stroke: Stroke,
    /// A value that is not a number breaks the line.
    pub(crate) points: Vec<Point>,
}

impl Curve {
    pub(crate) fn new(name: &str, colour: RGBColor, stroke: Stroke, points: Vec<Point>) -> Self {
        Self {
            name: label(name),
            colour,
            stroke,
            points,
        }
    }

    fn style(&self) -> ShapeStyle {
        match self.stroke {
            Stroke::Line | Stroke::Dotted => self.colour.stroke_width(3),
            Stroke::Thin => self.colour.mix(0.7).stroke_width(2),
            Stroke::Area(opacity) => self.colour.mix(opacity).filled(),
        }
    }

    fn draw(&self, chart: &Chart<'_, '_>) -> Result<()> {
        let (area, style) = (chart.plotting_area(), self.style());
        let parts = (self.points).split(|(x, y)| !is_drawable(*x) || !is_drawable(*y));
        for part in parts.filter(|part| !part.is_empty()) {
            // Most of a level stretch would only make the page larger.
            let height = |at: usize| part.get(at).map(|point| chart.backend_coord(point).1);
            let is_corner = |&at: &usize| {
                at == 0 || height(at - 1) != height(at) || height(at + 1) != height(at)
            };
            let corners = Vec::from_iter((0..part.len()).filter(is_corner).map(|at| part[at]));
            match self.stroke {
                Stroke::Area(_) => area.draw(&Polygon::new(corners, style))?,
                _ => area.draw(&PathElement::new(corners, style))?,
            }
            if self.stroke == Stroke::Dotted || part.len() == 1 {
                for point in part {
                    area.draw(&Circle::new(*point, 6, style.filled()))?;
                }
            }
        }
        Ok(())
    }
}

/// An event.
#[derive(Clone, PartialEq)]
pub(crate) struct Mark {
    pub(crate) at: f64,
    pub(crate) text: String,
}

pub(crate) struct Plot {
    title: String,
    x: Axis,
    y: Axis,
    curves: Vec<Curve>,
    /// In the order of `at`.
    marks: Vec<Mark>,
    /// It is twice as wide, and names its marks.
    pub(crate) is_wide: bool,
}

fn font(colour: RGBColor) -> TextStyle<'static> {
    let style = ("sans-serif", 31).into_font().color(&colour);
    style.pos(Pos::new(HPos::Left, VPos::Center))
}

fn text_width(text: &str) -> i32 {
    text.chars().count() as i32 * CHARACTER
}

impl Plot {
    /// A plot whose vertical axis is in `unit`, and starts at zero.
    pub(crate) fn new(title: &str, x: Axis, unit: Unit, mut curves: Vec<Curve>) -> Self {
        curves.retain(|curve| curve.points.iter().any(|(_, y)| is_drawable(*y)));
        let values = curves.iter().flat_map(|it| &it.points).map(|(_, y)| *y);
        Self {
            title: label(title),
            x,
            y: Axis::from_zero(unit, values, 1.06),
            curves,
            marks: Vec::new(),
            is_wide: false,
        }
    }

    /// A plot over `seconds`.
    pub(crate) fn over_time(
        title: &str,
        (seconds, marks): (f64, &[Mark]),
        unit: Unit,
        curves: Vec<Curve>,
    ) -> Self {
        let x = Axis::from_zero(Unit::Seconds, [seconds].into_iter(), 1.0);
        let marks = marks.iter().filter(|it| (0.0..=seconds).contains(&it.at));
        Self {
            marks: marks.cloned().collect(),
            ..Self::new(title, x, unit, curves)
        }
    }

    /// A plot of the distributions of some `quantity`. Single values are drawn as bars instead.
    pub(crate) fn distributions(quantity: &str, unit: Unit, mut curves: Vec<Curve>) -> Self {
        curves.retain(|curve| !curve.points.is_empty());
        let values = Vec::from_iter(curves.iter().flat_map(|it| &it.points).map(|(x, _)| *x));
        if (curves.iter()).any(|it| it.points.iter().any(|(x, _)| *x != it.points[0].0)) {
            let title = format!("{quantity} (cumulative)");
            return Self::new(
                &title,
                Axis::spanning(unit, values.into_iter()),
                Unit::Share,
                curves,
            );
        }
        let count = curves.len() as f64;
        for (curve, at) in curves.iter_mut().zip(0u32..) {
            let (x, top) = (curve.points[0].0, (count - f64::from(at)) / (count + 0.3));
            let bottom = top - 0.7 / (count + 0.3);
            curve.points = vec![(0.0, top), (x, top), (x, bottom), (0.0, bottom)];
            curve.stroke = Stroke::Area(if curve.stroke == Stroke::Thin {
                0.4
            } else {
                1.0
            });
        }
        Self {
            y: Axis::blank(),
            ..Self::new(
                quantity,
                Axis::from_zero(unit, values.into_iter(), 1.06),
                unit,
                curves,
            )
        }
    }

    /// Makes the vertical axis reach 1, whatever the values.
    pub(crate) fn up_to_one(self) -> Self {
        Self {
            y: Axis::from_zero(Unit::Plain, [1.0].into_iter(), 1.06),
            ..self
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.curves.is_empty()
    }

    pub(crate) fn title(&self) -> &str {
        &self.title
    }

    fn width(&self) -> i32 {
        WIDTH * (1 + i32::from(self.is_wide))
    }

    /// The marks that lie far enough apart to be drawn, each with its distance from the left.
    fn spaced_marks(&self) -> Vec<(i32, &Mark)> {
        let place = |mark: &Mark| self.x.map(&mark.at, (LEFT, self.width() - RIGHT));
        let mut marks = Vec::from_iter(self.marks.iter().map(|mark| (place(mark), mark)));
        marks.dedup_by(|next, last| next.0 - last.0 < 8);
        marks
    }

    /// The names of those marks for which there is room, each with its left edge and its line.
    fn mark_names(&self) -> Vec<(String, (i32, i32))> {
        let mut ends = [0; MARK_LINES];
        let marks = self.spaced_marks().into_iter().filter(|_| self.is_wide);
        let placed = marks.filter_map(|(x, mark)| {
            let name = label(&mark.text);
            let width = text_width(&name);
            let left = (x - width / 2).min(self.width() - width).max(0);
            let line = ends.iter().position(|end| *end <= left)?;
            ends[line] = left + width + CHARACTER;
            Some((name, (left, line as i32)))
        });
        placed.collect()
    }

    /// The curves that the legend names, each with its left edge and its line.
    fn legend(&self) -> Vec<(&Curve, (i32, i32))> {
        let (mut left, mut line) = (LEFT, 0);
        let names = distinct(self.curves.iter().map(|curve| &curve.name));
        let placed = names.into_iter().filter_map(|name| {
            let curve = (self.curves.iter()).find(|it| it.name == *name && !name.is_empty())?;
            let width = SAMPLE + text_width(name) + 3 * CHARACTER;
            if left > LEFT && left + width > self.width() {
                (left, line) = (LEFT, line + 1);
            }
            left += width;
            Some((curve, (left - width, line)))
        });
        placed.collect()
    }

    fn draw_curves(&self, canvas: &Canvas<'_>, top: i32, bottom: i32) -> Result<()> {
        let mut chart = ChartBuilder::on(canvas)
            .margin_top(top)
            .margin_bottom(bottom)
            .margin_right(RIGHT)
            .x_label_area_size(BOTTOM)
            .y_label_area_size(LEFT)
            .build_cartesian_2d(self.x.clone(), self.y.clone())?;
        (chart.configure_mesh())
            .bold_line_style(GREY.mix(0.18).stroke_width(2))
            .axis_style(GREY.stroke_width(2))
            .set_all_tick_mark_size(7)
            .label_style(font(INK))
            .draw()?;
        for (x, _) in self.spaced_marks() {
            let line = [(x, top - 6), (x, top + HEIGHT - BOTTOM)];
            canvas.draw(&PathElement::new(line, ALARM.mix(0.6).stroke_width(2)))?;
        }
        self.curves.iter().try_for_each(|curve| curve.draw(&chart))
    }

    pub(crate) fn svg(&self) -> Result<String> {
        let (names, legend) = (self.mark_names(), self.legend());
        let name_lines = names.iter().map(|(_, at)| at.1 + 1).max().unwrap_or(0);
        let top = (2 + name_lines) * LINE;
        let bottom = legend.last().map_or(0, |(_, at)| at.1 + 1) * LINE + LINE / 2;

        let mut svg = String::new();
        let size = (self.width() as u32, (top + HEIGHT + bottom) as u32);
        let canvas = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        canvas.fill(&WHITE)?;
        let bold = TextStyle {
            font: ("sans-serif", 34, FontStyle::Bold).into_font(),
            ..font(INK)
        };
        canvas.draw_text(&self.title, &bold, (CHARACTER, LINE * 3 / 4))?;
        self.draw_curves(&canvas, top, bottom)?;
        for (name, (left, line)) in names {
            let centred = font(ALARM).pos(Pos::new(HPos::Center, VPos::Center));
            let at = (
                left + text_width(&name) / 2,
                top - line * LINE - LINE * 2 / 3,
            );
            canvas.draw_text(&name, &centred, at)?;
        }
        for (curve, (left, line)) in legend {
            let y = top + HEIGHT + line * LINE + LINE / 2;
            let half = match curve.stroke {
                Stroke::Line | Stroke::Dotted => 3,
                Stroke::Thin => 2,
                Stroke::Area(_) => 10,
            };
            let sample = [(left, y - half), (left + SAMPLE, y + half)];
            canvas.draw(&Rectangle::new(sample, curve.style().filled()))?;
            canvas.draw_text(&curve.name, &font(INK), (left + SAMPLE + 10, y))?;
        }
        canvas.present()?;
        drop(canvas);
        Ok(svg)
    }
}
