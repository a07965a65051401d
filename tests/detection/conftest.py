import pytest


@pytest.fixture(scope="session", params=["with a detector", "without"])
def model(request, starter, format_1_model):
    return format_1_model if request.param == "without" else starter
