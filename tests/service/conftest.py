import pytest
from support.service import Service
from support.streams import FEATURES


@pytest.fixture
def make_service(request, tmp_path):
    made = []

    def make(features=FEATURES, bootstrap=None, **options):
        bootstrap = bootstrap or request.getfixturevalue("broker").bootstrap
        made.append(Service(bootstrap, tmp_path, features, **options))
        return made[-1]

    yield make
    for service in made:
        service.close()


@pytest.fixture
def service(make_service):
    return make_service()
