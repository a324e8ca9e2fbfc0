//! `report.html`: one file with no scripts, which fetches nothing.

mod chart;
mod curves;
mod misses;
mod side_by_side;

use minijinja::value::ViaDeserialize;
use minijinja::{AutoEscape, Environment, context};
use tooltune_data::Summary;

use crate::{Comparison, Evaluation};
pub use curves::{Curves, Step};
pub(crate) use misses::Misses;
pub use side_by_side::{ComparedCurve, ComparedScore, ComparedSuite, RunRecord, SideBySide};

/// The content of `report.html`. An empty section is left out.
#[derive(Default)]
pub struct Report {
    pub title: String,
    /// Names and values, shown under the title.
    pub facts: Vec<(String, String)>,
    pub curves: Curves,
    pub data: Option<Summary>,
    /// The evaluations, the newest last.
    pub evaluations: Vec<Evaluation>,
}

impl Report {
    pub fn to_html(&self) -> String {
        let Self { title, facts, curves, data, evaluations } = self;
        render(
            include_str!("page.html"),
            context!(title, facts, data, evaluations, charts => curves.charts()),
        )
    }
}

/// Fills in the body `page`, after the macros and the head of `frame.html`.
fn render(page: &str, values: minijinja::Value) -> String {
    let mut pages = Environment::new();
    pages.set_auto_escape_callback(|_| AutoEscape::Html);
    pages.add_filter("percent", |share: f64| format!("{:.1}", 100.0 * share));
    pages.add_filter("grouped", grouped);
    pages.add_filter("words", |name: String| name.replace('_', " "));
    pages.add_filter("verdict", |change: ViaDeserialize<Comparison>| change.verdict());
    pages.add_filter("shown_p", |change: ViaDeserialize<Comparison>| change.shown_p());
    pages.add_global("style", include_str!("style.css"));
    let whole = format!("{}{page}</body>\n</html>", include_str!("frame.html"));
    // A browser drops a NUL unseen, and it may be all that makes an answer wrong.
    pages.render_str(&whole, values).expect("the page fits its values").replace('\0', "␀")
}

/// Formats a number with thousands separators.
fn grouped(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}
