"""Writes what transformers generates under each preset, one sentence at a time, in float32."""

import json
import tomllib
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

ROOT = Path(__file__).parent.parent.parent
TEMPLATE = tomllib.loads((ROOT / "tests/fixtures/template-format-1.toml").read_text())
SENTENCES = (ROOT / "benches/sentences.txt").read_text().splitlines()
# Two tokens closer than this could change places on another CPU. A sentence that meets such a pair is passed over.
NEAR_TIE = 2e-4

SMALL = {"beams": 5, "beam_groups": 5, "diversity_penalty": 2.0}
PRESETS = {"none": {}, "small": SMALL, "huge": {**SMALL, "diversity_penalty": 3.0, "no_repeat_ngram_size": 2}}
STUDY: list[tuple[str, dict[str, float]]] = [(preset, {}) for preset in PRESETS]
OVERRIDES: list[tuple[str, dict[str, float]]] = [
    ("small", {"beams": 6, "beam_groups": 2, "repetition_penalty": 1.3, "length_penalty": 0.5, "max_new_tokens": 24}),
    ("none", {"beams": 3, "length_penalty": 2.0, "max_new_tokens": 16}),
    ("huge", {"max_new_tokens": 4}),
]


def generate(model: Any, prompt: list[int], preset: str, overrides: dict[str, float]) -> dict[str, Any] | None:
    """Each beam's own tokens, best first and without the end token; or None at a near-tie."""
    settings: dict[str, Any] = {"beams": 1, "beam_groups": 1, "max_new_tokens": 100, "no_repeat_ngram_size": 0}
    settings |= PRESETS[preset] | overrides  # type: ignore[operator]
    beams, groups = settings.pop("beams"), settings.pop("beam_groups")
    ids = torch.tensor([prompt])
    output = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        num_beams=beams,
        num_beam_groups=groups,
        num_return_sequences=beams,
        early_stopping=False,
        forced_eos_token_id=None,
        output_scores=True,
        return_dict_in_generate=True,
        **settings,
    )
    start, end = 1 if model.config.is_encoder_decoder else len(prompt), model.config.eos_token_id
    rows = [row[start:] + [end] for row in output.sequences.tolist()]
    best = torch.cat(output.scores).topk(2).values
    if (best[:, 0] - best[:, 1]).min() < NEAR_TIE:
        return None
    return {"preset": preset, "decoding": overrides, "beams": [row[: row.index(end)] for row in rows]}


def chat(sentence: str, has_example: bool, continuation: bool) -> list[dict[str, str]]:
    turns = [("system", TEMPLATE["system"]), ("user", TEMPLATE["instruction"]), ("assistant", TEMPLATE["confirmation"])]
    for example in TEMPLATE["examples"] if has_example else []:
        turns.append(("user", TEMPLATE["example_turn"].format(sentence=example["source"])))
        turns.append(("assistant", f'2) "{example["paraphrase"]}"'))
    turns.append(("user", TEMPLATE["turn"].format(sentence=sentence)))
    turns += [("assistant", '2) "')] if continuation else []
    return [{"role": role, "content": content} for role, content in turns]


def cases(name: str, count: int, prefix: str | None) -> list[dict[str, Any]]:
    """A model with a prefix has an encoder; one without chats."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = (AutoModelForCausalLM if prefix is None else AutoModelForSeq2SeqLM).from_pretrained(name, dtype="float32")
    found: list[dict[str, Any]] = []
    for sentence in SENTENCES:
        has_example, continuation = len(found) % 4 != 3, len(found) % 5 != 4
        if prefix is None:
            messages = chat(sentence, has_example, continuation)
            prompt = tokenizer.apply_chat_template(
                messages, continue_final_message=continuation, add_generation_prompt=not continuation
            )
        else:
            prompt = tokenizer(prefix + sentence).input_ids
        runs = [generate(model, prompt, *run) for run in STUDY + (OVERRIDES if len(found) < 2 else [])]
        if None not in runs:
            case = {"model": name, "prefix": prefix or "", "sentence": sentence, "prompt": prompt, "runs": runs}
            found.append(case | {"has_example": has_example, "continuation": continuation})
        if len(found) == count:
            return found
    raise ValueError("too few sentences are free of near-ties")


torch.set_grad_enabled(False)
everything = [
    *cases("HuggingFaceTB/SmolLM2-135M-Instruct", 20, None),
    *cases("google/flan-t5-small", 8, "paraphrase: "),
    *cases("facebook/bart-base", 2, ""),
]
lines = (json.dumps(case, separators=(",", ":")) for case in everything)
(ROOT / "tests/fixtures/llm.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
