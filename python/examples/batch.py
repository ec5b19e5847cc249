"""Sends 500 jobs to a service that accepts 20 concurrently and throttles the rest. It runs on a virtual clock."""

import asyncio

import yanagi

clock = yanagi.testing.VirtualClock()
service = yanagi.Policy(preset="batch", clock=clock, seed=1)
active_jobs = 0


class Throttled(Exception):
    pass


def classify_attempt(result_or_error: object) -> yanagi.Report | None:
    return yanagi.Report("throttled", "5s") if isinstance(result_or_error, Throttled) else None


@service.protect(classify=classify_attempt)
async def submit_job(job: int) -> int:
    global active_jobs
    if active_jobs == 20:
        raise Throttled
    active_jobs += 1
    await clock.asleep(40)
    active_jobs -= 1
    return job


async def main() -> None:
    results = await asyncio.gather(*map(submit_job, range(500)))
    print(f"{len(results)} jobs done in {clock.now() / 60:.0f} minutes, with {service.stats()['attempts']} attempts")


asyncio.run(main())
