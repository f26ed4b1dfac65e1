use std::sync::mpsc::{Receiver, Sender, channel};

use proptest::prelude::*;

use super::{
    scheduler::{PADDING_ALLOWANCE, Scheduler},
    *,
};

/// An item's value is its length.
impl Costed for usize {
    fn cost(&self) -> Cost {
        Cost { rows: 1, length: *self }
    }
}

const LIMITS: QueueLimits = QueueLimits { capacity: 8, batch_tokens: 20, batch_requests: usize::MAX };
const PANICS: usize = 13;

/// Doubles its items. It announces each batch, then waits to be let go.
struct Gated {
    started: Sender<Vec<usize>>,
    go: Receiver<()>,
    wanted: Sender<bool>,
}

impl Worker for Gated {
    type Item = usize;
    type Output = usize;

    fn run(&mut self, items: &[usize], batch: &mut Batch) -> Result<Vec<usize>> {
        self.started.send(items.to_vec())?;
        self.go.recv()?;
        self.wanted.send(batch.ensure_wanted().is_ok())?;
        assert!(!items.contains(&PANICS), "an unlucky item");
        Ok(items.iter().map(|item| 2 * item).collect())
    }
}

struct Rig {
    queue: Queue<usize, usize>,
    started: Receiver<Vec<usize>>,
    go: Sender<()>,
    wanted: Receiver<bool>,
}

impl Rig {
    /// A queue whose worker is held inside a batch, so that the next one can be arranged.
    fn busy() -> (Self, queue::Ticket<usize>) {
        let (started, go, wanted) = (channel(), channel(), channel());
        let worker = Gated { started: started.0, go: go.1, wanted: wanted.0 };
        let queue = Queue::start(LIMITS, || Ok(worker), |_| ()).unwrap();
        let first = queue.submit(vec![1]).unwrap();
        assert_eq!(started.1.recv().unwrap(), [1]);
        (Self { queue, started: started.1, go: go.0, wanted: wanted.1 }, first)
    }

    /// Lets the held batch go, and returns the next.
    fn next_batch(&self) -> Vec<usize> {
        self.go.send(()).unwrap();
        self.started.recv().unwrap()
    }
}

#[tokio::test]
async fn waiting_requests_share_a_batch_and_get_their_own_outputs() {
    let (rig, _first) = Rig::busy();
    let (a, b) = (rig.queue.submit(vec![4, 2]).unwrap(), rig.queue.submit(vec![3]).unwrap());
    assert_eq!(rig.next_batch(), [2, 4, 3]);
    rig.go.send(()).unwrap();
    assert_eq!(a.outputs().await.unwrap().0, [8, 4]);
    assert_eq!(b.outputs().await.unwrap().0, [6]);
}

#[tokio::test]
async fn a_bulk_request_is_split_and_a_short_one_passes_it() {
    let (rig, _first) = Rig::busy();
    let (bulk, short) = (rig.queue.submit(vec![5; 7]).unwrap(), rig.queue.submit(vec![4]).unwrap());
    assert_eq!(rig.next_batch(), [5, 5, 4, 5]);
    assert_eq!(rig.next_batch(), [5; 4]);
    assert_eq!(short.outputs().await.unwrap().0, [8]);
    rig.go.send(()).unwrap();
    assert_eq!(bulk.outputs().await.unwrap().0, [10; 7]);
}

#[tokio::test]
async fn a_panic_fails_its_batch_and_nothing_else() {
    let (rig, first) = Rig::busy();
    let (doomed, other) = (rig.queue.submit(vec![PANICS, 15]).unwrap(), rig.queue.submit(vec![9]).unwrap());
    assert_eq!(rig.next_batch(), [PANICS]);
    assert_eq!(rig.next_batch(), [9]);
    rig.go.send(()).unwrap();
    assert_eq!(doomed.outputs().await.unwrap_err(), QueueError::Failed);
    assert_eq!(first.outputs().await.unwrap().0, [2]);
    assert_eq!(other.outputs().await.unwrap().0, [18]);
    assert_eq!(rig.queue.depth(), 0);
}

#[test]
fn a_full_queue_refuses_until_a_client_goes() {
    let (rig, first) = Rig::busy();
    let oversized = rig.queue.submit(vec![2; 9]).unwrap();
    assert_eq!(rig.queue.submit(vec![3]).err(), Some(QueueError::Full));
    let _admitted = rig.queue.resubmit(vec![4]).unwrap();
    drop((first, oversized));
    let _later = rig.queue.submit(vec![3]).unwrap();
    assert_eq!(rig.next_batch(), [4, 3]);
    assert!(!rig.wanted.recv().unwrap(), "the running batch is told that its client has gone");
}

#[test]
fn a_worker_that_cannot_be_built_is_an_error() {
    let failed = Queue::start::<Gated>(LIMITS, || anyhow::bail!("no weights"), |_| ());
    assert_eq!(failed.err().unwrap().to_string(), "no weights");
}

/// Has memory for two items, and an item of 7 breaks it for good.
struct Frail {
    is_broken: bool,
}

impl Worker for Frail {
    type Item = usize;
    type Output = usize;

    fn run(&mut self, items: &[usize], _: &mut Batch) -> Result<Vec<usize>> {
        if items.len() > 2 || items.contains(&PANICS) {
            // More than any machine can map, so that the error is libtorch's own.
            drop(tch::Tensor::empty([1 << 58], tch::kind::FLOAT_CPU));
        }
        self.is_broken |= items.contains(&7);
        self.probe().map(|()| items.to_vec())
    }

    fn probe(&mut self) -> Result<()> {
        ensure!(!self.is_broken, "CUDA error: an illegal memory access was encountered");
        Ok(())
    }
}

#[tokio::test]
async fn a_lack_of_memory_halves_the_batch_and_only_a_failed_probe_is_a_fault() {
    let (report, sizes) = channel();
    let queue = Queue::start(LIMITS, || Ok(Frail { is_broken: false }), move |batch| report.send(batch.items).unwrap());
    let (queue, patience) = (queue.unwrap(), Duration::MAX);
    let run = async |items: &[usize]| queue.submit(items.to_vec()).unwrap().outputs().await.map(|(outputs, _)| outputs);
    assert_eq!(run(&[5, 4, 3, 2, 1]).await.unwrap(), [5, 4, 3, 2, 1]);
    assert_eq!(sizes.try_iter().collect::<Vec<_>>(), [2, 1, 2]);
    assert_eq!((run(&[PANICS]).await, queue.fault(patience)), (Err(QueueError::Failed), None));
    assert_eq!((run(&[7]).await, queue.fault(patience)), (Err(QueueError::Failed), Some(Fault::Broken)));
}

#[tokio::test]
async fn a_stuck_batch_and_a_dead_thread_are_faults() {
    let (rig, _first) = Rig::busy();
    assert_eq!([Duration::MAX, Duration::ZERO].map(|patience| rig.queue.fault(patience)), [None, Some(Fault::Stuck)]);

    let queue = Queue::start(LIMITS, || Ok(Frail { is_broken: false }), |_| panic!("outside a batch")).unwrap();
    for _ in 0..2 {
        let outcome = async { queue.submit(vec![1])?.outputs().await };
        assert_eq!(outcome.await.unwrap_err(), QueueError::Failed);
    }
    assert_eq!(queue.fault(Duration::MAX), Some(Fault::Ended));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn every_item_runs_once_within_the_limits(
        requests in prop::collection::vec(prop::collection::vec(1usize..60, 1..20), 1..10),
        batch_tokens in 1usize..200,
        batch_requests in 1usize..6,
    ) {
        let mut scheduler = Scheduler::new(QueueLimits { capacity: 0, batch_tokens, batch_requests });
        let mut served: Vec<Vec<Option<usize>>> = requests.iter().map(|items| vec![None; items.len()]).collect();
        let mut arrivals = requests.iter().enumerate();
        loop {
            arrivals.by_ref().take(2).for_each(|(request, items)| scheduler.push(request, items.clone()));
            let batch = scheduler.next_batch();
            let Some(longest) = batch.iter().map(|picked| picked.item).max() else { break };
            if batch.len() > 1 {
                prop_assert!(batch.iter().map(|picked| picked.item).sum::<usize>() <= batch_tokens);
                prop_assert!(batch.len() * longest <= PADDING_ALLOWANCE * batch_tokens);
            }
            let members: std::collections::HashSet<_> = batch.iter().map(|picked| picked.handle).collect();
            prop_assert!(members.len() <= batch_requests);
            for picked in batch {
                prop_assert!(served[picked.handle][picked.index].replace(picked.item).is_none());
            }
        }
        prop_assert_eq!(served.into_iter().map(|items| items.into_iter().flatten().collect()).collect::<Vec<Vec<_>>>(), requests);
    }

    #[test]
    fn a_stream_of_short_requests_starves_no_one(bulk in prop::collection::vec(1usize..60, 1..8)) {
        let mut scheduler = Scheduler::new(LIMITS);
        scheduler.push(true, bulk.clone());
        let mut left = bulk.len();
        for _ in 0..8 * bulk.len() {
            (0..2).for_each(|_| scheduler.push(false, vec![7]));
            left -= scheduler.next_batch().iter().filter(|picked| picked.handle).count();
        }
        prop_assert_eq!(left, 0);
    }
}
