"""Delivery over ZeroMQ: sockets, keys, publisher, subscriber and hub."""
