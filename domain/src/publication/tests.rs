use super::{Action::*, *};
use crate::{
    Aggregate, Code, Digest, Failure, Sha,
    draft::{Draft, DraftText},
    publish::Captured,
    testing::{START, given, id},
};

fn sha(digit: &str) -> Sha {
    digit.repeat(40).parse().unwrap()
}

fn captured(tree: Option<&str>) -> Captured {
    Captured { head: sha("a"), tree: tree.map(sha), files: vec![], total_files: 0 }
}

fn prepared(tree: Option<&str>) -> Publication {
    given(Publication::default().prepare(id(1), &captured(tree), "main", false).1)
}

fn draft() -> Draft {
    Draft { text: DraftText { title: "Title".into(), ..DraftText::default() }, ..Draft::default() }
}

fn plan(state: &Publication, key: &str, action: Action) -> Result<(Sha, Option<Sha>), Code> {
    let planned = state.plan(Digest::of(key), action, id(1), &draft());
    planned.map(|(plan, _)| (plan.head, plan.tree)).map_err(|failure| failure.code)
}

#[test]
fn unchanged_input_is_the_same_preparation_unless_refreshed() {
    let state = prepared(Some("1"));
    let again = |tree, base, refresh| state.prepare(id(2), &captured(tree), base, refresh).0;
    assert_eq!(again(Some("1"), "main", false), id(1));
    assert_eq!([again(Some("1"), "main", true), again(None, "main", false)], [id(2); 2]);
    assert_eq!(again(Some("1"), "next", false), id(2));
}

#[test]
fn a_preparation_is_committed_once_and_can_then_be_pushed() {
    let mut state = prepared(Some("1"));
    assert_eq!(plan(&state, "first", Push), Ok((sha("a"), None)));
    let (operation, code) = (Digest::of("first"), Code::GitFailed);
    let (first, inputs) = state.plan(operation, CommitPush, id(1), &draft()).unwrap();
    state.apply(&state.request(operation, first, inputs.clone()).unwrap(), START);
    assert_eq!(state.request(Digest::of("second"), first, inputs), Err(Refusal::Busy));
    state.apply(&Event::ChangesCommitted { commit: sha("b") }, START);
    state.apply(&Event::OperationFailed { operation, code, text: Default::default() }, START);

    assert_eq!(plan(&state, "first", CommitPush), Ok((sha("b"), None)));
    assert_eq!(plan(&state, "second", CommitPush), Err(Code::StalePreparation));
    assert_eq!(plan(&state, "second", Create), Ok((sha("b"), None)));
}

#[test]
fn what_cannot_be_published_is_refused_before_anything_happens() {
    assert_eq!(plan(&prepared(None), "key", Commit), Err(Code::InvalidArgument));
    assert_eq!(plan(&Publication::default(), "key", Push), Err(Code::StalePreparation));
    let refusal =
        |action, draft| prepared(Some("1")).plan(Digest::of("key"), action, id(1), &draft).unwrap_err();
    assert_eq!(refusal(Commit, Draft::default()), Failure::from(crate::draft::Refusal::NoMessage));
    let mut retargeted = draft();
    retargeted.text.base_branch = Some("next".into());
    assert_eq!(refusal(Create, retargeted).code, Code::StalePreparation);
}
