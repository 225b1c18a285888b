"""A pytest plug-in that keeps the quick share of the tests, for `make test-bounds`.

Those run the kernels, and cover where Pythons differ most: parsing, settings and stored formats.
"""

_QUICK = (
    "consumers/",
    "stream_nb/",
    "tests/drift/",
    "tests/features/",
    "tests/join/test_rules.py",
    "tests/join/test_service.py",
    "tests/join/test_store.py",
    "tests/kafka_port/test_framing.py",
    "tests/model/",
    "tests/pipeline/",
    "tests/records/",
    "tests/registry/test_avro.py",
    "tests/security/test_settings.py",
    "tests/security/test_tokens.py",
    "tests/service/test_stored_formats.py",
)
# The fixtures that lead to a broker. Some ask for it only as they run.
_KAFKA = {"broker", "frail_broker", "kafka", "launch", "make_service"}


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _is_quick(item)])
    items[:] = filter(_is_quick, items)


def _is_quick(item):
    return item.nodeid.startswith(_QUICK) and _KAFKA.isdisjoint(item.fixturenames)
