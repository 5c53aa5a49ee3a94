//! What the log gives back: timelines, earlier states, forks, search and analytics. And what takes from it.

mod as_of;
mod ends;
mod erase;
mod fork;
mod gc;
mod hold;
mod moment;
mod search;
mod stats;
mod timeline;
mod turns;

pub use as_of::{
    AsOf, ChatThen, DraftThen, PullRequestThen, TaskHistory, as_of, entries_until, task_history,
};
pub use erase::{Copy, Erased, HolderView, Retention, erase, note_backup};
pub(crate) use erase::{Erasures, Expiry};
pub(crate) use fork::with_recap;
pub use fork::{ForkedFrom, NewFork, fork_task};
pub(crate) use gc::bring_back;
pub use gc::{Collected, Gc, Kept, gc};
pub(crate) use hold::is_held;
pub use hold::{held, hold_all, hold_unfinished, resume};
pub use moment::{Moment, day, period, time};
pub use projections::stats::Dimension;
pub use search::{Hit, Hits, SearchQuery, search};
pub use stats::{Figures, Group, Stats, StatsQuery, stats};
pub use timeline::{EventView, Filter, Page, Timeline, timeline};
pub use turns::{TurnDiff, TurnView, turn_diff, turns};

use crate::{Caller, Result};

/// The last position of the organisation's log.
async fn head(caller: &Caller) -> Result<u64> {
    Ok(crate::OrFail::or_fail(caller.app.store.checkpoint(caller.org.as_str()).await)?.position)
}
