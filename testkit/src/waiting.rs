//! Waiting on a condition.

use std::time::{Duration, Instant};

/// How long a test waits for anything. Only a failing test takes this long, so it allows for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Asks until there is an answer.
pub async fn eventually<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = ask().await {
            return answer;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(
            (started.elapsed() / 8).clamp(Duration::from_millis(5), Duration::from_millis(200)),
        )
        .await;
    }
}
