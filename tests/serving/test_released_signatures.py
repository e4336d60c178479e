import pytest

from tests import surface
from tests.test_releases import RELEASES, unannounced


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "name"), [(key, name) for key, r in RELEASES.items() for name in r["exports"]]
)
def test_released_signatures_remain(release, name, exported):
    today = surface.served(exported(name)[1])
    assert unannounced(RELEASES[release]["exports"][name], today) == []
