"""Logging, signal handling and the live status line."""

import logging
import signal
import sys
import threading
from contextlib import suppress

from rich.console import Console
from rich.live import Live
from rich.logging import RichHandler
from rich.text import Text

from headctl.commands.client import format_status_summary
from headctl.runtime.factory import Application

STATUS_POLL_RATE_HZ = 10
STATUS_LOG_INTERVAL_S = 60

console = Console(stderr=True, markup=False, highlight=False)
log = logging.getLogger("headctl")


def start_logging() -> None:
    handler: logging.Handler = logging.StreamHandler()
    if console.is_terminal:
        handler = RichHandler(console=console, show_path=False, show_level=False, show_time=False)
    logging.basicConfig(format="%(message)s", handlers=[handler])
    log.setLevel(logging.INFO)


def install_signal_handlers() -> threading.Event:
    """Return an event that is set by SIGINT, SIGTERM, and SIGHUP (SIGBREAK on Windows).

    If SIGHUP is ignored, as under `nohup`, it stays ignored.
    """
    shutdown_event = threading.Event()
    signal_numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform == "win32":
        signal_numbers.append(signal.SIGBREAK)
    elif signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal_numbers.append(signal.SIGHUP)
    for signal_number in signal_numbers:
        signal.signal(signal_number, lambda *_: shutdown_event.set())
    return shutdown_event


def format_status_line(application: Application) -> str:
    snapshot = application.loop.snapshot
    report = snapshot.report
    progress_text = f" {report.progress:.0%}" if 0 < report.progress < 1 else ""
    error_text = "" if report.error_px is None else f", error {report.error_px:.0f} px"
    application_warnings = [warning.text for warning in application.warnings]
    messages = "; ".join((report.reason, *snapshot.warnings, *application_warnings))
    summary = format_status_summary(application.target, *report.pose_deg, snapshot.fps)
    return f"{report.mode}{progress_text}{error_text}: {messages} {summary}"


def show_status(application: Application, shutdown_event: threading.Event) -> None:
    """Display the status until `shutdown_event` is set or the loop fails.

    A terminal gets one line that is updated in place. Any other stream gets a log line on each
    change of state, and every `STATUS_LOG_INTERVAL_S`.
    """
    loop = application.loop
    polls_per_log_line = STATUS_POLL_RATE_HZ * STATUS_LOG_INTERVAL_S
    previous_state = None
    poll_count = 0
    # Writing to a closed terminal raises OSError, which ends the run as SIGHUP does.
    with suppress(OSError), Live(console=console, auto_refresh=False, transient=True) as display:
        while not (shutdown_event.wait(1 / STATUS_POLL_RATE_HZ) or loop.snapshot.failure):
            poll_count += 1
            snapshot = loop.snapshot
            report = snapshot.report
            state = (report.mode, report.reason, snapshot.warnings, application.warnings)
            if console.is_terminal:
                display.update(Text(format_status_line(application)), refresh=True)
            elif state != previous_state or poll_count % polls_per_log_line == 0:
                log.info("%s", format_status_line(application))
            previous_state = state
