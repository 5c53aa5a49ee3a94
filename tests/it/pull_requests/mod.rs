//! From a task's files to a merged pull request.

mod candidates;
mod command_line;
mod contract;
mod crashes;
mod desk;
mod files;
mod github;
mod hosted;
mod plain;
mod syncing;

/// Declares a test for each forge from each `async fn(Desk)`.
macro_rules! on_forges {
    ($forges:tt: $($scenario:ident),* $(,)?) => { $($crate::pull_requests::on_forges!(@one $forges $scenario);)* };
    (@one [$($forge:ident),*] $scenario:ident) => {
        mod $scenario {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            async fn $forge() {
                if let Some(desk) = super::Desk::$forge().await {
                    super::$scenario(desk).await;
                }
            })*
        }
    };
}
use on_forges;
