use super::*;
use crate::{
    ChatId, MessageId,
    testing::{given, id},
};

fn chat() -> ChatId {
    id(1)
}

/// A task with one conversation and its first message, followed by `events`.
fn task(events: impl IntoIterator<Item = Event>) -> Task {
    task_needing_approval(false, events)
}

fn task_needing_approval(needs_approval: bool, events: impl IntoIterator<Item = Event>) -> Task {
    let text = TaskText::default();
    let created = Event::TaskCreated {
        repo: id(1),
        creator: id(1),
        worker: id(1),
        pinned: false,
        label: None,
        needs_approval,
        text,
    };
    let first = Task::first_message(chat(), "claude".parse().unwrap(), ChatText::default(), id(1));
    given([created].into_iter().chain(first).chain(events))
}

fn claimed() -> Event {
    Event::RunClaimed { chat: chat(), run: id(1) }
}

fn queued(message: u128) -> Event {
    Event::MessageQueued { chat: chat(), message: id(message) }
}

fn cancel() -> Event {
    Event::CancelRequested { chat: chat() }
}

fn ended(outcome: Outcome, consumed: Option<u128>) -> Event {
    Event::RunEnded {
        chat: chat(),
        run: id(1),
        provider: "claude".parse().unwrap(),
        outcome,
        consumed: consumed.map(id),
        usage: Usage::default(),
        checkpoint: None,
        text: Ending::default(),
    }
}

fn prompt() -> PromptId {
    "a1-1".parse().unwrap()
}

#[track_caller]
fn check(events: impl IntoIterator<Item = Event>, status: Status, inbox: &[u128]) {
    let task = task(events);
    let inbox: Vec<MessageId> = inbox.iter().copied().map(id).collect();
    assert_eq!((task.status(), &task.chats[0].inbox), (status, &inbox));
}

#[test]
fn a_turn_goes_from_queued_to_its_outcome() {
    check([], Status::Queued, &[1]);
    check([claimed()], Status::Preparing, &[1]);
    check([claimed(), Event::AgentStarted { chat: chat() }], Status::Running, &[1]);
    check([claimed(), ended(Outcome::Done, Some(1))], Status::Done, &[]);
    check([claimed(), ended(Outcome::Limit, Some(1))], Status::Limit, &[]);
}

#[test]
fn a_message_that_raced_the_end_starts_the_next_run() {
    check([claimed(), queued(2), ended(Outcome::Done, Some(1))], Status::Queued, &[2]);
    check([claimed(), queued(2), ended(Outcome::Done, Some(2))], Status::Done, &[]);
}

#[test]
fn a_prompt_that_never_reached_the_agent_goes_with_the_next_message() {
    check([claimed(), ended(Outcome::Failed, None)], Status::Failed, &[1]);
    check([claimed(), ended(Outcome::Failed, None), queued(2)], Status::Queued, &[1, 2]);
}

#[test]
fn a_cancel_drops_the_messages_before_it_and_no_later_one() {
    check([claimed(), queued(2), cancel(), ended(Outcome::Cancelled, Some(1))], Status::Cancelled, &[]);
    check([claimed(), cancel(), queued(2), ended(Outcome::Cancelled, Some(1))], Status::Queued, &[2]);
    check(task([]).cancel(chat()).unwrap(), Status::Cancelled, &[]);
}

#[test]
fn cancelling_twice_or_too_late_records_nothing() {
    assert_eq!(task([claimed(), cancel()]).cancel(chat()), Ok(vec![]));
    assert_eq!(task([claimed(), ended(Outcome::Done, Some(1))]).cancel(chat()), Ok(vec![]));
}

#[test]
fn only_the_current_run_may_report() {
    let running = task([claimed()]);
    assert_eq!(running.claim(chat(), id(1)), Ok(vec![]));
    assert_eq!(running.claim(chat(), id(2)), Err(Refusal::Fenced));
    assert_eq!(running.start_agent(chat(), id(2)), Err(Refusal::Fenced));

    let abandoned = task([claimed()].into_iter().chain(running.abandon().unwrap()));
    assert_eq!(abandoned.status(), Status::Failed);
    assert_eq!(abandoned.start_agent(chat(), id(1)), Err(Refusal::Fenced));
}

#[test]
fn a_prompt_is_answered_once() {
    let opened = [claimed(), Event::PromptOpened { chat: chat(), prompt: prompt() }];
    let answer = Answer { allow: true, always: false };
    check(opened.clone(), Status::AwaitingInput, &[1]);
    let answered = task(opened.clone()).answer(chat(), prompt(), answer).unwrap();
    let again = task(opened.into_iter().chain(answered)).answer(chat(), prompt(), answer);
    assert_eq!(again, Err(Refusal::NoSuchPrompt(prompt())));
}

#[test]
fn a_task_is_active_while_any_conversation_is() {
    let second = Task::first_message(id(2), "claude".parse().unwrap(), ChatText::default(), id(2));
    let events = second.into_iter().chain([claimed(), ended(Outcome::Done, Some(1))]);
    assert_eq!(task(events.clone()).status(), Status::Queued);
    assert_eq!(task(events.clone()).archive(), Err(Refusal::Running));
    assert_eq!(task(events.chain([Event::QueuedRunCancelled { chat: id(2) }])).status(), Status::Cancelled);
}

#[test]
fn nothing_runs_before_approval_or_after_rejection() {
    let waiting = task_needing_approval(true, []);
    assert_eq!(waiting.status(), Status::AwaitingApproval);
    assert_eq!(waiting.claim(chat(), id(1)), Err(Refusal::AwaitingApproval));
    assert_eq!(waiting.send(chat(), id(2)), Err(Refusal::AwaitingApproval));

    let rejected = task_needing_approval(true, waiting.approve(false).unwrap());
    assert_eq!(rejected.status(), Status::Cancelled);
    assert_eq!(rejected.send(chat(), id(2)), Err(Refusal::Rejected));
    assert_eq!(task_needing_approval(true, waiting.approve(true).unwrap()).status(), Status::Queued);
}

#[test]
fn a_started_task_never_moves() {
    assert_eq!(task([]).move_to(id(2)), Some(Event::TaskMoved { worker: id(2) }));
    assert_eq!(task([claimed()]).move_to(id(2)), None);
}
