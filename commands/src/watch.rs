//! Waiting for the next event about something, whichever process appends it.

use std::{
    collections::HashMap,
    sync::{Arc, Once},
};

use domain::split_stream;
use parking_lot::Mutex;
use tokio::sync::{broadcast::error::RecvError, watch};

use crate::App;

type Senders = Arc<Mutex<HashMap<String, watch::Sender<()>>>>;

pub(crate) struct Watchers {
    senders: Senders,
    following: Once,
}

impl Default for Watchers {
    fn default() -> Self {
        Self { senders: Senders::default(), following: Once::new() }
    }
}

/// Make it before reading the state that you wait to see change, so that nothing falls in between.
pub struct Watch {
    id: String,
    changes: watch::Receiver<()>,
    senders: Senders,
}

impl App {
    /// Watches every stream that is named after `id`: for a task, its transcript and pull request too.
    pub fn watch(&self, id: impl ToString) -> Watch {
        let senders = self.watchers.senders.clone();
        self.watchers.following.call_once(|| self.follow(senders.clone()));
        let id = id.to_string();
        let changes = senders.lock().entry(id.clone()).or_default().subscribe();
        Watch { id, changes, senders }
    }

    fn follow(&self, senders: Senders) {
        let mut notices = self.store.notices();
        tokio::spawn(async move {
            loop {
                match notices.recv().await {
                    Ok(notices) => {
                        let senders = senders.lock();
                        let watched =
                            notices.iter().filter_map(|notice| senders.get(split_stream(&notice.stream).1));
                        watched.for_each(|sender| sender.send_replace(()));
                    }
                    Err(RecvError::Lagged(_)) => {
                        senders.lock().values().for_each(|sender| sender.send_replace(()))
                    }
                    Err(RecvError::Closed) => return,
                }
            }
        });
    }
}

impl Watch {
    /// Returns once there may be something new since the last call.
    pub async fn changed(&mut self) {
        self.changes.changed().await.expect("the sender stays while it has a receiver");
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut senders = self.senders.lock();
        // Replaced under the lock, so that of two watches dropped together the second sees itself as the last.
        self.changes = watch::channel(()).1;
        if senders.get(&self.id).is_some_and(watch::Sender::is_closed) {
            senders.remove(&self.id);
        }
    }
}
