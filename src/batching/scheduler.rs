//! Decides what goes into the next batch. No threads and no clocks.

use std::collections::VecDeque;

use super::{Cost, Costed, QueueLimits};

/// Attention pads to the longest row. A batch's padded size may be this many times the token budget.
pub(super) const PADDING_ALLOWANCE: usize = 3;

/// An item on its way to the worker.
pub(super) struct Picked<H, T> {
    /// Whose it is.
    pub handle: H,
    /// Its place in its request.
    pub index: usize,
    pub item: T,
}

struct Request<H, T> {
    handle: H,
    /// Shortest first, so that a split request makes batches of like lengths.
    items: VecDeque<(usize, T)>,
    tokens: usize,
}

pub(super) struct Scheduler<H, T> {
    limits: QueueLimits,
    /// The request that has gone longest without leading a batch is first.
    requests: VecDeque<Request<H, T>>,
    /// Items that a stepping worker has under way.
    pub running: usize,
}

impl<H: Clone, T: Costed> Scheduler<H, T> {
    pub fn new(limits: QueueLimits) -> Self {
        Self { limits, requests: VecDeque::new(), running: 0 }
    }

    /// Items that wait.
    pub fn depth(&self) -> usize {
        self.requests.iter().map(|request| request.items.len()).sum()
    }

    pub fn has_room_for(&self, items: usize) -> bool {
        self.requests.is_empty() || self.depth() + items <= self.limits.capacity
    }

    /// `items` must not be empty.
    pub fn push(&mut self, handle: H, items: Vec<T>) {
        let tokens = items.iter().map(|item| item.cost().tokens()).sum();
        let mut items: Vec<(usize, T)> = items.into_iter().enumerate().collect();
        items.sort_by_key(|(_, item)| item.cost().length);
        self.requests.push_back(Request { handle, items: items.into(), tokens });
    }

    pub fn retain(&mut self, wanted: impl Fn(&H) -> bool) {
        self.requests.retain(|request| wanted(&request.handle));
    }

    /// One item of the request whose turn it is, if it `fits`. No other goes first, so a large one does not starve.
    pub fn next_item(&mut self, fits: impl Fn(&T) -> bool) -> Option<Picked<H, T>> {
        let mut request =
            self.requests.pop_front_if(|request| request.items.front().is_some_and(|(_, item)| fits(item)))?;
        let (index, item) = request.items.pop_front()?;
        request.tokens -= item.cost().tokens();
        let handle = request.handle.clone();
        self.requests.extend((!request.items.is_empty()).then_some(request));
        Some(Picked { handle, index, item })
    }

    /// Empty only when nothing waits.
    ///
    /// The first request leads with up to half the budget, so none starves. The rest goes to the
    /// requests with the least work left, so a short one passes a bulk one.
    pub fn next_batch(&mut self) -> Vec<Picked<H, T>> {
        let QueueLimits { batch_tokens, batch_requests, .. } = self.limits;
        let mut batch = Filling { picked: Vec::new(), tokens: 0, padded: Cost { rows: 0, length: 0 }, batch_tokens };
        let Some(leader) = self.requests.front_mut() else { return batch.picked };
        batch.take_from(leader, batch_tokens / 2);

        let mut order: Vec<usize> = (0..self.requests.len()).collect();
        order.sort_by_key(|&at| self.requests[at].tokens);
        let mut members = 1;
        for at in order {
            if at == 0 || members < batch_requests {
                let took = batch.take_from(&mut self.requests[at], batch_tokens);
                members += usize::from(took && at != 0);
            }
        }
        self.requests.rotate_left(1);
        self.requests.retain(|request| !request.items.is_empty());
        batch.picked
    }
}

struct Filling<H, T> {
    picked: Vec<Picked<H, T>>,
    tokens: usize,
    padded: Cost,
    batch_tokens: usize,
}

impl<H: Clone, T: Costed> Filling<H, T> {
    /// Takes items while the batch stays within `limit` tokens. Says whether it took any.
    fn take_from(&mut self, request: &mut Request<H, T>, limit: usize) -> bool {
        let before = self.picked.len();
        while let Some((index, item)) = request.items.pop_front() {
            let cost = item.cost();
            let padded = Cost { rows: self.padded.rows + cost.rows, length: self.padded.length.max(cost.length) };
            let fits = self.tokens + cost.tokens() <= limit && padded.tokens() <= PADDING_ALLOWANCE * self.batch_tokens;
            if !fits && !self.picked.is_empty() {
                request.items.push_front((index, item));
                break;
            }
            (self.tokens, self.padded) = (self.tokens + cost.tokens(), padded);
            request.tokens -= cost.tokens();
            self.picked.push(Picked { handle: request.handle.clone(), index, item });
        }
        self.picked.len() > before
    }
}
