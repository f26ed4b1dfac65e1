//! Runs many searches on one network, a token at a time.

use std::{
    cell::OnceCell,
    collections::{HashMap, VecDeque},
    rc::Rc,
    sync::Arc,
};

use anyhow::Result;
use tch::Kind;

use crate::{
    batching::{Batch, Cost, Costed, Stepper},
    nn::{
        history::{Feed, Generator, History, Pass},
        ops::top_k,
        runtime::{probe, release_threads},
    },
    search::{Candidate, Search},
};

/// One sentence's search.
#[derive(Clone)]
pub struct Job {
    /// What is read once and kept for later jobs: a template's tokens, or an encoder's source.
    pub shared: Arc<[u32]>,
    /// What the decoder reads before it writes.
    pub opening: Vec<u32>,
    /// The most tokens that its beams will hold between them, with the opening.
    pub slots: usize,
    pub search: Search,
}

impl Costed for Job {
    fn cost(&self) -> Cost {
        Cost { rows: self.search.config().beams, length: self.opening.len() }
    }
}

/// Read at the first step that needs it.
type Shared = Rc<OnceCell<History>>;

pub struct Running {
    job: Job,
    shared: Shared,
    own: Option<History>,
    /// For each live sequence, the slot of its last token but one. Empty before the first step.
    parents: Vec<usize>,
}

pub struct Writer {
    network: Box<dyn Generator>,
    /// The least recently used is first.
    cache: VecDeque<(Arc<[u32]>, Shared)>,
    cache_tokens: usize,
}

impl Writer {
    pub fn new(network: Box<dyn Generator>, cache_tokens: usize) -> Self {
        Self { network, cache: VecDeque::new(), cache_tokens }
    }

    /// Forgets what no job uses, oldest first, until all that is held fits.
    fn evict(&mut self, running: &[Running]) {
        let mut held: usize = running
            .iter()
            .map(|running| running.job.slots)
            .chain(self.cache.iter().map(|(tokens, _)| tokens.len()))
            .sum();
        self.cache.retain(|(tokens, shared)| {
            let goes = held > self.cache_tokens && Rc::strong_count(shared) == 1;
            held -= if goes { tokens.len() } else { 0 };
            !goes
        });
    }
}

impl Stepper for Writer {
    type Item = Job;
    type Output = Search;
    type Running = Running;

    fn has_room(&self, running: &[Running], job: &Job) -> bool {
        let jobs = || running.iter().map(|running| &running.job).chain([job]);
        let shared: HashMap<&[u32], usize> = jobs().map(|job| (&*job.shared, job.shared.len())).collect();
        jobs().map(|job| job.slots).chain(shared.into_values()).sum::<usize>() <= self.cache_tokens
    }

    fn begin(&mut self, job: Job) -> Running {
        let known =
            self.cache.iter().position(|(tokens, _)| *tokens == job.shared).and_then(|at| self.cache.remove(at));
        let shared = known.map(|(_, shared)| shared).unwrap_or_default();
        self.cache.push_back((job.shared.clone(), shared.clone()));
        Running { job, shared, own: None, parents: Vec::new() }
    }

    fn step(&mut self, running: &mut [Running], batch: &mut Batch) -> Result<Vec<Option<Search>>> {
        let _no_gradients = tch::no_grad_guard();
        self.evict(running);
        let (network, mut feeds) = (&self.network, Vec::new());
        let stage = if running.iter().any(|running| running.parents.is_empty()) { "prompt" } else { "generate" };
        for Running { job, shared, own, parents } in running.iter_mut() {
            let shared = (!job.shared.is_empty()).then(|| shared.get_or_init(|| network.read(&job.shared)));
            let own = own.get_or_insert_with(|| History::new(network.shape(), job.slots));
            let last_tokens = job.search.live().iter().filter_map(|tokens| tokens.last().copied());
            feeds.push(match parents.len() {
                0 => Feed::sequence(shared, own, &job.opening),
                scored => {
                    Feed { shared, own, tokens: last_tokens.zip(parents.iter().copied().map(Some)).collect(), scored }
                }
            });
        }
        let log_probs = network.forward(Pass::new(feeds, network.shape().device)).log_softmax(-1, Kind::Float);

        let needed = running.iter().map(|running| running.job.search.candidates_needed()).max().unwrap_or(1);
        let needed = needed.min(log_probs.size()[1] as usize);
        let candidates: Vec<Candidate> = top_k(&log_probs, needed)?
            .into_iter()
            .map(|(token, log_prob)| Candidate { token: token as u32, log_prob })
            .collect();
        let (mut lists, mut outputs) = (candidates.chunks(needed), Vec::new());
        for Running { job: Job { search, .. }, own, parents, .. } in running {
            let own_lists: Vec<&[Candidate]> = lists.by_ref().take(search.live().len()).collect();
            let first_slot = own.as_ref().map_or(0, History::len) - own_lists.len();
            *parents = search.advance(&own_lists).into_iter().map(|parent| first_slot + parent).collect();
            outputs.push(parents.is_empty().then(|| search.clone()));
        }
        batch.finish_stage(stage);
        Ok(outputs)
    }

    fn probe(&mut self) -> Result<()> {
        probe(self.network.shape().device)
    }

    fn rest(&mut self) {
        release_threads();
    }
}
