//! What a webhook delivery is about.
//!
//! Nothing else in it is believed: it only prompts a look at the forge. So a repeated or late one does no harm.

use domain::{Failure, Sha};
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub struct Notice {
    /// As `owner/name`.
    pub repository: String,
    pub subject: Subject,
}

#[derive(Debug, PartialEq)]
pub enum Subject {
    PullRequest(u64),
    Commit(Sha),
}

/// `None` for a delivery that concerns no pull request and no commit.
pub(super) fn read(body: &[u8]) -> Result<Option<Notice>, Failure> {
    // Unless told otherwise, GitHub wraps the JSON in a form.
    let form = body.starts_with(b"payload=").then(|| url::form_urlencoded::parse(body).next()).flatten();
    let json = form.as_ref().map_or(body, |(_, payload)| payload.as_bytes());
    let body: Value =
        serde_json::from_slice(json).map_err(|error| Failure::invalid(format!("not JSON: {error}")))?;
    let number = body["pull_request"]["number"].as_u64().map(Subject::PullRequest);
    let places = ["/check_run/head_sha", "/check_suite/head_sha", "/sha"];
    let commit = places.iter().find_map(|place| body.pointer(place)?.as_str()?.parse().ok());
    let repository = body["repository"]["full_name"].as_str().map(String::from);
    let both = repository.zip(number.or(commit.map(Subject::Commit)));
    Ok(both.map(|(repository, subject)| Notice { repository, subject }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_and_form_deliveries_are_read() {
        let json = r#"{"repository": {"full_name": "o/r"}, "pull_request": {"number": 7}}"#;
        let form = url::form_urlencoded::Serializer::new(String::new()).append_pair("payload", json).finish();
        for body in [json, &form] {
            let notice = Notice { repository: "o/r".into(), subject: Subject::PullRequest(7) };
            assert_eq!(read(body.as_bytes()), Ok(Some(notice)));
        }
        assert_eq!(read(br#"{"zen": "ping"}"#), Ok(None));
    }
}
