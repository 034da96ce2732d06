from tests.stream.fixtures import make_rig, rig  # noqa: F401
