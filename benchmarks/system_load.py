"""Put a `headctl run` process under load, and read its resource usage. Linux only."""

import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import fmean

import httpx

STREAM_REQUEST = b"GET /v1/stream.mjpg?overlay=true HTTP/1.1\r\nHost: localhost\r\n\r\n"
# A token bucket: the process earns CPU time at a quarter of real time, and can bank up to 10 ms.
THROTTLE_SCRIPT = """
import os, signal, sys, time
pid = int(sys.argv[1])
cpu_clock_id = ~pid << 3 | 2  # as clock_getcpuclockid(3) returns
min_credit_s = -1e9
while True:
    time.sleep(0.002)
    credit_s = time.monotonic() / 4 - time.clock_gettime(cpu_clock_id)
    min_credit_s = max(min_credit_s, credit_s - 0.01)
    os.kill(pid, signal.SIGCONT if credit_s > min_credit_s else signal.SIGSTOP)
"""


def _read_stat_fields(pid):
    """Return the fields of /proc/PID/stat that follow the command name. See proc_pid_stat(5)."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _list_process_tree(pid):
    """Return `pid` and the ids of its descendants."""
    pids = [pid]
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # the process has exited
            if int(_read_stat_fields(path.name)[1]) == pid:
                pids += _list_process_tree(int(path.name))
    return pids


def read_memory_mb(process, field="VmRSS"):
    """Return the sum of `field` over `process` and its descendants."""
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in _list_process_tree(process.pid)]
    return sum(map(int, re.findall(rf"{field}:\s+(\d+)", "".join(statuses)))) / 1024


def read_cpu_time_s(process):
    """Return the user and system time of `process` and its descendants, running or reaped."""
    tick_count = 0
    for pid in _list_process_tree(process.pid):
        tick_count += sum(map(int, _read_stat_fields(pid)[11:15]))  # utime, stime, cutime, cstime
    return tick_count / os.sysconf("SC_CLK_TCK")


def get_status(client):
    return client.get("/v1/status").json()


def has_learned(client):
    status = get_status(client)
    return status["learned"] is not None and status["mode"] != "learning"


def monitor_server(process, client, duration_s):
    """Poll the status each second. Return the CPU fraction, the frame rate and the statuses."""
    initial_cpu_time_s = read_cpu_time_s(process)
    start_s = time.perf_counter()
    statuses = []
    while time.perf_counter() < start_s + duration_s:
        time.sleep(1)
        statuses.append(get_status(client))
    cpu_time_s = read_cpu_time_s(process) - initial_cpu_time_s
    cpu_fraction = cpu_time_s / (time.perf_counter() - start_s)
    return cpu_fraction, fmean(status["fps"] for status in statuses), statuses


def _set_process_affinity(pid, cores):
    for thread_id in os.listdir(f"/proc/{pid}/task"):
        with suppress(ProcessLookupError):  # the thread has exited
            os.sched_setaffinity(int(thread_id), cores)


@contextmanager
def throttle_cpu(process):
    """Limit `process` to a quarter of one core, and move this process to the other cores."""
    throttled_core, *other_cores = os.sched_getaffinity(0)
    _set_process_affinity(process.pid, [throttled_core])
    _set_process_affinity(os.getpid(), other_cores)
    with subprocess.Popen([sys.executable, "-c", THROTTLE_SCRIPT, str(process.pid)]) as throttle:
        try:
            yield
        finally:
            throttle.kill()
            _set_process_affinity(os.getpid(), [throttled_core, *other_cores])


@contextmanager
def generate_http_load(client, viewer_count=10, requests_per_s=100):
    """Run `viewer_count` stream viewers, one viewer that never reads, and a status poller.

    Yield a list that collects the status requests' latencies, in seconds.
    """
    stop_event = threading.Event()
    latencies_s = []

    def open_stream():
        connection = socket.create_connection(("127.0.0.1", client.base_url.port))
        connection.sendall(STREAM_REQUEST)
        return connection

    def read_stream():
        with closing(open_stream()) as connection:
            while not stop_event.is_set() and connection.recv(1 << 20):
                pass

    def poll_status():
        due_s = time.perf_counter()
        with httpx.Client(base_url=client.base_url, trust_env=False) as poll_client:
            while not stop_event.wait(due_s - time.perf_counter()):
                latencies_s.append(poll_client.get("/v1/status").elapsed.total_seconds())
                due_s += 1 / requests_per_s

    poll_thread = threading.Thread(target=poll_status, daemon=True)
    with closing(open_stream()):
        poll_thread.start()
        for _ in range(viewer_count):
            threading.Thread(target=read_stream, daemon=True).start()
        try:
            yield latencies_s
        finally:
            stop_event.set()
            poll_thread.join()
