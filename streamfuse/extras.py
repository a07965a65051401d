"""Optional dependencies."""

from importlib.util import find_spec

from streamfuse.errors import StreamfuseError


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raises with the install command unless all `modules` are installed. Imports none."""
    if not all(map(find_spec, modules)):
        raise StreamfuseError(
            f"{purpose} needs the {extra} extra: in streamfuse's checkout, run "
            f"`pip install '.[{extra}]'`, or `uv tool install` with all the extras that you use"
        )
