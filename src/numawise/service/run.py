import asyncio
import logging
import signal
import sys
from collections.abc import Awaitable, Callable

from numawise.model.errors import InputError
from numawise.service.caches import forget_in_turn
from numawise.service.garbage import collect_promptly, set_aside
from numawise.service.logs import log_as_json

log = logging.getLogger(__name__)


def run_service(name: str, main: Callable[[], Awaitable[None]]) -> None:
    """Run `main` until it returns, or until SIGTERM or SIGINT cancels it.

    An InputError is passed on, also from a task group. Any other failure is logged: exit 1.
    """
    log_as_json(name)
    set_aside()
    collect_promptly()
    try:
        with asyncio.Runner(loop_factory=_new_loop) as runner:
            runner.run(_until_signal(main))
    except Exception as error:
        if bad_input := input_error(error):
            raise bad_input from None
        log.exception("failed")
        sys.exit(1)
    log.info("stopped")


def input_error(error: BaseException) -> InputError | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(input_error, error.exceptions)), None)
    return error if isinstance(error, InputError) else None


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def on_signal(number: signal.Signals, act: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    try:
        loop.add_signal_handler(number, act)
    except NotImplementedError:  # Windows
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(act))


async def _until_signal(main: Callable[[], Awaitable[None]]) -> None:
    task = asyncio.ensure_future(main())
    signalled = False

    def stop() -> None:
        nonlocal signalled
        signalled = True
        task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        on_signal(number, stop)
    forgetting = asyncio.create_task(forget_in_turn())
    try:
        await task
    except asyncio.CancelledError:
        if not signalled:
            raise
    finally:
        forgetting.cancel()
