import inspect
import itertools
import re
from typing import Any

from .._core.stores import check_redis_eviction
from .._runtime.steps import Steps, wrap_steps
from ._clock import ServerClockStore
from ._store import PAGE_SIZE

# A record is never empty, so the empty string encodes an absent value. GETEX is a write command: a replica rejects
# it instead of returning a stale value, and after it a full server accepts the write of a key that is claimed.
_SWAP = """
local found = redis.call(ARGV[1] == '' and 'GET' or 'GETEX', KEYS[1]) or ''
if found ~= ARGV[1] then return redis.call('GETEX', KEYS[1]) or '' end
if ARGV[2] == '' then redis.call('DEL', KEYS[1])
elseif ARGV[3] == '' then redis.call('SET', KEYS[1], ARGV[2])
else redis.call('SET', KEYS[1], ARGV[2], 'PXAT', ARGV[3]) end
return 1
"""
_READ_STATUS = """
local time, info = redis.call('TIME'), redis.pcall('INFO', 'memory')
return {time[1], time[2], type(info) == 'string' and info or ''}
"""
_NO_EXPIRY = -1
# The texts of READONLY and MASTERDOWN. Redis 6.2 wraps a script's error, so clients do not recognize its code.
_REPLICA_ERROR = re.compile("read only replica|Link with MASTER is down")
# Another caller may return a connection to the old primary to the pool after each disconnect.
_MAX_RECONNECTS = 4


class RedisStore(ServerClockStore):
    """Records in Redis 6.2 or later, or in Valkey. A server that may evict keys is rejected at each claim.

    Args:
        client: A client of redis-py or valkey-py. With an asyncio one, await the store's methods.
        prefix: The prefix of every key.

    Raises:
        TypeError: `client` is not a Redis client.
        ValueError: `client` is a blocking single-connection client that does not lock its connection.
    """

    def __init__(self, client: Any, *, prefix: str = "yanagi:") -> None:
        if not hasattr(client, "execute_command"):
            raise TypeError(f"client must be a Redis client, such as redis.Redis(...), not a {type(client).__name__}")
        super().__init__()
        self.asynchronous = inspect.iscoroutinefunction(client.execute_command)
        is_single_connection = not self.asynchronous and getattr(client, "connection", None) is not None
        if is_single_connection and not hasattr(client, "single_connection_lock"):
            # The store's threads would read each other's replies.
            raise ValueError("client must have single_connection_client=False, because it does not lock its connection")
        self._client = client
        self._prefix = prefix
        self._eviction_error: str | None = None

    def is_clock_stale(self) -> bool:
        # The eviction policy is read with the clock, and a corrected one takes effect at once.
        return self._eviction_error is not None or super().is_clock_stale()

    @wrap_steps
    def swap(self, key: bytes, expected: bytes | None, new: bytes | None, expires: int | None, /) -> Steps[Any]:
        """Implements `Store.swap` in one round trip.

        Args:
            key: The 32-byte key.
            expected: The value that must be stored for the swap to happen, or None for absent.
            new: The value to store, or None to delete it.
            expires: When the server deletes `new`, in Unix milliseconds, or None for never.

        Returns:
            The previous value, which equals `expected` on success.

        Raises:
            ValueError: The swap is a claim, and the server may evict keys.
        """
        # Only claims are rejected. A running handler can still store its result, and a fleet survives an eviction.
        if expected is None and new is not None and expires is None and (message := self._eviction_error):
            raise ValueError(message)
        arguments = expected or b"", new or b"", "" if expires is None else expires
        reply = yield from self._run_script(_SWAP, self._prefix + key.hex(), *arguments)
        return expected if reply == 1 else reply or None

    @wrap_steps
    def unfinished(self, cursor: Any, /) -> Steps[Any]:
        pattern = re.sub(r"([*?\[\]\\])", r"\\\1", self._prefix) + "[0-9a-f]" * 64
        scan = cursor or self._client.scan_iter(match=pattern, count=PAGE_SIZE)
        names = yield (_read_page(scan) if self.asynchronous else list(itertools.islice(scan, PAGE_SIZE)))
        pipeline = self._client.pipeline(transaction=False)
        for name in names:
            pipeline.pttl(name)
        page = []
        for name, ttl in zip(names, (yield pipeline.execute()), strict=True):
            if ttl == _NO_EXPIRY and (value := (yield self._execute_undecoded("GET", name))) is not None:
                hex_key = name[-64:]
                page.append((bytes.fromhex(hex_key if isinstance(hex_key, str) else hex_key.decode()), value))
        return page, scan if len(names) == PAGE_SIZE else None

    def _read_server_time(self) -> Steps[int]:
        seconds, microseconds, info = yield from self._run_script(_READ_STATUS, self._prefix)
        self._eviction_error = check_redis_eviction(info.decode(errors="replace"))
        return int(seconds) * 1000 + int(microseconds) // 1000

    def _run_script(self, script: str, key: str, *arguments: object) -> Steps[Any]:
        reconnect_count = 0
        while True:
            try:
                # EVAL rather than EVALSHA: the script is short, and a restarted server needs no second round trip.
                return (yield self._execute_undecoded("EVAL", script, 1, key, *arguments))
            except Exception as error:
                if reconnect_count == _MAX_RECONNECTS or not _REPLICA_ERROR.search(str(error)):
                    raise
            reconnect_count += 1
            yield from self._close_idle_connections()

    def _close_idle_connections(self) -> Steps[None]:
        """Makes the client resolve the server's name again. A cluster client has no pool, and follows redirects."""
        self._clock.read_at = None
        if connection := getattr(self._client, "connection", None):
            yield connection.disconnect()
        if pool := getattr(self._client, "connection_pool", None):
            # The argument is `inuse_connections`, which one pool class of valkey-py names differently.
            yield pool.disconnect(False)

    def _execute_undecoded(self, *command: object) -> Any:
        """Returns bytes even if the client has `decode_responses` set."""
        return self._client.execute_command(*command, NEVER_DECODE=True)


async def _read_page(scan: Any) -> list[Any]:
    names = []
    async for name in scan:
        names.append(name)
        if len(names) == PAGE_SIZE:
            break
    return names
