"""Subscribers to the public messages: alerts, MQTT, the dashboard and reports."""
