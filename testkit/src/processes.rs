//! Finding what a test has started, however it detached itself.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

/// The processes that work in a test's own temporary directory, or have their home there.
pub fn within(root: &Path) -> Vec<(Pid, String)> {
    let read = |path: &Path, name| {
        String::from_utf8_lossy(&fs::read(path.join(name)).unwrap_or_default()).replace('\0', " ")
    };
    let home = format!("HOME={}/", root.display());
    let found = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let (pid, path) = (Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?, entry.path());
        let ours =
            fs::read_link(path.join("cwd")).ok()?.starts_with(root) || read(&path, "environ").contains(&home);
        ours.then(|| (pid, read(&path, "cmdline")))
    });
    found.collect()
}

pub fn end_all_within(root: &Path) {
    let deadline = Instant::now() + crate::PATIENCE;
    while let left @ [_, ..] = &within(root)[..]
        && Instant::now() < deadline
    {
        left.iter().for_each(|(pid, _)| _ = kill_process(*pid, Signal::KILL));
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A free loopback address that stays free while its server restarts: the port lies below those that the
/// system hands out by itself.
pub fn own_address() -> String {
    let candidates = std::iter::repeat_with(|| format!("127.0.0.1:{}", rand::random_range(10_000..20_000)));
    candidates.into_iter().find(|address| std::net::TcpListener::bind(address).is_ok()).unwrap()
}
