import threading
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import pytest

from headctl.bench.harness.rig import make_rig
from headctl.commands.run import attach_baseline
from headctl.config.sources import load_config
from headctl.runtime.factory import Application, make_store
from headctl.service.app import create_app
from headctl.service.context import ServiceContext
from headctl.service.server import create_listening_socket, run_http_server
from sim.specs import draw_head


@dataclass(frozen=True)
class RunningServer:
    client: httpx.Client  # its base URL ends in /v1
    address: str  # host:port
    application: Application
    context: ServiceContext

    def get_status(self):
        return self.client.get("/status").json()

    def get_health_code(self):
        return httpx.get(f"http://{self.address}/healthz", trust_env=False).status_code

    def is_on_target(self, tolerance_px=8):
        status = self.get_status()
        error_px = status["error_px"]
        return status["mode"] == "tracking" and error_px is not None and error_px < tolerance_px


@pytest.fixture(scope="session")
def learned_model():
    rig = make_rig(draw_head("hobby", 0), lambda time_s: (5, 3))
    return rig.run_until(9).controller.head_model


@pytest.fixture
def server_factory(learned_model):
    """Return a context manager that runs the real server on loopback, with the simulated head."""

    @contextmanager
    def start_server(token=None, has_saved_model=True, **settings):
        config = load_config(**{"sim": {"motion": "still"}, **settings})
        shutdown_event = threading.Event()
        if has_saved_model:
            make_store(config).save(learned_model)
        application = Application(config)
        attach_baseline(application)
        app = create_app(application, token, ["robot.example"], shutdown_event)
        with (
            create_listening_socket("127.0.0.1", 0) as listener,
            application.loop,
            run_http_server(app, listener),
        ):
            address = f"127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(
                base_url=f"http://{address}/v1", trust_env=False, timeout=30
            ) as client:
                yield RunningServer(client, address, application, app.state.context)
            shutdown_event.set()

    return start_server


@pytest.fixture
def server(server_factory):
    with server_factory() as running_server:
        yield running_server
