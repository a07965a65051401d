"""From a virtual microphone to a mock ntfy server, with the real monitor and the starter model."""

import numpy as np

from streamfuse.conventions import RATE_HZ
from streamfuse.messaging.client import Client
from tests.outputs.alerts.messages import SMOKE
from tools.support import harness, signals
from tools.support.harness import BackgroundCommand, MessageCollector
from tools.support.waiting import wait_until

ALARM_ONSET_S = 15
CONFIG = """
[rooms.kitchen]
microphones = {{ stove = "stove" }}
labels = ["knock"]

[[alerts]]
name = "Smoke/CO!"
kinds = ["smoke", "co"]
min_score = 1
notify = ["{url}"]

[[alerts]]
labels = ["forgotten_lesson"]
"""


def synthesise_beeps(pitch_hz, cycle_count):
    """Three beeps of 0.5 s in each cycle of 4 s."""
    time_s = np.arange(4 * cycle_count * RATE_HZ) / RATE_HZ
    return 0.1 * np.sin(2 * np.pi * pitch_hz * time_s) * (time_s % 1 < 0.5) * (time_s % 4 < 3)


def synthesise_kitchen():
    """An oven at 4 s and then a smoke alarm, over faint pink noise."""
    oven, alarm = synthesise_beeps(2950, 1), synthesise_beeps(3150, 4)
    sample_count = (ALARM_ONSET_S + 1) * RATE_HZ + len(alarm)
    spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(sample_count))
    noise = np.fft.irfft(spectrum / np.sqrt(np.maximum(np.arange(len(spectrum)), 600)))
    samples = 0.001 * noise / noise.std()
    for onset_s, sound in (4, oven), (ALARM_ONSET_S, alarm):
        samples[onset_s * RATE_HZ :][: len(sound)] += sound
    return samples[None].astype(np.float32)


def test_a_smoke_alarm_reaches_the_phone_and_an_oven_does_not(microphones, server, tmp_path):
    microphones.add("stove")
    recording = signals.write_audio(tmp_path / "kitchen.wav", synthesise_kitchen())
    config, endpoint = tmp_path / "config.toml", harness.find_free_endpoint()
    config.write_text(CONFIG.format(url=server.ntfy_url))
    with (
        MessageCollector(endpoint) as listener,
        BackgroundCommand("monitor", "--config", config, "--publish", endpoint) as monitor,
    ):
        monitor.wait_for_log("'forgotten_lesson', which room 'kitchen' does not report")
        listener.wait_for_state("stove", "ok", "silent")
        microphones.play("stove", recording).wait()
        listener.wait_for_state("stove", "silent")
        client = Client(endpoint)
        [alert] = wait_until(lambda: [alert for alert in client.alerts() if alert.delivery])
        event = wait_until(lambda: [event for event in client.messages() if event.id == alert.id])[
            0
        ]
        assert monitor.stop() == 0
    [post] = server.accepted
    assert post.headers["X-Priority"] == "max" and post.json["title"] == "Smoke/CO!"
    assert post.json["message"].startswith(f"{SMOKE} in kitchen, at ")
    assert (alert.delivery, event.kind) == ("delivered", "smoke")

    # In stream time, which a busy machine does not stretch.
    sounds = [*listener.get_messages("update"), *listener.get_messages("event")]
    alarm_end_s = max(sound["offset"] for sound in sounds if sound["kind"])
    first_beep_s = alarm_end_s - 14.5
    alert_s = event.onset + (alert.time - event.time).total_seconds()
    assert 0 < alert_s - first_beep_s <= 10

    replay_log = harness.run_streamfuse("replay", recording, "--config", config).stderr
    assert f"Smoke/CO!: {alert.text}" in replay_log and "1 alert would have fired" in replay_log
