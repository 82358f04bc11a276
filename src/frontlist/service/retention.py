"""Archives that have outlived their retention lose their user ids, or their events."""

from collections.abc import Callable

import polars as pl
from msgspec.structs import replace

from frontlist.service.settings import Retention
from frontlist.store.archive import Archive, Edit
from frontlist.store.manifest import Manifest, Part
from frontlist.store.tables import PERSONAL, Tables, compacted


def stage_due(part: Part, retention: Retention, now: float) -> str | None:
    """A part from before parts had times is due to be looked at."""
    for stage, span in ("expired", retention.events), ("anonymous", retention.user_ids):
        if part.retention == stage:
            break
        if span and (part.until or 0) < now - span:
            return stage
    return None


def expire(
    archive: Archive, manifest: Manifest, retention: Retention, now: float
) -> Callable[[Manifest], None]:
    """Write the parts anew. Returns the change that puts them in place. Items' rows stay."""
    parts = [_aged(archive, part, retention, now) for part in manifest.parts]
    if len(old := [p for p in parts if p.retention == "expired" and not p.imported]) > 1:
        # They become one. The last may hold pools that the next part's decisions name.
        changes = compacted(rows for part in old for rows in archive.pieces(part, "changes"))
        files = archive.write(Tables.of(changes=changes)).files
        files |= {name: file for name, file in old[-1].files.items() if name == "pools"}
        merged = replace(old[-1], files=files, responses=sum(each.responses for each in old))
        parts = [merged if p is old[-1] else p for p in parts if p is old[-1] or p not in old]

    def change(latest: Manifest) -> None:
        latest.parts = parts + latest.parts[len(manifest.parts) :]

    return change


def _aged(archive: Archive, part: Part, retention: Retention, now: float) -> Part:
    if part.until is None:
        tables = (rows for name in ("events", "changes") for rows in archive.pieces(part, name))
        latest = max((rows["time"].to_numpy().max() for rows in tables), default=1)
        part = replace(part, until=max(float(latest), 1))
    if (stage := stage_due(part, retention, now)) is None:
        return part
    edits: dict[str, Edit] = {"changes": lambda rows: rows.filter(pl.col("side") != "user")}
    if stage == "anonymous":
        edits["events"] = lambda rows: rows.drop(PERSONAL)
    else:
        files = {name: file for name, file in part.files.items() if name in ("changes", "pools")}
        part = replace(part, files=files, events=0)
    return replace(archive.edited(part, edits), retention=stage)
