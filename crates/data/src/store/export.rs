//! Exports the cleaned data set, for other trainers.

use tooltune_files::PendingFile;

use crate::{DataError, Prepared, Split};

impl Prepared {
    /// Writes OpenAI's JSONL, and returns its number of rows. With both splits in one file, the held-out rows
    /// are marked, and stay held out when the file is a source. Negatives that no setting asked for are left out.
    pub fn export(&self, file: &mut PendingFile, only: Option<Split>) -> Result<usize, DataError> {
        let mut rows = 0;
        for example in self.examples()? {
            let example = example?;
            let is_unasked = example.augmented.iter().any(|kind| self.summary.added.contains(kind));
            if is_unasked || example.is_earlier_turn() || only.is_some_and(|split| split != example.split) {
                continue;
            }
            let mark =
                if only.is_none() && example.split == Split::Holdout { r#""split":"holdout","# } else { "" };
            file.write(format!("{{{mark}{}\n", &example.json[1..]).as_bytes())?;
            rows += 1;
        }
        Ok(rows)
    }
}
