//! Forges for tests: a real Gitea, a stand-in for GitHub, and a relay that loses or holds their traffic.

mod gitea;
pub mod github;
mod relay;

use axum::{Router, extract::DefaultBodyLimit};
pub use gitea::Gitea;
pub use relay::{Fault, Relay};
use tokio::task::JoinHandle;

/// A server on a free loopback port, which ends when this is dropped.
struct Served {
    url: String,
    task: JoinHandle<std::io::Result<()>>,
}

impl Served {
    async fn start(router: Router) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        Self {
            url,
            task: tokio::spawn(
                axum::serve(listener, router.layer(DefaultBodyLimit::disable())).into_future(),
            ),
        }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(crate::PATIENCE).build().unwrap()
}
