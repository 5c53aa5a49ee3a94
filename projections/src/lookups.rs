//! Small rows that lead from what a caller has to the stream that it belongs to.

use domain::{Metadata, TaskId, Time, TokenId, token};
use serde::{Deserialize, Serialize};
use store::{Changes, Event, Table, View};

use crate::Projected;

pub(crate) const TABLES: &[&Table] = &[TokenOfHash::TABLE, TokenUse::TABLE, TaskOfChat::TABLE];

/// Keyed by the SHA-256 of the token.
#[derive(Serialize, Deserialize)]
pub struct TokenOfHash(pub TokenId);

impl View for TokenOfHash {
    const TABLE: &'static Table = &Table { name: "token_hashes", columns: &[], indexes: &[] };
}

/// When a token was last used, keyed by its id.
#[derive(Serialize, Deserialize)]
pub struct TokenUse(pub Time);

impl View for TokenUse {
    const TABLE: &'static Table = &Table { name: "token_uses", columns: &[], indexes: &[] };
}

/// Keyed by the conversation's id.
#[derive(Serialize, Deserialize)]
pub struct TaskOfChat(pub TaskId);

impl View for TaskOfChat {
    const TABLE: &'static Table = &Table { name: "chats", columns: &[], indexes: &[] };
}

impl Projected for token::Token {
    const TABLE: &'static Table = &Table { name: "tokens", columns: &[], indexes: &[] };

    fn project_more(id: &str, event: &token::Event, _: &Event, changes: &mut Changes) {
        if let (token::Event::TokenCreated { text, .. }, Ok(id)) = (event, id.parse()) {
            changes.put(text.hash.to_string(), TokenOfHash(id));
        }
    }
}

pub(crate) fn note_token_use(event: &Event, changes: &mut Changes) {
    // Most events are agents' output, which is not worth parsing for this.
    if event.metadata.contains(r#""token""#)
        && let Ok(Metadata { token: Some(token), .. }) = serde_json::from_str(&event.metadata)
    {
        changes.put(token.to_string(), TokenUse(event.time));
    }
}
