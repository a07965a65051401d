TIMEOUT_S = 30


def receive_messages(subscriber, message_count):
    messages = []
    while len(messages) < message_count:
        message = subscriber.receive(TIMEOUT_S)
        assert message, f"got {len(messages)} of {message_count}"
        messages.append(message)
    return messages
