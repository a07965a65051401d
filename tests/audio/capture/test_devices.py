import pytest

from streamfuse.audio.addresses import redact_secrets
from streamfuse.audio.capture.devices import Device, assign_device_ids, select_device
from streamfuse.audio.live import MicrophoneSpec
from streamfuse.errors import StreamfuseError

NAMES = ["USB Audio (hw:1,0)", "USB PnP (hw:2,0)", "sysdefault", "default"]
DEVICES = [Device(number, name, 2, 48_000, number == 3) for number, name in enumerate(NAMES)]


@pytest.mark.parametrize(("requested", "number"), [(None, 3), ("Default", 3), (" usb pnp ", 1)])
def test_a_device_is_chosen_by_its_name_or_a_part_of_it(requested, number):
    assert select_device(requested, DEVICES).number == number


@pytest.mark.parametrize(
    ("requested", "cause"), [("usb", "more of the name"), ("yeti", "unplugged")]
)
def test_no_device_is_guessed(requested, cause):
    with pytest.raises(StreamfuseError, match=cause) as raised:
        select_device(requested, DEVICES)
    assert NAMES[1] in str(raised.value)


@pytest.mark.parametrize("cards", [(1, 2), (2, 1)])
def test_identical_devices_are_distinguished_by_their_ports_whatever_their_card_numbers(
    tmp_path, cards
):
    ports = ["pci-0000:00:14.0-usb-0:1.2:1.0", "pci-0000:00:14.0-usb-0:1.3:1.0"]
    for port, card in zip(ports, cards, strict=True):
        (tmp_path / port).symlink_to(f"../controlC{card}")
    names = ["USB PnP: Audio (hw:1,0)", "USB PnP: Audio (hw:2,0)", "Yeti", "Yeti"]
    listed = [Device(number, name, 1, 48_000, False) for number, name in enumerate(names, 1)]
    devices = assign_device_ids(listed, tmp_path)
    assert tuple(select_device(f"{port},0", devices).number for port in ports) == cards
    assert select_device("yeti #2", devices).number == 4
    with pytest.raises(StreamfuseError, match=ports[1]):
        select_device("USB PnP", devices)


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        ("USB Audio", "USB Audio"),
        ("rtsp://me:secret@127.0.0.1:554/live", "rtsp://127.0.0.1:554"),
        ("rtsp://me:sec@ret@[::1]/user=me&password=secret", "rtsp://[::1]"),
        ("http://localhost?token=secret", "http://localhost"),
        ("http://me:secret/2#@localhost/a", "http://..."),
        ("http://localhost/a?password=my@secret", "http://..."),
    ],
)
def test_an_address_is_shown_without_its_secrets(device, expected):
    assert redact_secrets(device) == expected
    assert "secret" not in repr(MicrophoneSpec("door", device))


@pytest.mark.parametrize(
    ("device", "channel"), [("usb", 0), ("usb", 65), (" ", 1), ("ftp://me:secret@localhost/", 1)]
)
def test_an_impossible_microphone_is_named(device, channel):
    with pytest.raises(StreamfuseError, match="'door'") as raised:
        MicrophoneSpec("door", device, channel)
    assert "secret" not in str(raised.value)
