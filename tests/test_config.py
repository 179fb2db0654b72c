"""Loading, merging and validation of the settings."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from headctl.cli import app
from headctl.config.client import load_endpoint
from headctl.config.sources import load_config
from headctl.errors import ConfigError

CANONICAL_CONFIG_TEXT = (
    "camera: 0\nservos: maestro:COM3\n\ntarget: color:red  # a ball\nfollow:\n  aim: [0.5, 0.3]\n"
)


@pytest.fixture
def config_loader(tmp_path):
    def load_config_content(content, **flags):
        path = tmp_path / "my config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path, **flags)

    return load_config_content


def test_example_config_file_matches_defaults():
    assert load_config(Path(__file__).parents[1] / "config.yaml") == load_config()


def test_flags_override_environment_and_environment_overrides_file(config_loader, monkeypatch):
    monkeypatch.setenv("HEADCTL_PORT", "2")
    monkeypatch.setenv("HEADCTL_HOST", "localhost")
    monkeypatch.setenv("HEADCTL_FOLLOW__STYLE", "smooth")
    monkeypatch.setenv("HEADCTL_FOLLOW__HOME_DEG", "[1, 2]")
    config = config_loader("port: 1\nhost: '::1'\nfollow: {style: tight, dead_zone_px: 9}", port=3)
    assert (config.port, config.host) == (3, "localhost")
    assert config.follow.style == "smooth"
    assert config.follow.dead_zone_px == 9
    assert config.follow.home_deg == (1, 2)


def test_default_target_depends_on_camera():
    assert load_config().target_name == "color:red"
    assert load_config(camera="0").target_name == "face"


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_CONFIG_TEXT.encode("utf-8-sig"),
        CANONICAL_CONFIG_TEXT.replace("\n", "\r\n").encode("utf-16"),
        "\n\n"
        + CANONICAL_CONFIG_TEXT.replace("maestro", "Maestro").replace("color:red", "Colour:RED")
        + "\ncapture:\n",
        f"# caméra – 5°\n{CANONICAL_CONFIG_TEXT}".encode("cp1252"),
        f"# камера\n{CANONICAL_CONFIG_TEXT}".encode("cp1251"),
        CANONICAL_CONFIG_TEXT.replace("\n", "\t\n")
        .replace("  ", "\t")
        .replace("camera: ", "camera:\t"),
        f"{CANONICAL_CONFIG_TEXT}token:  # none yet\n# token: #abc",
    ],
    ids=[
        "bom",
        "utf-16 with crlf",
        "mixed case",
        "windows-1252",
        "windows-1251",
        "tabs",
        "no token",
    ],
)
def test_encoding_whitespace_and_case_do_not_change_config(config_loader, content):
    assert config_loader(content) == config_loader(CANONICAL_CONFIG_TEXT)
    assert config_loader(content).servos == "maestro:COM3"


@pytest.mark.parametrize("content", ["", "# nothing\n", b"\xef\xbb\xbf"])
def test_empty_file_loads_defaults(config_loader, content):
    assert config_loader(content) == load_config()


@pytest.mark.parametrize(
    ("content", "expected_pattern"),
    [
        ("camra: 0", "camra: unknown key"),
        ("camra:", "camra: unknown key"),
        ("follow: {stile: tight}", "follow.stile"),
        ("follow: {top_speed_deg_s: .nan}", "top_speed_deg_s"),
        ("follow: {pan_limits_deg: [50, 60]}", "pan_limits_deg"),
        ("follow: {home_deg: [0, 50]}", "home_deg"),
        ("port: 70000", "port"),
        ("port: 1\nport: 2", "line 2.*duplicate"),
        ("target: color:octarine", "octarine"),
        ("target: aruco:50", "0 to 49"),
        ("camera: nowhere.mp4", "nowhere.mp4"),
        ("servos: maestro:/dev/ttyACM0", "simulated camera"),
        ("camera: 0\nservos: maestro", "maestro:PORT"),
        ("camera: 0\nservos: maestro:x\nwiring: {channels: [1, 1]}", "channels"),
        ("camera: 0\nservos: maestro:x\nwiring: {channels: []}", "channels"),
        ("camera: 0\nservos: maestro:x\nwiring: {channels: [0, 1, 2]}", "channels"),
        ("camera: 0\nservos: maestro:x\nwiring: {centre: [1500]}", "one entry for each"),
        ("sim: {zoom: 1}", "sim.zoom"),
        ("camera: 0\nservos: maestro:x\nwiring: {limits: [[0, 2000], [1000, 2000]]}", "limits"),
        ("camera: ~clip.mp4", "~clip.mp4"),
        ("port: 2024-13-45", "config.yaml"),
        ("follow: {aim: 0.5}", "square brackets"),
        ("- a list", "key: value"),
        ("token: #abc", "quotes"),
        ("token: &abc", "quotes"),
        ("token: *abc", "quotes"),
        ("camera: rtsp://me:a#b@cam/live", "percent-encoding"),
        ("camera: http://me:a/b@cam/live", "percent-encoding"),
        pytest.param(
            "a0: &a0 {x: 1}\n"
            + "".join(
                f"a{depth + 1}: &a{depth + 1} {{<<: [{f'*a{depth}, ' * 9}]}}\n"
                for depth in range(11)
            ),
            "aliases",
            id="nested merge keys",
        ),
        pytest.param("#" * 70000, "limit", id="oversized file"),
    ],
)
def test_invalid_setting_raises_error_that_names_cause(config_loader, content, expected_pattern):
    with pytest.raises(ConfigError, match=expected_pattern):
        config_loader(content)


def test_bus_servo_default_limits_follow_centre(config_loader):
    wiring = config_loader(
        "{camera: 0, servos: 'feetech:x', wiring: {centre: [1000, 300]}}"
    ).resolved_wiring
    assert wiring.limits == ((488, 1512), (0, 812))


def test_invalid_setting_exits_with_code_2():
    result = CliRunner().invoke(app, ["run", "--target", "teapot"])
    assert result.exit_code == 2
    assert "teapot" in result.stderr


@pytest.mark.parametrize(
    "content",
    [
        "camera: ftp://me:hunter2@cam",
        "camera: me:hunter2@cam/live",
        "camera: rtsp:/me:hunter2@cam",
        "camera: rtsp://me:hunter2/x@cam",
        "camera rtsp://me:hunter2@cam: 1",
        "servos: rtsp://me:hunter2@cam",
        "token: *hunter2",
        "token: !hunter2 x",
        "token: !!int hunter2",
        "{token:hunter2}",
        "camera: 'rtsp://me:hunter2@cam",
        "camera: rtsp://me:hunter2@cam\ncamera: rtsp://me:hunter2@cam",
    ],
)
def test_config_error_omits_password(config_loader, content):
    with pytest.raises(ConfigError) as exception_info:
        config_loader(content)
    assert "hunter2" not in str(exception_info.value)


@pytest.mark.parametrize("extra_fields", ["", ", centre: [1400], limits: [[1200, 1700]]"])
def test_single_channel_configures_single_joint(config_loader, extra_fields):
    wiring = config_loader(
        f"{{camera: 0, servos: 'maestro:x', wiring: {{channels: [0]{extra_fields}}}}}"
    ).resolved_wiring
    assert wiring.channels == (0,)
    assert wiring.limits[0] == ((1200, 1700) if extra_fields else (1000, 2000))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["caméra", "Jörg", "año€", "£"])
def test_non_ascii_value_is_decoded_in_each_encoding(config_loader, encoding, name):
    assert config_loader(f"models: {name}\n".encode(encoding)).models == Path(name)


@pytest.mark.parametrize(
    "flags",
    [
        {"target": "rtsp://user:hunter2@camera/live"},
        {"target": "object:http://user:hunter2@camera"},
        {"target": "color:user:hunter2@camera"},
        {"camera": "rtsp://user:1234#hunter2@camera/live"},
        {"camera": "rtsp://user:1234/hunter2@camera/live"},
        {"camera": "http://user:1234?hunter2=@camera/live"},
        {"camera": "rtsp://user:p@ss/hunter2@camera/live"},
        {"mqtt": {"url": "mqtt://user:1234#hunter2@broker"}},
        {"mqtt": {"url": "mqtt://user:1234/a=hunter2@broker"}},
    ],
)
def test_misplaced_or_unencoded_url_is_rejected_without_password(flags):
    with pytest.raises(ConfigError, match="URL") as exception_info:
        load_config(**flags)
    assert "hunter2" not in str(exception_info.value)


@pytest.mark.parametrize(
    "url", ["http://camera:88/video?user=me@example.org", "rtsp://192.0.2.1:554/live@1"]
)
def test_at_sign_in_url_path_is_accepted(url):
    assert load_config(camera=url).camera == url


def test_mqtt_name_is_normalised_and_rejects_wildcards():
    assert load_config(mqtt={"name": "Ku\u0308che"}).mqtt.name == "Küche"
    with pytest.raises(ConfigError, match="none of / "):
        load_config(mqtt={"name": "hall/#"})


@pytest.mark.parametrize(
    ("file_text", "variables", "flags"),
    [
        ("", {}, {}),
        ("port: 1\nhost: '::1'\ntoken: abc", {}, {}),
        ("port: 1\nhost: a", {"HEADCTL_PORT": "2", "headctl_host": "b"}, {"port": 3, "host": None}),
        ("port: 1\nhost:", {"HEADCTL_PORT": "", "HEADCTL_TOKEN": "123"}, {}),
        ("port: 80.0\nhost: caméra", {}, {}),
        ("port: true", {}, {}),
        ("", {"HEADCTL_PORT": " 81 "}, {}),
        ("", {"HEADCTL_PORT": "65536"}, {}),
        ("", {"HEADCTL_PORT": "http"}, {}),
        ("", {"HEADCTL_TOKEN": "two words"}, {}),
        ("token: 123", {}, {}),
        ("host: 5\nport: -1", {}, {}),
        ("", {}, {"host": ""}),
    ],
)
def test_client_settings_match_the_servers(tmp_path, monkeypatch, file_text, variables, flags):
    path = tmp_path / "config.yaml"
    path.write_text(file_text, encoding="utf-8")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    def load_server_values(path, **flags):
        config = load_config(path, **flags)
        return config.host, config.port, config.token and config.token.get_secret_value()

    def get_values_or_error(load_values):
        try:
            return load_values(path, **flags)
        except ConfigError as error:
            return str(error)

    assert get_values_or_error(load_endpoint) == get_values_or_error(load_server_values)
