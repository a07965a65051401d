"""Classifiers. `registry` names them; `base` defines the interface of their modules."""
