"""Handing jobs to joblib, so that none outlives the call that started it."""

import threading
from collections.abc import Callable, Mapping

import joblib

# Threads start at once, but share Python's lock for each run's set-up. Processes take seconds to import torch.
_MOST_THREADS = 4


class Abandoned(Exception):
    """Ends a run whose study has ended."""


class Stop(threading.Event):
    """Tells the threads that nobody waits for them. joblib kills a process, but cannot kill a thread."""

    def __reduce__(self) -> tuple[type[Stop], tuple[()]]:
        return Stop, ()

    def check(self) -> None:
        if self.is_set():
            raise Abandoned


class Workers:
    def __init__(self, n_jobs: int, suits_threads: bool) -> None:
        self._n_jobs = n_jobs
        self._prefer = "threads" if suits_threads and joblib.effective_n_jobs(n_jobs) <= _MOST_THREADS else None

    def map[T](
        self, work: Callable[..., T], jobs: Mapping[int, tuple[object, ...]], take: Callable[[int, T], None]
    ) -> None:
        """Call `work(*job, stop)` for each job, and `take` here with its number and its result, as they come."""
        if not jobs:
            return
        stop, results = Stop(), None
        parallel = joblib.Parallel(self._n_jobs, return_as="generator_unordered", prefer=self._prefer)
        try:
            results = parallel(joblib.delayed(_numbered)(number, work, *job, stop) for number, job in jobs.items())
            for number, result in results:
                take(number, result)
        except BaseException as error:
            stop.set()
            if results is not None:
                results.throw(error)  # a traceback would keep it alive, and it would go on handing out jobs
            raise


def _numbered[T](number: int, work: Callable[..., T], *job: object) -> tuple[int, T]:
    return number, work(*job)
