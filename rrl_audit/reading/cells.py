"""What one cell, or one column of cells, says: text, a number or a date."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from datetime import datetime
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dateutil import parser

from rrl_audit.arrays import Array

Words = Collection[str]

# fmt: off
MISSING = frozenset({
    "", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n",
    "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!",
})
# fmt: on
NO_NUMBER = MISSING | {"none", "-", "--", "–", "—", ".", "..", "missing"}  # only among numbers
TRUTH = dict.fromkeys(["true", "yes", "t", "y", "1"], 1)
TRUTH |= dict.fromkeys(["false", "no", "f", "n", "0"], 0)
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f-\x9f\u200b\ufeff\ud800-\udfff]")

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    r"(?i)(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d"
    rf"|(19|20)\d\d-(0\d|1[0-2])|\d\d?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} (\d\d?,? )?\d{{4}})"
    r"(,?[ T]\d\d?:\d\d.*)?"
)
_DAY_FIRST = re.compile(r"(1[3-9]|[23]\d)[-/]\d\d?[-/]|\d\d?\.\d\d?\.")
_EPOCH = datetime(1970, 1, 1)

_NUMBER = {  # by decimal mark, with any separator of thousands
    ".": r"[-+]?(?=\.?\d)(\d*|[1-9]\d{0,2}([,'’ ]\d{2,3})*[,'’ ]\d{3})(\.\d*)?([eE][+-]?\d+)?",
    ",": r"[-+]?(?=,?\d)(\d*|[1-9]\d{0,2}([.'’ ]\d{3})+)(,\d+)?([eE][+-]?\d+)?",
}
_NEGATIVE = re.compile(r"^(?:\((.*)\)|(.*\d)-|- +(.*))$")  # as accountants write it
_WRAPPED = re.compile(r"^(?:(?:np\.\w+|tensor|Decimal)\(['\[]?|\[)([^,]*?)[')\]]+$")  # as by repr
_CURRENCY = "USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|INR|BRL|MXN|RUB|SEK|NOK|DKK|PLN|ZAR|Rs|Rp|RM|kr"
_SIGN = "[A-Z]{0,3}[$¢-¥฿₠-₿]"
_MONEY = re.compile(f"(?i){_SIGN}|{_CURRENCY}")
_UNIT = re.compile(
    rf"({_SIGN}|[%‰°\"]$|^%|^(?:{_CURRENCY})\.?(?= ?[-\d])"
    r"|(?<=\d)(?: °?[^\W\d_][\w^.]*(?: [^\W\d_]+)?|°?[^\W\d_]{1,4}|(?= ?/[^\W\d]))"
    r"(?: ?[/·][\w^.]{1,12})*$)"
)
_DURATION = re.compile(
    r"-?(\d+ days?,? \+?)?\d+(:[0-5]\d){1,2}(\.\d+)?( ?[AaPp][Mm])?"  # 1 days 02:30:00
    r"|-?P([\d.,]+D)?T[\dHMS.,]+|-?P\d+D"  # P1DT2H30M
    r"|-?([\d.]+ ?(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)(,? |(?=\d)|$)){2,}"
)
CLOCK = "h:mm or m:ss"  # the unit of 08:30, which is 8.5 of its first part
CLOCKS = {"h:mm": "h", "m:ss": "m"}  # the unit of that part
# fmt: off
_SECONDS = {
    "week": 604_800, "d": 86_400, "day": 86_400, "h": 3_600, "hr": 3_600, "hour": 3_600,
    "m": 60, "min": 60, "minute": 60, "s": 1, "sec": 1, "second": 1, "ms": 0.001, CLOCK: np.nan,
}
# fmt: on
_SCALES = {"%", "‰", "k", "K", "M", "B", "bn", "mn", "day", CLOCK}  # never implied by a bare number


class Amount(NamedTuple):
    value: float
    unit: str = ""


class Numbers(NamedTuple):
    """A column as numbers in one unit."""

    values: Array
    is_word: Array  # marks the cells that are neither such a number nor a gap
    in_other_unit: Array  # marks those of them that are amounts, but cannot be converted
    unit: str

    @property
    def is_mixed(self) -> bool:
        """Whether the amounts in other units are too many to be slips."""
        return self.in_other_unit.sum() > 0.01 * np.isfinite(self.values).sum()


def text(cell: Any) -> str:
    """A cell as tidy text, the same whether it was stored as text or as a value."""
    if pd.isna(cell) is True:  # it is an array if the cell is a list
        return ""
    if isinstance(cell, float | np.floating):
        return str(cell).removesuffix(".0")
    word = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    word = unicodedata.normalize("NFC", _INVISIBLE.sub("", word))
    return " ".join(word.split()).removesuffix(" 00:00:00")


def key(name: Any) -> str:
    """A column's name without its case, spaces, underscores and the mark of a comment."""
    return re.sub("[ _]|^[#%](?=.)", "", unicodedata.normalize("NFKC", text(name)).casefold())


def fold(word: str) -> str:
    """One key for spellings that differ by case or a full stop. Codes such as Aa and hId differ."""
    word = re.sub(r"(?<=[^\W\d])\.$", "", unicodedata.normalize("NFKC", word))
    is_code = len(word) <= 2 and word.casefold() != "no" or re.search("[a-z][A-Z]", word)
    return word if is_code else word.casefold()


def loose(word: str) -> str:
    """One key for not_ok, Not OK and not-ok., but not for A+ and A-, or for 1-2 and 12."""
    return re.sub(r"(?<=[^\W\d_])[ _-]+(?=[^\W_])", "", fold(word).casefold())


def shape(word: str) -> str:
    """What ids such as r7 and r123 have in common."""
    return re.sub(r"\d[\d.eE+]*", "0", word)


def words(column: pd.Series, missing: Words = ()) -> Array:
    """Cells that name something, such as a class or a row: 1.0 is 1, but 007 stays 007."""

    def tidy(cell: Any) -> str:
        word = text(cell)
        if re.fullmatch(r"-?\d+(\.0+|,00?)|-?\d\.\d+[eE][+-]\d\d?", word):
            value = Decimal(word.replace(",", "."))
            word = str(int(value)) if value == int(value) else word
        return "" if word.casefold() in missing else word

    codes, distinct = _factorize(column)
    return np.array(list(map(tidy, distinct)), object)[codes]


def days(dates: Array, dayfirst: bool = False) -> Array:
    """Dates as days since 1970, and NaN for other text.

    The day comes first if any of the dates shows that it does, but never after a year.
    """
    dayfirst = dayfirst or any(map(_DAY_FIRST.match, dates))

    @cache
    def count(date: str) -> float:
        try:
            day = parser.parse(date, default=_EPOCH, dayfirst=dayfirst and not date[:4].isdigit())
        except ValueError:
            return np.nan
        return (day - _EPOCH).days

    return np.array([count(date[1]) if date else np.nan for date in map(DATE.match, dates)], float)


def decimal_mark(sample: Words) -> str | None:
    """The decimal mark that more of these numbers fit, or None if nothing tells, as in 1,234."""
    bare = list(map(_digits, sample))
    dots, commas = (sum(bool(re.fullmatch(form, n)) for n in bare) for form in _NUMBER.values())
    return None if dots == commas else "." if dots > commas else ","


def numbers(
    column: pd.Series,
    decimal: str = ".",
    missing: Words = (),
    unit: str | None = None,
    clock: str | None = None,
) -> Numbers:
    """The column in `unit`, or else in its own. Only times are converted.

    `decimal` settles what the column itself leaves open, and `clock` what 08:30 means.
    """
    if column.dtype.kind in "iuf" and unit not in _SCALES:
        values = column.to_numpy(float, na_value=np.nan)
        is_word = in_other_unit = np.zeros(len(column), bool)
    else:
        codes, distinct = _factorize(column)
        gaps = NO_NUMBER.union(missing)
        distinct = [None if text(cell).casefold() in gaps else cell for cell in distinct]
        mark = decimal_mark([cell for cell in distinct[:1000] if isinstance(cell, str)])
        amounts = [amount(cell, mark or decimal) for cell in distinct]
        shared = _shared_unit([own for value, own in amounts if abs(value) > 0])
        if unit is None or not unit and _MONEY.fullmatch(shared):  # $5 may follow a bare 5
            unit = shared
        values = np.take([x and x * _factor(own, unit, clock) for x, own in amounts], codes)
        is_word = np.isnan(values) & np.take([cell is not None for cell in distinct], codes)
        in_other_unit = is_word & np.isfinite([x for x, _ in amounts])[codes]
    is_code = np.isin(values, pd.to_numeric(list(missing), errors="coerce"))
    return Numbers(np.where(is_code, np.nan, values), is_word, in_other_unit, unit or "")


def amount(cell: Any, mark: str = ".") -> Amount:
    """The number and the unit in a cell such as 1.2 kg, or NaN. A duration is in days."""
    if isinstance(cell, Real | Decimal) and not isinstance(cell, bool):
        return Amount(float(cell))
    word = unicodedata.normalize("NFKC", text(cell)[:80])
    if clock := re.fullmatch(r"(-?)(\d+):([0-5]\d(?:\.\d+)?)", word):
        sign, first, second = clock.groups()
        return Amount(float(sign + first) + float(sign + second) / 60, CLOCK)
    if _DURATION.fullmatch(word):
        return Amount(_seconds(word) / _SECONDS["day"], "day")
    digits = _digits(word)
    if not re.fullmatch(_NUMBER[mark], digits):
        return Amount(np.nan)
    value = float(re.sub(rf"[^-\deE{mark}]", "", digits).replace(",", "."))
    return Amount(value, unit_key("".join(_UNIT.findall(word)).strip()))


def unit_key(unit: str) -> str:
    """One spelling for kg, KG and kgs. A single letter keeps its case, as m and M differ."""
    return re.sub("(?<=..)s$", "", unit.lower()) if unit.isalpha() and len(unit) > 1 else unit


def _digits(word: str) -> str:
    """An amount such as −$1,200 or (45 kg) without its unit, and with a plain minus sign.

    A number that Python printed as np.float32(0.1) or [0.1] loses its wrapping.
    """
    word = _WRAPPED.sub(r"\1", text(word).replace("−", "-"))
    bare = _UNIT.sub("", word).strip()
    return _NEGATIVE.sub(r"-\1\2\3", bare)


def _shared_unit(units: list[str]) -> str:
    """A currency, or else the unit of nine in ten values. Times in several units count in days."""
    if len(_SECONDS.keys() & units) > 1:
        units = ["day" if unit in _SECONDS else unit for unit in units]
    for unit, n in Counter(units).most_common():
        if _MONEY.fullmatch(unit) or n > max(0.9 * len(units), 2):  # 3G and 4G are names
            return unit
    return ""


def _factor(own: str, unit: str, clock: str | None) -> float:
    """What turns an amount in its `own` unit into one in `unit`, or NaN if that is not known."""
    if own == unit or not own and unit not in _SCALES:
        return 1
    if clock:
        own, unit = (CLOCKS[clock] if one == CLOCK else one for one in (own, unit))
    return _SECONDS.get(own, np.nan) / _SECONDS.get(unit, np.nan)


def _seconds(duration: str) -> float:
    """The length of a duration, or the time of day, or NaN."""
    if ":" not in duration:
        parts = re.findall(r"(\d*\.?\d+) ?([dhms])", duration.lower().replace(",", "."))
        total = sum(float(value) * _SECONDS[unit] for value, unit in parts)
        return -total if duration.startswith("-") else total
    if duration[-1].isalpha():  # am or pm
        return (pd.to_datetime(f"1970-01-01 {duration}", errors="coerce") - _EPOCH).total_seconds()
    return pd.to_timedelta(duration, errors="coerce").total_seconds()


def _factorize(column: pd.Series) -> tuple[Array, list[Any]]:
    """Each cell's code, and the distinct cells. A gap has the code -1, so the last is None."""
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):  # lists, dictionaries and float16
        codes, distinct = pd.factorize(column.astype(object).map(text))
    return codes, [*distinct, None]
