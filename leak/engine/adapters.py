"""Putting a LoRA adapter on a model, and taking it off again without a trace."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftConfig, get_peft_model, load_peft_weights, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from tokenizers import Tokenizer
from transformers.pytorch_utils import Conv1D

from leak.core.errors import LeakError
from leak.core.text import read_text
from leak.engine.model import LanguageModel, load_model
from leak.engine.spec import ModelSpec


@contextmanager
def new_adapter(model: LanguageModel, rank: int, seed: int, **options: Any) -> Iterator[list[torch.nn.Parameter]]:
    """Its weights. peft changes the network in place, so `model` is the adapted one inside the block.

    `options` are those of peft's LoraConfig.
    """
    torch.manual_seed(seed)
    _check_modules(model, options.get("target_modules", ()))
    settings: dict[str, Any] = {"lora_alpha": 2 * rank, "target_modules": "all-linear"} | options
    adapted: Any = get_peft_model(model.network, LoraConfig(r=rank, task_type="CAUSAL_LM", **settings)).eval()
    try:
        yield [weight for weight in adapted.parameters() if weight.requires_grad]
    finally:
        adapted.unload()


def _check_modules(model: LanguageModel, names: Sequence[str]) -> None:
    """peft passes over a misspelt name, as long as another matches."""
    paths = [
        f".{path}"
        for path, module in model.network.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D) and module is not model.network.get_output_embeddings()
    ]
    for name in names:
        if not any(path.endswith(f".{name}") for path in paths):
            known = ", ".join(sorted({path.rpartition(".")[2] for path in paths}))
            raise LeakError(f"outcomes.target_modules: {model.name} has no projection {name!r}; expected {known}")


@contextmanager
def dropping_out(model: LanguageModel) -> Iterator[None]:
    """Switch on the adapter's own dropout, and not the model's."""
    dropouts = torch.nn.ModuleList(each.lora_dropout for each in model.network.modules() if isinstance(each, LoraLayer))
    dropouts.train()
    try:
        yield
    finally:
        dropouts.eval()


@contextmanager
def merged(model: LanguageModel) -> Iterator[None]:
    """Merging makes sampling faster, but 16-bit weights would round a small update away."""
    layers = [each for each in model.network.modules() if isinstance(each, LoraLayer)]
    # These two often share one weight, so merging into either would change both.
    ends = model.network.get_input_embeddings(), model.network.get_output_embeddings()
    if model.network.dtype != torch.float32 or any(each in ends or each.weight.is_meta for each in layers):
        yield
        return
    # Subtracting the update again would leave rounding errors to pile up from job to job.
    originals = [layer.weight.detach().to("cpu", copy=True) for layer in layers]
    try:
        for layer in layers:
            layer.merge()
        yield
    finally:
        for layer, original in zip(layers, originals, strict=True):
            layer.merged_adapters.clear()
            layer.weight.data.copy_(original)


def load_trained(spec: ModelSpec, folder: Path, path: Path) -> LanguageModel:
    """The base model with the adapter in `path`, or else the whole model that is there."""
    is_adapter = (path / "adapter_config.json").is_file()
    model = load_model(spec, folder, weights=None if is_adapter else path)
    _check_vocabulary(model, path)
    if not is_adapter:
        return model
    try:
        config = PeftConfig.from_pretrained(str(path))
        if config.is_prompt_learning:
            raise LeakError(f"{path}: expected an adapter that changes weights, such as LoRA, and not a learned prompt")
        with warnings.catch_warnings(action="ignore"):  # of the base model's name, which a move changes
            adapted: Any = get_peft_model(model.network, config).eval()
        loading: Any = set_peft_model_state_dict(adapted, load_peft_weights(str(path), device="cpu"))
    except LeakError:
        raise
    except Exception as error:  # as in load_model
        raise LeakError(
            f"cannot put the adapter {path} on {spec.name}: {' '.join(str(error).split())[:300]}"
        ) from error
    # peft would only warn, and the adapter would do nothing.
    if strays := [*loading.unexpected_keys, *(key for key in loading.missing_keys if ".default" in key)]:
        raise LeakError(
            f"the adapter {path} does not fit {spec.name}: {len(strays)} weights differ, such as {strays[0]}"
        )
    return model


def _check_vocabulary(model: LanguageModel, path: Path) -> None:
    """The base model's tokenizer would drop a token that the fine-tune added, which reads as no leakage."""
    if not (file := path / "tokenizer.json").is_file():
        return
    try:
        own = Tokenizer.from_file(str(file)).get_vocab()
    except Exception as error:  # tokenizers has no class of its own
        raise LeakError(f"{file}: cannot be read as a tokenizer ({error})") from error
    padding = file.with_name("tokenizer_config.json")
    pad = json.loads(read_text(padding)).get("pad_token") if padding.is_file() else None
    if added := sorted(token for token, _ in own.items() - model.tokenizer.get_vocab().items() if token != pad):
        raise LeakError(
            f"the tokenizer in {path} has tokens that {model.name}'s lacks, such as {added[0]!r}; "
            "save the base model with that tokenizer, and give its folder as model.name"
        )
