//! The kinds of provider, and finding out which are usable here.

mod claude;
mod rpc;

use std::sync::Arc;

use crate::{Kind, Options, Provider, Readiness, Settings};

pub(crate) fn of(kind: Kind) -> Arc<dyn Provider> {
    match kind {
        Kind::Claude => Arc::new(claude::Claude),
        Kind::Rpc | Kind::Builtin | Kind::Codex | Kind::Acp => Arc::new(rpc::Rpc),
    }
}

/// Every provider with its state, in the order in which a default is chosen. May take some seconds.
pub async fn detect(settings: &Settings) -> Vec<(String, Readiness)> {
    let probes = settings.provider_names().into_iter().map(async |name| {
        let readiness = probe(settings, &name).await;
        (name, readiness)
    });
    futures::future::join_all(probes).await
}

/// Whether one provider is installed and logged in.
pub async fn probe(settings: &Settings, name: &str) -> Readiness {
    // Not in a checkout, whose settings could change the answer or run a hook.
    match Options::new(settings, name, "/") {
        Ok(options) => of(options.kind).probe(&options).await,
        Err(error) => Readiness::NotInstalled(error.to_string()),
    }
}
