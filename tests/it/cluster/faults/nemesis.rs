//! Causes the faults. Each lasts a while, and most overlap the next.

use std::time::Duration;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use rustix::process::Signal;
use testkit::{
    cable::{Cable, Line},
    cluster::{Cluster, Node},
    eventually,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill(Role),
    Pause(Role),
    /// The line to NATS.
    Bus(Role, Line),
    /// A gateway's line to PostgreSQL.
    Database(Line),
    CrashPostgres,
    CrashNats,
    WipeNats,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Gateway,
    Worker,
}

use self::{Fault::*, Role::*};

impl Fault {
    pub const KINDS: [Self; 13] = [
        Kill(Gateway),
        Kill(Worker),
        Pause(Gateway),
        Pause(Worker),
        Bus(Gateway, Line::Cut),
        Bus(Gateway, Line::Silent),
        Bus(Worker, Line::Cut),
        Bus(Worker, Line::Silent),
        Database(Line::Cut),
        Database(Line::Silent),
        CrashPostgres,
        CrashNats,
        WipeNats,
    ];

    fn begin(self, cluster: &mut Cluster, which: usize) {
        match self {
            Kill(role) => node(cluster, role, which).rivetd.kill(),
            Pause(role) => node(cluster, role, which).rivetd.signal(Signal::STOP),
            Bus(_, line) | Database(line) => self.cable(cluster, which).set(line),
            CrashPostgres => cluster.postgres.as_ref().unwrap().crash(),
            CrashNats => cluster.nats.kill(),
            WipeNats => cluster.nats.wipe(),
        }
    }

    async fn end(self, cluster: &mut Cluster, which: usize) {
        match self {
            Kill(_) => {}
            Pause(role) => node(cluster, role, which).rivetd.signal(Signal::CONT),
            Bus(..) | Database(_) => self.cable(cluster, which).set(Line::Up),
            CrashPostgres => cluster.postgres.as_ref().unwrap().start(),
            CrashNats | WipeNats => cluster.nats.start().await,
        }
    }

    fn cable(self, cluster: &mut Cluster, which: usize) -> &Cable {
        match self {
            Bus(role, _) => &node(cluster, role, which).cables[0],
            _ => &cluster.gateways[which].cables[1],
        }
    }

    /// Faults with the same target take turns.
    fn target(self, which: usize) -> (&'static str, Option<(Role, usize)>) {
        match self {
            Kill(role) | Pause(role) => ("process", Some((role, which))),
            Bus(role, _) => ("bus", Some((role, which))),
            Database(_) => ("database", Some((Gateway, which))),
            CrashPostgres => ("postgres", None),
            CrashNats | WipeNats => ("nats", None),
        }
    }
}

fn node(cluster: &mut Cluster, role: Role, which: usize) -> &mut Node {
    match role {
        Gateway => &mut cluster.gateways[which],
        Worker => &mut cluster.workers[which],
    }
}

/// Every kind comes once before any comes again. At the end, all is mended.
pub async fn run(cluster: &mut Cluster, seed: u64, count: u64) {
    let (mut random, mut deck) = (StdRng::seed_from_u64(seed), vec![]);
    // Each with the round after which it ends.
    let mut active: Vec<(Fault, usize, u64)> = vec![];
    for round in 0..count {
        if deck.is_empty() {
            deck = Fault::KINDS.to_vec();
            deck.shuffle(&mut random);
        }
        let (fault, which) = (deck.pop().unwrap(), random.random_range(0..2));
        // Now and then one outlasts every lease and time-out.
        let survivable = fault.target(which).1.is_some();
        let rounds = if survivable && random.random_ratio(1, 20) { 16 } else { random.random_range(0..2) };
        mend(cluster, &mut active, |(other, at, _)| other.target(at) == fault.target(which)).await;
        fault.begin(cluster, which);
        active.push((fault, which, round + rounds));
        tokio::time::sleep(Duration::from_millis(random.random_range(50..900))).await;

        mend(cluster, &mut active, |(.., until)| until <= round).await;
        for (role, which) in [(Gateway, 0), (Gateway, 1), (Worker, 0), (Worker, 1)] {
            if !active.iter().any(|&(fault, at, _)| (fault, at) == (Kill(role), which)) {
                restart(node(cluster, role, which), role);
            }
        }
        tokio::time::sleep(Duration::from_millis(random.random_range(0..900))).await;
    }
    mend(cluster, &mut active, |_| true).await;
    revive(cluster).await;
}

async fn mend(
    cluster: &mut Cluster,
    active: &mut Vec<(Fault, usize, u64)>,
    over: impl Fn((Fault, usize, u64)) -> bool,
) {
    for (fault, which, _) in active.extract_if(.., |fault| over(*fault)) {
        fault.end(cluster, which).await;
    }
}

/// As a supervisor would. A gateway that starts while its database is away exits, and is started again.
fn restart(node: &mut Node, role: Role) {
    if let Some(status) = node.rivetd.exited() {
        assert!(
            role == Gateway && !node.rivetd.is_ready(),
            "it gave up with {status}: {}",
            node.rivetd.log()
        );
    }
    if !node.rivetd.is_running() {
        match role {
            Gateway => node.rivetd.launch_server(&["--no-worker"]),
            Worker => node.rivetd.launch(&["worker", "run"]),
        }
    }
}

pub async fn revive(cluster: &mut Cluster) {
    for (role, which) in [(Gateway, 0), (Gateway, 1), (Worker, 0), (Worker, 1)] {
        let node = node(cluster, role, which);
        eventually("every process is back", async || {
            restart(node, role);
            node.rivetd.is_ready().then_some(())
        })
        .await;
    }
}
