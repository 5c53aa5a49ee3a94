//! Reading from a store of 100,000 tasks.

use crate::{
    measure::{rate, repeat},
    peers::echo,
    report::{
        Amount::{Millis, PerSecond},
        Figure, Goal,
    },
    seed::MANY_TASKS,
    site::{Site, add_repository, chatter, repository},
    wide::{Timings, pages},
};

const CLIENTS: usize = 32;

pub async fn get_task() -> Vec<Figure> {
    let site = Site::seeded(MANY_TASKS, "").await;
    // The peers read no disk, and a virtual machine may drop a file's pages within seconds.
    let mut store = std::fs::File::open(site.rivetd.data().join("rivetd.db")).unwrap();
    std::io::copy(&mut store, &mut std::io::sink()).unwrap();
    let mut wires = repeat(CLIENTS, async |_| site.connect().await).await;
    let ours = rate(&mut wires, async |wire| {
        let arguments = format!(r#"{{"worktreeId":"{}"}}"#, site.any_task());
        let wanted = format!(r#""structuredContent":{}"#, arguments.trim_end_matches('}'));
        wire.expect("get_task", &arguments, &wanted).await;
    });
    let ours = PerSecond(ours.await);
    drop(site);
    let figure = |goal| Figure::new("`get_task`, 32 clients, 100,000 tasks", ours, Goal::Ratio(goal));
    vec![
        figure(10.0).beside(
            "Echo tool, TypeScript SDK 1.32 as it comes",
            PerSecond(echo::typescript(CLIENTS, false).await),
        ),
        figure(10.0)
            .beside("Echo tool, TypeScript SDK 1.32 tuned", PerSecond(echo::typescript(CLIENTS, true).await)),
        figure(0.5).beside("Echo tool, rmcp 3.17", PerSecond(echo::rmcp(CLIENTS).await)),
    ]
}

pub async fn console() -> Vec<Figure> {
    let mut site = Site::seeded(MANY_TASKS, "").await;
    let usual = site.repo.clone();
    let long = site.run(&chatter(100_000)).await;
    let wide = site.run("for file in {1..5000}; do echo \"line $file\" > new-$file.txt; done").await;
    site.repo = add_repository(&site.rivetd, &repository(&site.rivetd.root().join("large"), 5000)).await;
    let edited = site.run("for file in src/*/*; do echo '// more' >> $file; done").await;
    site.repo = usual;
    let visitor = pages::sign_in(&site).await;
    let mut timings = Timings::default();
    pages::all(&visitor, &site.run(crate::site::EDIT).await, &mut timings).await;
    let (page, slowest) = timings.medians().max_by(|one, other| one.1.total_cmp(&other.1)).unwrap();
    let transcript = pages::time(&visitor, &format!("/tasks/{}", long.id), crate::site::SENTENCE).await;
    let diff = pages::time(&visitor, &format!("/tasks/{}/changes", wide.id), "new-1.txt").await;
    let edits = pages::time(&visitor, &format!("/tasks/{}/changes", edited.id), "src/0/0.rs").await;
    vec![
        Figure::new(
            format!("The slowest page, {page}, at 100,000 tasks"),
            Millis(slowest),
            Goal::Under(30.0),
        ),
        Figure::new("A 100,000-entry transcript's page", Millis(transcript), Goal::Under(30.0)),
        Figure::new("The page of a diff that adds 5,000 files", Millis(diff), Goal::Under(30.0)),
        Figure::new("The page of a diff that edits 5,000 files", Millis(edits), Goal::None),
    ]
}
