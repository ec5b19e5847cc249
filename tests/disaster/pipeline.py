"""One region of a trade-matching pipeline.

Each stage saves a trade in PostgreSQL, which is replicated to the other region, and forwards it through a
Redis stream, which is not. So a disaster loses the trades in flight between two stages, which the tables identify.
"""

import itertools
import json
import threading

import psycopg
import redis

import yanagi
from yanagi.recovery import RegionGate, reconcile, replay
from yanagi.stores import PostgresStore

SUCCESSORS = {
    "inbound": ["ingress"],
    "ingress": ["matching", "egress"],
    "matching": ["egress"],
    "egress": ["outbound"],
    "outbound": [],
}


def get_next_stage(stage, trade):
    """An invalid trade skips matching."""
    return SUCCESSORS[stage][0 if trade["quantity"] > 0 else -1]


def create_tables(db):
    PostgresStore(db).create_table()
    for stage in SUCCESSORS:
        # No unique constraint: only idempotency keeps a trade from being saved twice.
        db.execute(f"CREATE TABLE {stage} (id text, trade jsonb, saved_at timestamptz DEFAULT clock_timestamp())")


class Region:
    def __init__(self, database_url, redis_url, deliver):
        self.database_url = database_url
        self.streams = redis.from_url(redis_url)
        self.deliver = deliver
        self.policy = yanagi.Policy(name="streams", preset="batch")
        self.consumers = []
        self.stopping = threading.Event()

    def run_forever(self, read_control, **options):
        self.gate = RegionGate(read_control, on_active=self.start_consumers, on_standby=self.stop_consumers, **options)
        with self.gate:
            threading.Event().wait()

    def start_consumers(self):
        self.recover_stages()
        self.stopping.clear()
        self.consumers = [threading.Thread(target=self.consume_stream, args=[stage]) for stage in SUCCESSORS]
        for consumer in self.consumers:
            consumer.start()

    def stop_consumers(self):
        self.stopping.set()
        for consumer in self.consumers:
            consumer.join()

    def consume_stream(self, stage):
        with psycopg.connect(self.database_url, autocommit=True) as db:
            once = yanagi.Idempotency(stage, store=PostgresStore(db))
            while not self.stopping.is_set():
                for _, [(entry, fields)] in self.streams.xread({stage: 0}, count=1, block=100):
                    self.handle_trade(stage, json.loads(fields[b"trade"]), once, db)
                    self.streams.xdel(stage, entry)

    def handle_trade(self, stage, trade, once, db):
        def save_trade():
            db.execute(f"INSERT INTO {stage} VALUES (%s, %s)", [trade["id"], json.dumps(trade)])
            if stage == "outbound":
                # This effect is outside the transaction, so the counterparty gets a key to deduplicate by.
                self.deliver(trade, yanagi.idempotency.current_run().stable_key)

        once.run(trade["id"], save_trade, payload=trade, transaction=db)
        # Forward duplicates too, since the first copy may have been lost after the commit.
        if SUCCESSORS[stage]:
            self.forward_trade(stage, trade)

    def forward_trade(self, stage, trade):
        self.streams.xadd(get_next_stage(stage, trade), {"trade": json.dumps(trade)})

    def recover_stages(self):
        """Replays the trades that each stage saved and no successor did. Returns the count for each stage."""
        with psycopg.connect(self.database_url) as db:
            [cutoff] = db.execute("SELECT now()").fetchone()
            return {stage: self.recover_stage(db, stage, cutoff) for stage in SUCCESSORS if SUCCESSORS[stage]}

    def recover_stage(self, db, stage, cutoff):
        def stream_rows(table):
            return db.cursor().stream(f"SELECT id, saved_at FROM {table}")

        def resend_trade(trade_id):
            [trade] = db.execute(f"SELECT trade FROM {stage} WHERE id = %s", [trade_id]).fetchone()
            self.forward_trade(stage, trade)

        missing = reconcile(stream_rows(stage), *map(stream_rows, SUCCESSORS[stage]), before=cutoff)
        # A long replay must stop when this region's lease expires.
        missing = itertools.takewhile(lambda _: self.gate.active, missing)
        return replay(missing, resend_trade, policy=self.policy, on=redis.ConnectionError)
