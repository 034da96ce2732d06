from tests.stream.fixtures import logs, make_rig, rig  # noqa: F401
