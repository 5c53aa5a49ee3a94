//! Finding every process that an agent started, however it hid.
//!
//! A process group is left with `setsid`, a parent with a double fork, and an environment with `env -i`.
//! A resource limit is inherited through all of those, and anyone can read it in `/proc`, even after the session
//! has died. So a family's mark is its own huge value of `RLIMIT_LOCKS`, which Linux does not enforce.
//! Where there is no `/proc`, only the provider's process group is ended.

use std::collections::HashSet;
use std::io::Read;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{self as sys, Pid, Signal, WaitId, WaitIdOptions};
use tokio::process::{Child, Command};

/// How long processes get to tidy up, such as git to remove its lock, before they are killed.
const TERM_GRACE: Duration = Duration::from_millis(300);
/// A process in uninterruptible sleep, or of another user, is not waited for beyond this.
const GIVE_UP: Duration = Duration::from_secs(10);
const LOWEST_MARK: u64 = 1 << 61;

/// Some commands, and all that they start.
pub struct Family {
    mark: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Whether there may be a process at all, so that an agent which ran none pays for no search.
    started_any: bool,
    /// The provider's own programs.
    leaders: Vec<Pid>,
    /// Those that outlive a turn.
    spared: HashSet<Pid>,
    helper: Option<&'static str>,
}

impl Default for Family {
    fn default() -> Self {
        Self::new()
    }
}

impl Family {
    pub fn new() -> Self {
        let mark = (uuid::Uuid::new_v4().as_u64_pair().1 >> 2) | LOWEST_MARK;
        Self { mark, state: Mutex::default() }
    }

    /// What [`end_orphans`](Self::end_orphans) needs, should this process die.
    pub fn mark(&self) -> u64 {
        self.mark
    }

    /// Makes a command a member. It gets no terminal, and is killed if this process dies.
    #[allow(unsafe_code)]
    pub fn enrol(&self, command: &mut Command) {
        self.state.lock().started_any = true;
        #[cfg(target_os = "linux")]
        let limit = sys::Rlimit { current: Some(self.mark), ..sys::getrlimit(sys::Resource::Locks) };
        let prepare = move || {
            sys::setsid()?;
            #[cfg(target_os = "linux")]
            {
                // Fails only under a lowered hard limit, which leaves the process group to go by.
                let _ = sys::setrlimit(sys::Resource::Locks, limit);
                sys::set_parent_process_death_signal(Some(Signal::KILL))?;
            }
            Ok(())
        };
        // SAFETY: between fork and exec the closure makes plain system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(prepare) };
    }

    pub(crate) fn lead(&self, command: &mut Command) -> std::io::Result<Child> {
        self.enrol(command);
        let child = command.spawn()?;
        self.state.lock().leaders.extend(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
        Ok(child)
    }

    pub(crate) fn lost_a_leader(&self) -> bool {
        !self.state.lock().leaders.iter().all(runs)
    }

    /// Lets the members that run now outlive turns.
    pub(crate) async fn spare_the_living(&self) {
        if self.state.lock().started_any {
            let living = members(self.mark).await;
            self.state.lock().spared = living;
        }
    }

    /// The `PATH` that each member was started with, where that can be read.
    pub(crate) async fn search_paths(&self) -> Vec<String> {
        let path_of = |pid: Pid| {
            let variables = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
            let path =
                variables.split(|&byte| byte == 0).find_map(|variable| variable.strip_prefix(b"PATH="));
            Some(String::from_utf8_lossy(path.unwrap_or_default()).into_owned())
        };
        members(self.mark).await.into_iter().filter_map(path_of).collect()
    }

    /// Also lets the program of this name outlive turns, which lies beside the provider's own and starts later.
    pub(crate) fn spare_helper(&self, name: &'static str) {
        self.state.lock().helper = Some(name);
    }

    pub(crate) async fn end_turn(&self) {
        let (mut spared, helper) = match &*self.state.lock() {
            State { started_any: false, .. } => return,
            State { spared, helper, .. } => (spared.clone(), *helper),
        };
        if let Some(name) = helper {
            let program = |pid: &Pid| std::fs::read_link(format!("/proc/{pid}/exe")).ok();
            let helpers = Vec::from_iter(spared.iter().filter_map(program).map(|it| it.with_file_name(name)));
            let living = members(self.mark).await.into_iter();
            spared.extend(living.filter(|pid| program(pid).is_some_and(|it| helpers.contains(&it))));
        }
        end(self.mark, &spared).await;
    }

    /// Returns when no member is left.
    pub async fn end_all(&self) {
        let state = std::mem::take(&mut *self.state.lock());
        if state.started_any {
            end(self.mark, &HashSet::new()).await;
        }
        for leader in state.leaders.into_iter().filter(runs) {
            let _ = sys::kill_process_group(leader, Signal::KILL);
        }
    }

    /// Ends what a process that has died left behind.
    pub async fn end_orphans(mark: u64) {
        // A damaged mark, such as 1024, could be any process's limit.
        if mark >= LOWEST_MARK {
            end(mark, &HashSet::new()).await;
        }
    }
}

/// Whether a child of this process has yet to exit.
fn runs(child: &Pid) -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    matches!(sys::waitid(WaitId::Pid(*child), peek), Ok(None))
}

async fn end(mark: u64, spared: &HashSet<Pid>) {
    let started = Instant::now();
    let mut warned = HashSet::new();
    while started.elapsed() < GIVE_UP {
        let mut left = false;
        for &pid in members(mark).await.difference(spared) {
            left |= match started.elapsed() {
                waited if waited > TERM_GRACE => sys::kill_process(pid, Signal::KILL),
                _ if warned.insert(pid) => sys::kill_process(pid, Signal::TERM),
                _ => sys::test_kill_process(pid),
            } != Err(rustix::io::Errno::PERM);
        }
        if !left {
            return;
        }
        tokio::time::sleep((started.elapsed() / 4).min(TERM_GRACE / 4)).await;
    }
}

async fn members(mark: u64) -> HashSet<Pid> {
    let search = move || {
        let mark = format!(" {mark} ");
        let mut buffer = [0; 4096];
        let mut is_member = |pid: &Pid| {
            let mut holds = |file: &str, text: &str| {
                let read =
                    std::fs::File::open(format!("/proc/{pid}/{file}")).and_then(|mut f| f.read(&mut buffer));
                read.is_ok_and(|read| memchr::memmem::find(&buffer[..read], text.as_bytes()).is_some())
            };
            holds("limits", &mark) && !(holds("status", "\nState:\tZ") && holds("status", "\nThreads:\t1\n"))
        };
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        pids.filter(|pid| *pid != sys::getpid() && is_member(pid)).collect()
    };
    tokio::task::spawn_blocking(search).await.unwrap_or_default()
}
