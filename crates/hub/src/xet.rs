//! Download of a large file by Xet, through hf-hub. Xet has hosts of its own, which many firewalls block.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientBuilder, RepoTypeAny};
use tokio::runtime::Builder;
use tokio::time::timeout;

use crate::http::Hub;
use crate::{Download, Kind, OnDownload};

/// Plain HTTP takes over after so long with no new byte, or after `HF_HUB_DOWNLOAD_TIMEOUT` if that is less.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// Tries to download the file's blob into the cache. A failure may leave its first part there.
pub(crate) fn try_download(hub: &Hub, commit: &str, file: &str, total: u64) {
    let Ok(runtime) = Builder::new_multi_thread().enable_all().build() else { return };
    let mut client = HFClientBuilder::new().endpoint(&hub.access.endpoint).cache_dir(&hub.access.cache);
    if let Some(token) = &hub.access.token {
        client = client.token(token);
    }
    let relay =
        Arc::new(ProgressRelay { file: file.to_owned(), done: 0.into(), total, to: hub.progress.clone() });
    runtime.block_on(async {
        let Ok(client) = client.build() else { return };
        let (owner, name) = hf_hub::split_id(&hub.id);
        let kind = if hub.kind == Kind::Model { RepoTypeAny::Model } else { RepoTypeAny::Dataset };
        let repo = client.repository(kind, owner, name);
        let mut download =
            Box::pin(repo.download_file().filename(file).revision(commit).progress(relay.clone()).send());
        let mut seen = 0;
        while timeout(hub.access.timeout.min(LONGEST_SILENCE), &mut download).await.is_err()
            && relay.done.load(Relaxed) > seen
        {
            seen = relay.done.load(Relaxed);
        }
    });
    runtime.shutdown_background();
}

/// Forwards all progress reports but the last, which waits until the file is in place.
struct ProgressRelay {
    file: String,
    done: AtomicU64,
    total: u64,
    to: OnDownload,
}

impl ProgressHandler for ProgressRelay {
    fn on_progress(&self, event: &ProgressEvent) {
        if let &ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed: done, .. }) =
            event
        {
            self.done.store(done, Relaxed);
            if done < self.total {
                (self.to)(Download::Bytes { file: self.file.clone(), done, total: self.total });
            }
        }
    }
}
