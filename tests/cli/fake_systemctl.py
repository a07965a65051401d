"""Stands in for `systemctl`, `loginctl` and `sudo`, which need a booted systemd or a password.

It logs each call to `calls` in its own directory, and runs the unit's command with the unit's
environment alone, as systemd does.
"""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

program, *arguments = sys.argv[1:]
directory = Path(program).parent
pid_path = directory / "pid"
with (directory / "calls").open("a") as calls:
    print(Path(program).name, *arguments, file=calls)

if Path(program).name == "sudo":
    os.execvp(arguments[0], arguments)
elif "show" in arguments:
    active, substate = ("active", "running") if pid_path.exists() else ("inactive", "dead")
    print(f"ActiveState={active}\nSubState={substate}\nUnitFileState=enabled")
elif "disable" in arguments and pid_path.exists():
    os.kill(int(pid_path.read_text()), signal.SIGTERM)
    pid_path.unlink()
elif "restart" in arguments and "--user" in arguments:
    lines = Path(os.environ["XDG_CONFIG_HOME"], "systemd/user", arguments[-1]).read_text()
    settings = [line.split("=", 1) for line in lines.splitlines() if "=" in line]
    variables = [shlex.split(value)[0] for key, value in settings if key == "Environment"]
    with (directory / "journal").open("w") as journal:
        process = subprocess.Popen(
            shlex.split(dict(settings)["ExecStart"]),
            env=dict(variable.split("=", 1) for variable in variables),
            stdout=subprocess.DEVNULL,
            stderr=journal,
        )
    pid_path.write_text(str(process.pid))
