"""Tiny random models with a chat template, built with no network."""

from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig, PreTrainedTokenizerFast

SMOLLM2 = {"name": "HuggingFaceTB/SmolLM2-135M-Instruct", "revision": "12fd25f77366fa6b3b4b768ec3050bf629380bac"}

# Like Qwen2.5's and SmolLM2's, it adds a system turn of its own where there is none.
CHATML = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CORPUS = (
    "system user assistant You are a helpful assistant. You are a software engineer, a librarian, a pirate, a chef "
    "who answers questions. What is the best way to learn? How does it work? Why is the sky blue? Tell me about the "
    "sea, and reply in one sentence. Here are examples of how you answer."
)

SLIDING = {"sliding_window": 6}  # far shorter than a prompt
QUIRKS: dict[str, dict[str, Any]] = {
    "gemma": {"head_dim": 8},
    "gemma2": {"head_dim": 8, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0, **SLIDING},
    "gemma3_text": {"head_dim": 8, "sliding_window_pattern": 2, **SLIDING},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "mistral": SLIDING,
    "mixtral": {"num_local_experts": 3, **SLIDING},
    "phi3": SLIDING,
    "qwen3": {"head_dim": 16, "use_sliding_window": True, "max_window_layers": 2, **SLIDING},
    "granite": {"logits_scaling": 3.0},
}


def tiny_tokenizer(
    template: str | None = CHATML, *, adds_bos: bool = False, corpus: str = CORPUS
) -> PreTrainedTokenizerFast:
    """Byte-level, so it reads any text. Ids 0, 1 and 2 are <|endoftext|>, <|im_start|> and <|im_end|>."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=4096,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator([corpus, *["system\nuser\nassistant\n"] * 5], trainer)
    if adds_bos:
        core.post_processor = processors.TemplateProcessing("<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)])
    special = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    return PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template, **special)


def save_tiny_model(
    folder: Path,
    architecture: str = "qwen2",
    *,
    layers: int = 4,
    seed: int = 0,
    template: str | None = CHATML,
    adds_bos: bool = False,
    **settings: Any,
) -> Path:
    """Save a seeded model of this `model_type` in `folder`, and return `folder`. `settings` go to its config."""
    tokenizer = tiny_tokenizer(template, adds_bos=adds_bos)
    tokens = {"bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 0}
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    # Weights large enough that attention is not uniform, or a wrong mask would pass.
    defaults = {"vocab_size": len(tokenizer), "max_position_embeddings": 1024, "initializer_range": 0.2}
    chosen = defaults | shape | tokens | QUIRKS.get(architecture, {}) | settings
    config = AutoConfig.for_model(architecture, num_hidden_layers=layers, **chosen)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = AutoModelForCausalLM.from_config(config)
    # As real chat models ship them, and as leak must ignore them.
    network.generation_config = GenerationConfig(do_sample=True, top_k=2, repetition_penalty=1.5, **tokens)
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
