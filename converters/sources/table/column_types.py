"""Giving a column of text its type, without guessing where there are two readings."""

import pyarrow as pa
import pyarrow.compute as pc

from shardfeed.converters.sources.listing import all_match
from shardfeed.shards.errors import ShardfeedError

_BLANKS = pa.array(["na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—"])
_ERRORS = pa.array(["#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "inf", "-inf", "infinity", "-infinity"])

# No leading zeros: those are codes, and stay text.
_WHOLE = r"(0|[1-9]\d{0,17})"
_POINT = rf"^-?(({_WHOLE}|[1-9]\d{{0,2}}(,\d{{3}})+)(\.\d*)?|\.\d+)(e[-+]?\d+)?$"
_COMMA = rf"^-?(({_WHOLE}|[1-9]\d{{0,2}}(\.\d{{3}})+)(,\d+)?)(e[-+]?\d+)?$"


def typed(name: str, texts: pa.ChunkedArray, commas_may_be_points: bool, warnings: list[str]) -> pa.ChunkedArray:
    """Booleans, integers or floats if every cell that is not a blank such as `NA` is one; else the text as it is."""
    cells = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))  # full-width digits, and no-break spaces
    errors = texts.filter(pc.is_in(cells, _ERRORS))
    cells = pc.if_else(pc.is_in(cells, pa.concat_arrays([_BLANKS, _ERRORS])), None, cells)
    if cells.null_count == len(cells):
        return texts
    if all_match(cells, "^(true|false)$"):
        return pc.equal(cells, "true")

    cells = pc.replace_substring_regex(pc.replace_substring(cells, "−", "-"), r"^\+", "")
    for _ in range(2):  # a match uses up the digit that the next one begins with
        cells = pc.replace_substring_regex(cells, r"(\d)[ '’](\d{3})\b", r"\1\2")
    # Accountants write -1.5 as (1.5) or 1.5-.
    cells = pc.replace_substring_regex(cells, r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2")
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
        odd = texts.filter(pc.invert(pc.match_substring_regex(cells, r"^-?[\d.,]+(e[-+]?\d+)?$")))
        if 0 < len(odd) < (len(cells) - cells.null_count) / 2:
            warnings.append(f"The column {name!r} is mostly numbers, but is kept as text for {odd[0].as_py()!r}.")
        return texts
    if len(errors):
        warnings.append(f"In the column {name!r}, {len(errors):,} cells such as {errors[0].as_py()!r} become null.")
    cells = pc.replace_substring(pc.replace_substring(cells, "," if point else ".", ""), ",", ".")
    whole = pc.replace_substring_regex(cells, r"\.0*$", "")  # spreadsheets and pandas write 7 as 7.0, and 7.0 as 7
    return whole.cast(pa.int64()) if all_match(whole, rf"^-?{_WHOLE}$") else cells.cast(pa.float64())
