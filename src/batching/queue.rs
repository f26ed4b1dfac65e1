//! The worker's thread, and the handle through which async tasks give it work.

use std::{
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::sync::oneshot;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{
    Batch, Costed, QueueLimits, Timings, Worker,
    health::{Fault, Health, is_out_of_memory},
    scheduler::Scheduler,
};
use crate::telemetry::SPANS;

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
    /// `None` once the queue is dropped, or its thread has ended.
    scheduler: Mutex<Option<Scheduler<Handle<O>, T>>>,
    wake: Condvar,
    pub health: Health,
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
                let next =
                    shared.wait_for(|scheduler| Some(scheduler.next_batch()).filter(|picked| !picked.is_empty()));
                let Some(picked) = next else { break };
                let (places, items): (Vec<_>, Vec<_>) =
                    picked.into_iter().map(|p| ((p.handle, p.index), p.item)).unzip();
                run_batch(&mut worker, &places, &items, &shared.health, &report);
            }
        })
    }

    /// Starts the thread that builds a worker and then `serve`s with it.
    pub(super) fn spawn<W>(
        limits: QueueLimits,
        build: impl FnOnce() -> Result<W> + Send + 'static,
        serve: impl FnOnce(W, &Shared<T, O>) + Send + 'static,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            scheduler: Mutex::new(Some(Scheduler::new(limits))),
            wake: Condvar::new(),
            health: Health::default(),
        });
        let (built, wait_for_build) = std::sync::mpsc::channel();
        let source = shared.clone();
        std::thread::Builder::new().name("worker".into()).spawn(move || match build() {
            Err(error) => drop(built.send(Err(error))),
            Ok(worker) => {
                drop(built.send(Ok(())));
                source.health.live(|| serve(worker, &source));
                *lock(&source.scheduler) = None;
            }
        })?;
        wait_for_build.recv().context("the worker panicked while loading")??;
        Ok(Self { shared })
    }

    /// Items that wait for the worker, or that a stepping one has under way.
    pub fn depth(&self) -> usize {
        self.shared.pruned().as_ref().map_or(0, |scheduler| scheduler.depth() + scheduler.running)
    }

    /// Why the worker can do no more, if it cannot. A batch that runs for longer than `patience` counts as stuck.
    pub fn fault(&self, patience: Duration) -> Option<Fault> {
        self.shared.health.fault(patience)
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
        let span = tracing::info_span!(target: SPANS, "worker");
        let (outputs, stages) = self.outcome.await.unwrap_or(Err(QueueError::Failed))?;
        let mut timings = Timings(vec![("queue", self.queued.elapsed().saturating_sub(stages.total()))]);
        timings.merge(&stages);
        timings.0.iter().for_each(|(stage, time)| span.set_attribute(format!("{stage}_ms"), time.as_secs_f64() * 1e3));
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

/// `places` has each item's request, and its index there. A batch that runs out of memory is run again in halves.
fn run_batch<W: Worker>(
    worker: &mut W,
    places: &[(Handle<W::Output>, usize)],
    items: &[W::Item],
    health: &Health,
    report: &impl Fn(BatchReport),
) {
    let requests = distinct_requests(places.iter().map(|(request, _)| request));
    let is_wanted = || requests.iter().any(|request| lock(request).is_wanted());
    let mut batch = Batch::new(&is_wanted);
    let outcome = health.attempt(|| {
        let outputs = worker.run(items, &mut batch)?;
        ensure!(outputs.len() == items.len(), "{} outputs for {} items", outputs.len(), items.len());
        Ok(outputs)
    });
    match outcome {
        Ok(outputs) => {
            report(BatchReport { items: items.len(), timings: &batch.timings });
            requests.iter().for_each(|request| lock(request).timings.merge(&batch.timings));
            places.iter().zip(outputs).for_each(|((request, index), output)| lock(request).deliver(*index, output));
        }
        Err(_) if !is_wanted() => {}
        Err(error) if items.len() > 1 && is_out_of_memory(&error) => {
            tracing::warn!(items = items.len(), "out of memory, so halving the batch; lower --max-batch-tokens");
            let half = items.len().div_ceil(2);
            for (places, items) in places.chunks(half).zip(items.chunks(half)) {
                run_batch(worker, places, items, health, report);
            }
        }
        Err(error) => {
            tracing::error!(items = items.len(), requests = requests.len(), "a batch failed: {error:#}");
            health.examine(|| worker.probe());
            requests.iter().for_each(|request| lock(request).answer(Err(QueueError::Failed)));
        }
    }
}

/// Each of the requests, once.
pub(super) fn distinct_requests<'a, O>(requests: impl Iterator<Item = &'a Handle<O>>) -> Vec<&'a Handle<O>> {
    let mut requests: Vec<&Handle<O>> = requests.collect();
    requests.sort_by_key(|request| Arc::as_ptr(request));
    requests.dedup_by_key(|request| Arc::as_ptr(request));
    requests
}

/// No lock here is held across code that can leave its data half changed, so poison is ignored.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
