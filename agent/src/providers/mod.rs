//! The kinds of provider, and finding out which are usable here.

mod acp;
mod builtin;
mod claude;
mod codex;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod jsonrpc;
mod links;
mod rpc;
mod shared;

use std::sync::Arc;

pub use builtin::{Builtin, is_builtin_model};

use crate::{Kind, Options, Provider, Readiness, Settings};

pub(crate) fn of(kind: Kind) -> Arc<dyn Provider> {
    match kind {
        Kind::Claude => Arc::new(claude::Claude),
        Kind::Builtin => Arc::new(Builtin::default()),
        Kind::Codex => Arc::new(codex::Codex),
        Kind::Acp => Arc::new(acp::Acp),
        Kind::Rpc => Arc::new(rpc::Rpc),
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
