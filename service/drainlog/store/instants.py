"""SQL that converts instants. Postgres does it faster than `datetime`, and knows years past 9999."""


def as_timestamp(instant: str) -> str:
    return f"to_timestamp({instant}::bigint / 1000.0)::timestamptz(3)"


def as_instant(timestamp: str) -> str:
    return f"round(date_part('epoch', {timestamp}) * 1000)::bigint"
