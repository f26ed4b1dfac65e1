//! A worker whose items take many steps, and join and leave between them.

use std::collections::VecDeque;

use anyhow::Result;

use super::{
    Batch, BatchReport, Costed, Queue, QueueError, QueueLimits,
    health::{Health, is_out_of_memory},
    queue::{Handle, Shared, distinct_requests, lock},
    scheduler::Picked,
};

/// Advances many items together. It lives on its own thread, so it need not be `Send`.
pub trait Stepper {
    type Item: Clone + Costed + Send + 'static;
    type Output: Send + 'static;
    /// An item under way.
    type Running;

    /// Whether `item` may join. One that never may runs alone.
    fn has_room(&self, running: &[Self::Running], item: &Self::Item) -> bool;

    /// Must be quick and infallible: real work belongs in a step.
    fn begin(&mut self, item: Self::Item) -> Self::Running;

    /// For each item, its output if this step finished it.
    fn step(&mut self, running: &mut [Self::Running], batch: &mut Batch) -> Result<Vec<Option<Self::Output>>>;

    /// Called after a failure. Fails only if the worker can do no more work at all.
    fn probe(&mut self) -> Result<()> {
        Ok(())
    }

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
            let mut crew =
                Crew { stepper, members: Vec::new(), running: Vec::new(), benched: VecDeque::new(), limit: usize::MAX };
            while crew.change(shared).is_some() {
                crew.step(&shared.health, &report);
            }
        })
    }
}

type Member<S> = Picked<Handle<<S as Stepper>::Output>, <S as Stepper>::Item>;

struct Crew<S: Stepper> {
    stepper: S,
    /// Each running item, as it came.
    members: Vec<Member<S>>,
    running: Vec<S::Running>,
    /// Items that start again, since their step ran out of memory.
    benched: VecDeque<Member<S>>,
    /// The most that may run together. A lack of memory lowers it until the work runs out.
    limit: usize,
}

impl<S: Stepper> Crew<S> {
    /// Drops the items whose client has gone and takes on those that fit, waiting until there is one. `None` once the queue is dropped.
    fn change(&mut self, shared: &Shared<S::Item, S::Output>) -> Option<()> {
        self.retain(self.members.iter().map(|member| lock(&member.handle).is_wanted()).collect());
        self.benched.retain(|member| lock(&member.handle).is_wanted());
        if self.running.is_empty() && self.benched.is_empty() && shared.is_idle() {
            self.limit = usize::MAX;
            self.stepper.rest();
        }
        shared.wait_for(|scheduler| {
            while self.running.len() < self.limit {
                let fits = |item: &S::Item| self.running.is_empty() || self.stepper.has_room(&self.running, item);
                let Some(member) = self.benched.pop_front().or_else(|| scheduler.next_item(fits)) else { break };
                self.running.push(self.stepper.begin(member.item.clone()));
                self.members.push(member);
            }
            scheduler.running = self.running.len() + self.benched.len();
            (!self.running.is_empty()).then_some(())
        })
    }

    fn step(&mut self, health: &Health, report: &impl Fn(BatchReport)) {
        let (mut batch, items) = (Batch::standalone(), self.members.len());
        let requests = distinct_requests(self.members.iter().map(|member| &member.handle));
        match health.attempt(|| self.stepper.step(&mut self.running, &mut batch)) {
            Ok(outputs) => {
                report(BatchReport { items, timings: &batch.timings });
                requests.iter().for_each(|request| lock(request).timings.merge(&batch.timings));
                let going_on = outputs.iter().map(Option::is_none).collect();
                for (Picked { handle, index, .. }, output) in self.members.iter().zip(outputs) {
                    output.into_iter().for_each(|output| lock(handle).deliver(*index, output));
                }
                self.retain(going_on);
            }
            Err(error) if items > 1 && is_out_of_memory(&error) => {
                tracing::warn!(items, "out of memory, so halving the batch; lower --llm-cache-tokens");
                self.limit = items / 2;
                self.running.clear();
                self.members.drain(..).rev().for_each(|member| self.benched.push_front(member));
            }
            Err(error) => {
                tracing::error!(items, requests = requests.len(), "a step failed: {error:#}");
                health.examine(|| self.stepper.probe());
                requests.iter().for_each(|request| lock(request).answer(Err(QueueError::Failed)));
            }
        }
    }

    fn retain(&mut self, stays: Vec<bool>) {
        let (mut member_stays, mut item_stays) = (stays.iter(), stays.iter());
        self.members.retain(|_| member_stays.next() == Some(&true));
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
    /// More items than this run out of memory.
    const MEMORY: usize = 2;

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
            assert!(running.len() <= MEMORY, "CUDA out of memory");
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

    #[test]
    fn a_step_that_runs_out_of_memory_starts_again_with_half_its_items() {
        let (queue, steps, _) = start();
        assert_eq!(block_on(queue.submit(vec![1, 2, 2, 2]).unwrap().outputs()).unwrap().0, [2, 4, 4, 4]);
        assert_eq!(steps.try_iter().map(|items| items.len()).collect::<Vec<_>>(), [4, 2, 2, 2, 1]);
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
