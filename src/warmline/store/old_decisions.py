"""Rolls old decisions up into counts. They explain recent beats, and no saving rests on them."""

from sqlite3 import Connection

from warmline.core.timing import DAY_S

KEEP_S = 30 * DAY_S
# Each new decision prunes at most this many, so a backlog never holds the ledger's lock for long.
MOST_AT_ONCE = 200
# A decision does not name its route. Only API traffic has threads named by eight hex digits.
IS_API = f"thread GLOB '{'[0-9a-f]' * 8}'"


def prune_decisions(db: Connection, now: float) -> None:
    oldest = f"SELECT id FROM decisions WHERE time < ? ORDER BY time, id LIMIT {MOST_AT_ONCE}"
    if not db.execute(oldest, (now - KEEP_S,)).fetchone():
        return
    db.execute(
        f"INSERT INTO pruned_decisions SELECT {IS_API}, json_extract(decision, '$.action'),"
        " json_extract(decision, '$.reason'), count(*) FROM decisions"
        f" WHERE id IN ({oldest}) AND json_valid(decision) GROUP BY 1, 2, 3"
        " ON CONFLICT (is_api, action, reason)"
        " DO UPDATE SET decisions = decisions + excluded.decisions",
        (now - KEEP_S,),
    )
    db.execute(f"DELETE FROM decisions WHERE id IN ({oldest})", (now - KEEP_S,))


def api_stops(db: Connection) -> dict[str, int]:
    """How often beats for API traffic have ever stopped, by reason. Pruning lowers no count."""
    query = (
        "SELECT reason, sum(decisions) FROM (SELECT * FROM pruned_decisions UNION ALL"
        " SELECT 1, json_extract(decision, '$.action'), json_extract(decision, '$.reason'), 1"
        f" FROM decisions WHERE {IS_API}) WHERE is_api AND action = 'stop' GROUP BY reason"
    )
    return dict(db.execute(query))
