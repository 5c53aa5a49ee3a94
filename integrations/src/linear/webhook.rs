//! Checking and reading a webhook delivery. Only its body is signed, so no header but the signature is believed.

use chrono::TimeDelta;
use domain::{Code, Failure, Time, discussion, linear::source::Heading};
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use super::{Comment, Intake, Linear, filter::same};

const MAX_AGE: TimeDelta = TimeDelta::seconds(60);

pub enum Delivery {
    /// An issue has just got the label or the assignee.
    Request(Request),
    /// A comment on this issue was written, edited or deleted.
    Comment(Uuid, discussion::Event),
    /// With the reason, for Linear's log of deliveries.
    Ignored(String),
}

pub struct Request {
    pub issue: Uuid,
    pub heading: Heading,
    pub description: String,
    pub changed_at: Time,
    /// As the configuration names it.
    pub repo: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    action: String,
    #[serde(default)]
    data: Value,
    /// The earlier values of the fields that an update changed.
    #[serde(default)]
    updated_from: Value,
    webhook_timestamp: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Changed {
    id: Uuid,
    identifier: String,
    title: String,
    url: String,
    description: Option<String>,
    updated_at: Time,
}

impl Linear {
    /// `signature` is the `Linear-Signature` header.
    pub fn delivery(&self, signature: &str, body: &[u8], now: Time) -> Result<Delivery, Failure> {
        if !self.webhook_secret.as_ref().is_some_and(|secret| secret.signed(body, signature)) {
            return Err(Delivery::unsigned());
        }
        let unreadable = |error| Failure::invalid(format!("the delivery cannot be read: {error}"));
        let envelope: Envelope = serde_json::from_slice(body).map_err(unreadable)?;
        let sent = Time::from_timestamp_millis(envelope.webhook_timestamp as i64);
        if sent.is_none_or(|sent| (now - sent).abs() > MAX_AGE) {
            let failure =
                Failure::new(Code::Unauthenticated, "the delivery was not sent within the last minute");
            return Err(failure.hint("If it was, this server's clock is wrong."));
        }
        match (envelope.kind.as_str(), envelope.action.as_str()) {
            ("Issue", "create" | "update") => self.intake.read(&envelope),
            ("Comment", "create" | "update" | "remove") => comment(&envelope),
            _ => Ok(Delivery::Ignored("only changes to issues and comments matter".into())),
        }
        .map_err(unreadable)
    }
}

impl Delivery {
    pub fn unsigned() -> Failure {
        Failure::new(Code::Unauthenticated, "the signature is missing or wrong")
    }
}

fn comment(Envelope { action, data, .. }: &Envelope) -> serde_json::Result<Delivery> {
    let Some(issue) = Option::deserialize(&data["issueId"])? else {
        return Ok(Delivery::Ignored("the comment is not on an issue".into()));
    };
    Ok(Delivery::Comment(
        issue,
        match action.as_str() {
            "remove" => discussion::Event::CommentWithdrawn { comment: Uuid::deserialize(&data["id"])? },
            _ => Comment::deserialize(data)?.into(),
        },
    ))
}

impl Intake {
    fn read(&self, envelope: &Envelope) -> serde_json::Result<Delivery> {
        let data = &envelope.data;
        if !self.asks(envelope) {
            return Ok(Delivery::Ignored("the issue did not just get the label or the assignee".into()));
        }
        let Some((_, repo)) = self.repos.iter().find(|(team, _)| names(team, &data["team"], &["key", "id"]))
        else {
            return Ok(Delivery::Ignored(format!("the team {} has no repository", data["team"]["key"])));
        };
        let Changed { id, identifier, title, url, description, updated_at } = Changed::deserialize(data)?;
        Ok(Delivery::Request(Request {
            issue: id,
            heading: Heading { identifier, title, url },
            description: description.unwrap_or_default(),
            changed_at: updated_at,
            repo: repo.clone(),
        }))
    }

    /// It is getting the label that counts, not having it: otherwise every later edit would start a task.
    fn asks(&self, Envelope { action, data, updated_from, .. }: &Envelope) -> bool {
        let is_new = |field: &str, id: &Value| match updated_from.get(field) {
            _ if action == "create" => true,
            Some(Value::Array(before)) => !before.contains(id),
            before => before.is_some_and(|before| before != id),
        };
        let labelled = self.label.as_ref().is_some_and(|wanted| {
            let mut labels = data["labels"].as_array().into_iter().flatten();
            labels.any(|label| names(wanted, label, &["name", "id"]) && is_new("labelIds", &label["id"]))
        });
        // An issue that is assigned to an app keeps its assignee, and gets the app as its delegate.
        let assigned = self.assignee.as_ref().is_some_and(|wanted| {
            [("assignee", "assigneeId"), ("delegate", "delegateId")].into_iter().any(|(role, field)| {
                names(wanted, &data[role], &["email", "id", "name"]) && is_new(field, &data[role]["id"])
            })
        });
        labelled || assigned
    }
}

fn names(wanted: &str, object: &Value, fields: &[&str]) -> bool {
    fields.iter().filter_map(|field| object[field].as_str()).any(|name| same(name, wanted))
}
