use parking_lot::Mutex;

use super::*;

const DURATION: Duration = Duration::from_secs(15);

/// Gives each attempt its delay and its answer, by the millisecond at which it starts.
struct Script(Instant, fn(u128) -> (u64, Answer));

impl Lock for Script {
    async fn try_to_hold(&mut self) -> Answer {
        let (delay, answer) = self.1(self.0.elapsed().as_millis());
        tokio::time::sleep(Duration::from_millis(delay)).await;
        answer
    }
}

/// The milliseconds within a minute at which the replica starts and stops leading. It is told to stop at `shutdown_ms`.
async fn changes(shutdown_ms: u64, script: fn(u128) -> (u64, Answer)) -> Vec<u128> {
    let start = Instant::now();
    let shutdown = CancellationToken::new();
    let changes = Mutex::new(Vec::new());
    let publish = |before: &State, state: &State| {
        if before.term().is_some() != state.term().is_some() {
            changes.lock().push(start.elapsed().as_millis());
        }
    };
    let stop = async {
        tokio::time::sleep(Duration::from_millis(shutdown_ms)).await;
        shutdown.cancel();
    };
    let mut lock = Script(start, script);
    let both = futures::future::join(campaign(&mut lock, DURATION, &shutdown, publish), stop);
    let _still_running = tokio::time::timeout(Duration::from_secs(60), both).await;
    changes.into_inner()
}

const NEVER: u64 = 100_000;

fn down() -> Answer {
    Answer::Failed("down".into())
}

#[tokio::test(start_paused = true)]
async fn a_leader_rides_out_an_outage_that_is_shorter_than_its_term() {
    let script = |at| (0, if (1..9_900).contains(&at) { down() } else { Answer::Held });
    assert_eq!(changes(NEVER, script).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_well_before_another_could_start_and_comes_back() {
    let refused = |at| (0, if (1..30_000).contains(&at) { down() } else { Answer::Held });
    assert_eq!(changes(NEVER, refused).await, [0, 10_000, 30_000]);
    let silent = |at| (if at == 0 { 0 } else { NEVER }, Answer::Held);
    assert_eq!(changes(NEVER, silent).await, [0, 10_000]);
}

#[tokio::test(start_paused = true)]
async fn a_term_counts_from_the_request_and_not_from_a_slow_answer() {
    let script = |at| if at == 0 { (7_000, Answer::Held) } else { (0, down()) };
    assert_eq!(changes(NEVER, script).await, [7_000, 10_000]);
}

#[tokio::test(start_paused = true)]
async fn a_leader_stops_as_soon_as_it_finds_another_holder_and_a_standby_takes_a_free_lease_within_a_poll() {
    let script = |at| (0, if (1..20_100).contains(&at) { Answer::HeldBy("other".into()) } else { Answer::Held });
    assert_eq!(changes(NEVER, script).await, [0, 3_000, 20_000 + state::POLL.as_millis()]);
}

#[tokio::test(start_paused = true)]
async fn after_the_shutdown_a_leader_renews_for_its_drain_and_a_standby_takes_nothing() {
    let lost_later =
        |at| (0, if (40_000..50_000).contains(&at) { Answer::HeldBy("other".into()) } else { Answer::Held });
    assert_eq!(changes(1_000, lost_later).await, [0, 42_000]);
    let freed_later = |at| (0, if at < 5_000 { Answer::HeldBy("other".into()) } else { Answer::Held });
    assert_eq!(changes(1_100, freed_later).await, [0; 0]);
}
