"""`status.top_scores` and the `label_settings` request, from a monitor on a virtual microphone."""

import pytest

from streamfuse import Client, load_model
from streamfuse.errors import StreamfuseError
from tests.runtime.conftest import STUB_MODEL
from tools.support import harness, signals
from tools.support.harness import BackgroundCommand, MessageCollector


@pytest.mark.parametrize("model_path", [None, STUB_MODEL], ids=["detector", "no detector"])
def test_top_scores_ignore_the_filter_and_end_with_a_pause(model_path, microphones, tmp_path):
    labels = sorted(set(load_model(model_path).labels) - {"unknown"})
    microphones.add("desk")
    endpoint, config_path = harness.find_free_endpoint(), tmp_path / "config.toml"
    config_path.write_text(
        f"publish = '{endpoint}'\nworkers = 0\nlabels = ['{labels[0]}']\nmin_score = 0.9\n"
        + (f"model = '{model_path}'" if model_path else "")
        + "\n[rooms.room.microphones]\nleft = 'desk'"
    )
    with (
        MessageCollector(endpoint) as listener,
        BackgroundCommand("monitor", "--config", config_path) as process,
    ):
        client = Client(process.wait_for_endpoint())
        listener.wait_for_state("left", "silent")
        microphones.play(
            "desk",
            signals.write_audio(tmp_path / "a.wav", signals.synthesise_endless_beeps(60)[:1]),
        )
        scores = listener.wait_for_message("status", lambda status: status["top_scores"])[
            "top_scores"
        ]
        assert len(scores) == min(5, len(labels)) and set(scores) <= set(labels)
        assert list(scores.values()) == sorted(scores.values(), reverse=True)

        settings = client.get_label_settings("room")
        assert {row.label for row in settings} == {*labels, "alarm"}
        assert [(row.label, row.min_score) for row in settings if row.enabled] == [(labels[0], 0.9)]
        with pytest.raises(StreamfuseError, match="no room 'attic'"):
            client.get_label_settings("attic")

        client.pause()
        assert (
            listener.wait_for_message("status", lambda status: status["paused"])["top_scores"] == {}
        )
