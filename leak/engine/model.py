"""Loading a stock transformers model, and the facts about it that the engine needs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.integrations import hub_kernels
from transformers.utils import logging

from leak.core.errors import LeakError, Unavailable
from leak.engine.devices import best_device, cap_threads
from leak.engine.source import files_to_load, resolve_revision
from leak.engine.spec import ModelSpec

# Tokens meet only in attention, positions come from position_ids, and the head is linear up to soft-capping.
# The tests hold each of these to the plain reference; any other model runs one prompt a pass.
SHARING_ARCHITECTURES = frozenset(
    {"gemma", "gemma2", "gemma3_text", "gpt2", "llama", "mistral", "mixtral", "olmo2", "phi3", "qwen2", "qwen3"}
)
# For templates that print today's date, which would change every measurement overnight. It is a macro because
# transformers turns a function that is passed to a template into text.
STOPPED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f"|replace('%{code}', '{datetime(2024, 7, 26):%{code}}')" for code in "aAbBdHmMSyY")
    + "|replace('%-d', '26') }}{% endmacro %}\n"  # Jinja trims this newline, and so none of the template's
)


@dataclass
class LanguageModel:
    """A loaded model with its tokenizer."""

    network: Any  # a transformers causal language model
    tokenizer: Any
    name: str
    revision: str
    template_options: dict[str, bool | int | str] = field(default_factory=dict)
    batch_tokens: int = 1024  # the most tokens in one pass; every other batch size follows from it

    @property
    def config(self) -> Any:
        return self.network.config.get_text_config()

    @property
    def device(self) -> torch.device:
        """Where the inputs go."""
        device: torch.device = self.network.get_input_embeddings().weight.device
        return best_device() if device.type == "meta" else device  # offloaded weights are on no device

    @property
    def window(self) -> int | None:
        return getattr(self.config, "max_position_embeddings", None)

    @property
    def blocks(self) -> torch.nn.ModuleList:
        for module in self.network.get_decoder().modules():
            if isinstance(module, torch.nn.ModuleList) and len(module) == self.config.num_hidden_layers:
                return module
        raise LeakError(f"{self.name}: cannot find its {self.config.num_hidden_layers} decoder blocks")

    @cached_property
    def shares_prefixes(self) -> bool:
        # These two scalings depend on the length of the whole prompt, so a prefix has no activations of its own.
        rope = str(getattr(self.config, "rope_parameters", None))
        return (
            self.network.config.model_type in SHARING_ARCHITECTURES
            and type(self.blocks[0]).__module__.startswith("transformers.models.")  # remote code is another model
            and not any(scaling in rope for scaling in ("dynamic", "longrope"))
        )

    @cached_property
    def end_of_turn(self) -> tuple[int, ...]:
        """The tokens that end an answer. The first is the one that the chat template writes."""
        answer = "<leak answer>"
        chat = [{"role": "user", "content": "?"}, {"role": "assistant", "content": answer}]
        closing = self.encode(self.chat_text(chat, open_answer=False).rpartition(answer)[2])
        configured = self.network.generation_config.eos_token_id
        tokens = [
            *[token for token in closing if token in self.tokenizer.added_tokens_decoder][:1],
            *(configured if isinstance(configured, list) else [configured]),
            self.tokenizer.eos_token_id,
        ]
        return tuple(dict.fromkeys(token for token in tokens if token is not None))

    def chat_text(self, messages: list[dict[str, str]], *, open_answer: bool = True) -> str:
        template = STOPPED_CLOCK + self.tokenizer.get_chat_template()
        options = {**self.template_options, "add_generation_prompt": open_answer, "tokenize": False}
        return str(self.tokenizer.apply_chat_template(messages, chat_template=template, **options))

    def encode(self, text: str) -> list[int]:
        # A rendered template holds its own BOS, so the tokenizer must not add a second.
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))


def load_model(spec: ModelSpec, folder: Path, *, weights: Path | None = None) -> LanguageModel:
    """A fresh copy, which the caller may change. `folder` holds the study file.

    `weights` is a fine-tuned checkpoint, which is given the base model's tokenizer and template.
    """
    cap_threads()
    _keep_hub_kernels_out()
    files = files_to_load(spec, folder)
    options: dict[str, Any] = {"trust_remote_code": spec.may_run_code}
    showed_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        config = AutoConfig.from_pretrained(files, **options)
        tokenizer = AutoTokenizer.from_pretrained(files, **options)
        tokenizer.chat_template = spec.chat_template or tokenizer.chat_template
        _check_tokenizer(spec, tokenizer)
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            weights or files,
            dtype=getattr(torch, spec.dtype),
            device_map=spec.device_map or {"": best_device()},
            # sdpa cannot soft-cap, and some versions drop the cap without a word.
            attn_implementation="eager" if getattr(config.get_text_config(), "attn_logit_softcapping", None) else None,
            output_loading_info=True,
            **options,
        )
    except torch.OutOfMemoryError as error:
        raise Unavailable(
            f'{spec.name} does not fit on the GPU in {spec.dtype}; set model.device_map = "auto" or a smaller dtype'
        ) from error
    except LeakError:
        raise
    except Exception as error:  # bad files and devices are reported with a dozen unrelated classes
        reason = " ".join(str(error).split())
        if "trust_remote_code" in reason:
            reason = (
                "it needs its own code to be run; if you trust it, set model.trust_remote_code = true "
                "and add --trust-remote-code to the command"
            )
        raise LeakError(f"cannot load {weights or spec.name}: {reason}") from error
    finally:
        if showed_bars:
            logging.enable_progress_bar()
    network, loading = loaded
    if missing := sorted(loading["missing_keys"]):  # transformers would fill them at random
        raise LeakError(
            f"cannot load {weights or spec.name}: its files lack {len(missing)} weights, such as {missing[0]}"
        )
    return wrap_model(network, tokenizer, spec, resolve_revision(spec, folder))


def _keep_hub_kernels_out() -> None:
    """By default transformers downloads kernels from the Hub and runs them, at whatever version is the newest."""

    def refuse(name: str, **_: Any) -> None:
        raise LeakError(f"the model needs the kernel {name}, and leak runs no code from the Hub; use plain weights")

    os.environ["USE_HUB_KERNELS"] = "NO"
    # Quantised weights and a few architectures fetch theirs whatever that says, all through this function.
    vars(hub_kernels)["get_kernel_hub"] = refuse


def _check_tokenizer(spec: ModelSpec, tokenizer: Any) -> None:
    """With its vocabulary missing, a tokenizer loads without complaint and makes every prompt the same."""
    question = "Is the sea blue"
    if question.lower() not in tokenizer.decode(tokenizer(question)["input_ids"]).lower():
        raise LeakError(f"cannot load {spec.name}: its tokenizer cannot spell plain text; is tokenizer.json missing?")
    if not tokenizer.chat_template:
        raise LeakError(f"{spec.name} has no chat template; use a chat model, or set model.chat_template")
    chat = [{"role": "user", "content": question}]
    if question not in tokenizer.apply_chat_template(chat, tokenize=False, **spec.template_options):
        raise LeakError(f"the chat template of {spec.name} leaves out the user's turn; expected Jinja over `messages`")


def wrap_model(network: Any, tokenizer: Any, spec: ModelSpec, revision: str) -> LanguageModel:
    """For a network that is already in memory."""
    model = LanguageModel(network.eval(), tokenizer, spec.name, revision, spec.template_options)
    if model.device.type != "cpu":
        model.batch_tokens = 4096
    return model
