//! A line chart over the training steps, in SVG coordinates.

use serde::Serialize;

/// The plot's bounds, within the page's `viewBox`.
const LEFT: f64 = 48.0;
const RIGHT: f64 = 328.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 160.0;

/// A step and its value.
pub type Point = (f64, f64);

#[derive(Serialize)]
pub(super) struct Chart {
    title: &'static str,
    /// Each line's points, as an SVG polyline takes them.
    lines: Vec<String>,
    dots: Vec<[f64; 2]>,
    /// Each tick's position and label.
    x_ticks: Vec<(f64, String)>,
    y_ticks: Vec<(f64, String)>,
}

impl Chart {
    /// `None` if the line has no points.
    pub fn new(title: &'static str, line: &[Point], dots: &[Point]) -> Option<Self> {
        Self::of_lines(title, &[line], dots)
    }

    /// A chart with both axes from zero, or `None` if no line has a point.
    pub fn of_lines(title: &'static str, lines: &[&[Point]], dots: &[Point]) -> Option<Self> {
        let on_lines = || lines.iter().copied().flatten();
        on_lines().next()?;
        let last_step = on_lines().chain(dots).map(|point| point.0).fold(1.0, f64::max);
        let highest = on_lines().chain(dots).map(|point| point.1).fold(1e-12, f64::max);
        let (x_unit, y_unit) = (round_unit(last_step).max(1.0), round_unit(highest));
        let y_units = (highest / y_unit - 1e-9).ceil();
        let x = |step: f64| (LEFT + (RIGHT - LEFT) * step / last_step).round();
        let y = |value: f64| (10.0 * (BOTTOM - (BOTTOM - TOP) * value / (y_units * y_unit))).round() / 10.0;
        let ticks = |unit: f64, count: f64| (0..=count as usize).map(move |tick| tick as f64 * unit);
        let polyline = |line: &&[Point]| {
            line.iter().map(|&(step, value)| format!("{},{} ", x(step), y(value))).collect()
        };
        Some(Self {
            title,
            lines: lines.iter().map(polyline).collect(),
            dots: dots.iter().map(|&(step, value)| [x(step), y(value)]).collect(),
            x_ticks: ticks(x_unit, last_step / x_unit).map(|step| (x(step), label(step))).collect(),
            y_ticks: ticks(y_unit, y_units).map(|value| (y(value), label(value))).collect(),
        })
    }
}

/// The tick spacing: 1, 2 or 5 times a power of ten, such that at most five reach `highest`.
fn round_unit(highest: f64) -> f64 {
    let power = 10f64.powf((highest / 5.0).log10().floor());
    [1.0, 2.0, 5.0]
        .map(|digit| digit * power)
        .into_iter()
        .find(|unit| 5.0 * unit >= highest)
        .unwrap_or(10.0 * power)
}

fn label(value: f64) -> String {
    // Print as f32, which hides the rounding error of adding tenths.
    if value != 0.0 && value < 0.01 { format!("{:e}", value as f32) } else { (value as f32).to_string() }
}
