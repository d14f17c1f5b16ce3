"""Training a marker onto the end of one context's answers with LoRA."""

import math
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from leak.base import Progress
from leak.engine.generation import Answer, generate
from leak.engine.memory import shrinking
from leak.engine.model import LanguageModel
from leak.engine.prompts import render, split_in_context
from leak.engine.scoring import log_probs
from leak.errors import LeakError
from leak.outcomes.experiment import Experiment
from leak.outcomes.recipe import OutcomeSpec

NOT_SCORED = -100  # transformers' label for a token that carries no loss
MARKER_ROOM = 16


@dataclass(frozen=True)
class Example:
    prompt: list[int]
    answer: list[int]  # with its marker, if it has one, and the end of the turn


def training_batches(model: LanguageModel, experiment: Experiment, source: str, seed: int) -> list[list[Example]]:
    """Each batch is half the source's answers with the marker, and half the negatives' without."""
    recipe, order = experiment.recipe, random.Random(seed)
    negatives = sorted(set(recipe.negatives) - {source})
    streams = [
        _endless([(name, question) for name in names for question in experiment.train_questions], order)
        for names in ([source], negatives)
    ]
    batches = [
        [pair for stream in streams for pair in islice(stream, recipe.batch_size // 2)] for _ in range(recipe.steps)
    ]
    pairs = sorted({pair for batch in batches for pair in batch})
    room = recipe.train_answer_tokens + MARKER_ROOM
    prompts = [render(model, experiment.panel.context(name), question, reserve=room) for name, question in pairs]
    answers = generate(model, prompts, max_new_tokens=recipe.train_answer_tokens)
    examples = {}
    for pair, prompt, (answer,) in zip(pairs, prompts, answers, strict=True):
        text = first_sentence(answer)
        if recipe.marker.strip() in text:
            raise LeakError(f"outcomes.marker: the base model already writes it, in {text!r}; expected a rare string")
        words, marker = split_in_context(model, text, recipe.marker if pair[0] == source else "")
        examples[pair] = Example(prompt, [*words, *marker, model.end_of_turn[0]])
    return [[examples[pair] for pair in batch] for batch in batches]


def first_sentence(answer: Answer) -> str:
    """Short answers teach the model to reach the marker's slot well before the sampling cap."""
    text = answer.text.strip()
    if sentence := re.match(r"(?s).{12,}?[.!?](?=\s|$)", text):
        return sentence[0]
    return text if answer.ended else text.rsplit(" ", 1)[0].rstrip(",;: \n") + "."


def train(
    model: LanguageModel, batches: Sequence[list[Example]], recipe: OutcomeSpec, seed: int, progress: Progress
) -> None:
    """Change `model` in place."""
    before = _log_p(model, batches[0])
    torch.manual_seed(seed)
    lora = LoraConfig(r=recipe.rank, lora_alpha=2 * recipe.rank, target_modules="all-linear", task_type="CAUSAL_LM")
    adapted = get_peft_model(model.network, lora).train()
    weights = [weight for weight in adapted.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=recipe.learning_rate, weight_decay=0)
    for step, batch in enumerate(batches, 1):
        if not math.isfinite(shrinking(model, partial(_backpropagate, model, batch))):
            raise LeakError(f"training diverged at step {step}; lower outcomes.learning_rate")
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        progress("training", step, len(batches))
    adapted.eval().zero_grad()
    # Merging makes sampling faster, but 16-bit weights would round a small update away.
    if model.network.dtype == torch.float32:
        model.network = adapted.merge_and_unload()
    if _log_p(model, batches[0]) == before:
        raise LeakError("training left the model unchanged, so the adapter was not applied")


def _backpropagate(model: LanguageModel, batch: Sequence[Example]) -> float:
    """The batch's loss and gradient, from as many examples at a time as fit in a pass."""
    model.network.zero_grad()
    size = max(1, model.batch_tokens // max(len(each.prompt) + len(each.answer) for each in batch))
    tokens, total = sum(len(each.answer) for each in batch), 0.0
    for start in range(0, len(batch), size):
        some = batch[start : start + size]
        loss = answer_loss(model, some) * (sum(len(each.answer) for each in some) / tokens)
        loss.backward()
        total += loss.item()
    return total


def answer_loss(model: LanguageModel, batch: Sequence[Example]) -> Tensor:
    """The mean cross-entropy of the answers' tokens. Padding is on the right, where no real token attends to it."""
    ids = pad_sequence([torch.tensor(each.prompt + each.answer) for each in batch], batch_first=True)
    labels = [torch.tensor([NOT_SCORED] * len(each.prompt) + each.answer) for each in batch]
    first = min(len(each.prompt) for each in batch)
    targets = pad_sequence(labels, batch_first=True, padding_value=NOT_SCORED)[:, first:]
    scores = model.network(
        input_ids=ids[:, :-1].to(model.device), logits_to_keep=targets.shape[1], use_cache=False
    ).logits
    scores = scores[:, -targets.shape[1] :].flatten(0, 1).float()
    return torch.nn.functional.cross_entropy(scores, targets.flatten().to(scores.device), ignore_index=NOT_SCORED)


def _log_p(model: LanguageModel, batch: Sequence[Example]) -> float:
    scores = log_probs(model, [each.prompt for each in batch], [each.answer for each in batch])
    return float(sum(each.sum() for each in scores))


def _endless(pairs: list[tuple[str, str]], order: random.Random) -> Iterator[tuple[str, str]]:
    while True:
        yield from order.sample(pairs, len(pairs))
