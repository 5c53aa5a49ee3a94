//! Making room: the older part of a conversation is replaced by the model's summary of it.

use super::clip::clip;
use super::history::{BYTES_PER_TOKEN, Message, tokens};
use super::model::{Failure, Model, Query};

const TASK: &str = "You are given the earlier part of a coding agent's conversation. Write the notes that the agent \
    needs to carry on without it: what the user asked for and ruled out, what was learned, which files were \
    changed and how, what failed, and what is left to do. Keep names, paths and commands exact.";

/// A shorter conversation, or `None` if there is nothing to fold.
pub async fn compact(
    model: &Model,
    messages: &[Message],
    window: u64,
) -> Result<Option<Vec<Message>>, Failure> {
    let (old, recent) = messages.split_at(first_kept(messages, window / 4));
    let is_request = |message: &&Message| matches!(message, Message::User { .. });
    // The request in hand stays word for word.
    let request = old.iter().rfind(is_request).filter(|_| !recent.iter().any(|message| is_request(&message)));
    if old.len() <= usize::from(request.is_some()) {
        return Ok(None);
    }
    let transcript: Vec<String> = old.iter().map(describe).collect();
    let transcript = clip(&transcript.join("\n\n"), (window * BYTES_PER_TOKEN / 5 * 3) as usize);
    let query = Query { system: TASK, messages: &[Message::user(transcript)], tools: &[], window };
    let summary = model.ask(&query, false).await?.text;
    if summary.trim().is_empty() {
        return Err(Failure::fatal("the context is full, and the model gave no summary of it"));
    }
    let summary = Message::user(format!("Notes on the earlier part of this conversation:\n\n{summary}"));
    Ok(Some([summary].into_iter().chain(request.into_iter().chain(recent).cloned()).collect()))
}

/// Where the longest tail within `budget` starts. It never parts a result from its call, and always holds a
/// request that has just come.
fn first_kept(messages: &[Message], budget: u64) -> usize {
    let mut start = messages.len() - usize::from(matches!(messages.last(), Some(Message::User { .. })));
    let mut used = 0;
    for (index, message) in messages.iter().enumerate().rev() {
        used += tokens(std::slice::from_ref(message));
        if used > budget {
            break;
        }
        if !matches!(message, Message::Result { .. }) {
            start = index;
        }
    }
    start
}

fn describe(message: &Message) -> String {
    const TOOL_BYTES: usize = 2000;
    match message {
        Message::User { text } => format!("User: {text}"),
        Message::Assistant { text, calls, .. } => calls.iter().fold(format!("Agent: {text}"), |all, call| {
            format!("{all}\n{} {}", call.name, clip(&call.input.to_string(), TOOL_BYTES))
        }),
        Message::Result { text, .. } => format!("Result: {}", clip(text, TOOL_BYTES)),
    }
}
