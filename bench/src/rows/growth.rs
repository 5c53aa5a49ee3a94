//! What streamed text costs on disk, with its events, their hashes and the search index.

use rand::{SeedableRng, rngs::StdRng};
use serde_json::json;

use crate::{
    report::{Amount::Times, Figure, Goal},
    seed::prose,
    site::{Site, list},
};

const LINE: usize = 20;

pub async fn run() -> Vec<Figure> {
    let burst = grow(100_000, "cat $lines >&3").await;
    let trickle = grow(1200, "while read -r line; do raw \"$line\"; sleep 0.05; done < $lines").await;
    vec![
        Figure::new("Store growth over the text: 100,000 deltas at once", Times(burst), Goal::Under(3.0)),
        Figure::new(
            "Store growth over the text: 20 deltas a second for a minute",
            Times(trickle),
            Goal::Under(10.0),
        ),
    ]
}

async fn grow(deltas: usize, script: &str) -> f64 {
    let mut site = Site::empty("").await;
    let said = prose(&mut StdRng::seed_from_u64(0), deltas * LINE);
    let delta =
        |at: usize| format!("{}\n", json!({ "event": "text_delta", "text": said[at * LINE..][..LINE] }));
    let checkout = testkit::Checkout { path: site.rivetd.root().join("shop") };
    checkout.commit(&[("lines", &(0..deltas).map(delta).collect::<String>())]);
    // A clean stop empties the WAL into the file.
    site.rivetd.stop();
    let before = site.bytes("rivetd.db");
    site.rivetd.start().await;
    // From the command line, since a client's polling would be traced, and is not what is measured.
    let ran = site.rivetd.run(&["task", "run", "--wait", &format!("lines=lines; {script}")]).await;
    assert!(ran.status == 0 && ran.stdout.len() + ran.stderr.len() > said.len(), "{}", ran.stderr);
    assert!(!list(&site.rivetd.json(&["search", "w1"]).await["hits"]).is_empty());
    site.rivetd.stop();
    assert_eq!(site.bytes("rivetd.db-wal"), 0.0);
    (site.bytes("rivetd.db") - before) / said.len() as f64
}
