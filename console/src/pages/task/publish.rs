//! What the forms on the pull request page do.

use axum::response::Response;
use commands::{
    Result,
    pull_requests::{self, DraftView, Generate, MergeRequest, Prepare, PullRequestView},
};
use domain::{
    Failure,
    draft::{Draft, Edit},
    publication::Action,
};
use maud::html;
use serde::{Deserialize, Serialize};

use super::{
    Viewed,
    pull_request::{Unsaved, render},
};
use crate::visit::{Visit, go_to, unknown_action};

/// The fields of the draft's form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Wording {
    pub title: String,
    pub body: String,
    pub message: String,
    pub base: String,
    pub is_draft: bool,
}

impl Wording {
    /// With line breaks as a form gives them back.
    pub fn of(draft: &DraftView) -> Self {
        let [title, body, message, base] =
            [&draft.title, &draft.body, &draft.commit_message, &draft.base_branch]
                .map(|text| text.replace("\r\n", "\n"));
        Self { title, body, message, base, is_draft: draft.is_draft }
    }

    /// With what a pull request has in place of each field.
    pub fn as_in(&self, pull: &PullRequestView) -> Self {
        Self {
            title: pull.title.clone(),
            body: pull.body.clone().unwrap_or_default(),
            message: self.message.clone(),
            base: pull.base_branch.clone(),
            is_draft: pull.is_draft,
        }
    }

    /// The fields in which `other` differs, with their text here.
    pub fn unlike(self, other: &Self) -> Vec<(&'static str, String)> {
        let readiness = |is_draft| if is_draft { "Not ready" } else { "Ready" };
        let fields = [
            ("Title", self.title, &*other.title),
            ("Description", self.body, &other.body),
            ("Base branch", self.base, &other.base),
            ("For review", readiness(self.is_draft).into(), readiness(other.is_draft)),
        ];
        let differing = fields.into_iter().filter(|(_, mine, theirs)| mine.trim() != theirs.trim());
        differing.map(|(name, mine, _)| (name, mine)).collect()
    }

    fn typed(visit: &Visit) -> Self {
        let [title, body, message, base] =
            ["title", "body", "message", "base"].map(|name| visit.get(name).into());
        Self { title, body, message, base, is_draft: visit.is_set("is_draft") }
    }

    /// Takes from `theirs` each field that was not touched here. Returns the fields that both changed, with
    /// their text there.
    fn absorb(&mut self, before: &Self, theirs: &Self) -> Vec<(&'static str, String)> {
        if self.is_draft == before.is_draft {
            self.is_draft = theirs.is_draft;
        }
        let fields = [
            ("Title", &mut self.title, &before.title, &theirs.title),
            ("Description", &mut self.body, &before.body, &theirs.body),
            ("Commit message", &mut self.message, &before.message, &theirs.message),
            ("Base branch", &mut self.base, &before.base, &theirs.base),
        ];
        let mut clashes = vec![];
        for (name, mine, before, theirs) in fields {
            if mine == before {
                mine.clone_from(theirs);
            } else if theirs != before && theirs != mine {
                clashes.push((name, theirs.clone()));
            }
        }
        clashes
    }

    fn into_edit(self) -> Edit {
        let Self { title, body, message, base, is_draft } = self;
        Edit {
            title: Some(title),
            body: Some(body),
            base_branch: Some(base),
            is_draft: Some(is_draft),
            commit_message: Some(message),
        }
    }
}

pub async fn act(visit: Visit) -> Result<Response> {
    let (viewed, caller, action) = (Viewed::load(&visit).await?, visit.caller(), visit.get("do"));
    let id = viewed.id;
    let base =
        viewed.task.pull_request.as_ref().map(|pull| &pull.base_branch).or(viewed.task.base_branch.as_ref());
    let saved = async || {
        Ok::<_, Failure>(DraftView::new(
            caller.find::<Draft>(id).await?.unwrap_or_default(),
            base.map_or("", |base| base),
        ))
    };
    let mut draft = saved().await?;

    // The branch's buttons come without the draft's fields.
    if let Some(revision) = visit.optional::<u64>("revision")? {
        let mut wording = Wording::typed(&visit);
        // After an action that failed, the form is sent again with the very text that it saved then.
        if revision != draft.revision && wording != Wording::of(&draft) {
            let before = serde_json::from_str(visit.get("before")).unwrap_or_default();
            let clashes = wording.absorb(&before, &Wording::of(&draft));
            // Nothing is published that its sender has not seen.
            if !clashes.is_empty() || action != "save" {
                let notice = html! {
                    .notice.warn.stack role="alert" {
                        strong { "Someone else saved this draft while you were editing" }
                        p { "Nothing was done. The form has your changes, and theirs to the other fields. Look it over and try again." }
                        @for (name, text) in clashes { div { (name) ", as they saved it:" pre { (text) } } }
                    }
                };
                return render(&visit, &viewed, Some(Unsaved { wording, notice, over: draft })).await;
            }
        }
        if wording != Wording::of(&draft) {
            let revision = pull_requests::save_draft(caller, id, draft.revision, wording.clone().into_edit())
                .await?
                .revision;
            draft = DraftView { revision, ..saved().await? };
        }
    }

    let prepare = |generate| {
        pull_requests::prepare(
            caller,
            id,
            Prepare { base_branch: draft.base_branch.clone(), paths: None, refresh: false, generate },
        )
    };
    // The form keeps its id after a failure, and may come back with another button or other work.
    let operation = format!("{} {action} {}", visit.get("request"), draft.revision);
    match action {
        "save" => {}
        "update" => {
            _ = pull_requests::update(caller, id, &operation, draft.revision, visit.parse("metadata")?)
                .await?
        }
        "generate" => {
            let how =
                Generate { provider: None, model: None, template_path: None, infer_commit_convention: true };
            let prepared = prepare(Some(how)).await?;
            let still_writing = || {
                Failure::new(domain::Code::Unavailable, "the agent is still writing")
                    .hint("Ask again in a moment.")
            };
            let written =
                prepared.candidate.ok_or_else(|| prepared.candidate_error.unwrap_or_else(still_writing))?;
            let wording = Wording {
                title: written.title,
                body: written.body,
                message: written.commit_message,
                ..Wording::of(&draft)
            };
            let notice = html! { p.notice { "The agent proposes this. Your saved draft stays as it is until you save." } };
            return render(&visit, &viewed, Some(Unsaved { wording, notice, over: draft })).await;
        }
        other => {
            let action: Action = serde_json::from_value(other.into()).map_err(|_| unknown_action(other))?;
            let preparation = prepare(None).await?.preparation_id;
            let operation = format!("{operation} {preparation}");
            pull_requests::run_action(caller, id, &operation, action, preparation, draft.revision).await?;
        }
    }
    go_to(&viewed.at("pull-request"))
}

pub async fn merge(visit: Visit) -> Result<Response> {
    let viewed = Viewed::load(&visit).await?;
    let request = MergeRequest {
        reviewed: visit.parse("head")?,
        method: visit.parse("method")?,
        anyway: visit.get("do") == "anyway",
    };
    pull_requests::merge(visit.caller(), viewed.id, request).await?;
    go_to(&viewed.at("pull-request"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wording(title: &str, body: &str, message: &str) -> Wording {
        Wording { title: title.into(), body: body.into(), message: message.into(), ..Wording::default() }
    }

    #[test]
    fn two_edits_are_put_together_and_a_clash_keeps_both_texts() {
        let mut mine = wording("my title", "old", "my message");
        let clashes =
            mine.absorb(&wording("old", "old", "old"), &wording("old", "their body", "their message"));
        assert_eq!(mine, wording("my title", "their body", "my message"));
        assert_eq!(clashes, [("Commit message", "their message".into())]);
    }
}
