"""Simulated devices through the real clock, resampler and merger, with no waiting."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfuse.audio.capture.clock import DEVICE_TOLERANCES, NETWORK_TOLERANCES, DeviceClock
from streamfuse.audio.capture.device_resampler import DeviceResampler
from streamfuse.audio.capture.merge import DeviceBuffer, DeviceMerger
from streamfuse.audio.capture.microphone import TimestampEstimator
from streamfuse.audio.capture.packets import AudioPacket, FaultPacket, encode_packet, pop_packets
from streamfuse.conventions import RATE_HZ
from tests.audio.capture.helpers import concatenate_blocks

ZERO_S = 1000.0


def generate_packets(duration_s, rate_hz=48_000, ppm=0, period_s=0.04, jitter_s=0.002):
    """From a device that records a pulse in the middle of every true second."""
    rng = np.random.default_rng(rate_hz)
    frames = round(period_s * rate_hz)
    for index in range(round(duration_s / period_s)):
        times_s = (index * frames + np.arange(frames)) / (rate_hz * (1 + ppm / 1e6))
        samples = np.maximum(0, 1 - np.abs(times_s % 1 - 0.5) / 0.002).astype(np.float32)
        arrival_s = ZERO_S + times_s[-1] + rng.exponential(jitter_s)
        yield AudioPacket(samples.tobytes(), rate_hz, 1, arrival_s)


def merge_devices(*devices, tolerances=DEVICE_TOLERANCES):
    buffers = [DeviceBuffer({index: 0}) for index in range(len(devices))]
    merger = DeviceMerger(buffers, round((ZERO_S + 0.1) * RATE_HZ))
    for buffer, device in zip(buffers, devices, strict=True):
        buffer.is_awaited = True
        for chunk in DeviceResampler([1], tolerances).push(device):
            buffer.add(chunk)
    blocks = []
    while merger.count_readable_samples(0):
        blocks.append(merger.read(0))
    return concatenate_blocks(blocks)[0], merger.lost_samples / RATE_HZ


def measure_pulse_errors_s(row):
    """For each whole second, how late its pulse is. NaN where there is none."""
    seconds = row[: len(row) // RATE_HZ * RATE_HZ].reshape(-1, RATE_HZ)
    return np.where(seconds.max(axis=1) > 0.5, seconds.argmax(axis=1) / RATE_HZ - 0.4, np.nan)


@pytest.mark.parametrize("ppm", [-100, 100, 500])
def test_a_drifting_device_keeps_true_time_for_a_day(ppm):
    clock, end_s, max_error_s = DeviceClock(DEVICE_TOLERANCES), None, 0
    payload = bytes(4 * 8000)  # half a second
    thermal_ppm = 20 * np.sin(np.arange(2 * 86_400) / 3000)  # it warms up and cools down
    true_s = ZERO_S + np.cumsum(0.5 / (1 + (ppm + thermal_ppm) / 1e6))
    arrivals_s = true_s + np.random.default_rng(0).uniform(0, 0.004, len(true_s))
    for truth_s, arrival_s in zip(true_s.tolist(), arrivals_s.tolist(), strict=True):
        timed_packets = clock.timestamp_packet(AudioPacket(payload, 16_000, 1, arrival_s))
        for timed in timed_packets:
            assert (timed.start_s is None) == (end_s is not None), "drift was taken for a loss"
            end_s = (timed.start_s or end_s) + 0.5 * timed.time_scale
        if timed_packets:
            max_error_s = max(max_error_s, abs(end_s - truth_s))
    assert max_error_s < 0.008


def test_devices_of_other_rates_and_speeds_capture_a_sound_at_the_same_sample():
    samples, lost_s = merge_devices(
        generate_packets(38, 48_000, 200),
        generate_packets(38, 44_100, -200),
        generate_packets(38, 8000),
    )
    assert not lost_s.any()
    for row in samples:  # left alone, they would be 15 ms apart
        assert np.abs(measure_pulse_errors_s(row)).max() < 0.0025


@pytest.mark.parametrize("missing", [1, 4, 260])
def test_lost_packets_are_counted_and_later_times_are_right(missing):
    sent = list(generate_packets(10, period_s=0.01, jitter_s=0.0005))
    samples, lost_s = merge_devices(sent[:270] + sent[270 + missing :], sent)
    assert lost_s == pytest.approx([missing / 100, 0], abs=0.002)
    assert np.abs(measure_pulse_errors_s(samples[0])[6:]).max() < 0.002


def test_a_backlog_that_comes_late_is_no_loss():
    sent = [
        packet._replace(arrival_s=ZERO_S + 4) if 2 < packet.arrival_s - ZERO_S < 4 else packet
        for packet in generate_packets(8)
    ]
    samples, lost_s = merge_devices(sent)
    assert not lost_s.any()
    assert np.abs(measure_pulse_errors_s(samples[0])).max() < 0.002


@pytest.mark.parametrize("burst_s", [0.0, 0.05, 0.0817])
def test_a_sound_server_that_changes_its_burst_interval_has_lost_nothing(burst_s):
    clock, jumps = DeviceClock(DEVICE_TOLERANCES), 0
    for index in range(1, 5000):
        arrival_s = index * 0.04
        if index < 100:
            arrival_s += 0.04  # its buffer shrinks when another program starts
        elif burst_s:
            arrival_s += -arrival_s % burst_s * 0.5
        timed_packets = clock.timestamp_packet(
            AudioPacket(bytes(4 * 640), 16_000, 1, ZERO_S + arrival_s)
        )
        jumps += sum(timed.start_s is not None for timed in timed_packets)
    assert jumps == 1


def test_time_in_a_buffer_is_taken_out_even_where_portaudio_overstates_it():
    estimator = TimestampEstimator()
    for index in range(100):
        full_s, waited_s = index * 0.04, index % 13 * 0.003
        age_s = 0.04 + waited_s + 0.037 * (index % 13 == 0)
        timestamp_s = estimator.estimate_timestamp(full_s + waited_s, age_s, 0.04)
        assert timestamp_s == (pytest.approx(full_s, abs=0.0011) if index else None)
    assert estimator.estimate_timestamp(9.0, 1e6, 0.04) == 9.0


def test_a_stream_that_opens_with_old_audio_is_not_delayed_by_it():
    sent = [
        packet._replace(arrival_s=max(packet.arrival_s, ZERO_S + 5.3 + index / 1000))
        for index, packet in enumerate(generate_packets(20, jitter_s=0.03))
    ]
    samples, lost_s = merge_devices(sent, tolerances=NETWORK_TOLERANCES)
    assert not lost_s.any()
    assert np.abs(measure_pulse_errors_s(samples[0])).max() < 0.01


def test_a_device_may_come_back_at_another_rate():
    before, after = list(generate_packets(2)), list(generate_packets(6, 44_100))[75:]
    samples, lost_s = merge_devices([*before, FaultPacket("unplugged"), *after])
    assert lost_s == pytest.approx([1], abs=0.005)
    assert np.isnan(measure_pulse_errors_s(samples[0])).tolist() == [
        False,
        False,
        True,
        False,
        False,
    ]
    assert np.nanmax(np.abs(measure_pulse_errors_s(samples[0]))) < 0.003


def test_a_room_that_is_not_read_keeps_only_the_latest_audio():
    samples, _ = merge_devices(generate_packets(50, 8000))
    assert np.isnan(measure_pulse_errors_s(samples[0])).tolist() == [True] * 10 + [False] * 39


@given(st.integers(1, 200))
def test_packets_survive_being_split_anywhere(step):
    sent = [
        AudioPacket(bytes(range(64)), 48_000, 2, 1.5),
        FaultPacket("größe"),
        AudioPacket(b"1234", 8000, 1, 2.5),
    ]
    content, received, decoded = b"".join(map(encode_packet, sent)), bytearray(), []
    for start in range(0, len(content), step):
        received += content[start : start + step]
        decoded += pop_packets(received)
    assert decoded == sent
