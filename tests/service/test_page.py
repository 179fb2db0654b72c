"""The web page, in headless Chromium."""

import asyncio
import re
import shutil
import threading
from functools import partial

import pytest
from playwright.sync_api import expect, sync_playwright

from headctl.bench.harness.processes import wait_until

TOKEN = "a+b"

expect.set_options(timeout=40_000)


@pytest.fixture
def chromium_path():
    path = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if not path:
        pytest.skip("needs Chromium on the PATH")
    return path


@pytest.fixture
def server(server_factory):
    """Yield a server that requires a token, which its client sends."""
    with server_factory(token=TOKEN) as running_server:
        running_server.client.headers["Authorization"] = f"Bearer {TOKEN}"
        # Tuning the PID baseline is slow, so it is stubbed except in its own test.
        running_server.context.get_pid_errors_px = list
        yield running_server


@pytest.fixture
def page(chromium_path, server):
    """Yield the page while it shows tracking. A script error or an external request fails."""

    def record_external_request(request):
        if server.address not in request.url:
            errors.append(request.url)

    errors = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium_path).new_context().new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", record_external_request)
        page.goto(f"http://{server.address}/?token={TOKEN}", wait_until="domcontentloaded")
        expect(page.locator("#mode")).to_have_text("tracking")
        wait_for_image(page)
        yield page
        assert not errors


def wait_for_image(page):
    wait_until(lambda: page.evaluate("picture.naturalWidth") == 640)


def has_plotted_line(page, canvas_id):
    """Return True if the canvas has a saturated pixel. Its grid line and label are grey."""
    return page.locator(f"#{canvas_id}").evaluate("""(canvas) => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return data.some((red, index) =>
            index % 4 === 0 && data[index + 3] > 100 && data[index + 1] - red > 60);
    }""")


def wait_for_detection_status(server):
    """Return the next status that has a detection. The detector occasionally drops a frame."""

    def get_status_if_detected():
        status = server.get_status()
        return status if status["sighting"] else None

    return wait_until(get_status_if_detected)


@pytest.mark.slow
def test_page_steers_stops_and_changes_settings(page, server):
    expect(page.locator("#model-summary")).to_contain_text("pixels per degree")
    wait_until(lambda: wait_for_detection_status(server)["error_px"] < 8)
    page.keyboard.press("ArrowRight")
    wait_until(lambda: wait_for_detection_status(server)["sighting"]["x_px"] < 260)
    assert wait_for_detection_status(server)["sighting"]["y_px"] == pytest.approx(240, abs=20)
    bounds = page.locator("#picture").bounding_box()
    page.mouse.click(bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 4)
    wait_until(lambda: wait_for_detection_status(server)["sighting"]["y_px"] > 330)
    page.keyboard.press("Escape")
    expect(page.locator("#mode")).to_have_text("stopped")

    page.click("summary")
    page.select_option("[name=style]", "smooth")
    page.click("text=Apply")
    wait_until(lambda: server.client.get("/settings").json()["style"] == "smooth")
    expect(page.locator("#settings output")).to_have_text("Applied.")
    page.get_by_label("Lowest pan").fill("-20")
    page.click("text=Apply")
    expect(page.locator("#settings output")).to_contain_text("applied. Pan limits (value 2): ")
    expect(page.get_by_label("Highest pan")).to_have_attribute("aria-invalid", "true")
    expect(page.locator("#active-limits")).to_contain_text("pan -45° to 45°")

    page.select_option("[name=kind]", "object")
    page.fill("[name=detail]", "<b>teapot")
    page.click("text=Set target")
    expect(page.locator("#error-banner")).to_contain_text("<b>teapot")


@pytest.mark.slow
def test_simulator_controls_work_in_a_phone_viewport(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for selector in ("#picture", "#jog"):
        assert page.locator(selector).bounding_box()["y"] < 620
    bounds = page.locator("#picture").bounding_box()
    initial_pan_deg = server.get_status()["pose"]["pan_deg"]
    page.mouse.move(bounds["x"] + 170, bounds["y"] + 120)
    page.mouse.down()
    page.mouse.move(bounds["x"] + 250, bounds["y"] + 120, steps=8)
    page.mouse.up()
    # On this head, a positive pan turns the view left.
    wait_until(lambda: server.get_status()["pose"]["pan_deg"] < initial_pan_deg - 8)
    page.check("[name=hidden]")
    expect(page.locator("#mode")).to_have_text("searching")
    server.client.patch("/sim", json={"hidden": False})
    expect(page.locator("[name=hidden]")).not_to_be_checked()
    page.check("[name=turned_over]")
    server.client.patch("/sim", json={"drag": [0.05, 0]})
    expect(page.locator("#model-summary")).to_contain_text("Pan turns the view right")
    page.keyboard.press("ArrowLeft")  # a checkbox has the focus
    expect(page.locator("#mode")).to_have_text("manual")


@pytest.mark.slow
def test_presets_zones_touch_scrolling_and_pid_baseline_work(page, server):
    def dispatch_touch(event_type, touch_points):
        devtools_session.send(
            "Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points}
        )

    server.context.get_pid_errors_px = None  # remove the stub
    page.fill("#new-preset input", "<i>door?")
    page.click("text=Save this pose")
    expect(page.locator("#presets button").first).to_have_text("<i>door?")

    bounds = page.locator("#picture").bounding_box()
    devtools_session = page.context.new_cdp_session(page)
    x = bounds["x"] + 100
    y = bounds["y"] + 250
    dispatch_touch("touchStart", [{"x": x, "y": y}])
    dispatch_touch("touchMove", [{"x": x, "y": y - 60}])
    dispatch_touch("touchMove", [{"x": x, "y": y - 120}])
    dispatch_touch("touchEnd", [])
    wait_until(lambda: page.evaluate("scrollY") > 0)
    expect(page.locator("#rms-errors")).to_contain_text("px against")
    status = server.get_status()
    assert (status["mode"], status["scene"]["moving"]) == ("tracking", True)

    page.click("[value=ignore]")
    page.drag_and_drop(
        "#picture",
        "#picture",
        source_position={"x": 20, "y": 150},
        target_position={"x": 90, "y": 220},
    )
    expect(page.locator("#zone-count")).to_contain_text("1")
    page.locator("#presets button").first.click()
    expect(page.locator("#mode")).to_have_text("manual")


@pytest.mark.slow
def test_page_recovers_from_image_stall_viewer_limit_and_invalid_cookie(page, server):
    context = server.context
    get_latest_jpeg = context.get_latest_jpeg
    stall_event = threading.Event()
    release_event = threading.Event()

    async def get_jpeg_after_one_stall(with_overlay):
        context.get_latest_jpeg = get_latest_jpeg
        stall_event.set()
        await asyncio.to_thread(release_event.wait, 30)
        return await get_latest_jpeg(with_overlay)

    context.get_latest_jpeg = get_jpeg_after_one_stall
    wait_until(stall_event.is_set)
    page.wait_for_timeout(500)
    stalled_image_url = page.evaluate("picture.src")
    wait_until(lambda: page.evaluate("picture.src") != stalled_image_url)
    release_event.set()

    context.viewer_count += 99
    page.reload()
    expect(page.locator("#reason")).to_contain_text("32 viewers")
    context.viewer_count -= 99

    page.context.add_cookies([cookie | {"value": "old"} for cookie in page.context.cookies()])
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#mode")).to_have_text("tracking")
    page.goto(f"http://{server.address}/docs")
    expect(page.get_by_text("PUT /v1/presets/{name}")).to_be_visible()


@pytest.mark.slow
def test_seven_tabs_stay_synchronised_and_can_stop_the_head(page, server):
    client = server.client
    tabs = [page.context.new_page() for _ in range(6)]
    for tab in tabs:
        tab.goto(page.url, wait_until="domcontentloaded")
        wait_for_image(tab)
    page.click("#picture", button="right")
    client.patch("/settings", json={"pan_limits_deg": [-10, 10]})
    page.click("summary")
    expect(page.get_by_label("Highest pan")).to_have_value("10")
    page.select_option("[name=style]", "smooth")
    client.patch("/settings", json={"pan_limits_deg": [-12, 12]})
    page.click("text=Apply")
    expect(tabs[0].locator("#changed")).to_contain_text("style: smooth (in the file: tight)")
    assert client.get("/settings").json()["pan_limits_deg"] == [-12, 12]
    assert server.get_status()["mode"] != "manual"
    tabs[5].keyboard.press("Escape")
    wait_until(lambda: server.get_status()["mode"] == "stopped")
    page.click("#reset-settings")
    wait_until(lambda: client.get("/settings").json()["style"] == "tight")


@pytest.mark.slow
def test_page_reports_a_blocked_server_and_an_undelivered_stop(page, server):
    release_event = threading.Event()
    get_status = server.context.get_status

    def get_status_after_release():
        assert release_event.wait(60), "release_event was not set within 60 s"
        return get_status()

    server.context.get_status = get_status_after_release
    try:
        expect(page.locator("#mode")).to_have_text("offline")
        page.click("#home")
        expect(page.locator("#error-banner")).to_contain_text("does not answer")
        page.click("#stop")
        expect(page.get_by_text("Stop did not arrive")).to_be_visible()
    finally:
        release_event.set()
    expect(page.locator("#mode")).not_to_have_text("offline")
    page.click("#stop")
    expect(page.get_by_text("Stop did not arrive")).to_be_hidden()
    assert server.get_status()["mode"] == "stopped"


def test_page_renders_only_the_latest_status_of_a_backlog(page):
    rendered_statuses = page.evaluate("""async () => {
        const { connectSockets } = await import(new URL("sockets.js", document.scripts[0].src));
        const sockets = [];
        const renderedStatuses = [];
        window.WebSocket = class { constructor() { sockets.push(this); } close() {} };
        connectSockets((status) => renderedStatuses.push(status), () => {});
        for (const data of "123") sockets[0].onmessage({ data });
        await new Promise(requestAnimationFrame);
        return renderedStatuses;
    }""")
    assert rendered_statuses == [3]


@pytest.mark.slow
def test_page_cancels_a_pick_and_practice_keeps_existing_samples(page, server):
    client = server.client
    client.post("/pick", json={"x": 0.5, "y": 0.5})
    page.click("#cancel-pick")
    wait_until(lambda: server.get_status()["picked_id"] is None)
    sample_count = client.get("/gas").json()["samples"]
    with page.expect_response("**/v1/practise") as response:
        page.click("#practise")
    assert response.value.json()["is_model_valid"]
    wait_until(lambda: client.get("/gas").json()["samples"] > sample_count + 20)


def test_without_a_model_arrow_keys_show_an_error_and_joint_buttons_work(page, server):
    server.client.post("/learn")
    server.client.post("/move", json={"pan_deg": 0, "tilt_deg": 0})
    page.keyboard.press("ArrowRight")
    expect(page.locator("#error-banner")).to_contain_text("until learning has finished")
    page.click("text=Tilt +")
    wait_until(lambda: server.get_status()["pose"] == {"pan_deg": 0, "tilt_deg": 3})


@pytest.mark.slow
def test_learning_from_target_is_plotted_and_pauses_the_simulated_target(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    expect(page.locator("#target-learning")).to_contain_text("must hold still")
    page.click("text=Learn from the target")
    expect(page.locator("#reason")).to_contain_text("learning from the distance")
    expect(page.locator("#mean-reward")).to_have_text(re.compile(r"−\d+\.\d px"))
    expect(page.locator("#sample-count")).to_have_text(re.compile(r"^[1-9]\d*$"))
    for canvas_id in ("plot", "reward-plot", "sample-count-plot"):
        wait_until(partial(has_plotted_line, page, canvas_id))
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not server.get_status()["scene"]["moving"]

    page.click("#track")
    expect(page.locator("[name=moving]")).to_be_checked()
    page.click("#stop")
    expect(page.locator("#learn-target")).to_be_disabled()


def test_learning_from_target_is_not_offered_on_a_ptz_camera(chromium_path, server_factory):
    with (
        server_factory(has_saved_model=False, sim={"head": "ptz"}) as server,
        sync_playwright() as playwright,
    ):
        server.context.get_pid_errors_px = list
        page = playwright.chromium.launch(executable_path=chromium_path).new_page()
        page.goto(f"http://{server.address}/", wait_until="domcontentloaded")
        expect(page.locator("#sample-count")).not_to_be_empty()
        expect(page.locator("#learn")).to_be_visible()
        expect(page.locator("#learn-target")).to_be_hidden()
