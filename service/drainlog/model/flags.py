"""drainlog's own boolean labels and annotations. Other tools' are read as those tools read them."""

_VALUES = {"true": True, "false": False, "": False}


def read_flag(value: str | None) -> bool | None:
    """Reads true or false in any case and with any space around it. Absent or empty is false, and all else None."""
    return _VALUES.get((value or "").strip().lower())
