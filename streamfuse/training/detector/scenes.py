"""Plans a batch of mixtures: which excerpts sound when, and how loud.

A lane is a sequence of excerpts that do not overlap, and a mixture is a sum of lanes. Levels are
in dB over the room tone.
"""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.random import Generator

from streamfuse.conventions import Array
from streamfuse.training.detector.recipe import SceneWeights
from streamfuse.training.detector.sampling import Role
from streamfuse.training.detector.spectrogram_cache import REVERB_FRAMES, SpectrogramCache

_SLOTS = 10  # excerpts in a lane
_CALM_LEVELS_DB, _CALM_PROBABILITIES = np.array([(12, 38), (3, 16), (35, 60)]), (0.72, 0.18, 0.1)


class Lanes(NamedTuple):
    """The first three have a value for each lane, and the rest are (lanes, slots)."""

    mixtures: Array
    is_event: Array
    is_faint: Array  # its labels are uncertain, except intelligible speech
    excerpts: Array
    starts: Array  # in frames, ascending
    lengths: Array  # in frames of the mixture; 0 for an empty slot
    tempos: Array
    levels_db: Array


class ScenePlanner:
    def __init__(self, cache: SpectrogramCache, frame_count: int, rng: Generator) -> None:
        self._cache, self._frame_count, self._rng = cache, frame_count, rng
        self._lanes: list[Lanes] = []

    def plan_lanes(self, mixture_count: int, scenes: SceneWeights) -> Lanes:
        rng, self._lanes = self._rng, []
        weights = np.array(msgspec.structs.astuple(scenes))
        scene = rng.choice(scenes.__struct_fields__, mixture_count, p=weights / weights.sum())
        level_db = rng.uniform(12, 36, mixture_count)

        def draw_mask(probability: float) -> Array:
            return rng.random(mixture_count) < probability

        def draw_levels_below(min_db: float, max_db: float) -> Array:
            return level_db - rng.uniform(min_db, max_db, mixture_count)

        television, programme = scene == "television", rng.random(mixture_count)
        talk = (television & (programme < 0.8)) | (scene == "talk")
        music = (television & (programme > 0.15)) | (scene == "music")
        ambience = (scene == "noisy") | (scene == "ambience")
        music_db = np.where(talk, draw_levels_below(2, 10), level_db)
        singing_db = music_db + rng.uniform(-5, 6, mixture_count)
        faint_talk = np.isin(scene, ("music", "ambience")) & draw_mask(0.2)
        self._add_run("background", draw_mask(0.3), rng.uniform(0, 12, mixture_count), faint=True)
        self._add_run("speech", talk, level_db - 2, max_pause=30)
        self._add_run("music", music, music_db)
        self._add_run("singing", music & draw_mask(0.25), singing_db, max_pause=30)
        self._add_run("background", ambience, level_db)
        self._add_run("background", ambience & draw_mask(0.3), draw_levels_below(0, 10), faint=True)
        self._add_run("speech", faint_talk, draw_levels_below(3, 17), max_pause=150, faint=True)

        calm = scene == "calm"
        calm_db = _CALM_LEVELS_DB[rng.choice(3, mixture_count, p=_CALM_PROBABILITIES)]
        ranges_db = np.where(calm[:, None], calm_db, level_db[:, None] + [-4, 10])
        mixtures = np.flatnonzero(calm | television | (scene == "noisy"))
        self._add_events(mixtures, ranges_db[mixtures], calm[mixtures])
        return Lanes(*map(np.concatenate, zip(*self._lanes, strict=True)))

    def _draw_excerpts(self, role: Role, lane_count: int) -> Array:
        return self._rng.choice(self._cache.roles[role], (lane_count, _SLOTS))

    def _draw_tempos(self, excerpts: Array) -> tuple[Array, Array]:
        """Tempos, and the lengths in frames that they give."""
        changed = self._rng.random(excerpts.shape) < 0.5
        tempos = np.exp(self._rng.normal(0, 0.16, excerpts.shape) * changed)
        return tempos, (self._cache.lengths[excerpts] / tempos).astype(int)

    def _append(
        self,
        mixtures: Array,
        excerpts: Array,
        starts: Array,
        tempos: Array,
        levels_db: Array,
        max_lengths: Array | int,
        *,
        event: bool = False,
        faint: bool = False,
    ) -> None:
        lengths = ((self._cache.lengths[excerpts] + REVERB_FRAMES - 1) / tempos).astype(int)
        lengths = np.minimum(lengths, max_lengths) * (starts < self._frame_count)
        flags = np.full(len(mixtures), event), np.full(len(mixtures), faint)
        lanes = Lanes(mixtures, *flags, excerpts, starts, lengths, tempos, levels_db)
        self._lanes.append(Lanes(*(column[lengths.any(axis=1)] for column in lanes)))

    def _add_run(
        self, role: Role, selected: Array, level_db: Array, max_pause: int = 0, faint: bool = False
    ) -> None:
        """Excerpts end to end, in the `selected` mixtures."""
        if role not in self._cache.roles:
            return
        rng, mixtures = self._rng, np.flatnonzero(selected)
        excerpts = self._draw_excerpts(role, len(mixtures))
        if role != "speech":  # one sound often goes on
            excerpts = np.where(rng.random((len(mixtures), 1)) < 0.5, excerpts[:, :1], excerpts)
        tempos, lengths = self._draw_tempos(excerpts)
        steps = np.maximum(1, lengths - 2 + rng.integers(max_pause + 1, size=lengths.shape))
        late = rng.random((len(mixtures), 1)) < (0.1 if faint else 0.35)
        first_starts = np.where(
            late,
            rng.integers(self._frame_count // 3, size=late.shape),
            -rng.integers(60, size=late.shape),
        )
        starts = first_starts + np.cumsum(steps, axis=1) - steps
        levels_db = level_db[mixtures, None] + rng.normal(0, 1.5, starts.shape)
        self._append(mixtures, excerpts, starts, tempos, levels_db, self._frame_count, faint=faint)

    def _draw_events(self, labelled_probabilities: Array) -> Array:
        lane_count = len(labelled_probabilities)
        roles: list[Role] = [role for role in ("labelled", "negative") if role in self._cache.roles]
        return np.where(
            self._rng.random((lane_count, _SLOTS)) < labelled_probabilities[:, None],
            self._draw_excerpts(roles[0], lane_count),
            self._draw_excerpts(roles[-1], lane_count),
        )

    def _add_events(self, mixtures: Array, ranges_db: Array, calm: Array) -> None:
        """A row of events. Some have a second event, noise or a faint voice over them."""
        rng, shape, whole = self._rng, (len(mixtures), _SLOTS), self._frame_count
        labelled_probabilities = np.where(calm, 0.6, 0.8)
        excerpts = self._draw_events(labelled_probabilities)
        tempos, lengths = self._draw_tempos(excerpts)
        steps = lengths + rng.integers(40, 170, shape)
        starts = rng.integers(-20, 170, (len(mixtures), 1)) + np.cumsum(steps, axis=1) - steps
        levels_db = rng.uniform(ranges_db[:, :1], ranges_db[:, 1:], shape)
        self._append(mixtures, excerpts, starts, tempos, levels_db, whole, event=True)

        others = self._draw_events(labelled_probabilities)
        other_starts = starts + (rng.random(shape) * (lengths + 10)).astype(int)
        other_db = np.maximum(levels_db + rng.uniform(-8, 8, shape), ranges_db[:, :1])
        max_lengths = whole * (rng.random(shape) < 0.12)
        other_tempos = self._draw_tempos(others)[0]
        self._append(
            mixtures, others, other_starts, other_tempos, other_db, max_lengths, event=True
        )

        unchanged = np.ones(shape)
        if "background" in self._cache.roles:  # the noise of the place where it was recorded
            leads = rng.integers(40, size=shape)
            selected = (levels_db > 15) & (rng.random(shape) < 0.2)
            max_lengths = (leads + lengths + rng.integers(40, size=shape)) * selected
            noises, noise_db = (
                self._draw_excerpts("background", len(mixtures)),
                levels_db - rng.uniform(8, 24, shape),
            )
            self._append(
                mixtures, noises, starts - leads, unchanged, noise_db, max_lengths, faint=True
            )
        if "speech" in self._cache.roles:
            selected = calm[:, None] & (levels_db > 20) & (rng.random(shape) < 0.22)
            voices, voice_db = (
                self._draw_excerpts("speech", len(mixtures)),
                levels_db - rng.uniform(4, 17, shape),
            )
            max_lengths = np.maximum(50, lengths) * selected
            self._append(mixtures, voices, starts, unchanged, voice_db, max_lengths, faint=True)
