//! Loads a run's model to talk to.

use std::path::PathBuf;

use anyhow::Result;

use crate::model::local::LocalModel;
use crate::run::Run;

impl Run {
    /// The base, decoded as the export is and up to `chat.max_tokens`, and the folder of the final adapter or of a
    /// checkpoint's, for [`LocalModel::with`].
    pub fn load_for_chat(&self, step: Option<usize>) -> Result<(LocalModel, PathBuf)> {
        let config = &self.config;
        let adapter = self.dir().adapter(step)?;
        let model = LocalModel::load(
            config,
            self.base()?,
            config.export.temperature,
            config.chat.max_tokens,
            &self.host,
        )?;
        Ok((model, adapter.dir))
    }
}
