//! The configuration of forges and pull requests.

use std::{num::NonZeroU64, path::PathBuf, sync::Arc, time::Duration};

use commands::pull_requests::Settings;
use integrations::forge::{self, Connections};
use serde::Deserialize;

use crate::context::Context;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PullRequests {
    wait_seconds: Option<u64>,
    poll_seconds: Option<NonZeroU64>,
}

pub fn settings(context: &Context) -> Settings {
    let (given, usual) = (&context.config.pull_requests, Settings::default());
    Settings {
        connections: entries(context).and_then(|entries| Connections::new(&entries)).map(Arc::new),
        wait: given.wait_seconds.map_or(usual.wait, |seconds| Duration::from_secs(seconds.min(3600))),
        poll_every: given.poll_seconds.map_or(usual.poll_every, |seconds| Duration::from_secs(seconds.get())),
    }
}

/// The files that hold forges' secrets.
pub fn secret_files(context: &Context) -> Vec<PathBuf> {
    entries(context).unwrap_or_default().iter().flat_map(forge::Settings::files).cloned().collect()
}

/// Those of the environment come first, so they win.
fn entries(context: &Context) -> Result<Vec<forge::Settings>, String> {
    Ok([forge::Settings::from_environment()?, context.config.forges.clone()].concat())
}
