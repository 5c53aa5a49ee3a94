//! How long a client may take over a request's body.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{
    BoxError,
    body::Bytes,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::Sleep;

/// For a request's headers, counted from the last reply on its connection, and again for its body.
pub const PATIENCE: Duration = Duration::from_secs(15);
/// Each so many bytes of a body earn one more second, so a large one can cross a slow link.
const BYTES_PER_SECOND: f64 = 8192.0;
const TOO_SLOW: &str = "the request's body arrived too slowly\n";

/// A body that fails once it is late. Its time starts when it is first waited for, so a slow database is not held
/// against the client, and a body that came with its headers costs no timer.
pub struct Paced {
    body: Incoming,
    deadline: Option<Pin<Box<Sleep>>>,
    late: Late,
}

/// Whether a body of this connection was late, which ends the connection.
#[derive(Clone, Default)]
pub struct Late(Arc<AtomicBool>);

impl Late {
    pub fn pace(&self, body: Incoming) -> Paced {
        Paced { body, deadline: None, late: self.clone() }
    }

    /// Each handler has its own words for a broken body, and none knows why it broke.
    pub fn explain(&self, response: Response) -> Response {
        match self.0.load(Ordering::Relaxed) {
            true => (StatusCode::REQUEST_TIMEOUT, [(header::CONNECTION, "close")], TOO_SLOW).into_response(),
            false => response,
        }
    }
}

impl Body for Paced {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { body, deadline, late } = self.get_mut();
        let Poll::Ready(frame) = Pin::new(body).poll_frame(cx) else {
            ready!(deadline.get_or_insert_with(|| Box::pin(tokio::time::sleep(PATIENCE))).as_mut().poll(cx));
            late.0.store(true, Ordering::Relaxed);
            return Poll::Ready(Some(Err(TOO_SLOW.into())));
        };
        if let (Some(deadline), Some(Ok(frame))) = (deadline, &frame) {
            let earned = frame.data_ref().map_or(0, Bytes::len) as f64 / BYTES_PER_SECOND;
            let later = deadline.deadline() + Duration::from_secs_f64(earned);
            deadline.as_mut().reset(later);
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
