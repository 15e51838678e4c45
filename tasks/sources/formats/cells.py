"""The text of a worksheet's cell."""

import re
from datetime import datetime, time
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any

# Surrogates are left as they are, since half of one cannot be stored.
_ESCAPE = re.compile(r"_x((?![Dd][89A-Fa-f])[0-9A-Fa-f]{4})_")
# In a number format: colours, locales, padding and quotes. A currency's sign is kept.
_MARKUP = re.compile(r'\[\$([^-\]]*)[^\]]*\]|\[.*?\]|[_*].|["\\]')
_LITERAL = re.compile(r'"[^"]*"|\\.')
# A comma after the digits would round them to thousands.
_NUMBER = re.compile(r"([^0#?]*)([0#,]*0)(?:\.(0+))?(?!,)([^0#?]*)")


def stored_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"  # As Excel shows 0.1 + 0.2.
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    # Excel escapes the carriage return of a Windows line end.
    return "" if value is None else str(value).replace("_x000D_\n", "\n")


def shown_text(cell: Any, stored: str) -> str:
    """An error is missing. A number has the zeros, percent sign or unit that its format adds."""
    if cell.data_type == "e":
        return ""
    if type(cell.value) not in (int, float):
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), stored)
    written = cell.number_format.partition(";")[0]
    code = _MARKUP.sub(r"\1", written).strip()
    if re.fullmatch(r"\(?0[0 ()-]*0", code) and stored.isdigit() and len(stored) <= code.count("0"):
        digits = iter(stored.zfill(code.count("0")))  # A postcode or a telephone number.
        return re.sub("0", lambda _: next(digits), code)
    # A format that only rounds or groups the digits would lose some, or make the column text.
    if not (match := _NUMBER.fullmatch(code)) or not (match[1] or match[4]):
        return stored
    number = Decimal(stored) * (100 if "%" in _LITERAL.sub("", written) else 1)
    with localcontext(rounding=ROUND_HALF_UP):
        digits_shown = f"{abs(number):{',' * (',' in match[2])}.{len(match[3] or '')}f}"
    return f"{'-' * (number < 0)}{match[1]}{digits_shown}{match[4]}"
