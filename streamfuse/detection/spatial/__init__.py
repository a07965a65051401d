"""Where a sound came from: its azimuth, its zone, and the steering of the detector's input.

A spectrum here is the detector's complex STFT, shaped (channels, frames, bins).
"""
