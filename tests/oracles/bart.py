"""Writes BART's states and generated ids, as transformers computes them one sentence at a time."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoTokenizer, BartForConditionalGeneration

FIXTURES = Path(__file__).parent.parent / "fixtures"
TEXTS = [
    "The meeting was postponed because two members were ill.",
    "Okay.",
    "Great ramen 🍜, and it's only $4.50 at the café!",
    "no no no no no no no it is what it is what it is",
    "She sold the the old house in in and moved to to a a",
]
# Beams, longest output, banned n-gram size. The bans and short limits make the searches disagree.
SEARCHES = [(1, 30, 0), (1, 30, 2), (4, 30, 3), (3, 30, 1), (2, 7, 0)]

torch.set_grad_enabled(False)
tokenizer = AutoTokenizer.from_pretrained("facebook/bart-base")
bart = BartForConditionalGeneration.from_pretrained("facebook/bart-base").eval()


def generate(ids: torch.Tensor, beams: int, max_length: int, no_repeat_ngram: int) -> dict[str, object]:
    output = bart.generate(
        ids,
        num_beams=beams,
        max_length=max_length,
        no_repeat_ngram_size=no_repeat_ngram,
        early_stopping=False,
        forced_bos_token_id=0,
        forced_eos_token_id=None,
    )
    return {"beams": beams, "max_length": max_length, "no_repeat_ngram": no_repeat_ngram, "ids": output[0].tolist()}


cases, encoder, decoder = [], [], []
for text in TEXTS:
    ids = tokenizer(text, return_tensors="pt").input_ids
    states = bart.model(input_ids=ids, decoder_input_ids=ids)
    encoder.append(states.encoder_last_hidden_state[0, :, ::8])
    decoder.append(states.last_hidden_state[0, :, ::8])
    cases.append({"text": text, "ids": ids[0].tolist(), "generations": [generate(ids, *s) for s in SEARCHES]})

save_file({"encoder": torch.cat(encoder), "decoder": torch.cat(decoder)}, FIXTURES / "bart.safetensors")
(FIXTURES / "bart.json").write_text("[\n" + ",\n".join(json.dumps(case) for case in cases) + "\n]\n")
