"""A store in Redis or Valkey, which any number of replicas share.

The log is a hash by record number rather than a stream, because the entries of a stream cannot be
rewritten when a user is deleted.
"""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError
from redis.retry import Retry

from frontlist.errors import InputError
from frontlist.store.base import BYTES_IN_A_READ, Entry, LeaseLost, Store, Unavailable
from frontlist.store.blobs import MissingFile

PIECE = 2**20  # of a file: larger commands would hold up every replica
_AT_WORK = "aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress"
_KEYS = ("log", "receipts", "counters", "lease", "manifest")
_PRELUDE = """
local log, receipts, counters, lease, manifest = unpack(KEYS)
local function counter(name) return tonumber(redis.call('HGET', counters, name) or 0) end
local function deposed(fence) return fence ~= '0' and tonumber(fence) ~= counter('fence') end
local function time_of(number)
    local text = redis.call('HGET', log, string.format('%d', number))
    return text and string.match(text, '"time":([^,}]*)') or ''
end
local function pieces(text)  -- Lua can unpack only a few thousand values at once
    local all, count = {}, 0
    for word in string.gmatch(text, '%S+') do
        if count % 2000 == 0 then all[#all + 1] = {} end
        count = count + 1
        table.insert(all[#all], word)
    end
    return all
end
"""
# The last argument is the newest record that the caller has seen. A store that has lost it, or has
# given its number to another, must take nothing more from that caller. Erasure keeps a record's
# time.
_CHECKED = """
local had_manifest, known, known_time = string.match(ARGV[#ARGV], '(%d) (%d+) (.*)')
local stored_time = known_time == '' and '' or time_of(tonumber(known))
if redis.call('EXISTS', manifest) < tonumber(had_manifest) or counter('head') < tonumber(known)
    or (stored_time ~= '' and stored_time ~= known_time) then return false end
local result = (function() BODY end)()
return {redis.call('EXISTS', manifest), counter('head'), time_of(counter('head')), result or false}
"""
_SCRIPTS = {
    "bounds": "return {counter('trimmed'), counter('head')}",
    "manifest": "return redis.call('GET', manifest)",
    "following": """
        local texts, size = {}, 0
        for number = ARGV[1] + 1, tonumber(ARGV[2]) do
            local text = redis.call('HGET', log, string.format('%d', number))
            if not text or size > tonumber(ARGV[3]) then break end
            texts[#texts + 1], size = text, size + #text
        end
        return texts""",
    "reset": """
        redis.call('UNLINK', log, receipts)
        redis.call('HSET', counters, 'trimmed', ARGV[1], 'head', ARGV[1])""",
    "append": """
        local results = {}
        for at = 1, #ARGV - 1, 3 do
            local claimed, known = pieces(ARGV[at + 1]), {}
            for _, piece in ipairs(claimed) do
                for n, found in ipairs(redis.call('SMISMEMBER', receipts, unpack(piece))) do
                    if found == 1 then known[#known + 1] = piece[n] end
                end
            end
            if deposed(ARGV[at + 2]) then results[#results + 1] = 0
            elseif #known > 0 then results[#results + 1] = known
            else
                local number = redis.call('HINCRBY', counters, 'head', 1)
                redis.call('HSET', log, string.format('%d', number), ARGV[at])
                for _, piece in ipairs(claimed) do redis.call('SADD', receipts, unpack(piece)) end
                results[#results + 1] = number
            end
        end
        return results""",
    "rewrite": """
        for at = 1, #ARGV - 1, 2 do
            if redis.call('HEXISTS', log, ARGV[at]) == 1 then
                redis.call('HSET', log, ARGV[at], ARGV[at + 1])
            end
        end""",
    "trim": """
        for number = counter('trimmed') + 1, tonumber(ARGV[1]) do
            redis.call('HDEL', log, string.format('%d', number))
        end
        for _, piece in ipairs(pieces(ARGV[2])) do redis.call('SREM', receipts, unpack(piece)) end
        if tonumber(ARGV[1]) > counter('trimmed') then
            redis.call('HSET', counters, 'trimmed', ARGV[1])
        end""",
    "lead": """
        local holder = redis.call('GET', lease)
        if holder and holder ~= ARGV[1] then return false end
        redis.call('SET', lease, ARGV[1], 'PX', ARGV[2])
        if redis.call('HGET', counters, 'holder') ~= ARGV[1] then
            redis.call('HSET', counters, 'holder', ARGV[1])
            redis.call('HINCRBY', counters, 'fence', 1)
        end
        return counter('fence')""",
    "resign": "if redis.call('GET', lease) == ARGV[1] then redis.call('DEL', lease) end",
    "swap": """
        if deposed(ARGV[3]) then return -1 end
        if (redis.call('GET', manifest) or '') ~= ARGV[1] then return 0 end
        redis.call('SET', manifest, ARGV[2])
        return 1""",
}


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise Unavailable(f"Redis cannot be used: {error}") from error


class RedisShelf:
    """Each file is a list of pieces."""

    def __init__(self, client: Any, prefix: str) -> None:
        self._client, self._prefix, self._index = client, f"{prefix}file:", f"{prefix}files"

    def put(self, name: str, content: bytes) -> None:
        try:
            with _reaching():
                self._client.sadd(self._index, name)
                for start in range(0, len(content) or 1, PIECE):
                    self._client.rpush(self._prefix + name, content[start : start + PIECE])
        except Unavailable:
            with suppress(Unavailable):
                self.delete(name)  # Its pieces may be what has filled Redis.
            raise

    def place_of(self, name: str) -> str:
        return f"the Redis key {self._prefix}{name}"

    def get(self, name: str) -> bytes:
        with _reaching():
            count = self._client.llen(self._prefix + name)
            pieces = [self._client.lindex(self._prefix + name, at) for at in range(count)]
        if not pieces or None in pieces:
            raise MissingFile(f"the store has no file {name}")
        return b"".join(pieces)

    def delete(self, name: str) -> None:
        with _reaching():
            self._client.unlink(self._prefix + name)
            self._client.srem(self._index, name)

    def names(self) -> list[str]:
        with _reaching():
            return [name.decode() for name in self._client.smembers(self._index)]


class RedisStore(Store):
    is_shared = True

    def __init__(self, address: str) -> None:
        """`?prefix=` lets sites share a server. `?durability=unchecked` skips that check."""
        self.location, self._holder = address, secrets.token_hex(16)
        self._newest = 0, 0, ""
        """Whether there was a manifest, and the number and time of the newest record seen."""
        options = _options_of(address)
        prefix, durability = options.pop("prefix", "frontlist"), options.pop("durability", None)
        try:
            # A write whose answer was lost may have happened, so none is ever sent again.
            self._client: Any = redis.Redis.from_url(
                f"{address.partition('?')[0]}?{urlencode(options)}",
                socket_timeout=5,
                socket_connect_timeout=2,
                retry=Retry(NoBackoff(), 0),
            )
            self._client.ping()
        except (ValueError, TypeError, redis.RedisError) as error:
            raise InputError(f"the Redis store cannot be used: {error}") from error
        if durability != "unchecked":
            self._require_durability()
        self._keys = {name: f"{{{prefix}}}:{name}" for name in _KEYS}
        self._scripts = {
            name: self._client.register_script(_PRELUDE + _CHECKED.replace("BODY", body))
            for name, body in _SCRIPTS.items()
        }
        self.files = RedisShelf(self._client, f"{{{prefix}}}:")

    def append(self, entries: Sequence[Entry]) -> list[int | list[int]]:
        values = ((record, _words(receipts), fence) for record, receipts, fence in entries)
        results = self._run("append", *chain.from_iterable(values))
        return [each if isinstance(each, int) else list(map(int, each)) for each in results]

    def get(self, numbers: Sequence[int]) -> list[bytes | None]:
        with _reaching():
            return self._client.hmget(self._keys["log"], list(numbers)) if numbers else []

    def _following(self, after: int, through: int) -> list[bytes]:
        return self._run("following", after, through, BYTES_IN_A_READ)

    def reset(self, after: int) -> None:
        self._run("reset", after)
        self._newest = 0, 0, ""

    def bounds(self) -> tuple[int, int]:
        trimmed, head = self._run("bounds")
        return trimmed, head

    def rewrite(self, records: Mapping[int, bytes]) -> None:
        self._run("rewrite", *chain.from_iterable(records.items()))

    def trim(self, through: int, receipts: Sequence[int]) -> None:
        self._run("trim", through, _words(receipts))

    def scrub(self) -> None:
        """Write the append-only file and the dump anew, and wait for both."""
        with _reaching():
            try:
                status = self._at_rest()
                if status["aof_enabled"]:
                    self._in_background(self._client.bgrewriteaof, "aof_last_bgrewrite_status")
                # Even with `save` off, a dump may be left from a SAVE, a replica or older settings.
                self._in_background(self._client.bgsave, "rdb_last_bgsave_status")
            except redis.ResponseError as error:
                # A hosted server forbids this, and rewrites its files on a schedule of its own.
                if not (isinstance(error, NoPermissionError) or "unknown command" in str(error)):
                    raise

    def _in_background(self, start: Callable[[], object], result: str) -> None:
        start()
        if self._at_rest()[result] != "ok":
            raise Unavailable(f"Redis could not rewrite its files: {result} is not ok")

    def _at_rest(self) -> dict[str, Any]:
        """A rewrite that is under way began too early to leave everything out."""
        while any(map((status := self._client.info("persistence")).get, _AT_WORK)):
            time.sleep(0.05)
        return status

    def lead(self, seconds: float) -> int | None:
        return self._run("lead", self._holder, int(1000 * seconds))

    def close(self) -> None:
        with suppress(Unavailable):
            self._run("resign", self._holder)
        self._client.close()

    def load_manifest(self) -> bytes:
        return self._run("manifest") or b""

    def _swap_manifest(self, old: bytes, new: bytes, fence: int) -> bool:
        if (result := self._run("swap", old, new, fence)) < 0:
            raise LeaseLost
        return bool(result)

    def _run(self, script: str, *values: Any) -> Any:
        newest = "{} {} {}".format(*self._newest)
        with _reaching():
            answer = self._scripts[script](list(self._keys.values()), [*values, newest])
        if not answer:
            raise Unavailable(
                "Redis has lost records that it had acknowledged: it is empty, or an older copy. "
                "Start it on its own files, or restart every replica to go on from what it holds"
            )
        has_manifest, head, head_time, result = answer
        self._newest = max(self._newest, (has_manifest, head, head_time.decode()))
        return result

    def _require_durability(self) -> None:
        mend = "If you have made sure of it, or accept the risk, add ?durability=unchecked"
        try:
            config = self._client.config_get("*append*") | self._client.config_get("maxmemory*")
        except redis.RedisError as error:
            raise InputError(f"Redis will not say whether it syncs to disk. {mend}") from error
        if (config["appendonly"], config["appendfsync"]) != ("yes", "always"):
            raise InputError(
                "Redis could lose acknowledged events. Start it with appendonly yes and "
                f"appendfsync always. {mend}"
            )
        if config.get("no-appendfsync-on-rewrite") == "yes":
            raise InputError(
                "Redis could lose acknowledged events while it rewrites its file. "
                f"Set no-appendfsync-on-rewrite to no. {mend}"
            )
        if config["maxmemory"] != "0" and config["maxmemory-policy"] != "noeviction":
            raise InputError("Redis could evict the log. Set maxmemory-policy to noeviction")


def _options_of(address: str) -> dict[str, str]:
    """A password with a bare `/`, `#` or `?` would be read, and reported, as a host or a port."""
    with suppress(ValueError):
        parts = urlsplit(address)
        if parts.netloc.count("@") == address.count("@") and not parts.fragment:
            parts.port  # noqa: B018
            return dict(parse_qsl(parts.query))
    raise InputError(
        "the Redis address cannot be read. Its form is redis://USER:PASSWORD@HOST:PORT, and a "
        "password has %2F for /, %23 for #, %3F for ?, %40 for @, %5B for [ and %5D for ]"
    )


def _words(numbers: Sequence[int]) -> str:
    return " ".join(map(str, numbers))
