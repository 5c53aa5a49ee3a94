//! The worker: clones, worktrees and agent sessions.
