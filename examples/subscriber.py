"""Prints events, and says when it missed some. Needs only pyzmq.

python subscriber.py [ENDPOINT]
"""

import json
import sys

import zmq

socket = zmq.Context().socket(zmq.SUB)
socket.connect(sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5556")
socket.subscribe("event/")  # or "event/cough/", or "event/cough/kitchen/"

last_seq = {}
while True:
    topic, body = socket.recv_multipart()
    event = json.loads(body)
    key = (event["run"], topic)
    if key in last_seq and event["seq"] > last_seq[key] + 1:
        print(f"missed {event['seq'] - last_seq[key] - 1} on {topic.decode()}", flush=True)
    last_seq[key] = event["seq"]
    print(f"{event['time']} {event['label']} in {event['room']} ({event['score']:.2f})", flush=True)
