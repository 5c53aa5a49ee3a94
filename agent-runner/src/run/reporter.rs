//! Gathering output into reports, and having each stored exactly once.

use std::time::Duration;

use domain::{
    Code, Failure,
    bus::{End, Fence, Item, Report, Reported},
    transcript::{Kind, Progress},
};
use tokio::time::Instant;

use crate::Worker;

/// How long streamed text waits for more, so that it does not cost an event for each word.
const LINGER: Duration = Duration::from_millis(500);
/// A report is sent once it holds `FULL` bytes, and no item adds more than `PIECE`. JSON can make text six times as
/// long, and it still fits any bus.
const FULL: usize = 48 << 10;
pub const PIECE: usize = 32 << 10;
/// One line of the journal may take several reports, so the low bits of [`Progress::line`] count the pieces of the
/// next line that are already accounted for.
const PIECE_BITS: u32 = 12;

pub struct Reporter {
    worker: Worker,
    fence: Fence,
    stored: Progress,
    origin: u64,
    /// How far the items reach, in the terms of [`Progress::line`].
    line: u64,
    /// The line that holds the turn's outcome. Only the report of the run's end may account for it.
    last_line: u64,
    items: Vec<Item>,
    bytes: usize,
    /// The bytes of all earlier reports.
    flushed: usize,
    due: Option<Instant>,
    /// Kept until it is known to be stored, which makes [`Self::flush`] cancel-safe.
    sent: Option<Report>,
}

impl Reporter {
    pub fn new(worker: Worker, fence: Fence, stored: Progress) -> Self {
        let (line, items) = (stored.line, vec![]);
        Self {
            worker,
            fence,
            stored,
            origin: 0,
            line,
            last_line: 0,
            items,
            bytes: 0,
            flushed: 0,
            due: None,
            sent: None,
        }
    }

    pub fn set_origin(&mut self, origin: u64) {
        (self.origin, self.line) = (origin, self.line.max(origin));
    }

    /// The last line of the journal that is accounted for, and how many pieces of the next.
    pub fn position(&self) -> (u64, usize) {
        let line = self.line - self.origin;
        (line >> PIECE_BITS, (line % (1 << PIECE_BITS)) as usize)
    }

    pub fn advance(&mut self, seq: u64, pieces: usize) {
        self.line = self.origin + (seq << PIECE_BITS) + pieces as u64;
    }

    pub fn end_at(&mut self, seq: u64) {
        self.last_line = self.origin + (seq << PIECE_BITS);
    }

    /// Adds to the entry that is being streamed.
    pub fn stream(&mut self, kind: Kind, more: &str) {
        match self.items.last_mut() {
            _ if more.is_empty() => return,
            Some(Item::Output { kind: last, text }) if *last == kind => text.push_str(more),
            _ => self.items.push(Item::Output { kind, text: more.into() }),
        }
        self.bytes += more.len();
        self.due.get_or_insert_with(|| Instant::now() + LINGER);
    }

    /// Adds an entry of its own, to be sent at once.
    pub fn output(&mut self, kind: Kind, text: &str) {
        if !text.is_empty() {
            self.push(Item::Output { kind, text: crate::text::condense(text, PIECE - 64) });
        }
    }

    pub fn push(&mut self, item: Item) {
        if let Item::Output { text, .. } | Item::PromptOpened { text, .. } = &item {
            self.bytes += text.len();
        }
        // For the JSON around it.
        self.bytes += 32;
        self.items.push(item);
        let now = Instant::now();
        self.due = Some(self.due.map_or(now, |due| due.min(now)));
    }

    pub fn flushed(&self) -> usize {
        self.flushed
    }

    /// Whether to flush even though more output is at hand.
    pub fn is_pressing(&self) -> bool {
        self.bytes >= FULL || self.due.is_some_and(|due| due.elapsed() > LINGER / 25)
    }

    /// Resolves when it is time to flush.
    pub fn due(&self) -> impl Future<Output = ()> + use<> {
        let due = if self.bytes >= FULL { Some(Instant::now()) } else { self.due };
        async move {
            match due {
                Some(due) if due <= Instant::now() => {}
                Some(due) => tokio::time::sleep_until(due).await,
                None => std::future::pending().await,
            }
        }
    }

    pub async fn end(&mut self, end: End) -> Result<(), Failure> {
        self.flush_if_full().await?;
        self.line = self.line.max(self.last_line);
        self.push(Item::End(end));
        self.flush().await
    }

    pub async fn flush_if_full(&mut self) -> Result<(), Failure> {
        if self.bytes >= FULL { self.flush().await } else { Ok(()) }
    }

    /// Waits for as long as the server is out of reach. Meanwhile the output stays in the journal.
    pub async fn flush(&mut self) -> Result<(), Failure> {
        self.confirm().await?;
        if self.items.is_empty() {
            return Ok(());
        }
        let worker = self.worker.clone();
        let _turn = if self.bytes >= FULL { worker.bulk.acquire().await.ok() } else { None };
        let items = std::mem::take(&mut self.items);
        self.sent = Some(Report { fence: self.fence, after: self.stored, line: self.line, items });
        self.flushed += self.bytes;
        (self.bytes, self.due) = (0, None);
        self.confirm().await
    }

    async fn confirm(&mut self) -> Result<(), Failure> {
        let Some(report) = &self.sent else { return Ok(()) };
        let if_stored = Progress { reports: report.after.reports + 1, line: report.line };
        self.stored = match self.worker.link.call(report.clone()).await? {
            Reported::Stored(progress) => progress,
            // Only the reply to an earlier try was lost.
            Reported::OutOfStep(progress) if progress == if_stored => progress,
            Reported::OutOfStep(_) => {
                return Err(Failure::new(
                    Code::RevisionConflict,
                    "the server has other output than expected",
                ));
            }
        };
        self.sent = None;
        Ok(())
    }
}
