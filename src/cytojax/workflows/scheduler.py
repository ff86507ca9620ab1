"""Measure a study's samples concurrently on the local devices, isolating the failure of each."""

import collections
import math
import os
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from cytojax.errors import InputError
from cytojax.workflows.samples import OpenSample, SampleFailure

# Two samples up to this size may share a device, so that one is read while the other is computed.
_MAX_CONCURRENT_SAMPLE_PIXELS = 2**24


def measure_samples[T](
    samples: Iterable[OpenSample | SampleFailure], measure: Callable[[OpenSample], T], memory_advice: str
) -> Iterator[T | SampleFailure]:
    """Call `measure` on each sample, in a thread whose default device is a free one.

    Args:
        samples: The samples, which are consumed only as devices become free. Failures are passed through.
        measure: Measures one sample.
        memory_advice: What the user can do about a sample that exhausts the memory.

    Yields:
        Each result or failure, in the order of `samples`.
    """
    devices = jax.local_devices()
    is_cpu = devices[0].platform == "cpu"
    if is_cpu:
        devices = devices[: os.cpu_count()]
    has_shared_memory = is_cpu or len(devices) == 1
    worker_devices = devices * 2 if len(devices) == 1 else devices
    free_devices: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for device in worker_devices:
        free_devices.put(device)

    def measure_on_free_device(opened: OpenSample) -> T | SampleFailure:
        device = free_devices.get()
        try:
            # The default device is part of jit's cache key, so naming the first one would compile programs again.
            with jax.default_device(None if device is devices[0] else device):
                return measure(opened)
        except InputError as error:
            return SampleFailure(opened.name, str(error))
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
                raise
            return SampleFailure(opened.name, f"the memory ran out; {memory_advice}")
        finally:
            free_devices.put(device)

    pending: collections.deque[Future[T | SampleFailure]] = collections.deque()

    def wait_for_pending(max_pending_count: int) -> Iterator[T | SampleFailure]:
        while len(pending) > max_pending_count:
            yield pending.popleft().result()

    with ThreadPoolExecutor(len(worker_devices)) as pool:
        for item in samples:
            if isinstance(item, SampleFailure):
                yield from wait_for_pending(0)
                yield item
            elif has_shared_memory and math.prod(item.sample.shape) > _MAX_CONCURRENT_SAMPLE_PIXELS:
                yield from wait_for_pending(0)
                yield measure_on_free_device(item)  # In this thread, where an interrupt stops it at once.
            else:
                yield from wait_for_pending(len(worker_devices) - 1)
                pending.append(pool.submit(measure_on_free_device, item))
        yield from wait_for_pending(0)
