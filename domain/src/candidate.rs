//! A title, description and commit message that an agent proposes for a preparation.
//!
//! It has a stream of its own, so it can never overwrite a draft or hold up an operation.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Aggregate, Code, Failure, Name, PreparationId, Sha, TaskId, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    /// It takes the place of any earlier request.
    CandidateRequested {
        order: Box<Order>,
        #[serde(default)]
        text: OrderText,
    },
    CandidateWritten {
        #[serde(default)]
        text: Wording,
    },
    /// The text is the reason.
    CandidateFailed {
        code: Code,
        #[serde(default)]
        text: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    pub preparation: PreparationId,
    pub head: Sha,
    pub tree: Option<Sha>,
    pub provider: Name,
    pub infer_commit_convention: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OrderText {
    pub base_branch: String,
    pub model: Option<String>,
    pub template_path: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Wording {
    pub title: String,
    pub body: String,
    pub commit_message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    pub order: Order,
    pub text: OrderText,
    /// Counts the requests, so that a late answer to one is not taken for the next.
    pub attempt: u64,
    /// Absent while the agent writes.
    pub result: Option<Result<Wording, Failure>>,
}

impl Aggregate for Candidate {
    const CATEGORY: &'static str = "candidate";
    type Id = TaskId;
    type Event = Event;

    fn start(first: &Event, _: Time) -> Option<Self> {
        let Event::CandidateRequested { order, text } = first.clone() else { return None };
        Some(Self { order: *order, text, attempt: 0, result: None })
    }

    fn apply(&mut self, event: &Event, _: Time) {
        match event.clone() {
            Event::CandidateRequested { order, text } => {
                *self = Self { order: *order, text, attempt: self.attempt + 1, result: None };
            }
            Event::CandidateWritten { text } => self.result = Some(Ok(text)),
            Event::CandidateFailed { code, text } => self.result = Some(Err(Failure::new(code, text))),
        }
    }

    fn unfinished(&self) -> bool {
        self.result.is_none()
    }
}

impl Candidate {
    /// Asking for what is written, or being written, is no new request.
    pub fn request(known: Option<&Self>, order: Order, text: &OrderText) -> Option<Event> {
        let answered = known.is_some_and(|known| {
            (known.order, &known.text) == (order, text) && !matches!(known.result, Some(Err(_)))
        });
        (!answered).then(|| Event::CandidateRequested { order: order.into(), text: text.clone() })
    }

    pub fn answer(&self, attempt: u64, result: Result<Wording, Failure>) -> Option<Event> {
        (attempt == self.attempt && self.result.is_none()).then_some(match result {
            Ok(text) => Event::CandidateWritten { text },
            Err(failure) => Event::CandidateFailed { code: failure.code, text: failure.message },
        })
    }
}
