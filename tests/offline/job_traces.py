"""Seeded traces of jobs, and a model of the queueing policies that shares no code with berth."""

import random
from typing import NamedTuple

SIZE = 32  # Of the machine.


class Job(NamedTuple):
    id: str
    submit: int
    run: int
    size: int
    limit: int = 100_000
    user: str = "1"


def random_jobs(seed, count=120, sizes=(1, 2, 3, 8, 12, 16, 32)):
    """Times are coarse, so that many ends and arrivals fall on one instant."""
    draw, at, jobs = random.Random(seed), 0, []
    for number in range(1, count + 1):
        at += 50 * draw.choice((0, 0, 1, 2, 5, 9))
        run = 50 * draw.choice((1, 1, 2, 5, 10, 20))
        limit = run * draw.choice((1, 2, 5))
        jobs.append(Job(str(number), at, run, draw.choice(sizes), limit, str(draw.randrange(4))))
    return jobs


def as_swf(jobs, size=SIZE):
    lines = (
        f"{e.id} {e.submit} 0 {e.run} {e.size} -1 -1 {e.size} {e.limit} -1 1 {e.user} 1" + " -1" * 5
        for e in jobs
    )
    return "\n".join([f"; MaxProcs: {size}", *lines, ""])


def as_csv(jobs, pool="a"):
    lines = (f"{e.id},{e.user},{pool},{e.size},1,COMPLETED,{e.submit},{e.run}" for e in jobs)
    return "\n".join(["job_id,user,vc,gpu_num,cpu_num,state,submit_time,duration", *lines, ""])


def starts(jobs, policy, size=SIZE):
    """By id, on a machine that only counts."""
    began, waiting, running, coming = {}, [], [], list(jobs)
    while coming or waiting:
        now = min([began[e.id] + e.run for e in running] + [e.submit for e in coming[:1]])
        running = [e for e in running if began[e.id] + e.run > now]
        while coming and coming[0].submit == now:
            waiting.append(coming.pop(0))
        reserved_at = None
        for job in list(waiting):
            free = size - sum(e.size for e in running)
            if job.size > free:
                if policy == "fifo":
                    break
                if policy == "easy" and reserved_at is None:
                    ends = [(began[e.id] + e.limit, e.size) for e in running]
                    room = {at: free + sum(n for end, n in ends if end <= at) for at, _ in ends}
                    reserved_at = min(at for at in room if room[at] >= job.size)
                    spare = room[reserved_at] - job.size
                continue
            if reserved_at is not None and now + job.limit > reserved_at:
                if job.size > spare:
                    continue
                spare -= job.size
            began[job.id] = now
            running.append(job)
            waiting.remove(job)
    return began
