//! Clocks, percentiles, and what a process uses.

use std::{
    cell::Cell,
    fs,
    process::Command,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use futures::{StreamExt, stream::FuturesUnordered};
use testkit::Ran;

const WARM_UP: Duration = Duration::from_millis(500);
const ROUND: Duration = Duration::from_secs(2);

/// The median of three rounds' rates, with each client doing `work` again as soon as it is done.
pub async fn rate<C>(clients: &mut [C], work: impl AsyncFn(&mut C)) -> f64 {
    round(clients, WARM_UP, &work).await;
    median(repeat(3, async |_| round(clients, ROUND, &work).await).await)
}

pub async fn round<C>(clients: &mut [C], length: Duration, work: &impl AsyncFn(&mut C)) -> f64 {
    let (began, done) = (Instant::now(), &Cell::new(0));
    let each = clients.iter_mut().map(async |client| {
        while began.elapsed() < length {
            work(client).await;
            done.set(done.get() + 1);
        }
    });
    each.collect::<FuturesUnordered<_>>().count().await;
    f64::from(done.get()) / began.elapsed().as_secs_f64()
}

pub async fn repeat<T>(times: usize, mut work: impl AsyncFnMut(usize) -> T) -> Vec<T> {
    let mut results = vec![];
    for number in 0..times {
        results.push(work(number).await);
    }
    results
}

/// The result, and how many milliseconds it took.
pub async fn timed<T>(work: impl Future<Output = T>) -> (T, f64) {
    let began = Instant::now();
    (work.await, millis(began))
}

/// The median time, in milliseconds.
pub async fn typical(times: usize, mut work: impl AsyncFnMut()) -> f64 {
    median(repeat(times, async |_| timed(work()).await.1).await)
}

pub fn millis(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

/// Milliseconds since 1970, the clock that an agent's `$EPOCHREALTIME` reads too.
pub fn wall_clock() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64() * 1e3
}

/// Each `@$EPOCHREALTIME` in a text, as [`wall_clock`] counts.
pub fn stamps(text: &str) -> impl Iterator<Item = f64> {
    text.split_whitespace().filter_map(|word| Some(word.strip_prefix('@')?.parse::<f64>().ok()? * 1e3))
}

pub fn median(samples: Vec<f64>) -> f64 {
    percentile(samples, 50)
}

pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

/// A line of `/proc/PID/status`, such as `VmRSS`, in millions of bytes.
pub fn memory(pid: i32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    megabytes(line.split_whitespace().nth(1).unwrap())
}

fn megabytes(kibibytes: &str) -> f64 {
    kibibytes.trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// In user and kernel mode, with that of its finished children.
pub fn cpu_seconds(pid: i32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

pub struct Spent {
    pub stdout: String,
    pub millis: f64,
    /// The peak of its largest process.
    pub megabytes: f64,
}

/// Runs a command that must succeed under GNU time, with no environment but its own.
pub async fn spent(command: &Command) -> Spent {
    let peak = tempfile::NamedTempFile::new().unwrap();
    let mut time = Command::new("/usr/bin/time");
    time.args(["-f", "%M", "-o"]).arg(peak.path()).arg(command.get_program()).args(command.get_args());
    time.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    time.current_dir(command.get_current_dir().unwrap()).stdin(std::process::Stdio::null());
    let (ran, millis) = timed(Ran::of(time)).await;
    assert_eq!(ran.status, 0, "{command:?}: {ran:?}");
    Spent { stdout: ran.stdout, millis, megabytes: megabytes(&fs::read_to_string(peak.path()).unwrap()) }
}
