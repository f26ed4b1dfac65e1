//! A bounded queue in front of one worker thread, which merges concurrent requests into batches.

mod health;
mod queue;
mod scheduler;
mod stepping;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

pub use self::{
    health::Fault,
    queue::{BatchReport, Queue, QueueError},
    stepping::Stepper,
};

/// Runs batches. It lives on its own thread, so it need not be `Send`.
pub trait Worker {
    type Item: Costed + Send + 'static;
    type Output: Send + 'static;

    /// One output for each item, in order.
    fn run(&mut self, items: &[Self::Item], batch: &mut Batch) -> Result<Vec<Self::Output>>;

    /// Called after a failure. Fails only if the worker can do no more work at all.
    fn probe(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called before the thread waits for work.
    fn rest(&mut self) {}
}

/// An item's share of a batch: `rows` sequences of `length` tokens.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub rows: usize,
    pub length: usize,
}

impl Cost {
    fn tokens(self) -> usize {
        self.rows * self.length
    }
}

pub trait Costed {
    fn cost(&self) -> Cost;
}

#[derive(Clone, Copy, Debug)]
pub struct QueueLimits {
    /// Items that may wait. A larger request is admitted only to an empty queue.
    pub capacity: usize,
    /// Tokens in a batch. A larger item runs alone.
    pub batch_tokens: usize,
    /// Requests in a batch.
    pub batch_requests: usize,
}

/// Time spent, by stage, in the order first seen.
#[derive(Clone, Debug, Default)]
pub struct Timings(pub Vec<(&'static str, Duration)>);

impl Timings {
    pub fn add(&mut self, stage: &'static str, time: Duration) {
        match self.0.iter_mut().find(|(name, _)| *name == stage) {
            Some((_, total)) => *total += time,
            None => self.0.push((stage, time)),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|&(stage, time)| self.add(stage, time));
    }

    fn total(&self) -> Duration {
        self.0.iter().map(|(_, time)| *time).sum()
    }
}

/// The running batch, as its worker sees it.
pub struct Batch<'a> {
    is_wanted: &'a dyn Fn() -> bool,
    stage_started: Instant,
    timings: Timings,
}

impl<'a> Batch<'a> {
    fn new(is_wanted: &'a dyn Fn() -> bool) -> Self {
        Self { is_wanted, stage_started: Instant::now(), timings: Timings::default() }
    }

    /// A batch run outside any queue.
    pub fn standalone() -> Self {
        Self::new(&|| true)
    }

    /// Fails once every client of the batch has gone. A worker calls it between steps.
    pub fn ensure_wanted(&self) -> Result<()> {
        ensure!((self.is_wanted)(), "every client of the batch has gone");
        Ok(())
    }

    /// Books the time since the last stage ended.
    pub fn finish_stage(&mut self, stage: &'static str) {
        let now = Instant::now();
        self.timings.add(stage, now - std::mem::replace(&mut self.stage_started, now));
    }
}
