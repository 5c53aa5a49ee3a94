//! Who caused an event, and how.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Name, TokenId, UserId, WorkerId};

/// Part of the stored format, and hashed, so it holds no free text.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Metadata {
    pub via: Via,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<UserId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<TokenId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<WorkerId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<Name>,
    /// Shared by one call's events and by all that follows from them.
    pub correlation: Uuid,
    /// The id of the event that this one answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub causation: Option<Uuid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Via {
    Mcp,
    Cli,
    Console,
    Webhook,
    Worker,
    /// The server, finishing an intent or recording what it observed.
    Server,
}

impl Metadata {
    pub fn new(via: Via, correlation: Uuid) -> Self {
        Self { via, user: None, token: None, worker: None, tool: None, correlation, causation: None }
    }
}
