"""Requests to a dashboard on this machine."""

import json
from http.client import HTTPConnection
from typing import NamedTuple

from streamfuse.outputs.web.launch import LOOPBACK


class Response(NamedTuple):
    status: int
    headers: object
    body: bytes

    def json(self):
        return json.loads(self.body)


def send_http_request(port, path, method="GET", body=None, **headers):
    connection = HTTPConnection(LOOPBACK, port, timeout=30)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())
    finally:
        connection.close()
