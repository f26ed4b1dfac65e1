//! Latent diffusion over BART's encoder states: checkpoints, denoisers, schedules and solvers.
//!
//! Latents are normalised per dimension. Noise is in variance-exploding units: `z = z0 + sigma * eps`.

pub mod checkpoint;
pub mod config;
pub mod controller;
pub mod controller_file;
pub mod denoiser;
pub mod length;
pub mod network;
pub mod reader;
pub mod sampling;
pub mod schedule;
pub mod solver;
