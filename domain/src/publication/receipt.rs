//! What became of an `operationId`, kept for ever. It holds no free text.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Refusal;
use crate::{Aggregate, Code, Digest, Sha, TaskId, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    /// It follows a failure too, when the caller tries the same operation again.
    OperationAccepted {
        task: TaskId,
        arguments: Digest,
    },
    OperationSettled {
        standing: Standing,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Standing {
    Running,
    Finished { head: Sha, conflicts: bool },
    Failed { code: Code },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OperationReceipt {
    arguments: Digest,
    pub standing: Standing,
}

impl Aggregate for OperationReceipt {
    const CATEGORY: &'static str = "operation";
    type Id = Digest;
    type Event = Event;

    fn start(first: &Event, _: Time) -> Option<Self> {
        let &Event::OperationAccepted { arguments, .. } = first else { return None };
        Some(Self { arguments, standing: Standing::Running })
    }

    fn apply(&mut self, event: &Event, _: Time) {
        self.standing = match *event {
            Event::OperationAccepted { .. } => Standing::Running,
            Event::OperationSettled { standing } => standing,
        };
    }
}

impl OperationReceipt {
    /// Whether a call with these arguments has only to be told the result. A failed operation is run again.
    pub fn answers(&self, arguments: Digest) -> Result<bool, Refusal> {
        if arguments != self.arguments {
            return Err(Refusal::Mismatch);
        }
        Ok(!matches!(self.standing, Standing::Failed { .. }))
    }
}
