"""These packages read their settings once, on import. So their tests import them only after this fixture has run."""

import pytest


@pytest.fixture(scope="package", autouse=True)
def offline(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK"):
            patch.setenv(name, "1")
        home = tmp_path_factory.mktemp("hugging-face")
        for name in ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE"):
            patch.setenv(name, str(home / name))
        patch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "0")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        yield
