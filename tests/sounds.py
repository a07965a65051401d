"""Rooms and training sets for tests of segmentation, classification and training."""

import numpy as np
import soundfile
from scipy.signal import fftconvolve

from streamfuse.audio.files import read_clip
from streamfuse.conventions import RATE_HZ
from streamfuse.datasets.clips import read_clips
from streamfuse.detection.pipeline import Pipeline, RoomContext, classify_event
from streamfuse.detection.results import ScoreRequest
from streamfuse.model.trimming import trim_silence
from streamfuse.training.augmentation import synthesis
from streamfuse.training.augmentation.acoustics import draw_impulse_response
from tools.support.signals import synthesise_noise

SOUND_SYNTHESISERS = {
    "beeps": synthesis.synthesise_beeps,
    "claps": synthesis.synthesise_claps,
    "knocks": synthesis.synthesise_knocks,
}


def synthesise_sound(kind, seed=0):
    return SOUND_SYNTHESISERS[kind](np.random.default_rng(seed))[: 2 * RATE_HZ]


def synthesise_whistle(seed):
    rng = np.random.default_rng(seed)
    time_s = np.arange(round(rng.uniform(0.5, 0.7) * RATE_HZ)) / RATE_HZ
    phase = 2 * np.pi * rng.uniform(900, 1100) * (time_s + 1.5 * time_s**2)
    return 0.3 * np.sin(phase) * np.hanning(len(time_s))


def load_clips(shared, corpus, label):
    """The clips of one label, without the silence at their ends."""
    clips = read_clips(shared / "data" / corpus / "clips.csv")
    return [trim_silence(read_clip(c.path)[0], RATE_HZ) for c in clips if c.label == label]


def simulate_room(length_s, *sounds, microphones=2, seed=0):
    """Faint noise with each (onset in seconds, samples[, level or one for each microphone])."""
    rng = np.random.default_rng(seed)
    samples = synthesise_noise(length_s, microphones, seed)
    for onset_s, sound, *level in sounds:
        levels = np.broadcast_to(level[0] if level else 0.03, microphones)
        for channel, channel_level in zip(samples, levels, strict=True):
            reverberant = fftconvolve(sound, draw_impulse_response(rng, 0.3, 0))
            target = channel[round(onset_s * RATE_HZ) :][: len(reverberant)]
            target += reverberant[: len(target)] * (channel_level / reverberant[: len(sound)].std())
    return samples


def run_pipeline(model, samples, block=RATE_HZ, **options):
    pipeline = Pipeline(model, len(samples), **options)
    blocks = np.split(samples, np.arange(block, samples.shape[1], block), axis=1)
    return [output for part in blocks for output in pipeline.push_samples(part)] + pipeline.finish()


def collect_requests(model, samples, block=RATE_HZ, **options):
    outputs = run_pipeline(model, samples, block, **options)
    return [output for output in outputs if isinstance(output, ScoreRequest)]


def classify_requests(model, outputs, **context):
    requests = [output for output in outputs if isinstance(output, ScoreRequest)]
    return [classify_event(model, request, RoomContext(**context)) for request in requests]


def detect_events(model, samples, block=RATE_HZ, **options):
    return classify_requests(model, run_pipeline(model, samples, block, **options))


def write_clip_set(directory, clips_by_label):
    for label, clips in clips_by_label.items():
        (directory / label).mkdir(parents=True)
        for number, clip in enumerate(clips):
            soundfile.write(directory / label / f"{number}.wav", clip, RATE_HZ)
    return directory


def write_synthetic_set(directory, count=3, kinds=SOUND_SYNTHESISERS):
    return write_clip_set(
        directory, {kind: [synthesise_sound(kind, seed) for seed in range(count)] for kind in kinds}
    )
