"""Telling models and adapters apart by the content of their files."""

import hashlib
import re
from pathlib import Path

from leak.core.cache import Cache, cache_key, pack, unpack
from leak.core.hashing import stable_id, text_digest

SETTINGS = (".json", ".jinja", ".txt", ".model", ".tiktoken", ".py")
_TEXT = (".json", ".jinja", ".txt", ".py")
# What transformers and peft look for by name. They open any other file only if one of _POINTERS names it.
_STANDARD_NAME = re.compile(
    r"((adapter|generation|tokenizer|(pre)?processor)_)?config\.json|(adapter_|pytorch_)?model.*\.(safetensors|bin)"
    r"|(tokenizer|special_tokens_map|added_tokens|chat_template|vocab|tekken)\.json|(vocab|merges)\.txt"
    r"|.*\.(index\.json|jinja|model|tiktoken)"
)
_POINTERS = ("config.json", "tokenizer_config.json", "*.index.json")


def hash_folder(folder: Path) -> str:
    """The hash of the files that loading reads. Notes, logs and a checkout's line ends are no part of it."""
    return stable_id(
        {file.name: text_digest(file) if file.suffix in _TEXT else _hash_bytes(file) for file in _loaded(folder)}
    )


def folder_hashes(folder: Path) -> list[str]:
    """Each hash under which a stored file may know the folder: `hash_folder`, and then 0.1.0's.

    That was of every file as it stood, so there is one for the folder before each of its notes and logs was added.
    """
    loaded = _loaded(folder)
    others = sorted(set(_files(folder)) - set(loaded), key=lambda file: file.stat().st_mtime_ns)
    hashes = [(file.name, _hash_bytes(file)) for file in (*loaded, *others)]
    return [
        hash_folder(folder),
        *(stable_id(dict(hashes[:count])) for count in range(len(hashes), len(loaded) - 1, -1)),
    ]


def _loaded(folder: Path) -> list[Path]:
    pointers = b"".join(file.read_bytes() for pattern in _POINTERS for file in folder.glob(pattern))
    return [
        file
        for file in _files(folder)
        if _STANDARD_NAME.fullmatch(file.name)
        or f'"{file.name}"'.encode() in pointers
        or (file.suffix == ".py" and has_own_code(folder))
    ]


def has_own_code(folder: Path) -> bool:
    """Whether the model or its tokenizer names Python files for transformers to run."""
    return any(b'"auto_map"' in file.read_bytes() for name in _POINTERS[:2] for file in folder.glob(name))


def _files(folder: Path) -> list[Path]:
    files = [*folder.iterdir(), *folder.glob("additional_chat_templates/*")]
    return [file for file in files if file.suffix in (*SETTINGS, ".safetensors", ".bin") and file.is_file()]


def _hash_bytes(path: Path) -> str:
    """Weights take seconds to read, so a large file is hashed again only once the system says that it changed."""
    status = path.stat()
    key = cache_key("file", str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    cache = Cache()
    if known := cache.load(key):
        return str(unpack(known["sha256"]))
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    if status.st_size > 2**24:
        cache.save(key, {"sha256": pack(sha256)})
    return sha256
