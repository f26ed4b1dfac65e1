//! A worker whose items take many steps, and join and leave between them.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow};

use super::{
    Batch, BatchReport, Costed, Queue, QueueError, QueueLimits,
    queue::{Handle, Shared, distinct_requests, lock},
    scheduler::Picked,
};

/// Advances many items together. It lives on its own thread, so it need not be `Send`.
pub trait Stepper {
    type Item: Costed + Send + 'static;
    type Output: Send + 'static;
    /// An item under way.
    type Running;

    /// Whether `item` may join. One that never may runs alone.
    fn has_room(&self, running: &[Self::Running], item: &Self::Item) -> bool;

    /// Must be quick and infallible: real work belongs in a step.
    fn begin(&mut self, item: Self::Item) -> Self::Running;

    /// For each item, its output if this step finished it.
    fn step(&mut self, running: &mut [Self::Running], batch: &mut Batch) -> Result<Vec<Option<Self::Output>>>;
}

impl<T: Costed + Send + 'static, O: Send + 'static> Queue<T, O> {
    /// As [`Self::start`], for a [`Stepper`]. `capacity` items may wait, and `report` is told of each step.
    pub fn start_stepping<S: Stepper<Item = T, Output = O>>(
        capacity: usize,
        build: impl FnOnce() -> Result<S> + Send + 'static,
        report: impl Fn(BatchReport) + Send + 'static,
    ) -> Result<Self> {
        let limits = QueueLimits { capacity, batch_tokens: usize::MAX, batch_requests: usize::MAX };
        Self::spawn(limits, build, move |stepper, shared| {
            let mut crew = Crew { stepper, places: Vec::new(), running: Vec::new() };
            while crew.change(shared).is_some() {
                crew.step(&report);
            }
        })
    }
}

struct Crew<S: Stepper> {
    stepper: S,
    /// Each running item's request, and its place there.
    places: Vec<(Handle<S::Output>, usize)>,
    running: Vec<S::Running>,
}

impl<S: Stepper> Crew<S> {
    /// Drops the items whose client has gone and takes on those that fit, waiting until there is one. `None` once the queue is dropped.
    fn change(&mut self, shared: &Shared<S::Item, S::Output>) -> Option<()> {
        self.retain(self.places.iter().map(|(request, _)| lock(request).is_wanted()).collect());
        shared.wait_for(|scheduler| {
            while let Some(Picked { handle, index, item }) =
                scheduler.next_item(|item| self.running.is_empty() || self.stepper.has_room(&self.running, item))
            {
                self.places.push((handle, index));
                self.running.push(self.stepper.begin(item));
            }
            scheduler.running = self.running.len();
            (!self.running.is_empty()).then_some(())
        })
    }

    fn step(&mut self, report: &impl Fn(BatchReport)) {
        let (mut batch, requests) = (Batch::standalone(), distinct_requests(&self.places));
        let outputs = catch_unwind(AssertUnwindSafe(|| self.stepper.step(&mut self.running, &mut batch)));
        match outputs.unwrap_or_else(|_| Err(anyhow!("the worker panicked"))) {
            Ok(outputs) => {
                report(BatchReport { items: self.places.len(), timings: &batch.timings });
                requests.iter().for_each(|request| lock(request).timings.merge(&batch.timings));
                let going_on = outputs.iter().map(Option::is_none).collect();
                for ((request, index), output) in self.places.iter().zip(outputs) {
                    output.into_iter().for_each(|output| lock(request).deliver(*index, output));
                }
                self.retain(going_on);
            }
            Err(error) => {
                tracing::error!(items = self.places.len(), requests = requests.len(), "a step failed: {error:#}");
                requests.iter().for_each(|request| lock(request).answer(Err(QueueError::Failed)));
            }
        }
    }

    fn retain(&mut self, stays: Vec<bool>) {
        let (mut place_stays, mut item_stays) = (stays.iter(), stays.iter());
        self.places.retain(|_| place_stays.next() == Some(&true));
        self.running.retain(|_| item_stays.next() == Some(&true));
    }
}
