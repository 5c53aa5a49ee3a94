//! Finding what a test has started, however it detached itself.

use std::{
    fs,
    path::Path,
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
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

/// A free loopback port that stays free while its server restarts: it lies below those that the system hands out by
/// itself, and no other test of this process is given it.
pub fn own_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| rand::random_range(0..10_000).into());
    let mut candidates = std::iter::repeat_with(|| 10_000 + NEXT.fetch_add(1, Ordering::Relaxed) % 10_000);
    // Not by listening, since a process that is being started meanwhile would inherit the listener.
    candidates.find(|port| std::net::TcpStream::connect(("127.0.0.1", *port)).is_err()).unwrap()
}

/// Written by another process: one that was forked while this held the file open would keep it from being run.
pub fn write_program(path: &Path, text: &str) {
    let mut write = std::process::Command::new("sh");
    write.args(["-c", r#"mkdir -p "${0%/*}" && printf %s "$1" >"$0" && chmod 755 "$0""#]);
    assert!(write.arg(path).arg(text).status().unwrap().success());
}

pub fn own_address() -> String {
    format!("127.0.0.1:{}", own_port())
}
