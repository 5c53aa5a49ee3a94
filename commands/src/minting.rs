//! New ids. Lists and queues are in the order of their ids, so those must rise even when the clock is set back.

use domain::Id;
use parking_lot::Mutex;
use uuid::{ContextV7, Timestamp, Uuid};

use crate::{App, OrFail, Result};

/// It never goes back behind a time that it has been shown.
static SEQUENCE: Mutex<ContextV7> = Mutex::new(ContextV7::new());

pub fn mint<I: Id>() -> I {
    I::from_uuid(next_uuid())
}

pub(crate) fn next_uuid() -> Uuid {
    Uuid::new_v7(Timestamp::now(&*SEQUENCE.lock()))
}

impl App {
    /// Has this process's ids sort after those in the log.
    pub async fn mint_after_log(&self) -> Result<()> {
        for head in self.store.heads().await.or_fail()? {
            // A damaged event must not keep the server from starting.
            let last = self.store.read_positions(&head.org, &[head.position]).await.unwrap_or_default();
            if let Some((seconds, nanos)) =
                last.first().and_then(|event| Some(event.id.get_timestamp()?.to_unix()))
            {
                let next = std::time::Duration::new(seconds, nanos + 1_000_000);
                Timestamp::from_unix(&*SEQUENCE.lock(), next.as_secs(), next.subsec_nanos());
            }
        }
        Ok(())
    }
}
