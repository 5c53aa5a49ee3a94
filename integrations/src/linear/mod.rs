//! Linear's GraphQL API and its webhooks.

mod connections;
mod directory;
mod filter;
mod model;
mod reads;
mod settings;
mod transport;
mod webhook;
mod writes;

pub use connections::{Connections, Linear};
pub use filter::{IssueFilter, ProjectFilter, StateType, issue_key};
pub use model::{Comment, FullIssue, Issue, Page, Project, Team, Viewer};
pub use settings::{Intake, Settings};
pub use webhook::{Delivery, Request};
pub use writes::{Posted, Written, is_passing};
