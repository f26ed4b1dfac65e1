//! BART's decoder, over whole sequences or step by step.

use anyhow::Result;
use tch::{Kind, Tensor};

use super::{
    Adapter, Cache, Config, Embeddings, Feed, Memory,
    adapter::{LayerParams, Projection},
};
use crate::nn::{
    history::{History, Pass},
    layers::LayerNorm,
    ops::Activation,
    packed::{Packed, indices, pack_tokens},
    params::Params,
    sight::{Sight, split_queries},
};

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
        let x = self.self_norm.of_sum(&self.self_out.forward(&own(self.self_qkv.forward(x))), x);
        let x = self.cross_norm.of_sum(&self.cross_out.forward(&cross(self.cross_q.forward(&x))), &x);
        self.final_norm.of_sum(&self.fc2.forward(&Activation::Gelu.of(&self.fc1.forward(&x))), &x)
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
        let own = Sight::within(&layout).causal();
        let cross = Sight::new(layout.lengths().iter().copied().zip(memory.rows.iter().cloned()), layout.device());
        for layer in &self.layers {
            let attend_memory = |queries| cross.attend(&queries, &layer.cross_kv.forward(&memory.states), heads, None);
            x = layer.forward(&x, |qkv| own.attend_fused(&qkv, heads, None), attend_memory);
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

    /// About how many tokens a step takes in the time of one.
    pub fn free_rows(&self) -> usize {
        self.layers.first().map_or(1, |layer| layer.fc1.base.free_rows())
    }

    /// Computes the memory's keys, and makes room for `slots` tokens.
    pub fn start<'a>(&self, memory: &'a Memory, slots: usize) -> Cache<'a> {
        let own = || Tensor::empty([slots as i64, 2 * self.config.d_model], (Kind::Float, self.head().device()));
        Cache {
            memory,
            layers: self.layers.iter().map(|layer| [own(), layer.cross_kv.forward(&memory.states)]).collect(),
        }
    }

    /// The states `[T, D]` of the feeds' new tokens.
    pub fn step(&self, feeds: &[Feed], cache: &mut Cache) -> Tensor {
        let (device, heads, memory) = (self.head().device(), self.config.decoder_attention_heads, cache.memory);
        let ids = indices(feeds.iter().flat_map(|feed| &feed.tokens).map(|&id| id as usize), device);
        let mut x = self.embeddings.forward(&ids, &indices(feeds.iter().flat_map(Feed::positions), device));
        if let Some(steering) = &memory.steering {
            x += steering
                .index_select(0, &indices(feeds.iter().flat_map(|feed| feed.positions().map(|_| feed.row)), device));
        }
        let slots = indices(feeds.iter().flat_map(|feed| &feed.slots[feed.positions()]).copied(), device);
        let own = Sight::new(feeds.iter().map(|feed| (feed.tokens.len(), feed.slots.clone())), device).causal();
        let rows = feeds.chunk_by(|a, b| a.row == b.row);
        let tokens = |beams: &[Feed]| beams.iter().map(|feed| feed.tokens.len()).sum();
        let cross = Sight::new(rows.map(|beams| (tokens(beams), memory.rows[beams[0].row].clone())), device);
        for (layer, [written, remembered]) in self.layers.iter().zip(&mut cache.layers) {
            let attend_own = |qkv: Tensor| {
                let (queries, keys_values) = split_queries(&qkv);
                own.attend(&queries, &written.index_copy_(0, &slots, &keys_values), heads, None)
            };
            x = layer.forward(&x, attend_own, |queries| cross.attend(&queries, remembered, heads, None));
        }
        x
    }
}
