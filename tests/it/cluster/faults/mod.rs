//! Two gateways and two workers at work while everything around them fails.
//!
//! `RIVETD_FAULTS` is the number of faults and `RIVETD_FAULT_SEED` picks them. A seed fixes the faults, their
//! order and their lengths, but not how the processes happen to interleave.

mod checker;
mod nemesis;
mod workload;

use std::{collections::BTreeSet, time::Duration};

use testkit::{PATIENCE, cluster::Cluster};
use tokio_util::sync::CancellationToken;

use self::{
    checker::{Evidence, Rule},
    nemesis::Fault,
    workload::{Outcome, Workload},
};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

async fn cluster() -> Option<Cluster> {
    let mut cluster = Cluster::with_own_postgres().await?;
    for _ in 0..2 {
        cluster.add_gateway("").await;
        cluster.add_worker("", &[]).await;
    }
    Some(cluster)
}

/// Keeps clients at work for as long as `trouble` lasts, and then gathers the evidence.
async fn endure(
    cluster: &mut Cluster,
    seed: u64,
    patience: Duration,
    trouble: impl AsyncFnOnce(&mut Cluster, &Workload),
) -> Evidence {
    let (workload, stop) = (Workload::new(cluster), CancellationToken::new());
    let clients: Vec<_> =
        (0..3).map(|client| tokio::spawn(workload.clone().run(seed, client, stop.clone()))).collect();
    workload.until_acknowledged(4).await;
    trouble(cluster, &workload).await;
    // It must also serve again, and not only have kept what it had.
    workload.until_acknowledged(4).await;
    stop.cancel();
    futures::future::try_join_all(clients).await.unwrap();
    Evidence::gather(cluster, &workload, patience).await
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_or_repeated_under_faults() {
    let Some(mut cluster) = cluster().await else { return };
    let (seed, count) =
        (setting("RIVETD_FAULT_SEED", 1), setting("RIVETD_FAULTS", Fault::KINDS.len() as u64));
    let evidence =
        endure(&mut cluster, seed, 2 * PATIENCE, async |cluster, _| nemesis::run(cluster, seed, count).await)
            .await;

    let calls = |outcome| evidence.calls.iter().filter(|call| call.outcome == outcome).count();
    let [ok, failed, unknown] = [Outcome::Ok, Outcome::Failed, Outcome::Unknown].map(calls);
    let (tasks, turns, events) = (evidence.tasks.len(), evidence.ledger.len() / 2, evidence.log.len());
    println!(
        "seed {seed}, {count} faults: {ok} calls ok, {failed} failed, {unknown} unknown; \
         {tasks} tasks, {turns} turns, {events} events"
    );
    assert_eq!(evidence.violations(), []);
    checker::assert_each_rule_can_fail(&evidence);
}

/// The bug is a database that acknowledges commits and then forgets them, as after a failover to a stale replica.
#[tokio::test(flavor = "multi_thread")]
async fn the_checker_catches_a_database_that_forgets() {
    let Some(mut cluster) = cluster().await else { return };
    let forget = async |cluster: &mut Cluster, workload: &Workload| {
        let postgres = cluster.postgres.as_ref().unwrap();
        postgres.take_snapshot();
        workload.until_acknowledged(6).await;
        cluster.gateways.iter_mut().for_each(|gateway| gateway.rivetd.kill());
        postgres.roll_back_to_snapshot();
        cluster.nats.wipe();
        cluster.nats.start().await;
        nemesis::revive(cluster).await;
    };
    let evidence = endure(&mut cluster, 1, Duration::ZERO, forget).await;
    let broken: BTreeSet<_> = evidence.violations().into_iter().map(|(rule, _)| rule).collect();
    assert!(broken.contains(&Rule::NoAcknowledgedWriteIsLost), "{broken:?}");
}
