//! Progress of long work: a bar on a terminal, an occasional log line elsewhere.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const LOG_EVERY: Duration = Duration::from_secs(60);

pub struct Progress {
    bar: ProgressBar,
    logged: Instant,
}

impl Progress {
    pub fn new(what: &'static str, total: u64) -> Self {
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len} {eta}").unwrap_or(ProgressStyle::default_bar());
        let bar = ProgressBar::new(total).with_style(style).with_message(what).with_finish(ProgressFinish::AndClear);
        Self { bar, logged: Instant::now() }
    }

    pub fn advance(&mut self, count: usize) {
        self.bar.inc(count as u64);
        if self.bar.is_hidden() && self.logged.elapsed() >= LOG_EVERY {
            self.logged = Instant::now();
            tracing::info!("{}: {} of {}", self.bar.message(), self.bar.position(), self.bar.length().unwrap_or(0));
        }
    }
}
