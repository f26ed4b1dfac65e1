//! An HTTP paraphrase server: latent diffusion over BART, batched on libtorch.
//!
//! The interface is the `paraphrased` command and its routes. The library exports only [`run`].

mod augment;
mod batching;
mod cli;
mod corpus;
mod diffusion;
mod engine;
mod eval;
mod http;
mod llm;
mod nn;
mod pipeline;
mod progress;
mod search;
mod telemetry;
#[cfg(test)]
mod testing;
mod text;
mod train;

pub use cli::run;
