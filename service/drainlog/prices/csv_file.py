"""Prices from a CSV file, as a person types it or a spreadsheet saves it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from drainlog.errors import BadInput
from drainlog.manifests.reshape import shown
from drainlog.model.units import Price, format_price, parse_price
from drainlog.prices.machine import ON_DEMAND, RESERVED, SPOT, Machine, Prices

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_TYPE, _CAPACITY, _ZONE, _REGION, _PRICE = "instanceType", "capacityType", "zone", "region", "price"
_CAPACITY_TYPES = {"ondemand": ON_DEMAND, "spot": SPOT, "preemptible": SPOT, "reserved": RESERVED}
# Headings, without case, punctuation or what is in brackets. A capacity type heads a column of its prices.
_HEADINGS = {
    _TYPE: re.compile("(instance|machine)?type|instance|vmsize"),
    _CAPACITY: re.compile("capacity(type)?|lifecycle|market|purchaseoption"),
    _ZONE: re.compile("(availability)?zone|az"),
    _REGION: re.compile("region"),
    **{
        column: re.compile(f"{start}(hourly)?(price|cost){optional}(usd|eur)?(perhour|hour|hr|h)?")
        for column, start, optional in ((_PRICE, "", ""), (ON_DEMAND, "ondemand", "?"), (SPOT, "spot", "?"))
    },
}
_OTHER_PERIOD = re.compile(r"\b(month|mo\b|year|yr\b|annual|week|day|daily|minute|second)", re.IGNORECASE)
_NO_PRICE = ("", "-", "\N{EN DASH}", "\N{EM DASH}", "n/a", "#n/a", "na", "null", "none", "unknown", "unavailable")
_AMOUNT = re.compile(r"([^\d.,()+-]{0,4}?) ?([\d.,]*\d(?:[eE][-+]?\d{1,2})?) ?([^\d.,()+-]{0,4})")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class _Key(NamedTuple):
    instance_type: str
    capacity_type: str
    zone: str
    region: str


class _Cell(NamedTuple):
    line: int
    key: _Key
    text: str
    number: str
    currency: str


def csv_prices(text: str, source: str, machines: Iterable[Machine]) -> Prices:
    """Gives each machine the price of the row that says most about its place. `source` names the text in errors."""
    listed, prices = _read(text, source), {}
    for machine in machines:
        kind, zone, region = machine.instance_type.lower(), machine.zone.lower(), machine.region.lower()
        places = ((zone, region), (zone, ""), ("", region), ("", ""))
        keys = [_Key(kind, machine.capacity_type, *place) for place in places]
        if zone and not region:
            keys[:0] = [key for key in listed if key[:3] == keys[0][:3]]
        if price := next((listed[key] for key in keys if key in listed), None):
            prices[machine] = price
    return prices


def _read(text: str, source: str) -> dict[_Key, Price]:
    delimiter, columns, rows = _table(text, source)
    cells = [cell for line, row in rows for cell in _cells(source, line, columns, row)]
    if len(currencies := sorted({cell.currency for cell in cells} - {""})) > 1:
        raise BadInput(f"{source}: it has prices in {' and '.join(currencies)}. Give all in one currency.")
    marks = {_last_mark(cell.number) for cell in cells if not _MAYBE_THOUSANDS.fullmatch(cell.number)} - {""}
    found: dict[_Key, tuple[Price, int]] = {}
    for cell in cells:
        if not (price := _price(source, cell, marks, delimiter)):
            continue
        first, line = found.setdefault(cell.key, (price, cell.line))
        if first != price:
            raise BadInput(
                f"{source}:{cell.line}: {shown(cell.key.instance_type)} costs {format_price(price)} here, and "
                f"{format_price(first)} on line {line}. Remove one, or tell them apart by capacityType, zone or region."
            )
    return {key: price for key, (price, _) in found.items()}


def _rows(text: str, source: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, [unicodedata.normalize("NFKC", cell).strip(" \t\r\n\ufeff\u200b") for cell in row]
    except csv.Error as error:
        raise BadInput(f"{source}:{reader.line_num}: it is not valid CSV: {error}. Check the quotes.") from None


def _table(text: str, source: str) -> tuple[str, list[str], Iterator[tuple[int, list[str]]]]:
    """Finds the header below any title. Returns the delimiter, what each column holds, and the rows after it."""
    for delimiter in _DELIMITERS:
        rows = _rows(text, source, delimiter)
        for _, (line, header) in zip(range(_HEADER_WITHIN), rows, strict=False):
            columns = [_column(heading) for heading in header]
            if _TYPE not in columns or not {_PRICE, ON_DEMAND, SPOT} & set(columns):
                continue
            if twice := next((column for column in columns if column and columns.count(column) > 1), None):
                raise BadInput(f"{source}:{line}: two columns give the {twice}. Remove or rename one.")
            return delimiter, columns, (each for each in rows if each[1] != header)
    raise BadInput(f"{source}: it has no header with an instance type and an hourly price. Write instanceType,price.")


def _letters(text: str) -> str:
    return re.sub(r"[^a-z]", "", text.lower())


def _column(heading: str) -> str:
    if _OTHER_PERIOD.search(heading):
        return ""
    name = _letters(re.sub(r"\(.*\)|\[.*\]", "", heading))
    return next((column for column, pattern in _HEADINGS.items() if pattern.fullmatch(name)), "")


def _cells(source: str, line: int, columns: list[str], row: list[str]) -> Iterator[_Cell]:
    if not any(row) or row[0].startswith("#"):
        return
    if any(row[len(columns) :]):
        raise BadInput(f"{source}:{line}: it has more cells than the header. Quote a price that has a comma.")
    named = dict(zip(columns, row, strict=False))
    if "\n" in named.get(_TYPE, ""):
        raise BadInput(f"{source}:{line}: it is not valid CSV: an instance type spans lines. Check the quotes.")
    for column in (_PRICE, ON_DEMAND, SPOT):
        if (text := named.get(column, "")).lower() in _NO_PRICE or not named.get(_TYPE):
            continue
        said = (named.get(_CAPACITY) or ON_DEMAND) if column == _PRICE else column
        if (capacity_type := _CAPACITY_TYPES.get(_letters(said))) is None:
            raise BadInput(f"{source}:{line}: {shown(said)} is not a capacity type. Write on-demand, spot or reserved.")
        if not (amount := _AMOUNT.fullmatch(text)) or not all(map(_is_currency, amount.group(1, 3))):
            raise _not_a_price(source, line, text)
        key = _Key(named[_TYPE].lower(), capacity_type, named.get(_ZONE, "").lower(), named.get(_REGION, "").lower())
        yield _Cell(line, key, text, amount[2], (amount[1] + amount[3]).strip())


def _is_currency(text: str) -> bool:
    return bool(re.fullmatch(r"|[A-Z]{3}|kr|zł|Kč", text.strip())) or "Sc" in map(unicodedata.category, text)


def _last_mark(number: str) -> str:
    return re.sub(r"[^.,]", "", number)[-1:]


def _price(source: str, cell: _Cell, marks: set[str], delimiter: str) -> Price:
    """Reads a number. `marks` are the decimal marks of the file's other prices, which say what 1,234 is."""
    mark = _last_mark(cell.number)
    if _MAYBE_THOUSANDS.fullmatch(cell.number) and (marks or {"" if delimiter == ";" else "."}) != {mark}:
        whole, decimal = cell.number.replace(mark, ""), f"{cell.number}0"
        raise BadInput(f"{source}:{cell.line}: {shown(cell.text)} can be read two ways. Write {whole} or {decimal}.")
    thousands = {",": ".", ".": ","}.get(mark, ",")
    grouped = re.fullmatch(rf"[1-9]\d{{0,2}}(\{thousands}\d{{3}})+[.,]\d+", cell.number)
    digits = cell.number.replace(thousands, "") if grouped else cell.number
    try:
        return parse_price(digits.replace(",", ".").replace("+", ""))
    except ValueError:
        raise _not_a_price(source, cell.line, cell.text) from None


def _not_a_price(source: str, line: int, text: str) -> BadInput:
    return BadInput(f"{source}:{line}: {shown(text)} is not a price. Write the cost of one hour, like 0.192.")
