//! The limit on each token's calls: no window of 60 seconds holds more than the limit.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use domain::TokenId;
use parking_lot::Mutex;

const WINDOW: Duration = Duration::from_secs(60);
/// Calls this close together share an entry, which bounds memory whatever the limit.
const GRAIN: Duration = Duration::from_millis(100);

pub struct CallLimiter {
    limit: u32,
    tokens: Mutex<HashMap<TokenId, Window>>,
}

#[derive(Default)]
struct Window {
    total: u32,
    entries: VecDeque<Entry>,
}

struct Entry {
    first: Instant,
    last: Instant,
    count: u32,
}

impl CallLimiter {
    pub fn new(limit: u32) -> Self {
        Self { limit, tokens: Mutex::default() }
    }

    /// Counts a call, or says how long until there is room for one. A refused call is not counted.
    pub fn admit(&self, token: TokenId, now: Instant) -> Result<(), Duration> {
        let mut tokens = self.tokens.lock();
        let window = tokens.entry(token).or_default();
        while let Some(expired) = window.entries.pop_front_if(|entry| now >= entry.last + WINDOW) {
            window.total -= expired.count;
        }
        if let Some(oldest) =
            window.entries.iter().find(|entry| entry.count > 0).filter(|_| window.total >= self.limit)
        {
            return Err(oldest.last + WINDOW - now);
        }
        window.total += 1;
        match window.entries.back_mut().filter(|entry| now < entry.first + GRAIN) {
            Some(entry) => (entry.last, entry.count) = (entry.last.max(now), entry.count + 1),
            None => window.entries.push_back(Entry { first: now, last: now, count: 1 }),
        }
        Ok(())
    }

    /// Takes back what was admitted at `then`.
    pub fn refund(&self, token: TokenId, then: Instant) {
        if let Some(window) = self.tokens.lock().get_mut(&token)
            && let Some(entry) = window.entries.iter_mut().find(|entry| then <= entry.last && entry.count > 0)
        {
            entry.count -= 1;
            window.total -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn no_window_is_overfull_and_the_advised_wait_is_enough(gaps in prop::collection::vec(prop_oneof![0..150u64, 0..9000u64], 1..400)) {
            let (limiter, token) = (CallLimiter::new(20), "tok_a".parse().unwrap());
            let (mut now, mut admitted) = (Instant::now(), vec![]);
            for gap in gaps {
                now += Duration::from_millis(gap);
                if let Err(wait) = limiter.admit(token, now) {
                    prop_assert!(now - admitted[admitted.len() - 20] < WINDOW + GRAIN, "refused too early");
                    now += wait;
                    prop_assert_eq!(limiter.admit(token, now), Ok(()));
                }
                admitted.push(now);
            }
            prop_assert!(admitted.windows(21).all(|calls| calls[20] - calls[0] >= WINDOW));
        }
    }
}
