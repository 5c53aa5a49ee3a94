//! Use cases for organisations, members, repositories, tokens and workers. None of them changes anything for
//! a token.

pub mod chain;
pub mod members;
pub mod organizations;
pub mod repos;
pub mod sign_in;
pub mod tokens;
pub mod workers;

use domain::{
    Code, Digest, Failure,
    organization::{self, Organization},
};

use crate::{Actor, Result, Tx};

/// A new secret of 256 bits, and the hash that is stored in its place.
pub fn secret(prefix: &str) -> (String, Digest) {
    let secret = format!("{prefix}{}", data_encoding::BASE32_DNSSEC.encode(&rand::random::<[u8; 32]>()));
    let hash = Digest::of(&secret);
    (secret, hash)
}

/// The one among `candidates` that a person means by an id or a name, in any letter case.
fn pick<I: ToString, T>(
    what: &str,
    wanted: &str,
    candidates: Vec<(I, T)>,
    name: impl Fn(&T) -> &str,
) -> Result<(I, T)> {
    let names: Vec<_> = candidates.iter().take(20).map(|(_, candidate)| name(candidate)).collect();
    let hint = format!("There are: {}.", if names.is_empty() { "none".into() } else { names.join(", ") });
    let mut found = candidates
        .into_iter()
        .filter(|(id, candidate)| same(&id.to_string(), wanted) || same(name(candidate), wanted));
    match (found.next(), found.next()) {
        (Some(only), None) => Ok(only),
        (Some(_), Some(_)) => {
            Err(Failure::invalid(format!("more than one {what} is called {wanted:?}; use its id")))
        }
        (None, _) => {
            Err(Failure::new(Code::NotFound, format!("{what} {:?} was not found", wanted.trim())).hint(hint))
        }
    }
}

fn same(one: &str, other: &str) -> bool {
    one.trim().to_lowercase() == other.trim().to_lowercase()
}

/// Notes a change on the organisation's roll. Whatever is read after this holds until the append.
async fn amend_roll(actor: &Actor, tx: &Tx, event: organization::Event) -> Result<()> {
    tx.load::<Organization>(actor.org).await?.emit([event]);
    Ok(())
}
