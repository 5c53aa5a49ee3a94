//! The places where pull requests live, behind one trait.

mod connections;
mod gitea;
mod github;
mod http;
mod settings;
mod webhook;
mod wire;

use async_trait::async_trait;
use domain::{
    Failure, Sha,
    pull_request::{Check, Description, Merging, Review, Snapshot},
};

pub use connections::{Connections, Hosted, is_remote};
pub use settings::Settings;
pub use webhook::{Notice, Subject};

/// One repository on a forge.
///
/// A failure with the code `unavailable` leaves open whether a change was made. Look before trying again.
#[async_trait]
pub trait Forge: Send + Sync {
    /// The open pull request from `branch`, or else one that has been closed or merged.
    async fn find(&self, branch: &str, base_branch: &str) -> Result<Option<Snapshot>, Failure>;

    async fn open(&self, branch: &str, text: &Description, is_draft: bool) -> Result<Snapshot, Failure>;

    /// `None` if it has been deleted.
    async fn read(&self, number: u64) -> Result<Option<Snapshot>, Failure>;

    async fn update(
        &self,
        current: &Snapshot,
        text: &Description,
        is_draft: bool,
    ) -> Result<Snapshot, Failure>;

    /// All checks of its head, with those that are required and have not reported.
    async fn checks(&self, pull: &Snapshot) -> Result<Vec<Check>, Failure>;

    /// Where each reviewer stands.
    async fn reviews(&self, number: u64) -> Result<Vec<Review>, Failure>;

    /// Merges it, provided that its head is `merge.head` at that moment.
    async fn merge(&self, pull: &Snapshot, merge: &Merging) -> Result<Merged, Failure>;
}

#[derive(Debug, PartialEq)]
pub enum Merged {
    /// With the commit on the base branch, if the forge names it.
    Done(Option<Sha>),
    Queued,
}
