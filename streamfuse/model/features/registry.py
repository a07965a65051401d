"""The feature families by the names that recipes and model files store.

A stored name never changes. Each module is imported on first use, since a model needs few of them.
"""

FEATURE_MODULES = {
    "detector": "streamfuse.model.features.detector",
    "envelope": "streamfuse.model.features.envelope",
    "ffbe": "streamfuse.model.features.ffbe",
    "mel": "streamfuse.model.features.mel",
    "network": "streamfuse.model.features.yamnet",
    "park": "streamfuse.model.features.park",
    "patches": "streamfuse.model.features.patches",
    "patterns": "streamfuse.model.features.patterns",
    "temko": "streamfuse.model.features.temko",
    "texture": "streamfuse.model.features.texture",
    "voicing": "streamfuse.model.features.voicing",
}
