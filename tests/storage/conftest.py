import pytest


@pytest.fixture
def skip_rasterization(monkeypatch):
    """Build figures as usual, but save placeholder bytes, for tests that ignore image content."""
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda figure, stream, **options: stream.write(b"image")
    )
