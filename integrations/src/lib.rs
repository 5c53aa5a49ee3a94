//! GitHub, Gitea and Linear clients.
