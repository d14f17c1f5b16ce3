"""Going on after running out of memory."""

import gc
from collections.abc import Callable
from typing import TypeVar

import torch

from leak.core.errors import Unavailable
from leak.engine.model import LanguageModel

Result = TypeVar("Result")
SMALLEST_BATCH = 16


def retry_on_oom(model: LanguageModel, work: Callable[[], Result]) -> Result:
    """Do `work`, which sizes itself by `model.batch_tokens`; halve that for good each time memory runs out."""
    while True:
        try:
            return work()
        except RuntimeError as error:
            # Only CUDA has an exception class for it.
            if not any(words in str(error) for words in ("out of memory", "can't allocate memory")):
                raise
        # Outside the handler, whose traceback holds the tensors.
        if model.batch_tokens <= SMALLEST_BATCH:
            raise Unavailable(
                f"{model.name} ran out of memory on {model.device} even at {model.batch_tokens} tokens a pass; "
                'set model.device_map = "auto" or a smaller dtype'
            )
        model.batch_tokens //= 2
        free_memory()


def free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
