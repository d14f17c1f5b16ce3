"""Writing the report folder: results.json, and the page and the Markdown summary that are drawn from it."""

import json
import re
from contextlib import suppress
from pathlib import Path

from leak.core.files import Output, starts_like
from leak.reports import budget
from leak.reports.downloads import Downloads
from leak.reports.markdown import summary_markdown
from leak.reports.rendering import render
from leak.results import Results

RESULTS, SUMMARY, PAGE = "results.json", "summary.md", "index.html"
SET_ASIDE = ".earlier-results.json"  # the last results, kept to compare with, after a run that could write none
_is_our_page = starts_like(r"\s*<!doctype html>.*<title>Claims report, \d{4}-\d\d-\d\d")


def check_report_folder(folder: Path) -> None:
    """Refuse a folder in which a report cannot be written, or would replace a file of the user's."""
    for output in _outputs(folder):
        output.check()


def write_report(results: Results, folder: Path) -> Path:
    """Write each file whole, and return the page's path. If one cannot be written, no earlier one is left for it."""
    check_report_folder(folder)
    unwritten = _outputs(folder)
    try:
        for write in (_write_results, _write_summary, _write_page):
            write(unwritten[0], results)
            del unwritten[0]
    except OSError:
        for output in unwritten:
            with suppress(OSError):
                _withdraw(output.path)
        raise
    return folder / PAGE


def has_report(folder: Path) -> bool:
    return any(output.path.exists() for output in _outputs(folder))


def last_results(folder: Path) -> Path | None:
    return next((path for name in (RESULTS, SET_ASIDE) if (path := folder / name).exists()), None)


def _outputs(folder: Path) -> list[Output]:
    return [
        Output(folder / RESULTS, "a report's results", _are_our_results),
        Output(folder / SUMMARY, "a report's summary", starts_like(r"# Claims report, \d{4}-\d\d-\d\d\s")),
        Output(folder / PAGE, "a report's page", _is_our_page),
    ]


def _are_our_results(path: Path) -> bool:
    """Damaged ones count too: what is left of their start, or what is no longer JSON and lies beside their page."""
    content = path.read_bytes()
    if re.fullmatch(rb'\{\s*"format": \d+(,\s*"date": "[\d-]+",\s*"leak_version": .*|.{0,16})', content, re.DOTALL):
        return True
    try:
        parsed, _ = json.JSONDecoder().raw_decode(content.decode("utf-8-sig", "replace").lstrip())
    except ValueError:
        return path.with_name(PAGE).is_file() and _is_our_page(path.with_name(PAGE))
    return isinstance(parsed, dict) and {"leak_version", "studies", "claims"} <= parsed.keys()


def _write_results(output: Output, results: Results) -> None:
    output.write(results.model_dump_json(indent=1) + "\n")
    output.path.with_name(SET_ASIDE).unlink(missing_ok=True)


def _write_summary(output: Output, results: Results) -> None:
    output.write(summary_markdown(results))


def _write_page(output: Output, results: Results) -> None:
    for detail in budget.LEVELS_OF_DETAIL:
        files = Downloads()
        html = render("page.html", results=results, limits=budget.share_out(results, detail), files=files)
        if len(html.encode()) <= budget.PAGE_BYTES:
            break
    html = files.embed(html, budget.PAGE_BYTES)
    files.write_beside(output.path.parent)
    output.write(html)
    files.remove_others(output.path.parent)


def _withdraw(path: Path) -> None:
    """Neither of these needs room on the disk."""
    if path.name == RESULTS:
        path.replace(path.with_name(SET_ASIDE))
    else:
        path.unlink()
