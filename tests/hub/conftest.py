import pytest
from hub_server import serving


@pytest.fixture
def hub(tmp_path):
    with serving(tmp_path) as server:
        yield server


@pytest.fixture
def stock(tmp_path):
    """The stock `load_dataset`, for a local folder."""
    import datasets

    return lambda folder, name, **options: datasets.load_dataset(
        str(folder), name, cache_dir=str(tmp_path / "stock"), **options
    )
