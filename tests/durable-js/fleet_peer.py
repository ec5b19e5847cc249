"""Uses up the quota of one limit key at one origin, as a Python process of the fleet. Usage: REDIS_URL NAME"""

import sys

import redis

import yanagi
from yanagi.stores import RedisStore

store = RedisStore(redis.Redis.from_url(sys.argv[1]))
policy = yanagi.Policy(name=sys.argv[2], rate={"limit": 1, "per": "1h"}, store=store, store_timeout="1min")
origin = policy.for_origin("HTTPS://Stock.invalid:443/items")
origin.run(lambda: None, on=OSError, limit_key="caf\u00e9")
