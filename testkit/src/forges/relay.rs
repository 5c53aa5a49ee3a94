//! A proxy in front of a forge, through which chosen requests go wrong.

use std::sync::Arc;

use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, Method, Uri, header},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;

use super::Served;
use crate::eventually;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The forge never gets the request, and the client waits for ever.
    HoldRequest,
    /// The forge acts, and the client waits for ever.
    HoldReply,
    /// The forge acts, and the connection breaks.
    LoseReply,
    /// The forge acts, but only once the test calls [`Relay::release`].
    Delay,
}

pub struct Relay {
    served: Served,
    shared: Arc<Shared>,
}

struct Shared {
    forge: String,
    http: reqwest::Client,
    /// The fault, and the method and the end of the path that it waits for.
    armed: Mutex<Option<(Fault, String, String)>>,
    struck: Mutex<bool>,
    released: tokio::sync::Notify,
}

impl Relay {
    pub async fn to(forge: &str) -> Self {
        let (armed, struck, released) = Default::default();
        let shared = Arc::new(Shared { forge: forge.into(), http: super::http(), armed, struck, released });
        Self { served: Served::start(Router::new().fallback(relay).with_state(shared.clone())).await, shared }
    }

    pub fn url(&self) -> &str {
        &self.served.url
    }

    /// For the next such request only.
    pub fn arm(&self, fault: Fault, method: &str, path_end: &str) {
        *self.shared.struck.lock() = false;
        *self.shared.armed.lock() = Some((fault, method.into(), path_end.into()));
    }

    pub async fn until_struck(&self) {
        eventually("the relay gets the request", async || self.shared.struck.lock().then_some(())).await;
    }

    pub fn release(&self) {
        self.shared.released.notify_one();
    }
}

async fn relay(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    mut headers: HeaderMap,
    body: Bytes,
) -> Response {
    let meant =
        |(_, wanted, end): &mut (Fault, String, String)| method == **wanted && uri.path().ends_with(&**end);
    let fault = shared.armed.lock().take_if(meant).map(|(fault, ..)| fault);
    let strike = || *shared.struck.lock() = true;
    match fault {
        Some(Fault::HoldRequest) => {
            strike();
            std::future::pending().await
        }
        Some(Fault::Delay) => {
            strike();
            shared.released.notified().await;
        }
        _ => {}
    }
    headers.remove(header::TRANSFER_ENCODING);
    let request = shared.http.request(method, format!("{}{uri}", shared.forge)).headers(headers).body(body);
    let Ok(response) = request.send().await else {
        return axum::http::StatusCode::BAD_GATEWAY.into_response();
    };
    let (status, mut headers) = (response.status(), response.headers().clone());
    let body = response.bytes().await.unwrap_or_default();
    headers.remove(header::TRANSFER_ENCODING);
    match fault {
        Some(Fault::HoldReply) => {
            strike();
            std::future::pending().await
        }
        Some(Fault::LoseReply) => {
            strike();
            Body::from_stream(futures::stream::iter([Err::<Bytes, _>("lost")])).into_response()
        }
        _ => (status, headers, body).into_response(),
    }
}
