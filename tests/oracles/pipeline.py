"""Runs the default checkpoint in PyTorch on fixed noise, and writes each stage. Rerun it when the weights change."""

import json
from pathlib import Path

import torch
from compact import Denoiser, decoder_memory, distance_feature, merge_adapter, sample_plan
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, BartForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput

ROOT = Path(__file__).parents[2]
CHECKPOINT = ROOT / "models" / "default"
TEXTS = ["The meeting was postponed because two members were ill.", "How can I learn to cook?"]
STEPS, STOP, DISTANCE = 6, 6.0, 0.55

torch.set_grad_enabled(False)
config = json.loads((CHECKPOINT / "config.json").read_text())["model"]
tokenizer = AutoTokenizer.from_pretrained(config["base"]["model"])
bart = BartForConditionalGeneration.from_pretrained(config["base"]["model"]).eval()
adapter = load_file(CHECKPOINT / "adapter.safetensors")
merge_adapter(bart, adapter)
if "distance_marker" in adapter:
    bart.model.decoder.layernorm_embedding.bias += distance_feature(DISTANCE) * adapter["distance_marker"]
shape = config["denoiser"]
net = Denoiser(shape["anchors"], config["max_tokens"], shape["width"], shape["depth"]).eval()
# The null source and the length predictor play no part here.
missing, _ = net.load_state_dict(load_file(CHECKPOINT / "denoiser.safetensors"), strict=False)
assert set(missing) <= {"distance"}

# Four rows of mixed source and plan lengths, padded at the end.
source = tokenizer(TEXTS * 2, return_tensors="pt", padding=True)
c_mask = source.attention_mask.bool()
c = (bart.get_encoder()(**source).last_hidden_state - net.latent_mean) / net.latent_std
lengths = c_mask.sum(1) + torch.tensor([0, 1, 2, 2])
z_mask = torch.arange(int(lengths.max())) < lengths[:, None]
noise = torch.randn(*z_mask.shape, 768, generator=torch.Generator().manual_seed(0))
plan = sample_plan(net, c, c_mask, noise, z_mask, STEPS, STOP, DISTANCE)
memory = decoder_memory(net, adapter["plan_marker"].float(), c, plan, STOP)

listed = adapter.get("shortlist", torch.arange(config["decoder"]["shortlist"]))
allowed = torch.isin(torch.arange(bart.config.vocab_size), listed).repeat(len(c), 1).scatter(1, source.input_ids, True)
output = bart.generate(
    encoder_outputs=BaseModelOutput(last_hidden_state=memory),
    attention_mask=torch.cat([c_mask, z_mask], 1).long(),
    num_beams=1,
    early_stopping=False,
    forced_bos_token_id=0,
    forced_eos_token_id=None,
    no_repeat_ngram_size=config["decoder"]["no_repeat_ngram"],
    max_length=plan.shape[1] + 10,
    logits_processor=[lambda _, scores: scores.masked_fill(~allowed, -1e9)],
)
stages = {"source_ids": source.input_ids, "source_latent": c, "plan_lengths": lengths, "noise": noise, "plan": plan}
save_file({**stages, "output_ids": output}, ROOT / "tests" / "fixtures" / "pipeline.safetensors")
print(*tokenizer.batch_decode(output, skip_special_tokens=True), sep="\n")
