"""The monitor's systemd unit: its text, and the commands that install and remove it."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import platformdirs

from streamfuse.errors import StreamfuseError

UNIT_NAME = "streamfuse.service"
SYSTEM_UNIT_DIRECTORY = Path("/etc/systemd/system")
_MARKER = "# Written by `streamfuse service install`, which replaces it at each run."
_UNIT = """\
{marker}
# Keep changes of your own in a drop-in: `systemctl edit`.

[Unit]
Description=streamfuse acoustic event monitor
After={after}
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart={executable} -P -m streamfuse monitor --config {config}
ExecReload=/bin/sh -c 'kill -HUP $MAINPID'
Restart=always
RestartSec=2
# SIGTERM goes to the monitor alone, which needs its workers to end the open events.
KillMode=mixed
TimeoutStopSec=30
# The events are in the history; the journal gets only the log.
StandardOutput=null
StandardError=journal
SyslogIdentifier=streamfuse
UMask=0077
NoNewPrivileges=true
# The same history, tokens and programs as the commands of the user who installed it.
{environment}
{system_settings}
[Install]
WantedBy={target}
"""
_SYSTEM_SETTINGS = """\
User={user}
SupplementaryGroups=audio
ProtectSystem=full
ProtectKernelTunables=true
ProtectKernelModules=true
ProtectControlGroups=true
RestrictNamespaces=true
RestrictSUIDSGID=true
LockPersonality=true
"""


def _quote_argument(text: str) -> str:
    if not text.isprintable():
        raise StreamfuseError(f"a unit cannot hold the control characters of {text!r}")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


class Unit:
    """The user's own unit, or if `is_system` the machine's, which also runs as this user."""

    def __init__(self, is_system: bool) -> None:
        self.is_system = is_system
        user_directory = platformdirs.user_config_path("systemd") / "user"
        self.path = (SYSTEM_UNIT_DIRECTORY if is_system else user_directory) / UNIT_NAME
        self.scope = "system" if is_system else "user"
        self.log_command = f"journalctl {'--unit' if is_system else '--user-unit'} streamfuse"

    def render_text(self, config_path: Path) -> str:
        variables = {
            "XDG_DATA_HOME": platformdirs.user_data_dir(),
            "XDG_CONFIG_HOME": platformdirs.user_config_dir(),
            "XDG_CACHE_HOME": platformdirs.user_cache_dir(),
            "PATH": os.environ.get("PATH", os.defpath),
        }
        return _UNIT.format(
            marker=_MARKER,
            after="sound.target network.target" if self.is_system else "pipewire.service",
            executable=_quote_argument(sys.executable),
            config=_quote_argument(str(config_path)).replace("$", "$$"),
            environment="\n".join(
                f"Environment={_quote_argument(f'{name}={value}')}"
                for name, value in variables.items()
            ),
            system_settings=_SYSTEM_SETTINGS.format(user=os.getuid()) if self.is_system else "",
            target="multi-user.target" if self.is_system else "default.target",
        )

    def read_config_path(self) -> Path | None:
        """The `--config` of the installed unit."""
        for line in self.path.read_text().splitlines():
            if (
                line.startswith("ExecStart=")
                and "--config" in (arguments := shlex.split(line))[:-1]
            ):
                argument = arguments[arguments.index("--config") + 1]
                return Path(argument.replace("%%", "%").replace("$$", "$"))
        return None

    def install(self, config_path: Path) -> None:
        """Writes and enables the unit, and starts or restarts the service."""
        self._check_ownership()
        self.get_state()  # raises before anything is written if systemd is unreachable
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            file.write(self.render_text(config_path))
            file.flush()
            self._run_privileged("install", "-D", "-m", "644", file.name, str(self.path))
        for arguments in ["daemon-reload"], ["enable", UNIT_NAME], ["restart", UNIT_NAME]:
            self._run_privileged("systemctl", f"--{self.scope}", *arguments)

    def uninstall(self) -> None:
        self._check_ownership()
        self._run_privileged("systemctl", f"--{self.scope}", "disable", "--now", UNIT_NAME)
        self._run_privileged("rm", "-f", str(self.path))
        self._run_privileged("systemctl", f"--{self.scope}", "daemon-reload")

    def get_state(self) -> dict[str, str]:
        """Its `ActiveState`, `SubState` and `UnitFileState`."""
        properties = "--property=ActiveState,SubState,UnitFileState"
        try:
            output = run_program("systemctl", f"--{self.scope}", "show", properties, UNIT_NAME)
        except StreamfuseError as error:
            hint = "" if self.is_system else ". Without a user session, add --system"
            raise StreamfuseError(f"{error}{hint}") from None
        return dict(line.split("=", 1) for line in output.splitlines() if "=" in line)

    def _check_ownership(self) -> None:
        if self.path.exists() and not self.path.read_text().startswith(_MARKER):
            raise StreamfuseError(
                f"{self.path} was not written by this command, so it is left as it is: "
                "disable and remove it by hand first"
            )

    def _run_privileged(self, *command: str) -> None:
        run_program(*(["sudo"] if self.is_system and os.geteuid() else []), *command)


def run_program(*command: str) -> str:
    """The program's output. Raises with its error message if it fails."""
    if shutil.which(command[0]) is None:
        raise StreamfuseError(f"{command[0]} is not installed, and the service needs it")
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        cause = " ".join(result.stderr.split()).rstrip(".") or f"status {result.returncode}"
        raise StreamfuseError(f"`{' '.join(command)}` failed: {cause}")
    return result.stdout
