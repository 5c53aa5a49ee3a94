use std::fs;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use testkit::Rivetd;

use super::assert_has;

/// As editors on several systems leave a file.
fn resaved(text: &str) -> [String; 3] {
    [
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
        format!("\n \n{}\n\n", text.replace('\n', " \t\n\n")),
        text.trim_end().into(),
    ]
}

#[tokio::test]
async fn configuration_checkpoints_and_exports_work_however_they_were_saved() {
    let source = Rivetd::default();
    source.json(&["member", "add", "ren\u{e9}e@example.com"]).await;
    let members = source.json(&["member", "list"]).await;
    let export = source.run(&["audit", "export"]).await.stdout;
    let checkpoint = source.run(&["audit", "checkpoint"]).await.stdout;
    for ((export, checkpoint), number) in resaved(&export).into_iter().zip(resaved(&checkpoint)).zip(0..) {
        let mut target = Rivetd::default();
        target.env.remove("RIVETD_DATABASE_URL");
        let config =
            &resaved("# Caf\u{e9}\ndatabase_url = 'sqlite:chosen.db'\n[worker]\nmax_runs = 2\n")[number];
        for (name, text) in [("data/rivetd.toml", config), ("log.jsonl", &export), ("kept.json", &checkpoint)]
        {
            fs::write(target.root().join(name), text).unwrap();
        }
        target.json(&["audit", "import", "log.jsonl", "--checkpoint", "kept.json"]).await;
        assert_eq!(target.json(&["member", "list"]).await, members);
        assert!(target.data().join("chosen.db").exists());
    }
}

#[tokio::test]
async fn an_export_that_was_cut_off_names_the_line_and_imports_nothing() {
    let (source, target) = (Rivetd::default(), Rivetd::default());
    source.json(&["member", "add", "dev@example.com"]).await;
    let export = source.run(&["audit", "export"]).await.stdout;
    fs::write(target.root().join("log.jsonl"), &export[..export.len() - 40]).unwrap();
    assert_has(
        &target.fails(&["audit", "import", "log.jsonl"]).await,
        &format!("line {}", export.lines().count()),
    );
    fs::write(target.root().join("log.jsonl"), &export).unwrap();
    assert_eq!(target.json(&["audit", "import", "log.jsonl"]).await["events"], export.lines().count());
}

#[test]
fn no_changed_value_in_an_export_goes_unnoticed() {
    let export = include_str!("../../../store/src/tests/frozen-export.jsonl");
    let is_sound =
        |text: &str| store::verify_export(text.as_bytes(), None, |_| ()).is_ok_and(|verdict| verdict.ok);
    assert!(is_sound(export));
    // The epoch is outside the hash.
    let places: Vec<_> = (export.match_indices(|c: char| c.is_ascii_alphanumeric()).map(|(at, _)| at))
        .filter(|&at| !export[..at].trim_end_matches(char::is_numeric).ends_with(r#""epoch":"#))
        .collect();
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..400 {
        let at = places[random.random_range(0..places.len())];
        let wrong = ["7", "q", "\"", "\n", "18446744073709551615"][random.random_range(0..5)];
        let changed = [&export[..at], wrong, &export[at + 1..]].concat();
        assert_eq!(is_sound(&changed), changed == export, "{wrong:?} at byte {at}");
    }
    assert!(!is_sound(
        &export
            .replacen(r#""position":1,"#, &format!(r#""position":{},"#, u64::MAX), 1)
            .replacen('\n', "\n?\n", 1)
    ));
}
