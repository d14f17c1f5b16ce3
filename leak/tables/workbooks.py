"""One sheet of an Excel or OpenDocument workbook."""

import zipfile
from pathlib import Path

import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from leak.core.errors import LeakError
from leak.core.limits import check_bytes, check_cells
from leak.core.names import normalize_name, suggestion
from leak.tables.grid import table_under_title, text_rows


def sheet_table(path: Path, name: str | None) -> pd.DataFrame:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_bytes(path, sum(part.file_size for part in archive.infolist()), " when unpacked")
        with CalamineWorkbook.from_path(path) as workbook:
            sheet = _chosen_sheet(path, workbook, name)
            check_cells(path, sheet.total_height, sheet.total_width + 1)
            cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            merged = [] if _is_open_document(path) else sheet.merged_cell_ranges
    except (CalamineError, zipfile.BadZipFile) as error:
        raise LeakError(f"{path}: cannot be read as a workbook ({error})") from error
    shown = [[cell.value if isinstance(cell, CellError) else cell for cell in row] for row in cells]
    # A label merged down a column stands for each of its rows.
    for (top, left), (bottom, right) in merged:
        if left == right and left < len(shown[0]):
            for row in shown[top + 1 : bottom + 1]:
                row[left] = shown[top][left]
    return table_under_title(path, text_rows(shown), f"sheet {sheet.name!r}, row")


def _is_open_document(path: Path) -> bool:
    """Its merged cells cannot be read."""
    return path.suffix.lower() == ".ods"


def _chosen_sheet(path: Path, workbook: CalamineWorkbook, name: str | None) -> CalamineSheet:
    names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if name is not None:
        matches = [name] if name in names else [each for each in names if normalize_name(each) == normalize_name(name)]
        if not matches:
            raise LeakError(f"{path} has no sheet {name!r}; {suggestion(name, names)}")
        names = matches
    sheets = (workbook.get_sheet_by_name(each, load_merged_cells=not _is_open_document(path)) for each in names)
    filled = [sheet for sheet in sheets if sheet.height]
    if not filled:
        raise LeakError(f"{path}: the {'file' if name is None else f'sheet {name!r}'} is empty")
    if len(filled) > 1:
        raise LeakError(f"{path} has the sheets {', '.join(repr(each.name) for each in filled)}; choose with `sheet`")
    return filled[0]
