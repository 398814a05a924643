"""Giving a column of text its type, without guessing where there are two readings."""

import pyarrow as pa
import pyarrow.compute as pc

from ...shards.errors import ShardfeedError
from .listing import all_match

_BLANKS = pa.array(["na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—"])

# No leading zeros: those are codes, and stay text.
_WHOLE = r"(0|[1-9]\d{0,17})"
_POINT = rf"^-?(({_WHOLE}|[1-9]\d{{0,2}}(,\d{{3}})+)(\.\d*)?|\.\d+)(e[-+]?\d+)?$"
_COMMA = rf"^-?(({_WHOLE}|[1-9]\d{{0,2}}(\.\d{{3}})+)(,\d+)?)(e[-+]?\d+)?$"


def typed(name: str, texts: pa.ChunkedArray, commas_may_be_points: bool) -> pa.ChunkedArray:
    """Booleans, integers or floats if every cell that is not a blank such as `NA` is one; else the text as it is."""
    cells = pc.utf8_lower(texts)
    cells = pc.if_else(pc.is_in(cells, _BLANKS), None, cells)
    if cells.null_count == len(cells):
        return texts
    if all_match(cells, "^(true|false)$"):
        return pc.equal(cells, "true")

    cells = pc.replace_substring_regex(pc.replace_substring(cells, "−", "-"), r"^\+", "")
    cells = pc.replace_substring_regex(cells, "(\\d)[ '’\u00a0\u202f](\\d{3})\\b", r"\1\2")
    point, comma = all_match(cells, _POINT), all_match(cells, _COMMA)
    if point and comma:
        # 1,234 is one of two numbers anywhere. 1.234 is so only where semicolons hint at a locale with decimal commas.
        unclear = cells.filter(pc.match_substring_regex(cells, "[,.]" if commas_may_be_points else ","))
        if len(unclear):
            raise ShardfeedError(
                f"The column {name!r} has numbers such as {unclear[0].as_py()!r}, where the mark could begin decimals "
                "or part thousands. Save the table with commas between cells, decimal points and no thousands marks."
            )
    if not point and not comma:
        return texts
    cells = pc.replace_substring(pc.replace_substring(cells, "," if point else ".", ""), ",", ".")
    whole = pc.replace_substring_regex(cells, r"\.0*$", "")  # spreadsheets and pandas write 7 as 7.0, and 7.0 as 7
    return whole.cast(pa.int64()) if all_match(whole, rf"^-?{_WHOLE}$") else cells.cast(pa.float64())
