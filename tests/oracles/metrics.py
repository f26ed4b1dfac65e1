"""Writes what sacrebleu, bert-score and transformers make of a few outputs and references."""

import json
from pathlib import Path

import bert_score
import sacrebleu
import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

FIXTURES = Path(__file__).parent.parent / "fixtures"
# Output, reference.
PAIRS = [
    ("The meeting was put off because two members were sick.", "The meeting was postponed as two members were ill."),
    ("How do I learn how to cook?", "How can I learn to cook?"),
    ("It costs $1,299.50 (approx.), from 9-5, in the U.K.", "It's $1,299.50 (approx.) from 9-5 in the U.K..."),
    ("Tom &amp; Mary said “don't” at the café/bar!", 'Tom & Mary said "don\'t" at the well-known café/bar!'),
    ("the the the the cat", "The cat sat on the mat near the door."),
    ("No.", "Yes, of course."),
]
OUTPUTS, REFERENCES = (list(column) for column in zip(*PAIRS))

torch.set_grad_enabled(False)


def gpt2_losses() -> list[float]:
    name = "openai-community/gpt2"
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
    sequences = [torch.tensor([[tokenizer.bos_token_id, *tokenizer(text).input_ids]]) for text in OUTPUTS]
    return [model(ids, labels=ids).loss.item() for ids in sequences]


def entailment(name: str) -> list[float]:
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSequenceClassification.from_pretrained(name)
    logits = [model(**tokenizer(reference, output, return_tensors="pt")).logits[0] for output, reference in PAIRS]
    return [row.softmax(-1)[model.config.label2id["entailment"]].item() for row in logits]


bleu = [sacrebleu.corpus_bleu([output], [[reference]]).score for output, reference in PAIRS]
fixture = {
    "outputs": OUTPUTS,
    "references": REFERENCES,
    "bleu": [*bleu, sacrebleu.corpus_bleu(OUTPUTS, [REFERENCES]).score],
    "bert_score": bert_score.score(OUTPUTS, REFERENCES, "FacebookAI/roberta-large", num_layers=17)[2].tolist(),
    "gpt2_loss": gpt2_losses(),
    **{name: entailment(name) for name in ("facebook/bart-large-mnli", "cross-encoder/nli-MiniLM2-L6-H768")},
}
(FIXTURES / "metrics.json").write_text(json.dumps(fixture, indent=1, ensure_ascii=False) + "\n")
