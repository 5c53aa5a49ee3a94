//! Counts and times calls for `/metrics`. Every label is a tool's name or a code, never a caller's own text.

use std::{sync::LazyLock, time::Duration};

use domain::Code;
use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, register_histogram_vec,
    register_int_counter, register_int_counter_vec, register_int_gauge,
};

static CALLS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!("rivetd_calls_total", "Tool calls, by how they ended.", &["tool", "code"])
        .expect("it is registered once")
});

static SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let buckets = vec![0.0005, 0.002, 0.01, 0.05, 0.25, 1.0, 5.0, 25.0];
    register_histogram_vec!(
        "rivetd_call_seconds",
        "How long tool calls took, waits included.",
        &["tool"],
        buckets
    )
    .expect("it is registered once")
});

static REFUSALS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!("rivetd_refused_requests_total", "Requests that reached no tool.", &["code"])
        .expect("it is registered once")
});

pub static THROUGH_RMCP: LazyLock<IntCounter> = LazyLock::new(|| {
    register_int_counter!("rivetd_protocol_requests_total", "MCP requests other than plain tool calls.")
        .expect("it is registered once")
});

static IN_FLIGHT: LazyLock<IntGauge> = LazyLock::new(|| {
    register_int_gauge!("rivetd_calls_in_flight", "Tool calls at work or waiting.")
        .expect("it is registered once")
});

/// Counts as in flight until it is dropped.
pub struct InFlight(());

impl InFlight {
    pub fn begin() -> Self {
        IN_FLIGHT.inc();
        Self(())
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        IN_FLIGHT.dec();
    }
}

/// One tool's series, looked up once.
pub struct Meter {
    tool: &'static str,
    succeeded: IntCounter,
    seconds: Histogram,
}

impl Meter {
    pub fn new(tool: &'static str) -> Self {
        Self {
            tool,
            succeeded: CALLS.with_label_values(&[tool, "ok"]),
            seconds: SECONDS.with_label_values(&[tool]),
        }
    }

    pub fn record(&self, code: Option<Code>, took: Duration) {
        self.seconds.observe(took.as_secs_f64());
        match code {
            None => self.succeeded.inc(),
            Some(code) => CALLS.with_label_values(&[self.tool, &code.to_string()]).inc(),
        }
    }
}

pub fn refused(code: Code) {
    REFUSALS.with_label_values(&[code.to_string()]).inc();
}
