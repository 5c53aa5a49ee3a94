//! What load balancers and monitoring ask. It needs no token, so it tells of no organisation, member or task.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use bus::Nats;
use commands::{App, outbox::Outbox};
use prometheus::{IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};
use store::KurrentDb;
use tokio::{sync::Mutex, time::timeout};

const PATIENCE: Duration = Duration::from_secs(2);
/// Anyone may ask for metrics, so they cost the database no more than one look in this time.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub struct Probes {
    pub app: App,
    pub nats: Option<Nats>,
    pub outbox: Arc<Outbox>,
    pub kurrentdb: Option<KurrentDb>,
    pub gauges: Mutex<Option<(Instant, Registry)>>,
}

impl Probes {
    pub fn router(self) -> Router {
        let router = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready));
        router.route("/metrics", get(metrics)).with_state(Arc::new(self))
    }

    async fn measure(&self) -> Result<Registry> {
        let (registry, store) = (Registry::new(), &self.app.store);
        let gauge = |name: &str, help: &str, value: u64| {
            let gauge = IntGauge::new(name, help)?;
            gauge.set(value as i64);
            registry.register(Box::new(gauge))
        };
        let stored =
            async { tokio::try_join!(projections::tasks::unfinished_by_status(store), store.search_lag()) };
        let stored = timeout(PATIENCE, stored).await.ok().and_then(Result::ok);
        gauge("rivetd_database_up", "Whether the database answers.", stored.is_some().into())?;
        if let Some((runs, search_lag)) = stored {
            let by_status =
                IntGaugeVec::new(Opts::new("rivetd_runs", "Unfinished tasks, on all workers."), &["status"])?;
            runs.iter()
                .for_each(|(status, count)| by_status.with_label_values(&[status.to_string()]).set(*count));
            registry.register(Box::new(by_status))?;
            let help =
                "Events that search has yet to take in. Every other projection commits with its events.";
            gauge("rivetd_projection_lag_events", help, search_lag)?;
        }
        if let Some(nats) = &self.nats {
            gauge("rivetd_nats_up", "Whether NATS is connected.", nats.is_connected().into())?;
            gauge(
                "rivetd_outbox_lag_events",
                "Events that this gateway has yet to publish.",
                self.outbox.lag(),
            )?;
        }
        if let Some(kurrentdb) = &self.kurrentdb {
            gauge(
                "rivetd_kurrentdb_lag_events",
                "Events that this gateway has yet to copy.",
                kurrentdb.lag(),
            )?;
        }
        Ok(registry)
    }
}

/// A gateway without NATS stays ready: it can do all but look at checkouts, and the others would do no better.
async fn ready(State(probes): State<Arc<Probes>>) -> (StatusCode, &'static str) {
    match timeout(PATIENCE, probes.app.store.heads()).await {
        _ if probes.app.stopping.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        Ok(Ok(_)) if probes.nats.as_ref().is_none_or(Nats::is_connected) => (StatusCode::OK, "ready\n"),
        Ok(Ok(_)) => (StatusCode::OK, "ready, but NATS cannot be reached\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the database cannot be reached\n"),
    }
}

async fn metrics(State(probes): State<Arc<Probes>>) -> Result<impl IntoResponse, StatusCode> {
    let mut gauges = probes.gauges.lock().await;
    if gauges.as_ref().is_none_or(|(measured, _)| measured.elapsed() > FRESH_FOR) {
        *gauges = probes.measure().await.ok().map(|registry| (Instant::now(), registry));
    }
    let mut families = prometheus::gather();
    families.extend(gauges.iter().flat_map(|(_, registry)| registry.gather()));
    let text =
        TextEncoder::new().encode_to_string(&families).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}
