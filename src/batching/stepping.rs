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

    /// Called before the thread waits for work.
    fn rest(&mut self) {}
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
        if self.running.is_empty() && shared.is_idle() {
            self.stepper.rest();
        }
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

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, Sender, channel};

    use proptest::prelude::*;

    use super::*;

    const ROOM: usize = 10;
    const PANICS: usize = 13;

    /// An item takes as many steps, and as much room, as its value. Each step is announced, then waits to be let go.
    struct Countdown(Sender<Vec<usize>>, Receiver<()>);

    impl Stepper for Countdown {
        type Item = usize;
        type Output = usize;
        /// The item, and its steps so far.
        type Running = (usize, usize);

        fn has_room(&self, running: &[(usize, usize)], item: &usize) -> bool {
            running.iter().map(|(item, _)| item).sum::<usize>() + item <= ROOM
        }

        fn begin(&mut self, item: usize) -> (usize, usize) {
            (item, 0)
        }

        fn step(&mut self, running: &mut [(usize, usize)], _: &mut Batch) -> Result<Vec<Option<usize>>> {
            self.0.send(running.iter().map(|(item, _)| *item).collect())?;
            let _ = self.1.recv();
            running.iter_mut().for_each(|(_, steps)| *steps += 1);
            assert!(running.iter().all(|(item, _)| *item != PANICS), "an unlucky item");
            Ok(running.iter().map(|(item, steps)| (item == steps).then_some(2 * item)).collect())
        }
    }

    /// The queue, its steps, and the gate. Dropping the gate lets every step go.
    fn start() -> (Queue<usize, usize>, Receiver<Vec<usize>>, Sender<()>) {
        let (steps, gate) = (channel(), channel());
        (Queue::start_stepping(100, move || Ok(Countdown(steps.0, gate.1)), |_| {}).unwrap(), steps.1, gate.0)
    }

    fn block_on<T>(future: impl Future<Output = T>) -> T {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
    }

    #[test]
    fn items_join_and_leave_between_steps_and_a_panic_fails_only_its_own() {
        let (queue, steps, gate) = start();
        let next = || gate.send(()).map(|()| steps.recv().unwrap()).unwrap();
        let long = queue.submit(vec![6]).unwrap();
        assert_eq!(steps.recv().unwrap(), [6]);
        let [short, unlucky, last] = [1, PANICS, 2].map(|item| queue.submit(vec![item]).unwrap());
        assert_eq!((next(), queue.depth()), (vec![6, 1], 4));
        assert_eq!(next(), [6], "the small item does not pass the large one");
        assert_eq!(block_on(short.outputs()).unwrap().0, [2]);

        drop(long);
        assert_eq!([next(), next()], [[PANICS], [2]]);
        drop(gate);
        assert_eq!(block_on(unlucky.outputs()).unwrap_err(), QueueError::Failed);
        assert_eq!(block_on(last.outputs()).unwrap().0, [4]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_request_gets_its_outputs_in_order_within_the_room(requests in prop::collection::vec(prop::collection::vec(1usize..PANICS, 0..6), 1..6)) {
            let (queue, steps, _) = start();
            let tickets: Vec<_> = requests.iter().map(|items| queue.submit(items.clone()).unwrap()).collect();
            for (items, ticket) in requests.iter().zip(tickets) {
                prop_assert_eq!(block_on(ticket.outputs()).unwrap().0, items.iter().map(|item| 2 * item).collect::<Vec<_>>());
            }
            prop_assert!(steps.try_iter().all(|items| items.len() == 1 || items.iter().sum::<usize>() <= ROOM));
        }
    }
}
