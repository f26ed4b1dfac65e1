//! BART's decoder, over whole sequences or step by step.

use anyhow::Result;
use tch::{Kind, Tensor};

use super::{
    Adapter, Cache, Config, Embeddings,
    adapter::{LayerParams, Projection},
};
use crate::nn::{
    history::{History, Pass},
    layers::{LayerNorm, Mask, attend, self_attend, split_queries},
    packed::{Layout, Packed, indices, pack_tokens},
    params::Params,
};

/// What each row attends to. Rows may share states, whose keys are then computed once.
pub struct Memory {
    /// `[N, D]`.
    states: Tensor,
    /// `[rows * M]`: the padded rows, as indices into `states`.
    gather: Tensor,
    layout: Layout,
    /// `[rows, D]`, added to every input of a row.
    steering: Option<Tensor>,
}

impl Memory {
    /// Each of `rows` lists indices into `states`, `[N, D]`.
    pub fn new(states: Tensor, rows: Vec<Vec<usize>>, steering: Option<Tensor>) -> Self {
        let layout = Layout::new(rows.iter().map(Vec::len).collect(), states.device());
        let gather = layout.pad(&indices(rows.into_iter().flatten(), states.device()).unsqueeze(1)).flatten(0, -1);
        Self { states, gather, layout, steering }
    }

    /// `[rows, M, 2D]`.
    fn keys_values(&self, layer: &Layer) -> Tensor {
        layer.cross_kv.forward(&self.states).index_select(0, &self.gather).unflatten(0, [-1, self.layout.longest])
    }
}

impl From<Packed> for Memory {
    /// One row for each sequence.
    fn from(states: Packed) -> Self {
        let rows = (0..states.layout.lengths().len()).map(|row| states.layout.span(row).collect()).collect();
        Self::new(states.values, rows, None)
    }
}

struct Layer {
    self_qkv: Projection,
    self_out: Projection,
    self_norm: LayerNorm,
    cross_q: Projection,
    cross_kv: Projection,
    cross_out: Projection,
    cross_norm: LayerNorm,
    fc1: Projection,
    fc2: Projection,
    final_norm: LayerNorm,
}

impl Layer {
    fn new(params: &LayerParams, width: i64, hidden: i64) -> Result<Self> {
        let square = |names: &[&str]| params.projection(names, width, width);
        Ok(Self {
            self_qkv: square(&["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"])?,
            self_out: square(&["self_attn.out_proj"])?,
            self_norm: params.norm("self_attn_layer_norm", width)?,
            cross_q: square(&["encoder_attn.q_proj"])?,
            cross_kv: square(&["encoder_attn.k_proj", "encoder_attn.v_proj"])?,
            cross_out: square(&["encoder_attn.out_proj"])?,
            cross_norm: params.norm("encoder_attn_layer_norm", width)?,
            fc1: params.projection(&["fc1"], width, hidden)?,
            fc2: params.projection(&["fc2"], hidden, width)?,
            final_norm: params.norm("final_layer_norm", width)?,
        })
    }

    /// `[T, D]` to `[T, D]`. `own` attends with fused projections `[T, 3D]`, `cross` with queries `[T, D]`.
    fn forward(&self, x: &Tensor, own: impl FnOnce(Tensor) -> Tensor, cross: impl FnOnce(Tensor) -> Tensor) -> Tensor {
        let x = self.self_norm.forward(&(self.self_out.forward(&own(self.self_qkv.forward(x))) + x));
        let x = self.cross_norm.forward(&(self.cross_out.forward(&cross(self.cross_q.forward(&x))) + x));
        self.final_norm.forward(&(self.fc2.forward(&self.fc1.forward(&x).gelu("none")) + x))
    }
}

pub struct Decoder {
    pub config: Config,
    embeddings: Embeddings,
    layers: Vec<Layer>,
}

impl Decoder {
    pub(super) fn new(config: &Config, params: &Params, tokens: &Tensor, adapter: Option<&Adapter>) -> Result<Self> {
        let layer =
            |index| Layer::new(&LayerParams::new(params, adapter, index), config.d_model, config.decoder_ffn_dim);
        let layers = (0..config.decoder_layers).map(layer).collect::<Result<_>>()?;
        Ok(Self { config: config.clone(), embeddings: Embeddings::new(config, params, tokens)?, layers })
    }

    /// The tokens that every output begins with: `</s><s>`.
    pub fn prefix(&self) -> [u32; 2] {
        [self.config.decoder_start_token_id, self.config.bos_token_id]
    }

    /// The inputs under which each of `targets` is the next token.
    pub fn inputs_for(&self, targets: &[u32]) -> Vec<u32> {
        [self.config.decoder_start_token_id].iter().chain(targets).take(targets.len()).copied().collect()
    }

    /// `[vocabulary, D]`: the output head, which is the token embeddings.
    pub fn head(&self) -> &Tensor {
        &self.embeddings.tokens
    }

    /// The states `[T, D]` of whole input sequences, one for each row of `memory`.
    pub fn forward(&self, inputs: &[impl AsRef<[u32]>], memory: &Memory) -> Packed {
        let heads = self.config.decoder_attention_heads;
        let (ids, layout) = pack_tokens(inputs, self.head().device());
        let mut x = self.embeddings.forward(&ids, &layout.position);
        if let Some(steering) = &memory.steering {
            x += steering.index_select(0, &layout.sequence);
        }
        for layer in &self.layers {
            let cross = |queries: Tensor| {
                let mask = Mask::Bias(&memory.layout.bias);
                layout.unpad(&attend(&layout.pad(&queries), &memory.keys_values(layer), heads, mask))
            };
            x = layer.forward(&x, |qkv| self_attend(&qkv, &layout, heads, Mask::Causal), cross);
        }
        Packed { values: x, layout }
    }

    /// The keys and values of one source's `states` `[T, D]`, for [`Self::extend`].
    pub(super) fn read(&self, states: &Tensor) -> History {
        History::of(self.layers.iter().map(|layer| layer.cross_kv.forward(states)), self.config.decoder_attention_heads)
    }

    /// The states `[T, D]` of a pass's tokens.
    pub(super) fn extend(&self, pass: &Pass) -> Tensor {
        let heads = self.config.decoder_attention_heads;
        let scaled =
            |queries: Tensor| queries.unflatten(1, [heads, 1, -1]) / ((self.config.d_model / heads) as f64).sqrt();
        let mut x = self.embeddings.forward(&pass.ids, &pass.positions(false));
        for (index, layer) in self.layers.iter().enumerate() {
            let own = |qkv: Tensor| {
                let (queries, keys_values) = split_queries(&qkv);
                pass.attend(index, &scaled(queries), &keys_values, false)
            };
            x = layer.forward(&x, own, |queries| pass.attend_shared(index, &scaled(queries)));
        }
        x
    }

    /// Computes the memory's keys, and makes room for `beams` sequences of `positions` tokens.
    pub fn start(&self, memory: &Memory, beams: usize, positions: usize) -> Cache {
        let shape = [beams as i64, positions as i64, 2 * self.config.d_model];
        Cache {
            own: self.layers.iter().map(|_| Tensor::empty(shape, (Kind::Float, self.head().device()))).collect(),
            cross: self.layers.iter().map(|layer| memory.keys_values(layer)).collect(),
            memory_bias: memory.layout.bias.copy(),
            steering: memory.steering.as_ref().map(Tensor::copy),
            length: 0,
        }
    }

    /// Feeds each beam its next tokens, and returns the last one's state, `[beams, D]`.
    ///
    /// `rows` gives the row slot of the beam in each beam slot. `tokens` holds equally many for
    /// each beam: any number in the first step, then one.
    pub fn step(&self, tokens: &[u32], rows: &[usize], cache: &mut Cache) -> Tensor {
        let (device, heads, width) = (self.head().device(), self.config.decoder_attention_heads, self.config.d_model);
        let (beams, fresh, past) = (rows.len() as i64, tokens.len() / rows.len(), cache.length);
        let ids = indices(tokens.iter().map(|&id| id as usize), device);
        let positions = indices((0..tokens.len()).map(|at| past as usize + at % fresh), device);
        let token_rows: Vec<usize> = rows.iter().flat_map(|&row| std::iter::repeat_n(row, fresh)).collect();
        let mut x = self.embeddings.forward(&ids, &positions);
        if let Some(steering) = &cache.steering {
            x += steering.index_select(0, &indices(token_rows.iter().copied(), device));
        }
        let seating = Seating::new(&token_rows, device);
        let fresh = fresh as i64;
        for (layer, (own, cross)) in self.layers.iter().zip(cache.own.iter().zip(&cache.cross)) {
            let attend_own = |qkv: Tensor| {
                let (queries, keys_values) = split_queries(&qkv.view([beams, fresh, -1]));
                let own = own.narrow(0, 0, beams);
                own.narrow(1, past, fresh).copy_(&keys_values);
                let mask = if past == 0 { Mask::Causal } else { Mask::All };
                attend(&queries, &own.narrow(1, 0, past + fresh), heads, mask).reshape([-1, width])
            };
            let attend_memory = |queries: Tensor| {
                seating.unseat(&attend(&seating.seat(&queries), cross, heads, Mask::Bias(&cache.memory_bias)))
            };
            x = layer.forward(&x, attend_own, attend_memory);
        }
        cache.length += fresh;
        x.view([beams, fresh, width]).select(1, fresh - 1)
    }
}

/// Groups queries by row, so that a row's beams share one copy of its memory.
struct Seating {
    rows: i64,
    /// `[rows * Q]`: the query in each seat. A spare seat holds query 0.
    occupants: Tensor,
    /// `[T]`: each query's seat.
    seats: Tensor,
}

impl Seating {
    fn new(query_rows: &[usize], device: tch::Device) -> Self {
        let mut counts = vec![0; query_rows.iter().max().map_or(0, |last| last + 1)];
        let mut places = Vec::with_capacity(query_rows.len());
        for &row in query_rows {
            places.push(counts[row]);
            counts[row] += 1;
        }
        let per_row = counts.iter().copied().max().unwrap_or(0);
        let seats: Vec<usize> = query_rows.iter().zip(places).map(|(row, place)| row * per_row + place).collect();
        let mut occupants = vec![0; counts.len() * per_row];
        for (query, &seat) in seats.iter().enumerate() {
            occupants[seat] = query;
        }
        Self { rows: counts.len() as i64, occupants: indices(occupants, device), seats: indices(seats, device) }
    }

    /// `[T, D]` to `[rows, Q, D]`.
    fn seat(&self, queries: &Tensor) -> Tensor {
        queries.index_select(0, &self.occupants).unflatten(0, [self.rows, -1])
    }

    /// `[rows, Q, D]` to `[T, D]`.
    fn unseat(&self, attended: &Tensor) -> Tensor {
        attended.flatten(0, 1).index_select(0, &self.seats)
    }
}
