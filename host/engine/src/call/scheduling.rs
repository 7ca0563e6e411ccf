//! How reconciles share a module's concurrency, and how modules share the CPU.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use wasmfleet_clusters::Cluster;

/// A call that is answered within this keeps its slot. More reconciles would only queue at that server, each with an
/// instance.
const PROMPT: Duration = Duration::from_millis(100);

/// A reconcile's place among the module's executing reconciles.
pub(super) struct Slot {
    slots: Arc<Semaphore>,
    held: Mutex<Option<OwnedSemaphorePermit>>,
    /// The time spent waiting to get the slot back, and since when if it is waiting now.
    queued: Mutex<(Duration, Option<Instant>)>,
}

impl Slot {
    pub fn new(permit: OwnedSemaphorePermit) -> Self {
        Self { slots: permit.semaphore().clone(), held: Mutex::new(Some(permit)), queued: Mutex::default() }
    }

    pub fn time_queued(&self) -> Duration {
        let (total, since) = *self.queued.lock();
        total + since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn release(&self) {
        self.held.lock().take();
    }

    /// Gives the slot to another reconcile while `work` waits long for `cluster`. When too many wait for that cluster
    /// already, the slot is kept, which bounds the number of live instances, until the cluster stalls and admits no
    /// more.
    pub async fn aside<T>(&self, cluster: &Cluster, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Ok(answer) = tokio::time::timeout(PROMPT, &mut work).await {
            return answer;
        }
        let place = cluster.try_wait_aside();
        if place.is_none() {
            tokio::select! {
                answer = &mut work => return answer,
                () = cluster.stalled() => {}
            }
        }
        self.release();
        let answer = work.await;
        self.queued.lock().1 = Some(Instant::now());
        let permit = self.slots.clone().acquire_owned().await.ok();
        *self.held.lock() = permit;
        *self.queued.lock() = (self.time_queued(), None);
        answer
    }
}

/// Polls `work` only while it holds one of its Module's permits, and waits for a runtime thread while holding it. So a
/// Module has at most that many tasks waiting for a thread, however many of its calls spin.
pub(super) async fn sharing_cpu<T>(threads: &Semaphore, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    loop {
        let thread = threads.acquire().await;
        tokio::task::yield_now().await;
        if let Poll::Ready(answer) = futures::poll!(&mut work) {
            return answer;
        }
        drop(thread);
        futures::pending!();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use wasmfleet_clusters::{Clusters, KubeconfigSource};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_reconcile_lends_its_slot_only_while_an_answer_is_late() {
        let nowhere = KubeconfigSource { path: Some("/dev/null".into()), ..Default::default() };
        let clusters = Clusters::new(nowhere, Default::default(), Default::default());
        let slots = Arc::new(Semaphore::new(1));
        let slot = Slot::new(slots.clone().try_acquire_owned().unwrap());
        for (wait, lent) in [(PROMPT / 2, 0), (PROMPT * 2, 1)] {
            let call = async {
                tokio::time::sleep(wait).await;
                slots.available_permits()
            };
            assert_eq!(slot.aside(clusters.local(), call).await, lent, "{wait:?}");
            assert_eq!(slots.available_permits(), 0);
        }
    }

    /// Takes slices of the CPU as a spinning guest does, until `until` has counted 200.
    async fn spin(threads: Arc<Semaphore>, slices: Arc<AtomicUsize>, until: Arc<AtomicUsize>) {
        let work = std::future::poll_fn(|context| {
            slices.fetch_add(1, Ordering::Relaxed);
            context.waker().wake_by_ref();
            if until.load(Ordering::Relaxed) < 200 { Poll::Pending } else { Poll::Ready(()) }
        });
        sharing_cpu(&threads, work).await;
    }

    #[tokio::test]
    async fn sixteen_spinning_reconciles_get_no_more_cpu_than_another_modules_one() {
        let (greedy, modest) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let greedy_threads = Arc::new(Semaphore::new(1));
        for _ in 0..16 {
            tokio::spawn(spin(greedy_threads.clone(), greedy.clone(), modest.clone()));
        }
        tokio::spawn(spin(Arc::new(Semaphore::new(1)), modest.clone(), modest.clone())).await.unwrap();
        let slices = greedy.load(Ordering::Relaxed);
        assert!((100..=400).contains(&slices), "{slices} slices against 200");
    }
}
