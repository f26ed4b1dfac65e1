"""Times one peer on the sentences of standard input, and prints a line of JSON.

Usage: peers.py THREADS CACHE_FOLDER PEER [ARGUMENTS]
"""

import json
import resource
import statistics
import sys
import time
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

BART = "facebook/bart-base"
SAMPLES = 5
# Sampling as a paraphraser would: among the likeliest tokens, up to a little over the source's length.
TOP_K = 50
SLACK = 10
BATCH_SIZES = (8, 16, 32)

Run = Callable[[Sequence[Any]], object]


def seconds(run: Run, items: Sequence[Any]) -> float:
    started = time.perf_counter()
    run(items)
    return time.perf_counter() - started


def latency(run: Run, items: Sequence[Any]) -> dict[str, float]:
    """The median for one item at a time, after a call to warm up."""
    run(items[:1])
    return {"latency_ms": 1000 * statistics.median(seconds(run, [item]) for item in items)}


def latency_and_rate(run: Run, sentences: list[str], batch_sizes: Sequence[int]) -> dict[str, float]:
    """The rate is that of the best batch size, with sentences of like lengths together."""
    result = latency(run, sentences)
    ordered = sorted(sentences, key=len)
    totals = [sum(seconds(run, ordered[at : at + size]) for at in range(0, len(ordered), size)) for size in batch_sizes]
    return {**result, "sentences_per_second": len(sentences) / min(totals)}


def ctranslate2_bart(threads: int, cache: Path, sentences: list[str]) -> dict[str, float]:
    import ctranslate2
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(cache / "bart" / "tokenizer.json"))
    model = ctranslate2.Translator(str(cache / "bart"), compute_type="int8", intra_threads=threads)

    def run(batch: Sequence[str]) -> list[str]:
        sources = [encoding.tokens for encoding in tokenizer.encode_batch(batch)]
        results = model.translate_batch(
            sources,
            target_prefix=[["<s>"]] * len(batch),
            beam_size=1,
            num_hypotheses=SAMPLES,
            sampling_topk=TOP_K,
            max_decoding_length=max(map(len, sources)) + SLACK,
        )
        ids = [[tokenizer.token_to_id(token) for token in tokens] for one in results for tokens in one.hypotheses]
        return tokenizer.decode_batch(ids)

    return latency_and_rate(run, sentences, BATCH_SIZES)


def convert_bart(threads: int, cache: Path, sentences: list[str]) -> dict[str, float]:
    """Writes CTranslate2's copy. It has a process of its own, so that its memory does not count."""
    from ctranslate2.converters import TransformersConverter

    if not (cache / "bart" / "tokenizer.json").exists():
        converter = TransformersConverter(BART, copy_files=["tokenizer.json"])
        converter.convert(str(cache / "bart"), quantization="int8", force=True)
    return {}


def transformers_bart(threads: int, cache: Path, sentences: list[str]) -> dict[str, float]:
    import torch
    from transformers import AutoTokenizer, BartForConditionalGeneration

    torch.set_num_threads(threads)
    tokenizer, model = AutoTokenizer.from_pretrained(BART), BartForConditionalGeneration.from_pretrained(BART)

    def run(batch: Sequence[str]) -> list[str]:
        inputs = tokenizer(list(batch), return_tensors="pt", padding=True)
        ids = model.generate(
            **inputs,
            do_sample=True,
            top_k=TOP_K,
            num_beams=1,
            early_stopping=False,
            no_repeat_ngram_size=0,
            num_return_sequences=SAMPLES,
            max_length=inputs["input_ids"].shape[1] + SLACK,
        )
        return tokenizer.batch_decode(ids, skip_special_tokens=True)

    return latency_and_rate(run, sentences, BATCH_SIZES[:2])


def prompt(sentence: str) -> list[dict[str, str]]:
    """The messages of the template `4S.C`."""
    template = tomllib.loads(Path("models/templates/standard.toml").read_text())
    turns = [template["instruction"], template["confirmation"]]
    for example in template["examples"]:
        turns += [template["example_turn"].replace("{sentence}", example["source"]), f'2) "{example["paraphrase"]}"']
    turns += [template["turn"].replace("{sentence}", sentence), '2) "']
    return [{"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(turns)]


def transformers_llm(threads: int, cache: Path, sentences: list[str], name: str, preset: str) -> dict[str, float]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(threads)
    # Of the two types that transformers has on a CPU, bfloat16 is the faster where it has instructions.
    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    huge = {"num_beams": 5, "num_beam_groups": 5, "diversity_penalty": 3.0, "no_repeat_ngram_size": 2}
    settings = {"none": {}, "huge": {**huge, "num_return_sequences": 5}}[preset]

    def run(batch: Sequence[str]) -> list[str]:
        inputs = tokenizer.apply_chat_template(
            prompt(batch[0]), continue_final_message=True, return_tensors="pt", return_dict=True
        )
        return tokenizer.batch_decode(model.generate(**inputs, do_sample=False, max_new_tokens=100, **settings))

    model(torch.tensor([[1, 2]]))
    return {"latency_ms": 1000 * statistics.median(seconds(run, [one]) for one in sentences)}


def eager_paper(threads: int, cache: Path, sentences: list[str], steps: str) -> dict[str, float]:
    import torch
    from paper import planner

    torch.set_num_threads(threads)
    return latency(planner(BART, int(steps)), sentences)


PEERS: dict[str, Callable[..., dict[str, float]]] = {
    peer.__name__: peer for peer in (convert_bart, ctranslate2_bart, transformers_bart, transformers_llm, eager_paper)
}

if __name__ == "__main__":
    threads, cache, peer, *arguments = sys.argv[1:]
    figures = PEERS[peer](int(threads), Path(cache), sys.stdin.read().splitlines(), *arguments)
    print(json.dumps({**figures, "peak_kb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}))
