//! Plain text: sentences, and how far apart two texts are.

pub mod distance;
pub mod sentences;
