//! From what each key has shown to whether a revision on probation has done as well as the last good one.

use std::fmt::Display;
use std::time::Duration;

use tokio::time::Instant;

use crate::revision::{Primary, WatchHealth};

/// An outage that is shorter than this is waited out, so that a blip excuses nothing.
pub(super) const LONG_OUTAGE: Duration = Duration::from_secs(30);

/// What a key's latest reconcile has shown. Each failure has its message.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Standing {
    Passed,
    /// The key failed under the last good revision too.
    Excused(String),
    /// An outage stops the last good revision as well.
    Untried {
        cause: String,
        since: Instant,
    },
    Failing(String),
}

impl Standing {
    /// Whether a further failure of the key makes this standing out of date.
    pub(super) fn is_outdated_by_failure(&self, met_outage: bool) -> bool {
        match self {
            Self::Passed => true,
            Self::Untried { .. } => !met_outage,
            Self::Excused(_) | Self::Failing(_) => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Assessment {
    /// Some key has yet to show anything.
    Incomplete,
    Blocked(String),
    Clear {
        /// What an outage has kept from being tried.
        untried: Option<String>,
        /// False while that outage may still be a short one.
        is_final: bool,
    },
}

/// The watch of one of the revision's primary kinds.
pub(crate) struct Watch<'a> {
    pub primary: &'a Primary,
    pub health: WatchHealth,
    /// It is on another cluster than the host's, and that is down.
    pub is_cluster_down: bool,
}

/// The controllers that an outage keeps from being tried, each with the cause. Any other watch that does not work
/// decides the assessment by itself.
pub(super) fn cut_off<'a>(
    watches: &'a [Watch],
    last_good: Option<&[Primary]>,
) -> Result<Vec<(&'a Primary, &'a str)>, Assessment> {
    let mut cut_off = Vec::new();
    for Watch { primary, health, is_cluster_down } in watches {
        // A controller that the last good revision lacks could name a dead cluster by mistake.
        let is_new = last_good.is_some_and(|earlier| earlier.iter().all(|old| old.id != primary.id));
        match health {
            WatchHealth::Working => {}
            WatchHealth::Starting => return Err(Assessment::Incomplete),
            WatchHealth::Failed(cause) if *is_cluster_down && !is_new => cut_off.push((*primary, cause.as_str())),
            WatchHealth::Failed(cause) => return Err(Assessment::Blocked(cause.clone())),
        }
    }
    Ok(cut_off)
}

pub(super) struct Evidence<'a, K> {
    pub standings: Vec<(&'a K, Option<&'a Standing>)>,
    /// If the revision has no key at all, those that the last good one would have.
    pub dropped: &'a [K],
    /// Why the keys of some controller cannot be tried. They are not among the standings.
    pub cut_off: Option<&'a str>,
    pub max_failing_keys: usize,
    pub has_fallback: bool,
}

/// The first key in sort order with its message, so that the same facts always give the same line.
fn summary<K: Display + Ord>(keys: &[(&K, &String)]) -> Option<String> {
    let (key, cause) = keys.iter().min()?;
    Some(match keys.len() - 1 {
        0 => format!("{key}: {cause}"),
        others => format!("{key} (and {others} more): {cause}"),
    })
}

impl<K: Display + Ord> Evidence<'_, K> {
    pub fn assess(&self, now: Instant) -> Assessment {
        let mut failing = Vec::new();
        let mut excused = Vec::new();
        let mut untried = Vec::new();
        let mut has_passed = false;
        let mut is_incomplete = false;
        let mut is_final = true;
        for (key, standing) in &self.standings {
            match standing {
                None => is_incomplete = true,
                Some(Standing::Passed) => has_passed = true,
                Some(Standing::Excused(cause)) => excused.push((*key, cause)),
                Some(Standing::Failing(cause)) => failing.push((*key, cause)),
                Some(Standing::Untried { cause, since }) => {
                    is_final &= now.duration_since(*since) >= LONG_OUTAGE;
                    untried.push((*key, cause));
                }
            }
        }
        if failing.len() > self.max_failing_keys {
            return Assessment::Blocked(summary(&failing).unwrap_or_default());
        } else if is_incomplete {
            return Assessment::Incomplete;
        } else if self.dropped.len() > self.max_failing_keys
            && let Some(key) = self.dropped.iter().min()
        {
            return Assessment::Blocked(format!(
                "it selects no object, and the last good revision selects {}, such as {key}. If that is meant, raise \
                 spec.probation.maxFailingKeys",
                self.dropped.len()
            ));
        }
        let cut_off = self.cut_off.map(str::to_owned);
        if !has_passed {
            // A key that spans a dead cluster may have done all else, but only a comparison can say so.
            let uncompared = if self.has_fallback { None } else { summary(&untried) };
            let unexplained = if excused.len() > self.max_failing_keys { summary(&excused) } else { None };
            if let Some(cause) = unexplained.or(uncompared).or(cut_off.clone()) {
                return Assessment::Blocked(format!("no key has succeeded: {cause}"));
            }
        }
        let untried: Vec<_> = summary(&untried).into_iter().chain(cut_off).collect();
        Assessment::Clear {
            untried: (!untried.is_empty()).then(|| format!("not tried: {}", untried.join("; "))),
            is_final,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAR: Assessment = Assessment::Clear { untried: None, is_final: true };

    fn assess(standings: &[Option<Standing>], adjust: impl FnOnce(&mut Evidence<usize>)) -> Assessment {
        let keys: Vec<_> = (0..standings.len()).collect();
        let standings = keys.iter().zip(standings.iter().map(Option::as_ref)).collect();
        let mut evidence = Evidence { standings, dropped: &[], cut_off: None, max_failing_keys: 0, has_fallback: true };
        adjust(&mut evidence);
        evidence.assess(Instant::now() + LONG_OUTAGE)
    }

    fn blocked(message: &str) -> Assessment {
        Assessment::Blocked(message.into())
    }

    #[test]
    fn a_failing_key_blocks_unless_the_terms_allow_for_it() {
        let standings = [Some(Standing::Passed), Some(Standing::Failing("bad".into()))];
        assert_eq!(assess(&standings, |_| {}), blocked("1: bad"));
        assert_eq!(assess(&standings, |evidence| evidence.max_failing_keys = 1), CLEAR);
        assert_eq!(assess(&[Some(Standing::Passed), None], |_| {}), Assessment::Incomplete);
        assert_eq!(assess(&[], |_| {}), CLEAR);
    }

    #[test]
    fn failing_as_the_last_good_revision_does_is_excused_but_is_no_proof() {
        let excused = Some(Standing::Excused("bad".into()));
        assert_eq!(assess(&[excused.clone(), Some(Standing::Passed)], |_| {}), CLEAR);
        assert_eq!(assess(&[excused.clone(), excused], |_| {}), blocked("no key has succeeded: 0 (and 1 more): bad"));
    }

    #[test]
    fn an_outage_that_lasts_ends_the_probation_and_is_named() {
        let out = |since| [Some(Standing::Untried { cause: "down".into(), since })];
        let clear = |is_final| Assessment::Clear { untried: Some("not tried: 0: down".into()), is_final };
        assert_eq!(assess(&out(Instant::now()), |_| {}), clear(true));
        assert_eq!(assess(&out(Instant::now() + LONG_OUTAGE / 2), |_| {}), clear(false));
        assert_eq!(
            assess(&out(Instant::now()), |evidence| evidence.has_fallback = false),
            blocked("no key has succeeded: 0: down")
        );
    }

    #[test]
    fn an_outage_stops_excusing_a_key_that_fails_without_it() {
        let untried = Standing::Untried { cause: "down".into(), since: Instant::now() };
        assert_eq!([true, false].map(|met_outage| untried.is_outdated_by_failure(met_outage)), [false, true]);
    }

    #[test]
    fn a_controller_that_is_cut_off_is_left_out_unless_nothing_else_was_tried() {
        let cut = |evidence: &mut Evidence<usize>| evidence.cut_off = Some("hub is down");
        let untried = Some("not tried: hub is down".into());
        assert_eq!(assess(&[Some(Standing::Passed)], cut), Assessment::Clear { untried, is_final: true });
        assert_eq!(assess(&[], cut), blocked("no key has succeeded: hub is down"));
    }

    #[test]
    fn a_broken_watch_is_excused_only_by_a_dead_cluster_that_the_last_good_revision_needs_too() {
        let primary = Primary { id: crate::util::key::Key::of_thing("a").controller, index: 0, namespace: None };
        let excused = |health, is_cluster_down, last_good: &[Primary]| {
            cut_off(&[Watch { primary: &primary, health, is_cluster_down }], Some(last_good)).map(|cut| cut.len())
        };
        let same = [primary.clone()];
        let broken = || WatchHealth::Failed("down".into());
        assert_eq!(excused(broken(), true, &same), Ok(1));
        assert_eq!(excused(broken(), true, &[]), Err(blocked("down")));
        assert_eq!(excused(broken(), false, &same), Err(blocked("down")));
        assert_eq!(excused(WatchHealth::Starting, true, &same), Err(Assessment::Incomplete));
        assert_eq!(excused(WatchHealth::Working, false, &[]), Ok(0));
    }
}
