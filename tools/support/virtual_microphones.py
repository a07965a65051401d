"""Microphones that real PortAudio can open on a machine with no sound card.

    with VirtualMicrophones(shared) as microphones:
        microphones.add("desk", channels=4, rate_hz=48_000)
        microphones.play("desk", "room.wav").wait()

Each device has a private PulseAudio server, so it can be unplugged or suspended alone. Pass
`.environment` on to whatever opens them. In tests, the `microphones` fixture does that.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path


class VirtualMicrophones:
    """The first device that is added is also the default one."""

    def __init__(self, shared):
        self._script = Path(shared) / "tools" / "virtual-mic.sh"
        self._directory = Path(tempfile.mkdtemp(prefix="mic"))  # socket paths must be short
        self._servers = {}  # device name: its server's directory
        self._specs = {}  # a server's directory: its devices
        self._players = []
        (self._directory / "client.conf").write_text("autospawn = no\nenable-shm = no\n")
        (self._directory / "cookie").write_bytes(os.urandom(256))
        self._write_alsa_config()
        self.environment = {
            "ALSA_CONFIG_PATH": str(self._directory / "asound.conf"),
            "PULSE_SERVER": f"unix:{self._directory}/none",
            "PULSE_COOKIE": str(self._directory / "cookie"),
            "PULSE_CLIENTCONFIG": str(self._directory / "client.conf"),
            "PULSE_RUNTIME_PATH": str(self._directory / "run"),
        }

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for player in self._players:
            player.kill()
            player.wait()
        for name in self._servers:
            self.unplug(name)
        shutil.rmtree(self._directory)

    def add(self, name, channels=1, rate_hz=48_000, plugged=True, beside=None):
        """`channels` is 1, 2, 4, 6 or 8. `beside`: an unplugged device whose server it shares."""
        server = self._servers[beside] if beside else self._directory / name
        server.mkdir(mode=0o700, exist_ok=True)
        shutil.copy(self._directory / "cookie", server)
        self._servers[name] = server
        self._specs.setdefault(server, []).append(f"{name}:{channels}:{rate_hz}")
        self._write_alsa_config()
        if plugged:
            self.plug(name)

    def plug(self, name):
        self._run("start", name, *self._specs[self._servers[name]])

    def unplug(self, name):
        if (self._servers[name] / "pid").exists():
            self.resume_server(name)
            self._run("stop", name)

    def remove_from_server(self, name):
        """Takes the device away while its server runs on, as unplugging does on a desktop."""
        names = [spec.split(":")[0] for spec in self._specs[self._servers[name]]]
        server = f"--server=unix:{self._servers[name]}/socket"
        command = ["pactl", server, "unload-module", str(names.index(name))]
        subprocess.run(command, env=os.environ | self.environment, check=True)

    def suspend_server(self, name):
        self._signal(name, signal.SIGSTOP)

    def resume_server(self, name):
        self._signal(name, signal.SIGCONT)

    def play(self, name, path):
        """Starts playing a WAV or FLAC file into the device, and returns the player's process."""
        command = [self._script, "play", self._servers[name], name, path]
        self._players.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        return self._players[-1]

    def _signal(self, name, signal_number):
        os.kill(int((self._servers[name] / "pid").read_text()), signal_number)

    def _run(self, action, name, *arguments):
        subprocess.run([self._script, action, self._servers[name], *arguments], check=True)

    def _write_alsa_config(self):
        devices = {
            name: f'type pulse server "unix:{server}/socket" device "{name}.monitor"'
            for name, server in self._servers.items()
        }
        # PortAudio aborts unless there is a default, but it need not work.
        default = next(iter(devices.values()), f'type pulse server "unix:{self._directory}/none"')
        lines = [
            f"pcm.{name} {{ {pcm} }}\n" for name, pcm in {"default": default, **devices}.items()
        ]
        (self._directory / "asound.conf").write_text("".join(lines))
