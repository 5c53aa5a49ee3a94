//! A stretch of network between a process and a test's own server, which the test can break.

use std::net::TcpListener;

use tokio::{
    io::copy_bidirectional,
    net::TcpStream,
    sync::{oneshot, watch},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line {
    Up,
    /// Connections end, and new ones end at once.
    Cut,
    /// Connections stay open and carry nothing, until the line is up again.
    Silent,
}

/// It has a thread of its own, so that it works while the test blocks.
pub struct Cable {
    pub address: String,
    line: watch::Sender<Line>,
    _end: oneshot::Sender<()>,
}

impl Cable {
    pub fn to(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (address, server) = (listener.local_addr().unwrap().to_string(), server.to_owned());
        let ((line, state), (end, ended)) = (watch::channel(Line::Up), oneshot::channel());
        let accept = async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(carry(near, server.clone(), state.clone()));
            }
        };
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.spawn(accept);
            _ = runtime.block_on(ended);
        });
        Self { address, line, _end: end }
    }

    pub fn set(&self, line: Line) {
        self.line.send_replace(line);
    }
}

async fn carry(mut near: TcpStream, server: String, mut state: watch::Receiver<Line>) -> Option<()> {
    let mut far = TcpStream::connect(server).await.ok()?;
    near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
    let mut copying = std::pin::pin!(copy_bidirectional(&mut near, &mut far));
    loop {
        let line = *state.borrow_and_update();
        if line == Line::Cut {
            return None;
        }
        tokio::select! {
            biased;
            changed = state.changed() => changed.ok()?,
            _ = &mut copying, if line == Line::Up => return None,
        }
    }
}
