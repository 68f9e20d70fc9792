import pytest

from tests.store.servers.certificates import Certificates
from tests.store.servers.nodes import Nodes


@pytest.fixture
def nodes():
    with Nodes() as nodes:
        yield nodes


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))
