use std::io;
use std::path::{Path, PathBuf};

use crate::Kind;

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("there is no file or folder `{spec}`, and that is not a hub id either (those read `owner/name`)")]
    NoSuchPath { spec: String },

    #[error("`{spec}` is a file; name the folder that holds the {kind}")]
    NotAFolder { kind: Kind, spec: String },

    #[error(
        "there is no folder `{id}`, and the hub shows us no {kind} of that name; check the spelling. \
         If it is private or gated, get access or accept its licence on its page, and set HF_TOKEN \
         to a valid token that may read it"
    )]
    NoSuchRepo { kind: Kind, id: String },

    #[error("the {kind} `{id}` has no branch, tag or commit `{revision}`")]
    NoSuchRevision { kind: Kind, id: String, revision: String },

    #[error("`{repo}` has no file `{file}`")]
    NoSuchFile { repo: String, file: String },

    #[error(
        "the {kind} `{id}` is gated ({message}). To get it:\n  \
         1. sign in and accept its licence at {page}\n  \
         2. make a read token in the same account's settings\n  \
         3. set HF_TOKEN to that token, and run this command again"
    )]
    Gated { kind: Kind, id: String, page: String, message: String },

    #[error(
        "the hub refused the token for {what}, saying: {message}\n\
         It does not give it without a token either. Run `hf auth login`, or set HF_TOKEN to a token that may read it"
    )]
    TokenRefused { what: String, message: String },

    #[error(
        "{what} is neither on disk nor in the cache at {}, and HF_HUB_OFFLINE forbids downloads; \
         check the spelling, or unset HF_HUB_OFFLINE",
        cache.display()
    )]
    Offline { what: String, cache: PathBuf },

    #[error(
        "{what} is not on disk, and the hub at {host} could not supply it ({cause}); \
         check the spelling, the network and HF_ENDPOINT"
    )]
    Unavailable { what: String, host: String, cause: String },

    #[error(
        "the hub has had too many requests from here, and refused {what}; \
         wait five minutes, or set HF_TOKEN, which has a limit of its own"
    )]
    RateLimited { what: String },

    #[error("the download of {what} broke off ({cause}); run the command again to go on from there")]
    BrokeOff { what: String, cause: String },

    #[error("nothing was pushed to `{id}`: {cause}")]
    NotPushed { id: String, cause: String },

    #[error("{} holds folders more than {limit} deep; does a link lead back into it?", path.display())]
    TooDeep { path: PathBuf, limit: usize },

    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

impl HubError {
    /// Whether the hub could not be reached, as opposed to refusing.
    pub fn is_unreachable(&self) -> bool {
        matches!(self, Self::Offline { .. } | Self::Unavailable { .. } | Self::RateLimited { .. })
    }

    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.to_owned(), cause }
    }
}
