//! Telling the server that the worker is there, and which agents it has ready.

use std::time::Duration;

use agent::{Confinement, Options, Readiness};
use domain::{
    Code, Digest, Failure, Name,
    bus::{HEARTBEAT_SECONDS, Heartbeat},
};
use tokio_util::sync::CancellationToken;

use crate::{Worker, disk};

const BEAT: Duration = Duration::from_secs(HEARTBEAT_SECONDS);

impl Worker {
    /// Until `stop`, or until the worker is revoked, for which it gives the refusal.
    pub(crate) async fn attend(&self, stop: &CancellationToken) -> Option<Failure> {
        // Asking the agents takes seconds. Their last answer will do until then, if they are set up as they were.
        let last = disk::load::<(Digest, Vec<Name>)>(&self.config.dir.join("providers.json")).ok().flatten();
        let last = last.filter(|(setup, ready)| *setup == self.provider_setup() && !ready.is_empty());
        self.providers.send_replace(last.map(|(_, ready)| ready));
        let redetect = async {
            loop {
                let pause = if self.detect().await.is_empty() { 15 } else { 300 };
                tokio::time::sleep(Duration::from_secs(pause)).await;
            }
        };
        tokio::select! {
            biased;
            revoked = self.beat(stop) => revoked,
            never = redetect => never,
        }
    }

    /// A heartbeat is seen through, or it could arrive after the goodbye.
    async fn beat(&self, stop: &CancellationToken) -> Option<Failure> {
        let mut providers = self.providers.subscribe();
        _ = disk::blocking(Confinement::check).await;
        _ = stop.run_until_cancelled(providers.wait_for(Option::is_some)).await?;
        let mut cut_off = false;
        loop {
            match self.link.call_once(self.heartbeat(false), BEAT).await {
                Ok(()) if std::mem::take(&mut cut_off) => {
                    tracing::info!("the server can be reached again");
                    self.resync();
                }
                Ok(()) => {}
                Err(failure) if failure.code == Code::Unauthenticated => return Some(failure),
                Err(_) if std::mem::replace(&mut cut_off, true) => {}
                Err(failure) => tracing::warn!(%failure, "the server cannot be reached; agents carry on"),
            }
            let pause = tokio::time::timeout(if cut_off { BEAT / 4 } else { BEAT }, providers.changed());
            _ = stop.run_until_cancelled(pause).await?;
        }
    }

    pub(crate) async fn say_goodbye(&self) {
        if self.link.was_heard() {
            _ = self.link.call_once(self.heartbeat(true), BEAT).await;
        }
    }

    fn heartbeat(&self, leaving: bool) -> Heartbeat {
        let count = |count: usize| count.try_into().unwrap_or(u32::MAX);
        Heartbeat {
            providers: self.providers.borrow().clone().unwrap_or_default(),
            default_provider: self.config.agents.default_provider.as_ref().and_then(|name| name.parse().ok()),
            max_runs: count(self.config.max_runs),
            runs: count(self.slots.demand()),
            confined: self.config.confine && Confinement::check().is_ok(),
            leaving,
        }
    }

    pub(crate) async fn detect(&self) -> Vec<Name> {
        let settings = &self.config.agents;
        let mut found = agent::detect(settings).await;
        found.retain(|(_, readiness)| matches!(readiness, Readiness::Ready { .. }));
        found.sort_by_key(|(name, _)| Some(name) != settings.default_provider.as_ref());
        let ready: Vec<Name> = found.iter().filter_map(|(name, _)| name.parse().ok()).collect();
        if self.providers.send_if_modified(|known| known.replace(ready.clone()).as_ref() != Some(&ready)) {
            _ = disk::save(&self.config.dir.join("providers.json"), &(self.provider_setup(), &ready));
        }
        ready
    }

    /// Changes with the providers' configuration and environment.
    fn provider_setup(&self) -> Digest {
        let settings = &self.config.agents;
        let options =
            settings.provider_names().into_iter().map(|name| Options::new(settings, &name, "/").ok());
        Digest::of_json(&(options.collect::<Vec<_>>(), &settings.default_provider))
    }
}
