"""Writes a SmolLM2 folder as a float32 GGUF file, for the servers that the remote backends are tested against."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np

folder, target = map(Path, sys.argv[1:])
config, tokenizer, settings = (
    json.loads((folder / f"{name}.json").read_text()) for name in ("config", "tokenizer", "tokenizer_config")
)
heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]

writer = gguf.GGUFWriter(target, "llama")
writer.add_file_type(gguf.LlamaFileType.ALL_F32)
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_block_count(config["num_hidden_layers"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads)
writer.add_head_count_kv(key_heads)
writer.add_rope_dimension_count(config["hidden_size"] // heads)
writer.add_rope_freq_base(config["rope_theta"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

vocabulary = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
controls = {token["content"] for token in tokenizer["added_tokens"]}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(vocabulary)
writer.add_token_types([gguf.TokenType.CONTROL if token in controls else gguf.TokenType.NORMAL for token in vocabulary])
writer.add_token_merges(tokenizer["model"]["merges"])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_add_bos_token(False)
writer.add_chat_template(settings["chat_template"])

data = np.memmap(folder / "model.safetensors", np.uint8, "r")
start = 8 + int.from_bytes(data[:8].tobytes(), "little")
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, entry in json.loads(data[8:start].tobytes()).items():
    if name == "__metadata__":
        continue
    assert entry["dtype"] == "BF16"
    halves = data[start:][slice(*entry["data_offsets"])].view(np.uint16)
    values = (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
    if count := {"q_proj": heads, "k_proj": key_heads}.get(name.split(".")[-2]):
        # llama.cpp rotates neighbouring dimensions, where transformers pairs the two halves of a head.
        values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
    writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values)

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
