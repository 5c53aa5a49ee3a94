use serde_json::Value;
use testkit::Rivetd;

use super::{file, sql};

/// A log of 10 events or more, made without a server.
async fn with_log() -> Rivetd {
    let rivetd = Rivetd::default();
    for name in ["a", "b", "c", "d"] {
        rivetd.json(&["member", "add", &format!("{name}@example.com")]).await;
    }
    rivetd
}

/// The position that `audit verify` names.
async fn fault(rivetd: &Rivetd, args: &[&str]) -> Option<u64> {
    let ran = rivetd.run(&[&["--json", "audit", "verify"], args].concat()).await;
    let verdict: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(verdict["ok"], ran.status == 0, "{ran:?}");
    verdict["fault"]["position"].as_u64()
}

#[tokio::test]
async fn verify_names_the_first_event_that_was_touched_in_the_database() {
    let rivetd = with_log().await;
    let member = "(SELECT min(position) FROM saved WHERE type = 'MemberAdded' AND position > 3)";
    sql(&rivetd, "CREATE TABLE saved AS SELECT * FROM events");
    let at: u64 = sql(&rivetd, &format!("SELECT '' || {member}")).parse().unwrap();
    let cases = [
        format!(r#"UPDATE events SET data = '{{"role":"owner"}}' WHERE position = {at}"#),
        format!("UPDATE events SET time = time + 1 WHERE position >= {at}"),
        format!(r#"UPDATE events SET text = '"x@example.com"' WHERE position = {at}"#),
        format!("UPDATE events SET text = NULL, salt = NULL WHERE position = {at}"),
        format!("DELETE FROM events WHERE position = {at}"),
        format!(
            "UPDATE events SET position = 999 WHERE position = {at};
             UPDATE events SET position = {at} WHERE position = {at} + 1;
             UPDATE events SET position = {at} + 1 WHERE position = 999"
        ),
    ];
    for tampering in cases {
        sql(&rivetd, &tampering);
        assert_eq!(fault(&rivetd, &[]).await, Some(at), "{tampering}");
        sql(&rivetd, "DELETE FROM events; INSERT INTO events SELECT * FROM saved");
    }
    assert_eq!(fault(&rivetd, &[]).await, None);
}

#[tokio::test]
async fn a_checkpoint_exposes_a_cut_tail_a_chain_made_anew_and_an_emptied_store() {
    let mut rivetd = with_log().await;
    rivetd.audited = false;
    let kept = file(&rivetd, "kept.json", rivetd.run(&["audit", "checkpoint"]).await.stdout);
    assert!(rivetd.fails(&["audit", "verify", &kept]).await.contains("give it with --checkpoint"));
    let (against, last) = (["--checkpoint", &kept], rivetd.events().await.len() as u64);
    assert_eq!(fault(&rivetd, &against).await, None);

    let cut = format!(
        "DELETE FROM events WHERE position > {0};
         UPDATE heads SET position = {0}, hash = (SELECT hash FROM events WHERE position = {0})",
        last - 2
    );
    sql(&rivetd, &cut);
    assert_eq!((fault(&rivetd, &[]).await, fault(&rivetd, &against).await), (None, Some(last - 1)));
    rivetd.json(&["replay"]).await;
    rivetd.json(&["member", "add", "other@example.com"]).await;
    assert_eq!((fault(&rivetd, &[]).await, fault(&rivetd, &against).await), (None, Some(last)));

    sql(&rivetd, "DELETE FROM events; DELETE FROM heads");
    rivetd.fails(&["audit", "verify", "--checkpoint", &kept]).await;
}

#[tokio::test]
async fn an_export_verifies_with_no_database() {
    let source = with_log().await;
    let export = source.run(&["audit", "export"]).await.stdout;
    let mut auditor = Rivetd::default();
    auditor.audited = false;
    auditor.env.insert("RIVETD_DATABASE_URL".into(), "sqlite:never.db".into());
    let kept = file(&auditor, "kept.json", source.run(&["audit", "checkpoint"]).await.stdout);
    let verify = async |text: String| {
        fault(&auditor, &[&file(&auditor, "log.jsonl", text), "--checkpoint", &kept]).await
    };

    assert_eq!(verify(format!("\u{feff}{}", export.replace('\n', "\r\n"))).await, None);
    let lines: Vec<_> = export.lines().collect();
    let at = lines.iter().position(|line| line.contains("b@example.com")).unwrap();
    let with = |edit: &dyn Fn(&mut Vec<&str>)| {
        let mut lines = lines.clone();
        edit(&mut lines);
        lines.join("\n")
    };
    let tampered = [
        export.replace("b@example.com", "x@example.com"),
        export.replace(lines[at], &lines[at].replace("\"member\"", "\"owner\"")),
        with(&|lines| _ = lines.remove(at)),
        with(&|lines| lines.swap(at, at + 1)),
        with(&|lines| lines.truncate(at)),
    ];
    for text in tampered {
        assert_eq!(verify(text).await, Some(at as u64 + 1));
    }
    assert!(!auditor.root().join("never.db").exists());
}
