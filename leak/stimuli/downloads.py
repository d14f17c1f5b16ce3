"""Files of stimuli that a study gives a URL for. Reading never fetches one: only `fetch` does, after naming it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from leak.core.cache import cache_folder
from leak.core.errors import LeakError, Unavailable

TIMEOUT_SECONDS = 10


def downloaded(url: str, sha256: str | None, wanted_at: Path) -> Path:
    """The copy in the cache."""

    def refuse(*_: Any) -> None:
        raise Unavailable(f"could not fetch {url}; put a copy at {wanted_at}")

    return _retrieve(url, sha256, wanted_at, refuse)


def fetch(url: str, sha256: str | None, wanted_at: Path, announce: Callable[[str], None]) -> None:
    """Put a copy in the cache, unless one is there."""
    import pooch

    def download(*arguments: Any) -> None:
        announce(f"Fetching {url} for {wanted_at}. The copy is kept in {cache_folder() / 'downloads'}.")
        pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)(*arguments)

    _retrieve(url, sha256, wanted_at, download)


def _retrieve(url: str, sha256: str | None, wanted_at: Path, downloader: Callable[..., None]) -> Path:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, sha256, path=cache_folder() / "downloads", downloader=downloader))
    except OSError as error:  # every error of requests is one
        raise Unavailable(f"could not fetch {url} ({type(error).__name__}); put a copy at {wanted_at}") from error
    except ValueError as error:
        raise LeakError(f"{url}: the download does not have the sha256 that the study gives") from error
