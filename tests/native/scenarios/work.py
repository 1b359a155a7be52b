"""Programs that submit work in every way that the gate must see."""

import ctypes
import itertools
import threading
import time

from tests.native.scenarios.client import GLOBAL, MIB, call, cu, error_of, kernel, launch, new_stream, start

ARGUMENTS = ((2000,), (ctypes.c_uint,))
Error = cu.CUresult


def _extended(spin):
    config = cu.CUlaunchConfig()
    config.gridDimX = config.gridDimY = config.gridDimZ = config.blockDimX = config.blockDimY = (
        config.blockDimZ
    ) = 1
    return lambda: call(cu.cuLaunchKernelEx, config, spin, ARGUMENTS, 0)


def _copy(_):
    source, target = (call(cu.cuMemAlloc, 200 * MIB) for _ in range(2))
    return lambda: call(cu.cuMemcpyDtoDAsync, target, source, 200 * MIB, 0)


def _fill(_):
    target = call(cu.cuMemAlloc, 200 * MIB)
    return lambda: call(cu.cuMemsetD8, target, 0, 200 * MIB)


FORMS = {
    "extended": _extended,
    "cooperative": lambda spin: (
        lambda: call(cu.cuLaunchCooperativeKernel, spin, 1, 1, 1, 1, 1, 1, 0, 0, ARGUMENTS)
    ),
    "copy": _copy,
    "fill": _fill,
    "per_thread": lambda spin: lambda: launch(spin, 2000),
}


def submit_for_ever(form):
    start()
    submit = FORMS[form](kernel())
    submit()
    print("ready", flush=True)
    while True:
        submit()


def capture_while_throttled(rounds):
    """Another thread keeps the gate opening and closing, and each capture spans several of its turns."""
    context, spin, done = start(), kernel(), threading.Event()

    def keep_busy():
        call(cu.cuCtxSetCurrent, context)
        stream = new_stream()
        while not done.is_set():
            launch(spin, 500, stream)

    neighbour = threading.Thread(target=keep_busy)
    neighbour.start()
    try:
        for stream in itertools.islice(itertools.cycle([new_stream(), call(cu.cuStreamCreate, 0)]), rounds):
            launch(spin, 1000, stream)
            call(cu.cuStreamBeginCapture, stream, GLOBAL)
            for _ in range(10):
                launch(spin, 100, stream)
                time.sleep(0.003)
            graph = call(cu.cuStreamEndCapture, stream)
            assert call(cu.cuGraphGetNodes, graph, 0)[1] == 10
            call(cu.cuGraphLaunch, call(cu.cuGraphInstantiate, graph, 0), stream)
    finally:
        done.set()
        neighbour.join()


def capture_rules_are_enforced():
    context, spin = start(), kernel()
    stream, event = call(cu.cuStreamCreate, 0), call(cu.cuEventCreate, 0)

    def from_another_thread():
        errors = []
        thread = threading.Thread(
            target=lambda: (cu.cuCtxSetCurrent(context), errors.append(cu.cuMemAlloc(MIB)[0]))
        )
        thread.start(), thread.join()
        return errors

    unsupported = Error.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
    offences = [
        (cu.cuCtxSynchronize, unsupported),
        (lambda: cu.cuCtxRecordEvent(context, event), unsupported),
        (lambda: cu.cuStreamQuery(stream), unsupported),
        (from_another_thread, unsupported),
        (lambda: [error_of(launch, spin, 1, 0)], Error.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT),
        (
            lambda: (cu.cuEventRecord(event, stream), cu.cuEventQuery(event))[1],
            Error.CUDA_ERROR_CAPTURED_EVENT,
        ),
    ]
    for offend, error in offences:
        call(cu.cuStreamBeginCapture, stream, GLOBAL)
        assert offend()[0] == error
        assert cu.cuStreamEndCapture(stream)[0] == Error.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED


def rank(steps):
    start()
    spin, meet = kernel(), kernel("meet")
    print("ready", flush=True)
    for _ in range(steps):
        launch(spin, 2000)
        launch(meet)
        call(cu.cuCtxSynchronize)


def rank_for_ever(collectives):
    """A step has 2 ms of work before each of its collectives."""
    start()
    spin, meet = kernel(), kernel("meet")
    print("ready", flush=True)
    while True:
        for _ in range(collectives):
            launch(spin, 2000)
            launch(meet)
        call(cu.cuCtxSynchronize)
        print(time.monotonic(), flush=True)


def eager_for_ever(kernel_us, every_us):
    start()
    spin, stream, due = kernel(), new_stream(), 0
    print("ready", flush=True)
    while True:
        while (now := time.monotonic()) < due:
            pass
        due = now + every_us / 1e6
        launch(spin, kernel_us, stream)


def both_ranks_from_one_thread():
    """The first GPU's queue cannot move until this thread has got past its launches to the second GPU's."""
    contexts = []
    for device in (0, 1):
        contexts.append(start(device))
        launch(kernel("meet"))
        for _ in range(6):
            launch(kernel(), 100)
    for context in contexts:
        call(cu.cuCtxSetCurrent, context)
        call(cu.cuCtxSynchronize)


def queue_is_about_a_thousand_deep():
    start()
    spin, first, last = kernel(), call(cu.cuEventCreate, 0), call(cu.cuEventCreate, 0)
    call(cu.cuEventRecord, first, 0)
    launch(spin, 2_000_000)
    call(cu.cuEventRecord, last, 0)
    for _ in range(1000):
        launch(spin, 1)
    assert cu.cuEventQuery(last)[0] == Error.CUDA_ERROR_NOT_READY
    for _ in range(100):
        launch(spin, 1)
    assert call(cu.cuEventElapsedTime, first, last) >= 2000


def data_survives_a_round_trip():
    start()
    address, back = call(cu.cuMemAlloc, 8), bytearray(8)
    call(cu.cuMemcpyHtoD, address, b"gpuslice", 8)
    call(cu.cuMemsetD8, address, ord("G"), 3)
    call(cu.cuMemcpyDtoH, back, address, 8)
    assert back == b"GGGslice"


def a_passing_release_does_not_wait_for_the_device():
    start()
    launch(kernel("meet"))  # no other process comes
    for _ in range(20):
        call(cu.cuDevicePrimaryCtxRetain, 0)
        time.sleep(0.005)
        call(cu.cuDevicePrimaryCtxRelease, 0)


def submit_after(prelude):
    start()
    spin = kernel()
    if prelude == "tiny kernels":
        for _ in range(100):
            launch(spin, 10)
    elif prelude == "an abandoned capture":
        context = call(cu.cuCtxCreate, None, 0, 0)
        call(cu.cuStreamBeginCapture, new_stream(), cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        call(cu.cuCtxDestroy, context)
    else:
        call(cu.cuDevicePrimaryCtxReset, 0)
        start()
    print("ready", flush=True)
    while True:
        launch(spin, 20_000)
