//! The worker's thread, and the handle through which async tasks give it work.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use anyhow::{Context, Result, anyhow};
use tokio::sync::oneshot;

use super::{
    Batch, Costed, QueueLimits, Timings, Worker,
    scheduler::{Picked, Scheduler},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QueueError {
    #[error("the queue is full")]
    Full,
    #[error("the batch failed")]
    Failed,
}

/// What one finished batch held and cost.
pub struct BatchReport<'a> {
    pub items: usize,
    pub timings: &'a Timings,
}

type Outcome<O> = Result<(Vec<O>, Timings), QueueError>;

/// A request's outputs so far.
pub(super) struct Progress<O> {
    outputs: Vec<Option<O>>,
    missing: usize,
    pub timings: Timings,
    /// `None` once answered.
    client: Option<oneshot::Sender<Outcome<O>>>,
}

impl<O> Progress<O> {
    pub fn is_wanted(&self) -> bool {
        self.client.as_ref().is_some_and(|client| !client.is_closed())
    }

    pub fn deliver(&mut self, index: usize, output: O) {
        self.outputs[index] = Some(output);
        self.missing -= 1;
        if self.missing == 0 {
            let outputs = self.outputs.drain(..).flatten().collect();
            self.answer(Ok((outputs, self.timings.clone())));
        }
    }

    pub fn answer(&mut self, outcome: Outcome<O>) {
        if let Some(client) = self.client.take() {
            let _ = client.send(outcome);
        }
    }
}

pub(super) type Handle<O> = Arc<Mutex<Progress<O>>>;

pub(super) struct Shared<T, O> {
    /// `None` once the queue is dropped.
    scheduler: Mutex<Option<Scheduler<Handle<O>, T>>>,
    wake: Condvar,
}

/// Dropping it ends the worker's thread after the running batch.
pub struct Queue<T, O> {
    shared: Arc<Shared<T, O>>,
}

impl<T: Costed + Send + 'static, O: Send + 'static> Queue<T, O> {
    /// Builds a worker on a thread of its own, and blocks until that is done.
    pub fn start<W: Worker<Item = T, Output = O>>(
        limits: QueueLimits,
        build: impl FnOnce() -> Result<W> + Send + 'static,
        report: impl Fn(BatchReport) + Send + 'static,
    ) -> Result<Self> {
        Self::spawn(limits, build, move |mut worker, shared| {
            loop {
                if shared.is_idle() {
                    worker.rest();
                }
                match shared.wait_for(|scheduler| Some(scheduler.next_batch()).filter(|picked| !picked.is_empty())) {
                    Some(picked) => run_batch(&mut worker, picked, &report),
                    None => break,
                }
            }
        })
    }

    /// Starts the thread that builds a worker and then `serve`s with it.
    pub(super) fn spawn<W>(
        limits: QueueLimits,
        build: impl FnOnce() -> Result<W> + Send + 'static,
        serve: impl FnOnce(W, &Shared<T, O>) + Send + 'static,
    ) -> Result<Self> {
        let shared = Arc::new(Shared { scheduler: Mutex::new(Some(Scheduler::new(limits))), wake: Condvar::new() });
        let (built, wait_for_build) = std::sync::mpsc::channel();
        let source = shared.clone();
        std::thread::Builder::new().name("worker".into()).spawn(move || match build() {
            Err(error) => drop(built.send(Err(error))),
            Ok(worker) => {
                drop(built.send(Ok(())));
                serve(worker, &source);
            }
        })?;
        wait_for_build.recv().context("the worker panicked while loading")??;
        Ok(Self { shared })
    }

    /// Items that wait for the worker, or that a stepping one has under way.
    pub fn depth(&self) -> usize {
        self.shared.pruned().as_ref().map_or(0, |scheduler| scheduler.depth() + scheduler.running)
    }

    /// Queues the items as one request.
    pub fn submit(&self, items: Vec<T>) -> Result<Ticket<O>, QueueError> {
        self.enqueue(items, false)
    }

    /// As [`Self::submit`], for more work on a request that was admitted with at least as many
    /// items. It is not refused, so that finished work is not lost to a full queue.
    pub fn resubmit(&self, items: Vec<T>) -> Result<Ticket<O>, QueueError> {
        self.enqueue(items, true)
    }

    fn enqueue(&self, items: Vec<T>, admitted: bool) -> Result<Ticket<O>, QueueError> {
        let (client, outcome) = oneshot::channel();
        let outputs = items.iter().map(|_| None).collect();
        let mut progress =
            Progress { outputs, missing: items.len(), timings: Timings::default(), client: Some(client) };
        if items.is_empty() {
            progress.answer(Ok(Default::default()));
        } else {
            let mut scheduler = self.shared.pruned();
            let scheduler = scheduler.as_mut().ok_or(QueueError::Failed)?;
            if !admitted && !scheduler.has_room_for(items.len()) {
                return Err(QueueError::Full);
            }
            scheduler.push(Arc::new(Mutex::new(progress)), items);
            self.shared.wake.notify_one();
        }
        Ok(Ticket { outcome, queued: Instant::now() })
    }
}

/// Work in the queue. Dropping it withdraws the work.
pub struct Ticket<O> {
    outcome: oneshot::Receiver<Outcome<O>>,
    queued: Instant,
}

impl<O> Ticket<O> {
    /// The outputs in order, and the time they spent queued and in each stage.
    pub async fn outputs(self) -> Outcome<O> {
        let (outputs, stages) = self.outcome.await.unwrap_or(Err(QueueError::Failed))?;
        let mut timings = Timings(vec![("queue", self.queued.elapsed().saturating_sub(stages.total()))]);
        timings.merge(&stages);
        Ok((outputs, timings))
    }
}

impl<T, O> Drop for Queue<T, O> {
    fn drop(&mut self) {
        *lock(&self.shared.scheduler) = None;
        self.shared.wake.notify_one();
    }
}

impl<T: Costed, O> Shared<T, O> {
    /// The scheduler, without the requests that have failed or whose client has gone.
    fn pruned(&self) -> MutexGuard<'_, Option<Scheduler<Handle<O>, T>>> {
        let mut guard = lock(&self.scheduler);
        if let Some(scheduler) = guard.as_mut() {
            scheduler.retain(|request| lock(request).is_wanted());
        }
        guard
    }

    /// Whether no item waits.
    pub fn is_idle(&self) -> bool {
        self.pruned().as_ref().is_none_or(|scheduler| scheduler.depth() == 0)
    }

    /// Waits until `take` finds work. `None` once the queue is dropped.
    pub fn wait_for<R>(&self, mut take: impl FnMut(&mut Scheduler<Handle<O>, T>) -> Option<R>) -> Option<R> {
        loop {
            let mut guard = self.pruned();
            if let Some(work) = take(guard.as_mut()?) {
                return Some(work);
            }
            drop(self.wake.wait(guard));
        }
    }
}

fn run_batch<W: Worker>(
    worker: &mut W,
    picked: Vec<Picked<Handle<W::Output>, W::Item>>,
    report: &impl Fn(BatchReport),
) {
    let (places, items): (Vec<_>, Vec<_>) = picked.into_iter().map(|p| ((p.handle, p.index), p.item)).unzip();
    let requests = distinct_requests(&places);

    let is_wanted = || requests.iter().any(|request| lock(request).is_wanted());
    let mut batch = Batch::new(&is_wanted);
    let error = match catch_unwind(AssertUnwindSafe(|| worker.run(items, &mut batch))) {
        Ok(Ok(outputs)) if outputs.len() == places.len() => {
            report(BatchReport { items: places.len(), timings: &batch.timings });
            requests.iter().for_each(|request| lock(request).timings.merge(&batch.timings));
            places.iter().zip(outputs).for_each(|((request, index), output)| lock(request).deliver(*index, output));
            return;
        }
        Ok(Ok(outputs)) => anyhow!("{} outputs for {} items", outputs.len(), places.len()),
        Ok(Err(error)) => error,
        Err(_) => anyhow!("the worker panicked"),
    };
    if is_wanted() {
        tracing::error!(items = places.len(), requests = requests.len(), "a batch failed: {error:#}");
    }
    requests.iter().for_each(|request| lock(request).answer(Err(QueueError::Failed)));
}

/// Each request of the items at `places`, once.
pub(super) fn distinct_requests<O>(places: &[(Handle<O>, usize)]) -> Vec<&Handle<O>> {
    let mut requests: Vec<&Handle<O>> = places.iter().map(|(request, _)| request).collect();
    requests.sort_by_key(|request| Arc::as_ptr(request));
    requests.dedup_by_key(|request| Arc::as_ptr(request));
    requests
}

/// No lock here is held across code that can leave its data half changed, so poison is ignored.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
