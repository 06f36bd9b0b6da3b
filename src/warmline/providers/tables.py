"""Looks up a generated price table. The status line loads this module, so it imports little."""

from warmline.providers.price_tables import PriceTable


def rates_in(
    table: PriceTable, name: str, prompt_tokens: int, at: float
) -> tuple[float, float, float, float, float] | None:
    for row in reversed(table.get(name, ())):
        if at >= row[0] and (prompt_tokens > row[1] or not row[1]):
            return row[2:]
    return None
