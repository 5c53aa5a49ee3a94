//! Filing, changing and commenting on issues: the intent, then Linear, then the outcome.

use async_trait::async_trait;
use chrono::TimeDelta;
use domain::{
    Code, Digest, Failure,
    linear::write::{Change, Event, Fields, Repeat, Stage, Step, Write},
    token::Scope,
};
use integrations::linear::{Issue, Linear, Posted, Written, is_passing, issue_key};
use schemars::JsonSchema;
use serde::Serialize;
use store::Notice;
use uuid::Uuid;

use super::{account, connected, is_connected, priority};
use crate::{
    Actor, Caller, Result,
    input::{self, optional_line},
    reactor::Reactor,
};

const MAX_LABELS: usize = 100;
/// A younger intent is left to the call that made it.
const HEAD_START: TimeDelta = TimeDelta::seconds(3);

/// As a caller gives them.
#[derive(Debug, Default)]
pub struct IssueFields {
    pub title: Option<String>,
    pub description: Option<String>,
    pub state_name: Option<String>,
    pub state_id: Option<String>,
    pub assignee_id: Option<String>,
    pub priority: Option<u64>,
    pub project_id: Option<String>,
    pub label_ids: Option<Vec<String>>,
    pub parent_id: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct IssueWritten {
    #[serde(flatten)]
    pub issue: Issue,
    /// An earlier call asked for the same, and this is what it made.
    pub replayed: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct CommentWritten {
    #[serde(flatten)]
    pub comment: Posted,
    /// An earlier call asked for the same, and this is what it made.
    pub replayed: bool,
}

pub async fn create_issue(
    caller: &Caller,
    request_id: Option<&str>,
    team_key: &str,
    given: IssueFields,
) -> Result<IssueWritten> {
    caller.require_scope(Scope::LinearWrite)?;
    let linear = connected(caller).await?;
    let (team_key, fields) = (input::line("teamKey", team_key)?, given.check(caller, &linear).await?);
    let change = Change::CreateIssue { team: linear.team(&team_key).await?, fields };
    issue_of(carry_out(caller, &linear, request_id, &change).await?)
}

pub async fn update_issue(caller: &Caller, id: &str, given: IssueFields) -> Result<IssueWritten> {
    caller.require_scope(Scope::LinearWrite)?;
    let linear = connected(caller).await?;
    let (issue, state) = (issue_key("id", id)?, optional_line("stateName", given.state_name.as_deref())?);
    if state.is_some() && input::present(given.state_id.as_deref()).is_some() {
        return Err(Failure::invalid("give stateName or stateId, not both"));
    }
    let mut fields = given.check(caller, &linear).await?;
    if let Some(name) = state {
        fields.state = Some(linear.state_for(&issue, &name).await?);
    }
    if fields == Fields::default() {
        return Err(Failure::invalid("there is nothing to change: give at least one argument besides id"));
    }
    issue_of(carry_out(caller, &linear, None, &Change::UpdateIssue { issue, fields }).await?)
}

pub async fn create_comment(
    caller: &Caller,
    request_id: Option<&str>,
    issue: &str,
    body: String,
) -> Result<CommentWritten> {
    caller.require_scope(Scope::LinearWrite)?;
    let linear = connected(caller).await?;
    input::text("body", &body)?;
    let change = Change::CreateComment { issue: issue_key("issueId", issue)?, body };
    match carry_out(caller, &linear, request_id, &change).await? {
        (Written::Comment(comment), replayed) => Ok(CommentWritten { comment, replayed }),
        (Written::Issue(_), _) => unreachable!("a comment was written"),
    }
}

fn issue_of(outcome: (Written, bool)) -> Result<IssueWritten> {
    match outcome {
        (Written::Issue(issue), replayed) => Ok(IssueWritten { issue: *issue, replayed }),
        (Written::Comment(_), _) => unreachable!("an issue was written"),
    }
}

/// Also says whether an earlier call had asked for it.
async fn carry_out(
    caller: &Caller,
    linear: &Linear,
    request_id: Option<&str>,
    change: &Change,
) -> Result<(Written, bool)> {
    let request_id = optional_line("clientRequestId", request_id)?;
    let arguments = Digest::of_json(change);
    let (key, repeat) = match (change, request_id) {
        (_, Some(id)) => (Digest::of_json(&(caller.user, caller.metadata.tool, id)), Repeat::Never),
        (Change::UpdateIssue { .. }, _) => (Digest::of_json(&(caller.user, arguments)), Repeat::Always),
        _ => (Digest::of_json(&(caller.user, arguments)), Repeat::AfterWindow),
    };
    let decide = |tx: crate::Tx| async move {
        let (mut write, fresh) = (tx.load::<Write>(key).await?, Uuid::new_v4());
        let again = |write: &Write| write.again(arguments, repeat, fresh, tx.now());
        let step = write.state.as_ref().map_or(Ok(Step::Start(fresh)), again)?;
        if let Step::Start(id) = step {
            write.emit([Event::LinearWriteRequested { id, arguments, text: Some(change.clone().into()) }]);
        }
        Ok(step)
    };
    let (id, resumed) = match caller.transact(decide).await? {
        Step::Replay(id) => return Ok((linear.written(id, change).await?, true)),
        Step::Resume(id) => (id, true),
        Step::Start(id) => (id, false),
    };
    match linear.write(id, change).await {
        // Being turned away says that this attempt did nothing, but not what an earlier one did.
        Err(failure) if failure.code == Code::Unavailable || resumed && is_passing(&failure) => Err(failure
            .hint(
                "It is recorded, and is carried out once Linear answers. Repeating this very call is safe.",
            )),
        outcome => {
            settle(caller, key, id, outcome.as_ref().map(Written::issue).map_err(|failure| failure.code))
                .await?;
            Ok((outcome?, resumed))
        }
    }
}

async fn settle(actor: &Actor, key: Digest, id: Uuid, outcome: Result<Uuid, Code>) -> Result<()> {
    actor.decide(key, |write: &Write| Ok(write.settle(id, outcome))).await.map(drop)
}

impl IssueFields {
    /// All but the state's name, which needs the issue.
    async fn check(self, caller: &Caller, linear: &Linear) -> Result<Fields> {
        if let Some(description) = input::present(self.description.as_deref()) {
            input::text("description", description)?;
        }
        if self.label_ids.as_ref().is_some_and(|ids| ids.len() > MAX_LABELS) {
            return Err(Failure::invalid(format!("labelIds holds more than {MAX_LABELS} ids")));
        }
        let mut fields = Fields {
            title: self.title.map(|title| input::line("title", &title)).transpose()?,
            description: self.description,
            state: input::present(self.state_id.as_deref()).map(|id| uuid("stateId", id)).transpose()?,
            priority: priority(self.priority)?,
            assignee: None,
            project: match self.project_id.as_deref() {
                Some(id) if !means_none(id) => Some(uuid("projectId", id)?.to_string()),
                none => none.map(|_| String::new()),
            },
            parent: input::present(self.parent_id.as_deref())
                .map(|id| issue_key("parentId", id))
                .transpose()?,
            labels: self
                .label_ids
                .map(|ids| ids.iter().map(|id| uuid("labelIds", id)).collect())
                .transpose()?,
        };
        fields.assignee = match self.assignee_id.as_deref() {
            Some(who) if !means_none(who) => {
                Some(linear.person(account(caller, &input::line("assigneeId", who)?)?).await?.to_string())
            }
            none => none.map(|_| String::new()),
        };
        Ok(fields)
    }
}

/// A null argument counts as absent, so taking something off needs a word.
fn means_none(text: &str) -> bool {
    ["", "none"].iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}

fn uuid(argument: &str, text: &str) -> Result<Uuid> {
    let text = input::line(argument, text)?;
    text.parse().map_err(|_| Failure::invalid(format!("{argument} takes Linear's UUIDs, not {text:?}")))
}

/// Finishes the writes whose call crashed, hung up or could not reach Linear.
pub(crate) struct Writer;

#[async_trait]
impl Reactor for Writer {
    fn name(&self) -> &'static str {
        "linear-write"
    }

    fn subject(&self, _: &Notice) -> Option<String> {
        None
    }

    async fn pending(&self, actor: &Actor) -> Result<Vec<String>> {
        if !is_connected(actor).await {
            return Ok(vec![]);
        }
        let writes = actor.select::<Write>("AND unfinished = 1", vec![]).await?;
        let left = writes.iter().filter(|(_, write)| crate::now() - write.since > HEAD_START);
        Ok(left.map(|(key, _)| key.to_string()).collect())
    }

    async fn react(&self, actor: &Actor, subject: &str) -> Result<()> {
        let key = subject.parse()?;
        let Some(Write { id, stage: Stage::Requested(change), since, .. }) = actor.find(key).await? else {
            return Ok(());
        };
        let Some(change) = change else { return settle(actor, key, id, Err(Code::NotFound)).await };
        let linear = connected(actor).await?;
        let outcome = async {
            // It went through, or someone has changed the issue since. Sending it now could undo their work.
            if let Change::UpdateIssue { issue, .. } = &*change
                && linear.issue(issue).await?.updated_at > since
            {
                return Err(Failure::new(Code::RevisionConflict, "the issue has changed since"));
            }
            linear.write(id, &change).await
        };
        match outcome.await {
            Err(failure) if is_passing(&failure) => Err(failure),
            outcome => {
                settle(actor, key, id, outcome.map(|written| written.issue()).map_err(|failure| failure.code))
                    .await
            }
        }
    }
}
