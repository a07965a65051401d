"""`streamfuse schema`."""


def command() -> None:
    """Print the JSON Schema of the messages."""
    import json

    from streamfuse.messaging.messages import build_json_schema

    print(json.dumps(build_json_schema(), indent=2))
