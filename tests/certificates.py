"""A throwaway certificate for servers on loopback."""

import shutil
import subprocess

from tests.conftest import skip_unavailable


def make_certificate(folder):
    """The paths of a certificate for 127.0.0.1, which is its own authority, and of its key."""
    if not shutil.which("openssl"):
        skip_unavailable("needs openssl")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -out test.crt -keyout test.key"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "test.crt", folder / "test.key"
