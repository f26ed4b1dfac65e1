//! Whether a worker can still work, and what its failures mean.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

use super::queue::lock;

/// Why only a restart can help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("its thread has ended")]
    Ended,
    #[error("its device no longer computes")]
    Broken,
    #[error("a batch has long outlasted every deadline")]
    Stuck,
}

#[derive(Default)]
pub(super) struct Health {
    fault: Mutex<Option<Fault>>,
    busy_since: Mutex<Option<Instant>>,
}

impl Health {
    /// Work that takes longer than `patience` counts as stuck.
    pub fn fault(&self, patience: Duration) -> Option<Fault> {
        let is_stuck = lock(&self.busy_since).is_some_and(|since| since.elapsed() >= patience);
        lock(&self.fault).or(is_stuck.then_some(Fault::Stuck))
    }

    /// Runs a batch or a step. A panic, which is how libtorch reports most errors, becomes an error.
    pub fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        *lock(&self.busy_since) = Some(Instant::now());
        let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(anyhow!("the worker panicked: {}", message.and_then(|text| text.lines().next()).unwrap_or_default()))
        });
        *lock(&self.busy_since) = None;
        if outcome.is_ok() {
            *lock(&self.fault) = None;
        }
        outcome
    }

    /// After a failure, tells a bad batch from a bad device by work that cannot be at fault.
    pub fn examine(&self, probe: impl FnOnce() -> Result<()>) {
        if let Err(error) = self.attempt(probe) {
            tracing::error!("the worker cannot recover: {error:#}");
            *lock(&self.fault) = Some(Fault::Broken);
        }
    }

    /// Runs the whole of a worker's life.
    pub fn live(&self, serve: impl FnOnce()) {
        let _ = catch_unwind(AssertUnwindSafe(serve));
        *lock(&self.fault) = Some(Fault::Ended);
    }
}

/// By the words of libtorch's CUDA and CPU allocators, and of cuBLAS.
pub(super) fn is_out_of_memory(error: &anyhow::Error) -> bool {
    let message = format!("{error:#}");
    ["out of memory", "can't allocate memory", "CUBLAS_STATUS_ALLOC_FAILED"].iter().any(|words| message.contains(words))
}
