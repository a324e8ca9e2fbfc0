//! Reads tools from what people have: a saved list, a log, an OpenAPI document or Python source.

pub(crate) mod listing;
mod log;
mod openapi;
mod python;
mod yaml;

use std::path::Path;

use serde_json::Value;
use tooltune_data::{read_json_rows, read_text};

use crate::catalog::ListedTool;
use crate::{AgentError, Catalog, Filter, Result};

/// A file's tools, and what was passed over.
#[derive(Default)]
struct Found {
    tools: Vec<ListedTool>,
    warnings: Vec<String>,
}

impl Found {
    fn catalog(self, filter: &Filter) -> Catalog {
        let mut catalog = Catalog::new(self.tools, filter);
        catalog.warnings.extend(self.warnings);
        catalog
    }
}

/// Reads a file of any kind that [`read_listing`] takes, or a log in any kind of file that `prepare` reads.
pub fn read_catalog(path: &Path, filter: &Filter) -> Result<Catalog> {
    let place = &path.display().to_string();
    let as_text = read_text(path).map_err(Into::into).and_then(|text| read_listing(&text, place, filter));
    as_text.or_else(|error| {
        let rows = Vec::from_iter(read_json_rows(path).into_iter().flatten().map(|row| row.value));
        if rows.iter().any(log::is_row) {
            Ok(read_items(&rows, place, filter)?.catalog(filter))
        } else {
            Err(error)
        }
    })
}

/// Reads the tools of a text, whose content tells its kind. Errors name `place`.
pub fn read_listing(text: &str, place: &str, filter: &Filter) -> Result<Catalog> {
    let invalid = |problem| AgentError::invalid(place, problem);
    let text = text.trim_start_matches('\u{feff}');
    let has_line =
        |openings: &[&str]| text.lines().any(|line| openings.iter().any(|opening| line.starts_with(opening)));
    let found = if has_line(&["openapi:", "swagger:", "\"openapi\": "]) && !text.trim_start().starts_with('{')
    {
        yaml::parse(text).and_then(|document| openapi::read(&document)).map_err(invalid)?
    } else if has_line(&["def ", "async def "]) {
        python::read(text).map_err(invalid)?
    } else {
        let (items, is_cut_short) = listing::items(text).map_err(invalid)?;
        let mut found = match &items[..] {
            [document] if openapi::is_document(document) => openapi::read(document).map_err(invalid)?,
            items => read_items(items, place, filter)?,
        };
        found.warnings.extend(is_cut_short.then(|| {
            format!("{place} ends in a `nextCursor`, so its server has more tools; --mcp gets them all")
        }));
        found
    };
    if found.tools.is_empty() {
        let reasons = found.warnings.iter().map(|warning| format!("; {warning}"));
        return Err(invalid(format!("it has no tools{}", String::from_iter(reasons))));
    }
    Ok(found.catalog(filter))
}

fn read_items(items: &[Value], place: &str, filter: &Filter) -> Result<Found> {
    if items.iter().any(log::is_row) { Ok(log::read(items)) } else { listing::read(items, place, filter) }
}
