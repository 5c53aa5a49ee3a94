//! Use cases that reach Linear: its tools, tasks that belong to an issue, and its webhook.

mod intake;
mod outbox;
mod reads;
mod source;
mod status;
mod writes;

use std::sync::Arc;

use domain::{Code, Failure, organization::Organization};
pub use intake::{Received, receive};
use integrations::linear::Linear;
pub use integrations::linear::{FullIssue, Posted, StateType};
pub(crate) use outbox::Outbox;
pub use reads::{
    IssueList, IssueQuery, ProjectList, ProjectQuery, TeamList, get_issue, list_issues, list_projects,
    list_teams,
};
pub(crate) use source::Link;
pub use source::SourceView;
pub use status::{ConnectionView, WEBHOOK_PATH, connection};
pub(crate) use writes::Writer;
pub use writes::{CommentWritten, IssueFields, IssueWritten, create_comment, create_issue, update_issue};

use crate::{Actor, Caller, Result};

/// The organisation's connection, or `linear_not_connected`.
pub(crate) async fn connected(actor: &Actor) -> Result<Arc<Linear>> {
    let organization: Organization = actor.get(actor.org).await?;
    actor.app.settings.linear.of([actor.org.as_str(), &organization.name])
}

/// Without a connection, intents wait for one.
async fn is_connected(actor: &Actor) -> bool {
    !actor.app.settings.linear.is_empty() && connected(actor).await.is_ok()
}

/// `me` is the caller's linked account. To Linear it would be whoever the connection acts as.
fn account<'a>(caller: &'a Caller, who: &'a str) -> Result<&'a str> {
    if !who.eq_ignore_ascii_case("me") {
        return Ok(who);
    }
    caller.member.linear_account.as_deref().ok_or_else(|| {
        Failure::new(Code::InvalidArgument, "\"me\" is nobody, since you have no linked Linear account")
            .hint(format!("Link one with `rivetd member set {} --linear EMAIL_OR_ID`.", caller.member.email))
    })
}

fn priority(given: Option<u64>) -> Result<Option<u8>> {
    match given {
        Some(5..) => Err(Failure::invalid("priority must be from 0 (none) or 1 (urgent) to 4 (low)")),
        given => Ok(given.map(|priority| priority as u8)),
    }
}
