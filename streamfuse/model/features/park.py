"""The frame features of Park et al., each with its deltas and accelerations.

`plp` has 39 dimensions; `mfcc`, `pncc`, `rcgcc` and `spcc` 60; `cepscom`, those four in turn, 240.
"""

from collections.abc import Callable, Sequence

import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.model.features import cepstra
from streamfuse.model.features.base import FrameFeature, Frames, Stage, StageSetup
from streamfuse.model.features.plp import ORDER, compute_plp
from streamfuse.model.features.pncc import Pncc
from streamfuse.model.features.rcgcc import Rcgcc
from streamfuse.model.features.spcc import compute_spcc, fit_subspaces

MEL_BANDS = 40
_WIDTH = 3 * cepstra.COEFFICIENTS

Transform = Callable[[Array], Array]


def _build_frame_feature(
    source: FrameFeature,
    dimensions: int,
    build_transform: Callable[[StageSetup], Transform],
    fit: Callable[[Sequence[Array], Array], Arrays] | None = None,
) -> FrameFeature:
    """A frame feature with one frame per source frame. Its transform gets no empty chunk."""

    def open_stage(setup: StageSetup) -> Stage:
        transform = build_transform(setup)

        def process_chunk(frames: Frames) -> Frames:
            if not frames.values.shape[1]:
                return Frames(np.empty((len(frames.values), 0, dimensions), np.float32))
            return Frames(transform(frames.values))

        return process_chunk

    return FrameFeature(source, open_stage, fit)


def _open_spectra(setup: StageSetup) -> Stage:
    spectra = cepstra.FrameSpectra(setup.rate_hz)
    return lambda audio: Frames(spectra(audio.values))


def _add_dynamics(statics: Transform) -> Transform:
    dynamics = cepstra.Dynamics()
    return lambda values: dynamics(statics(values))


def _build_bands(setup: StageSetup) -> Transform:
    filters = cepstra.build_htk_filters(setup.rate_hz, MEL_BANDS)
    return lambda spectra: spectra @ filters + cepstra.POWER_FLOOR


def _build_plp(setup: StageSetup) -> Transform:
    return _add_dynamics(lambda spectra: compute_plp(spectra, setup.rate_hz))


def _build_mfcc(setup: StageSetup) -> Transform:
    bands = _build_bands(setup)
    return _add_dynamics(lambda spectra: cepstra.apply_dct(np.log(bands(spectra))))


def _build_pncc(setup: StageSetup) -> Transform:
    return _add_dynamics(Pncc(setup.rate_hz))


def _build_rcgcc(setup: StageSetup) -> Transform:
    return _add_dynamics(Rcgcc(setup.rate_hz))


def _build_spcc(setup: StageSetup) -> Transform:
    return _add_dynamics(lambda bands: compute_spcc(bands, setup.fitted_parameters))


def _build_cepscom_input(setup: StageSetup) -> Transform:
    """CepsCom with mel bands in place of SPCC, which is fitted to them."""
    transforms = [
        build_transform(setup)
        for build_transform in (_build_mfcc, _build_pncc, _build_rcgcc, _build_bands)
    ]
    return lambda spectra: np.concatenate([transform(spectra) for transform in transforms], axis=2)


def _build_cepscom(setup: StageSetup) -> Transform:
    compute_spcc = _build_spcc(setup)
    return lambda values: np.dstack(
        [values[..., :-MEL_BANDS], compute_spcc(values[..., -MEL_BANDS:])]
    )


def _fit_cepscom(clips: Sequence[Array], targets: Array) -> Arrays:
    return fit_subspaces([clip[:, -MEL_BANDS:] for clip in clips], targets)


_SPECTRA = FrameFeature(None, _open_spectra)
_CEPSCOM_INPUT = _build_frame_feature(_SPECTRA, 3 * _WIDTH + MEL_BANDS, _build_cepscom_input)

FRAME_FEATURES = {
    "plp": _build_frame_feature(_SPECTRA, 3 * (ORDER + 1), _build_plp),
    "mfcc": _build_frame_feature(_SPECTRA, _WIDTH, _build_mfcc),
    "pncc": _build_frame_feature(_SPECTRA, _WIDTH, _build_pncc),
    "rcgcc": _build_frame_feature(_SPECTRA, _WIDTH, _build_rcgcc),
    "spcc": _build_frame_feature(
        _build_frame_feature(_SPECTRA, MEL_BANDS, _build_bands),
        _WIDTH,
        _build_spcc,
        fit_subspaces,
    ),
    "cepscom": _build_frame_feature(_CEPSCOM_INPUT, 4 * _WIDTH, _build_cepscom, _fit_cepscom),
}
