//! Loads the embedded model in the background, at its first use or when told to.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

use super::Backend;
use crate::nn::hub::Report;

/// How long a failure stands before a request starts another try.
const RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub enum Status {
    Idle,
    /// With how far it has come.
    Loading(String),
    /// With the cause.
    Failed(String, Instant),
    Ready(Backend),
}

type Load = dyn Fn(Report) -> Result<Backend> + Send + Sync;

pub struct Loader {
    status: Arc<Mutex<Status>>,
    load: Arc<Load>,
}

impl Loader {
    pub fn lazy(load: impl Fn(Report) -> Result<Backend> + Send + Sync + 'static) -> Self {
        Self { status: Arc::new(Mutex::new(Status::Idle)), load: Arc::new(load) }
    }

    pub fn ready(backend: Backend) -> Self {
        Self {
            status: Arc::new(Mutex::new(Status::Ready(backend.clone()))),
            load: Arc::new(move |_| Ok(backend.clone())),
        }
    }

    pub fn status(&self) -> Status {
        lock(&self.status).clone()
    }

    /// The status, once a load has been started if one is due. Never waits.
    pub fn demand(&self) -> Status {
        let mut status = lock(&self.status);
        if matches!(&*status, Status::Idle)
            || matches!(&*status, Status::Failed(_, since) if since.elapsed() >= RETRY_AFTER)
        {
            *status = Status::Loading("looking for its files".into());
            let (shared, reported, load) = (self.status.clone(), self.status.clone(), self.load.clone());
            std::thread::spawn(move || {
                let (started, report) =
                    (Instant::now(), Arc::new(move |progress| *lock(&reported) = Status::Loading(progress)));
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| load(report)));
                *lock(&shared) = match outcome.unwrap_or_else(|_| Err(anyhow!("loading panicked"))) {
                    Ok(backend) => {
                        tracing::info!("the LLM is ready after {:.1} s", started.elapsed().as_secs_f64());
                        Status::Ready(backend)
                    }
                    Err(error) => {
                        tracing::error!("{error:#}");
                        Status::Failed(format!("{error:#}"), Instant::now())
                    }
                };
            });
        }
        status.clone()
    }

    /// Loads on this thread, for a command that has nothing else to do.
    pub fn wait(&self) -> Result<Backend> {
        (self.load)(Arc::new(drop))
    }
}

fn lock(status: &Mutex<Status>) -> MutexGuard<'_, Status> {
    status.lock().unwrap_or_else(PoisonError::into_inner)
}
