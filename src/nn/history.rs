//! What a text generator remembers of earlier tokens, and attention over it.
//!
//! The beams of one search form a tree in one buffer. A token sees its ancestors through a mask, so a beam that forks or
//! dies costs no copy. Each search attends on its own, so its numbers never depend on what shares its batch.

use std::ops::Range;

use tch::{Device, Kind, Tensor};

use super::{
    cpu::{
        self, Floats,
        attention::{Heads, Keys},
    },
    packed::{floats, indices},
};

/// A network that writes text, token by token.
pub trait Generator {
    fn shape(&self) -> Shape;

    /// The keys and values of what sequences share: the opening of a prompt, or an encoder's source.
    fn read(&self, tokens: &[u32]) -> History;

    /// The logits `[N, vocabulary]` after each scored token of the pass.
    fn forward(&self, pass: Pass) -> Tensor;
}

/// Of a network's keys and values.
#[derive(Clone, Copy)]
pub struct Shape {
    pub layers: usize,
    pub heads: i64,
    pub head_width: i64,
    pub device: Device,
}

pub struct History {
    /// For each layer, `[2, heads, slots, head_width]`: keys, then values.
    layers: Vec<Tensor>,
    /// The slot of the token before each slot's.
    parents: Vec<Option<usize>>,
}

impl History {
    pub fn new(Shape { layers, heads, head_width, device }: Shape, slots: usize) -> Self {
        let buffer = |_| Tensor::empty([2, heads, slots as i64, head_width], (Kind::Float, device));
        Self { layers: (0..layers).map(buffer).collect(), parents: Vec::new() }
    }

    /// A full one, from each layer's keys and values side by side, `[T, 2D]`.
    pub fn of(layers: impl Iterator<Item = Tensor>, heads: i64) -> Self {
        let layers: Vec<Tensor> = layers.map(|pair| by_head(&pair, heads).contiguous()).collect();
        Self { parents: vec![None; layers.first().map_or(0, |layer| layer.size()[2] as usize)], layers }
    }

    /// Slots in use. The next token gets this one.
    pub fn len(&self) -> usize {
        self.parents.len()
    }

    /// The slot, and those of its ancestors.
    fn lineage(&self, slot: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(slot), |&slot| self.parents[slot])
    }

    /// Keys and values, each `[heads, len, head_width]`.
    fn layer(&self, layer: usize) -> [Tensor; 2] {
        let filled = self.layers[layer].narrow(2, 0, self.len() as i64);
        [filled.get(0), filled.get(1)]
    }
}

/// `[T, 2D]` to `[2, heads, T, head_width]`.
fn by_head(keys_values: &Tensor, heads: i64) -> Tensor {
    keys_values.unflatten(1, [2, heads, -1]).permute([1, 2, 0, 3])
}

/// One search's new tokens.
pub struct Feed<'a> {
    pub shared: Option<&'a History>,
    pub own: &'a mut History,
    /// Each token, and the slot of the one before it.
    pub tokens: Vec<(u32, Option<usize>)>,
    /// How many of the last tokens need logits.
    pub scored: usize,
}

impl<'a> Feed<'a> {
    /// Tokens that follow one another and the history's last, with the last of them scored.
    pub fn sequence(shared: Option<&'a History>, own: &'a mut History, tokens: &[u32]) -> Self {
        let tokens = tokens.iter().zip(own.len()..).map(|(&id, slot)| (id, slot.checked_sub(1))).collect();
        Self { shared, own, tokens, scored: 1 }
    }
}

/// A feed's part in a pass.
struct Part<'a> {
    shared: Option<&'a History>,
    own: &'a History,
    /// Where its `Q` tokens start among the pass's, and how many they are.
    start: i64,
    count: i64,
    /// For each of its tokens, how far back each own slot is; `None` where that is no ancestor.
    distances: Vec<Option<usize>>,
    /// Added to the scores of own slots; broadcasts to `[heads, group, Q, slots]`.
    bias: Tensor,
}

/// The `T` tokens that go through a network together.
pub struct Pass<'a> {
    parts: Vec<Part<'a>>,
    /// `[T]`.
    pub ids: Tensor,
    /// Each token's count of own ancestors.
    depths: Vec<usize>,
    /// `[N]`: the tokens that need logits.
    pub scored: Tensor,
}

impl<'a> Pass<'a> {
    /// Gives each token the next slot of its history.
    pub fn new(feeds: Vec<Feed<'a>>, device: Device) -> Self {
        let (mut parts, mut ids, mut depths, mut scored) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for feed in feeds {
            let (start, count, first_slot) = (ids.len(), feed.tokens.len(), feed.own.len());
            feed.own.parents.extend(feed.tokens.iter().map(|&(_, parent)| parent));
            ids.extend(feed.tokens.iter().map(|&(id, _)| id as usize));
            scored.extend(ids.len() - feed.scored..ids.len());
            let own: &History = feed.own;
            let mut distances = vec![None; count * own.len()];
            for (slot, row) in (first_slot..).zip(distances.chunks_mut(own.len())) {
                own.lineage(slot).enumerate().for_each(|(distance, ancestor)| row[ancestor] = Some(distance));
                depths.push(own.lineage(slot).count() - 1);
            }
            let bias = floats(distances.iter().map(|distance| distance.map_or(f32::NEG_INFINITY, |_| 0.0)), device);
            let (start, count) = (start as i64, count as i64);
            parts.push(Part { shared: feed.shared, own, start, count, distances, bias: bias.view([count, -1]) });
        }
        Self { parts, ids: indices(ids, device), depths, scored: indices(scored, device) }
    }

    /// `[T]`: each token's place in its sequence, which may start `after_shared` tokens.
    pub fn positions(&self, after_shared: bool) -> Tensor {
        let offset = |part: &Part| part.shared.filter(|_| after_shared).map_or(0, History::len);
        let offsets = self.parts.iter().flat_map(|part| std::iter::repeat_n(offset(part), part.count as usize));
        indices(offsets.zip(&self.depths).map(|(offset, depth)| offset + depth), self.ids.device())
    }

    /// Adds the row of `table` `[rows, heads]` that `row` picks for each distance from a query back to a key.
    pub fn add_relative_bias(&mut self, table: &Tensor, row: impl Fn(usize) -> usize) {
        for part in &mut self.parts {
            let rows = indices(part.distances.iter().map(|distance| row(distance.unwrap_or(0))), table.device());
            part.bias =
                table.index_select(0, &rows).tr().reshape([-1, 1, part.count, part.own.len() as i64]) + &part.bias;
        }
    }

    /// Stores `keys_values` `[T, 2 × heads × head_width]`, then attends over each token's ancestors, and over the shared
    /// tokens too if `with_shared`. `queries` are scaled, `[T, heads, group, head_width]`; the result is `[T, D]`.
    pub fn attend(&self, layer: usize, queries: &Tensor, keys_values: &Tensor, with_shared: bool) -> Tensor {
        let keys_values = by_head(keys_values, queries.size()[1]);
        for part in &self.parts {
            let mut slots = part.own.layers[layer].narrow(2, part.own.len() as i64 - part.count, part.count);
            slots.copy_(&keys_values.narrow(2, part.start, part.count));
        }
        if cpu::takes([queries]) {
            return self.attend_on_cpu(layer, queries, with_shared, true);
        }
        self.each_part(queries, |part, queries| {
            let [keys, values] = part.own.layer(layer);
            let scores = (queries.bmm(&keys.transpose(1, 2)).unflatten(1, [-1, part.count]) + &part.bias).flatten(1, 2);
            let Some(shared) = part.shared.filter(|_| with_shared) else {
                return scores.softmax(-1, Kind::Float).bmm(&values);
            };
            let [shared_keys, shared_values] = shared.layer(layer);
            let weights = Tensor::cat(&[queries.bmm(&shared_keys.transpose(1, 2)), scores], 2).softmax(-1, Kind::Float);
            let weights = weights.split_with_sizes([shared.len() as i64, part.own.len() as i64], 2);
            weights[0].bmm(&shared_values) + weights[1].bmm(&values)
        })
    }

    /// As [`Self::attend`], over the shared tokens alone: an encoder's source.
    pub fn attend_shared(&self, layer: usize, queries: &Tensor) -> Tensor {
        if cpu::takes([queries]) {
            return self.attend_on_cpu(layer, queries, true, false);
        }
        self.each_part(queries, |part, queries| match part.shared.map(|shared| shared.layer(layer)) {
            Some([keys, values]) => queries.bmm(&keys.transpose(1, 2)).softmax(-1, Kind::Float).bmm(&values),
            None => queries.zeros_like(),
        })
    }

    fn attend_on_cpu(&self, layer: usize, queries: &Tensor, with_shared: bool, with_own: bool) -> Tensor {
        let [count, group, width] = [1, 2, 3].map(|dimension| queries.size()[dimension] as usize);
        let stored = |history: &History| Stored {
            rows: Floats::new(&history.layers[layer]),
            slots: history.layers[layer].size()[2] as usize,
            filled: history.len(),
        };
        let run = |part: &Part| Run {
            queries: part.start as usize..(part.start + part.count) as usize,
            shared: part.shared.filter(|_| with_shared).map(stored),
            own: with_own.then(|| (stored(part.own), Floats::new(&part.bias), part.bias.dim() > 2)),
        };
        let runs = Runs { runs: self.parts.iter().map(run).collect(), heads: count };
        cpu::attention::attend(&queries.flatten(1, 3), Heads { count, group, width }, 1.0, &runs)
    }

    /// `attend` maps a part's queries `[heads, group × Q, head_width]` to results of that shape.
    fn each_part(&self, queries: &Tensor, attend: impl Fn(&Part, Tensor) -> Tensor) -> Tensor {
        let run = |part: &Part| {
            let queries = queries.narrow(0, part.start, part.count).permute([1, 2, 0, 3]).contiguous().flatten(1, 2);
            attend(part, queries).unflatten(1, [-1, part.count]).permute([2, 0, 1, 3])
        };
        Tensor::cat(&self.parts.iter().map(run).collect::<Vec<_>>(), 0).flatten(1, 3)
    }
}

/// One layer of a history: `[2 × heads × slots, head_width]`.
struct Stored {
    rows: Floats,
    slots: usize,
    filled: usize,
}

/// A part in the form that our kernel takes.
struct Run {
    queries: Range<usize>,
    shared: Option<Stored>,
    /// With the part's bias, and whether that differs between heads.
    own: Option<(Stored, Floats, bool)>,
}

struct Runs {
    runs: Vec<Run>,
    heads: usize,
}

impl Keys for Runs {
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.runs.iter().map(|run| run.queries.clone())
    }

    fn pairs(&self, run: usize, head: usize) -> impl Iterator<Item = (&[f32], &[f32])> {
        let Run { shared, own, .. } = &self.runs[run];
        shared.iter().chain(own.iter().map(|(stored, ..)| stored)).flat_map(move |Stored { rows, slots, filled }| {
            (0..*filled).map(move |slot| (rows.row(head * slots + slot), rows.row((self.heads + head) * slots + slot)))
        })
    }

    fn biases(&self, run: usize, query: usize, head: usize, scores: &mut Vec<f32>) {
        let Run { queries, shared, own } = &self.runs[run];
        scores.resize(shared.as_ref().map_or(0, |shared| shared.filled), 0.0);
        if let Some((_, bias, by_head)) = own {
            scores.extend(bias.row(if *by_head { head * queries.len() + query } else { query }));
        }
    }
}
