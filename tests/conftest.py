from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """Reference material kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder
