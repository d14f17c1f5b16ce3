"""Where a model's files are and which version they hold, found without importing torch."""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from leak.engine.spec import ModelSpec
from leak.errors import LeakError, Unavailable
from leak.predictors.cache import Cache, digest, pack, unpack

SETTINGS = (".json", ".jinja", ".txt", ".model", ".tiktoken", ".py")
WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # in the order that transformers prefers
TOKENIZER = ("tokenizer_config.json", "tokenizer.json")
TIMEOUT_SECONDS = 10


def resolve_revision(spec: ModelSpec, folder: Path) -> str:
    """A name for the content of the model's files: the Hub's commit, or the hash of a local folder."""
    if local := local_folder(spec, folder):
        return f"sha256:{hash_folder(local)}"
    if spec.revision and re.fullmatch(r"[0-9a-f]{40}", spec.revision):
        return spec.revision
    return find_files(spec, folder).name


def revision_on_machine(spec: ModelSpec, folder: Path) -> str | None:
    """The same, or None where that would take a download or the model's folder has gone."""
    with suppress(LeakError):
        if local_folder(spec, folder) or _downloaded(spec):
            return resolve_revision(spec, folder)
    return None


def find_files(spec: ModelSpec, folder: Path) -> Path:
    """The folder that holds the model. The network is used only if it is not on this machine."""
    return local_folder(spec, folder) or _downloaded(spec) or _download(spec)


def local_folder(spec: ModelSpec, folder: Path) -> Path | None:
    path = folder / os.path.expanduser(spec.name)  # noqa: PTH111 (pathlib raises for an unknown user)
    if (path / "config.json").is_file():
        if spec.revision is not None:
            raise LeakError(f"model.revision: {path} is a local folder, which has no revisions")
        return path
    if path.is_dir():
        raise LeakError(f"model.name: {path} holds no config.json")
    if "/" in spec.name and path.parent.is_dir() and path.parent != folder:
        raise LeakError(f"model.name: {path} is no model folder")
    if not re.fullmatch(r"(\w+([.-]\w+)*/)?\w+([.-]\w+)*", spec.name):
        raise LeakError(f"model.name: {path} is no model folder, and {spec.name!r} is no name on the Hub")
    return None


def hash_folder(path: Path) -> str:
    endings = (*SETTINGS, ".safetensors", ".bin")
    files = [*path.iterdir(), *path.glob("additional_chat_templates/*")]
    return digest({file.name: _hash_file(file) for file in files if file.suffix in endings and file.is_file()})


def _hash_file(path: Path) -> str:
    """Weights take seconds to read, so a large file is hashed again only once the system says that it changed."""
    status = path.stat()
    key = digest("file", str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    cache = Cache()
    if known := cache.load(key):
        return str(unpack(known["sha256"]))
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    if status.st_size > 2**24:
        cache.save(key, {"sha256": pack(sha256)})
    return sha256


def _downloaded(spec: ModelSpec) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(spec.name, "config.json", revision=spec.revision)
    if not isinstance(config, str):
        return None
    snapshot = Path(config).parent
    has_weights = any(all((snapshot / shard).exists() for shard in _shards(snapshot, name)) for name in WEIGHTS)
    return snapshot if has_weights and all((snapshot / name).exists() for name in TOKENIZER) else None


def _shards(snapshot: Path, weights: str) -> set[str]:
    index = snapshot / f"{weights}.index.json"
    return set(json.loads(index.read_text())["weight_map"].values()) if index.exists() else {weights}


def _download(spec: ModelSpec) -> Path:
    from huggingface_hub import model_info, snapshot_download
    from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

    try:
        # Asked first because it gives up at once, where a download retries for minutes.
        listing = model_info(spec.name, revision=spec.revision, timeout=TIMEOUT_SECONDS).siblings or []
        files = [file.rfilename for file in listing if "/" not in file.rfilename]
        shards = ([name for name in files if re.fullmatch(w.replace(".", r"(-.*)?\."), name)] for w in WEIGHTS)
        # The weights come last, so that having them means having everything.
        for names in ([name for name in files if name.endswith(SETTINGS)], next(filter(None, shards), [])):
            snapshot = snapshot_download(spec.name, revision=spec.revision, allow_patterns=names)
    except (RepositoryNotFoundError, RevisionNotFoundError) as error:
        raise LeakError(
            f"model.name: {spec.name} is no folder, and the Hub does not show it at revision "
            f"{spec.revision or 'main'}; check the spelling, or log in with `hf auth login` if it is private or gated"
        ) from error
    except Exception as error:  # the Hub's versions raise the errors of different HTTP libraries
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        command = f"hf download {spec.name}" + (f" --revision {spec.revision}" if spec.revision else "")
        raise Unavailable(
            f"{spec.name} is not on this machine and could not be downloaded ({reason}); "
            f"get it with `{command}`, or set model.name to a local folder"
        ) from error
    return Path(snapshot)
