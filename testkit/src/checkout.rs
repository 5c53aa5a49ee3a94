//! A user's own git repository.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

pub struct Checkout {
    pub path: PathBuf,
}

impl Checkout {
    /// With no commit yet.
    pub fn empty(path: impl Into<PathBuf>, branch: &str) -> Self {
        let checkout = Self { path: path.into() };
        fs::create_dir_all(&checkout.path).unwrap();
        checkout.git(&["init", "-q", "-b", branch]);
        checkout
    }

    /// On `main`, with a README.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let checkout = Self::empty(path, "main");
        checkout.commit(&[("README.md", "# Shop\n")]);
        checkout
    }

    pub fn source(&self) -> &str {
        self.path.to_str().unwrap()
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Writes these files, commits everything, and returns the commit's id.
    pub fn commit(&self, files: &[(&str, &str)]) -> String {
        files.iter().for_each(|(path, content)| self.write(path, content));
        self.git(&["add", "--all"]);
        self.git(&["commit", "-q", "--allow-empty", "-m", "Change files"]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// Runs git without any of the user's configuration. Returns stdout without the last newline.
    pub fn git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .env("GIT_CONFIG_NOSYSTEM", "1");
        git.args(["-c", "user.name=Developer", "-c", "user.email=dev@example.com"]).args(args);
        let output = git.current_dir(&self.path).output().unwrap();
        assert!(output.status.success(), "git {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().into()
    }
}
