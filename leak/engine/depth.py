"""How many layers a model has, without loading its weights."""

from pathlib import Path

from leak.engine.source import files_to_load
from leak.engine.spec import ModelSpec
from leak.errors import LeakError


def layer_count(spec: ModelSpec, folder: Path) -> int:
    files = files_to_load(spec, folder)
    from transformers import AutoConfig

    try:
        config = AutoConfig.from_pretrained(files, trust_remote_code=spec.may_run_code)
    except (OSError, ValueError) as error:
        raise LeakError(f"cannot load {spec.name}: {' '.join(str(error).split())}") from error
    return int(config.get_text_config().num_hidden_layers)
