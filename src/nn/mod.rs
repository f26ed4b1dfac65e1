//! Pretrained networks on tch, the layers they share, and how their files are found and read.

pub mod bart;
mod cpu;
pub mod entailment;
pub mod gpt2;
pub mod history;
pub mod hub;
pub mod layers;
pub mod llama;
pub mod ops;
pub mod packed;
pub mod params;
pub mod roberta;
pub mod runtime;
pub mod sight;
pub mod t5;
pub mod tensor_file;
pub mod tokenizer;
