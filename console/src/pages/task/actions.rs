//! What the buttons and forms on a task's first page do.

use axum::response::Response;
use commands::{
    Result,
    tasks::{self, NewChat},
};
use domain::{Failure, task::Answer};

use super::Viewed;
use crate::visit::{Visit, go_to, unknown_action};

pub async fn act(visit: Visit) -> Result<Response> {
    let (Viewed { id, task, home }, caller) = (Viewed::load(&visit).await?, visit.caller());
    let chat = || {
        let named = task.chats.iter().find(|chat| chat.chat_id.as_str() == visit.get("chat"));
        named.map(|chat| chat.chat_id).ok_or_else(|| Failure::not_found("that conversation"))
    };
    match visit.get("do") {
        "send" => _ = tasks::send_message(caller, visit.text("request"), chat()?, visit.get("text")).await?,
        "chat" => {
            let (prompt, provider) = (visit.get("prompt").into(), visit.optional("provider")?);
            let new = NewChat { task: id, prompt, title: None, provider, model: None };
            let created = tasks::create_chat(caller, visit.text("request"), &new).await?;
            return go_to(&format!("{home}?chat={}", created.chat_id));
        }
        verdict @ ("allow" | "always" | "deny") => {
            let answer = Answer { allow: verdict != "deny", always: verdict == "always" };
            tasks::answer(caller, chat()?, visit.parse("prompt")?, answer).await?;
        }
        "cancel" => {
            for chat in &task.chats {
                tasks::cancel(caller, chat.chat_id).await?;
            }
        }
        verdict @ ("approve" | "reject") => _ = tasks::approve(caller, id, verdict == "approve").await?,
        "abandon" => _ = tasks::abandon(caller, id).await?,
        "archive" => _ = tasks::archive(caller, id).await?,
        "restore" => _ = tasks::restore(caller, id).await?,
        other => return Err(unknown_action(other)),
    }
    go_to(&home)
}
