use super::{CheckState::*, *};
use crate::{
    Aggregate, Sha,
    publish::GitState,
    repo::Forge,
    testing::{START, id},
};

fn sha(digit: &str) -> Sha {
    digit.repeat(40).parse().unwrap()
}

fn seen(head: &str, checks: &[(&str, CheckState)]) -> Observation {
    let snapshot = Snapshot {
        number: 7,
        url: String::new(),
        state: State::Open,
        head: sha(head),
        is_draft: false,
        description: Description::default(),
        merge_commit: None,
    };
    let checks = checks.iter().map(|&(name, state)| Check::new(name, state)).collect();
    Observation { snapshot, checks: Some(checks), reviews: Some(vec![]) }
}

fn changed(mut observation: Observation, change: impl FnOnce(&mut Snapshot)) -> Observation {
    change(&mut observation.snapshot);
    observation
}

fn observe(known: Option<&PullRequest>, seen: &Observation) -> Vec<Event> {
    PullRequest::observe(known, id(1), Forge::Plain, seen)
}

fn after(observations: impl IntoIterator<Item = Observation>) -> PullRequest {
    let mut state = None;
    for seen in observations {
        for event in observe(state.as_ref(), &seen) {
            PullRequest::evolve(&mut state, &event, START);
        }
        assert_eq!(observe(state.as_ref(), &seen), [], "seeing the same again is no event");
    }
    state.unwrap()
}

fn published() -> GitState {
    GitState {
        head_sha: sha("a"),
        remote_head_sha: Some(sha("a")),
        ahead: 1,
        behind: 0,
        base_conflicts: vec![],
        uncommitted: 0,
        uncommitted_paths: vec![],
        unpushed: 0,
        syncing: false,
        conflicts: vec![],
    }
}

fn merge(pr: &PullRequest, no_checks: bool, checkout: Option<&GitState>) -> Result<Option<Event>, Refusal> {
    pr.merge(Merge { reviewed: sha("a"), method: Method::Squash, email: "", no_checks, checkout })
}

#[test]
fn the_worst_check_decides() {
    let refusal = |checks, no_checks| merge(&after([seen("a", checks)]), no_checks, Some(&published())).err();
    assert_eq!(refusal(&[("x", Success)], false), None);
    assert_eq!(refusal(&[], false), Some(Refusal::NoChecks));
    assert_eq!(refusal(&[], true), None);
    assert_eq!(refusal(&[("x", Success), ("y", Missing)], true), Some(Refusal::ChecksMissing("y".into())));
    assert_eq!(refusal(&[("x", Pending), ("y", Missing)], true), Some(Refusal::ChecksPending("x".into())));
    assert_eq!(refusal(&[("x", Failure), ("x", Success)], true), Some(Refusal::ChecksFailing("x".into())));
}

#[test]
fn unpublished_work_blocks_the_merge() {
    let refusal = |git| merge(&after([seen("a", &[])]), true, Some(&git)).unwrap_err();
    assert_eq!(refusal(GitState { uncommitted: 2, ..published() }), Refusal::Uncommitted(2));
    assert_eq!(refusal(GitState { unpushed: 1, ..published() }), Refusal::Unpushed(1));
    assert_eq!(refusal(GitState { syncing: true, ..published() }), Refusal::Syncing);
    let moved = GitState { remote_head_sha: Some(sha("b")), ..published() };
    assert_eq!(refusal(moved), Refusal::HeadChanged(sha("b")));
}

#[test]
fn merging_anyway_is_recorded_and_still_needs_the_reviewed_head() {
    let failing = seen("a", &[("x", Failure)]);
    let event = merge(&after([failing.clone()]), false, None);
    assert!(matches!(event, Ok(Some(Event::MergeRequested { anyway: true, .. }))));
    let moved = after([failing.clone(), seen("b", &[])]);
    assert_eq!(merge(&moved, false, None), Err(Refusal::HeadChanged(sha("b"))));
    assert_eq!(merge(&after([changed(failing, |pr| pr.is_draft = true)]), false, None), Err(Refusal::Draft));
}

#[test]
fn merging_twice_records_nothing_new() {
    let mut pr = after([seen("a", &[])]);
    pr.apply(&merge(&pr, true, Some(&published())).unwrap().unwrap(), START);
    assert!(pr.unfinished());
    assert_eq!(merge(&pr, true, None), Ok(None));
    pr.apply(&Event::PullRequestMerged { head: sha("a"), commit: None }, START);
    assert!(!pr.unfinished());
    assert_eq!(merge(&pr, true, None), Ok(None));
    assert_eq!(observe(Some(&pr), &seen("a", &[])), [], "a late look cannot reopen it");
}

#[test]
fn checks_belong_to_one_head_and_only_differences_are_stored() {
    let pr = after([seen("a", &[("x", Success), ("y", Pending), ("z", Success)])]);
    let text = CheckChanges { changed: vec![Check::new("y", Success)], gone: vec!["z".into()] };
    assert_eq!(
        observe(Some(&pr), &seen("a", &[("x", Success), ("y", Success)])),
        [Event::ChecksObserved { head: sha("a"), verdict: Verdict::Success, text }]
    );
    assert_eq!(pr.report(sha("b"), [Check::new("y", Success)]), None);
    let moved = after([seen("a", &[("x", Success)]), Observation { checks: None, ..seen("b", &[]) }]);
    assert_eq!(moved.checks_pass(false), Err(Refusal::NoChecks));
}

#[test]
fn the_metadata_revision_follows_edits_and_outlasts_a_pull_request() {
    let edited = || changed(seen("b", &[]), |pr| pr.description.title = "New".into());
    assert_eq!(after([seen("a", &[]), seen("b", &[])]).editable_at(1), Ok(()));
    assert_eq!(after([seen("a", &[]), edited()]).editable_at(1), Err(Refusal::Conflict(2)));
    let closed = changed(seen("a", &[]), |pr| pr.state = State::Closed);
    assert_eq!(after([closed.clone()]).editable_at(1), Err(Refusal::NotOpen(State::Closed)));
    assert_eq!(
        after([closed, changed(edited(), |pr| pr.number = 8)]).editable_at(1),
        Err(Refusal::Conflict(2))
    );
}
