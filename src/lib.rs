//! An HTTP paraphrase server: latent diffusion over BART, batched on libtorch.
//!
//! The interface is the `paraphrased` command and its routes. The library exports only [`run`].

mod batching;
mod cli;
mod diffusion;
mod engine;
mod http;
mod nn;
mod pipeline;
mod search;
#[cfg(test)]
mod testing;
mod text;

pub use cli::run;
