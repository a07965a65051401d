"""Replays many recordings, each whole in one worker: no audio passes between processes."""

from collections.abc import Generator, Sequence
from datetime import UTC, datetime
from functools import partial

from streamfuse.audio.source import Block
from streamfuse.conventions import Progress, ignore_progress
from streamfuse.messaging.messages import Message
from streamfuse.runtime.config import Config
from streamfuse.runtime.config.settings import apply_overrides
from streamfuse.runtime.models import Models
from streamfuse.runtime.playback.inputs import ReplayInput, ReplayResult
from streamfuse.runtime.playback.player import Playback
from streamfuse.runtime.workers.pool import WorkerLostError, report_progress
from streamfuse.runtime.workers.tasks import get_default_worker_count, open_task_map

TIMEOUT_S = 20.0  # for one block, which takes a few thousandths of this

RecordingOutput = tuple[ReplayResult, list[Message]]


def _replay_recording(
    models: Models, config: Config, started_at: datetime, task: tuple[int, ReplayInput]
) -> RecordingOutput:
    index, recording = task
    fraction_done = 0.0

    def record_progress(step: str, done: float, total: float) -> None:
        nonlocal fraction_done
        fraction_done = done

    def send_heartbeat(result: ReplayResult, block: Block) -> None:
        report_progress((index, fraction_done))  # only per block, so that a hung read times out

    with Playback(
        [recording], models, config, started_at=started_at, on_block=send_heartbeat
    ) as playback:
        steps = list(playback.run(progress=record_progress))
    return steps[-1][0], [message for _, message in steps if message]


def _build_lost_result(task: tuple[int, ReplayInput], error: WorkerLostError) -> RecordingOutput:
    return ReplayResult(task[1], error=f"{task[1]}: {error}"), []


def replay_batch(
    recordings: Sequence[ReplayInput],
    models: Models,
    config: Config,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> Generator[RecordingOutput, None, None]:
    """Each recording's result with its messages, in the order of the recordings."""
    worker_count = min(
        len(recordings), get_default_worker_count() if config.workers is None else config.workers
    )
    fractions: dict[int, float] = {}
    done_count = 0

    def show_progress(reported: tuple[int, float]) -> None:
        fractions[reported[0]] = reported[1]
        progress("Replaying", done_count + sum(list(fractions.values())), len(recordings))

    function = partial(
        _replay_recording, models, apply_overrides(config, workers=0), datetime.now(UTC)
    )
    with open_task_map(
        worker_count,
        scheduler,
        timeout_s=TIMEOUT_S,
        on_report=show_progress,
        on_lost=_build_lost_result,
    ) as map_tasks:
        for result, messages in map_tasks(function, enumerate(recordings)):
            result.recording = recordings[done_count]  # the original: a cluster changes its paths
            fractions.pop(done_count, None)
            done_count += 1
            progress("Replaying", done_count + sum(list(fractions.values())), len(recordings))
            yield result, messages
