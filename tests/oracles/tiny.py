"""Writes tiny random models of each family's shape, and the logits that transformers computes with them."""

import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, LlamaConfig, MistralConfig, Qwen2Config, T5Config

FOLDER = Path(__file__).parent.parent / "fixtures/tiny"
SIZES = {"vocab_size": 24, "hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
# Its three bands of wavelengths all occur in a head this small.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
CONFIGS = {
    "llama3": LlamaConfig(**SIZES, num_key_value_heads=2, rope_theta=500.0, rope_scaling=LLAMA3_ROPE),
    "mistral": MistralConfig(**SIZES, num_key_value_heads=1, head_dim=6, sliding_window=64),
    "qwen2": Qwen2Config(**SIZES, num_key_value_heads=2, rope_theta=1e6, tie_word_embeddings=True),
    "t5": T5Config(vocab_size=24, d_model=16, d_kv=4, d_ff=24, num_layers=2, num_heads=3),
}

torch.manual_seed(0)
torch.set_grad_enabled(False)
shutil.rmtree(FOLDER, ignore_errors=True)
ids = torch.randint(24, (1, 40))
expected = {"ids": ids[0]}
for name, config in CONFIGS.items():
    model = (AutoModelForSeq2SeqLM if name == "t5" else AutoModelForCausalLM).from_config(config).eval()
    for parameter in model.parameters():
        parameter.copy_((0.3 * torch.randn_like(parameter) + (parameter.dim() == 1)).bfloat16())
    # The first half is a prompt's shared part, or the encoder's source.
    inputs = {"input_ids": ids[:, :20], "decoder_input_ids": ids[:, 20:]} if name == "t5" else {"input_ids": ids}
    expected[name] = model(**inputs).logits[0, -20:].clone()
    model.bfloat16().save_pretrained(FOLDER / name, max_shard_size="16KB" if name == "llama3" else "1GB")
    (FOLDER / name / "generation_config.json").unlink()
    (FOLDER / name / "tokenizer.json").write_text("{}\n")
save_file(expected, FOLDER / "expected.safetensors")
