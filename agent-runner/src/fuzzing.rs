//! What must hold of any output of git. `scripts/fuzz` and the property test below look for exceptions.

use crate::{git, worktree::diff};

/// Nothing is made up: every name was in the output, and asking for patches changes no count.
pub fn git_output(output: &[u8]) {
    let names: Vec<_> = git::fields(output).map(git::path).collect();
    let counts = |patches, cut| {
        let files = diff::parse(output, patches, cut)?;
        assert!(files.iter().all(|(name, file)| names.contains(name) && file.diff.is_some() == patches));
        Some(Vec::from_iter(files.into_iter().map(|(name, file)| (name, file.additions, file.deletions))))
    };
    assert_eq!(counts(true, true), counts(false, false));

    let listing = String::from_utf8_lossy(output);
    for tip in git::remote::tips(&listing) {
        assert!(listing.contains(&format!("\trefs/heads/{}", tip.branch)) && !tip.branch.contains('\n'));
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

    const SAMPLES: [&[u8]; 2] = [
        include_bytes!("../../fuzz/seeds/git_output/diff"),
        include_bytes!("../../fuzz/seeds/git_output/ls-remote"),
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn spliced_output_invents_nothing(first in 0..2usize, second in 0..2usize, end: Index, start: Index) {
            let (first, second) = (SAMPLES[first], SAMPLES[second]);
            super::git_output(&[&first[..end.index(first.len())], &second[start.index(second.len())..]].concat());
        }
    }
}
